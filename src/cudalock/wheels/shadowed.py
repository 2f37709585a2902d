"""Projects that the manifest leaves to the default index, although one of its other indexes has them.

Anyone can publish a private package's name on the default index. So the other indexes are asked first.

Such an index is an obstacle if it has a file that the default index lacks or has with other bytes, or if it
redirects to the default index for a project that is bound to it. A 403 means "not here" only if a made-up
name gets one too, and a 404 only if the index's own list of projects lacks the name. The default index is not
asked for a project that is plainly the user's: all its files have local versions, or the index is no proxy
and the name starts like one of its `packages`.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress

from cudalock.errors import UnavailableError
from cudalock.findings import Finding, is_allowed, without_login
from cudalock.model.lock import LockedWheel
from cudalock.model.manifest import DEFAULT_INDEX, Index, Manifest
from cudalock.model.public_indexes import is_default_file, is_public
from cudalock.model.requirements import project_name
from cudalock.net.client import Client
from cudalock.net.failures import MissingError, StatusError
from cudalock.net.parallel import Memo, parallel_map
from cudalock.plumbing.urls import is_remote, join
from cudalock.wheels.indexes import Indexes
from cudalock.wheels.pages import ACCEPT, Link

CODE = "also-on-index"

_PUBLIC_PROJECT = re.compile(
    r"torch|pytorch-|triton|xformers|fbgemm|nvidia-|tensorrt|cuda-|.*-cu(1[\d?]|1?\*)"
    r"|(py)?(lib)?cu(df|ml|graph|vs|py|cim|opt|tensor|quantum|\*)"
)
_PUBLIC_PLACE = re.compile(r"torch|nvidia|/whl/(nightly/|test/)?(cpu|rocm|xpu)|/cu\d{3}\b")
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_PROBED = 5
_ON_EVERY_PROXY = "pip"
_ON_NO_INDEX = "no-such-project-0"


class GuardedIndexes(Indexes):
    """Takes such a project from the index that has it, so that a solve finds them all. Each is an error."""

    def __init__(self, client: Client, manifest: Manifest) -> None:
        super().__init__(client, manifest)
        self._private = [index for index in manifest.indexes.values() if _is_private(index)]
        stages = [(name, arch) for name in manifest.stages for arch in manifest.target.arch]
        self._allowed = [entry for stage in stages for entry in manifest.allowed(*stage)]
        self._answering: set[str] = set()
        self._listed: Memo[Index, frozenset[str]] = Memo(self._list_projects)
        self._is_silent: Memo[Index, bool] = Memo(self._shows_nothing_it_should)
        self._owner: Memo[str, Index | None] = Memo(self._find_owner)

    def index_of(self, project: str) -> Index:
        return self._owner(project) or super().index_of(project)

    def links_on(self, index: Index, project: str, wanted: Callable[[str], object]) -> list[Link]:
        links = super().links_on(index, project, wanted)
        if links:
            self._answering.add(index.name)
        return links

    def unbound_findings(self, projects: Iterable[str]) -> list[Finding]:
        owners = {project: self._owner(project) for project in projects}
        return self._findings(owners)

    def locked_findings(self, wheels: Sequence[LockedWheel], others: Iterable[str] = ()) -> list[Finding]:
        """As `unbound_findings`, and compares the bytes of each file that a page lists with no hash.

        `others` are more projects of the lock, by which an index may show that it answers.
        """
        unbound = {wheel.name: wheel for wheel in wheels if wheel.index}
        owners = dict(zip(unbound, parallel_map(self._owner_of_file, unbound.values()), strict=True))
        asked = {index.name: (index, project) for project in unbound for index in self._candidates(project)}
        for index, project in asked.values():
            if not self._answers(index, (*unbound, *others)):
                raise self._silent_error(index, project)
        forwarded = compress(unbound, parallel_map(self._is_forwarded, unbound.values()))
        return [*self._findings(owners), *map(self._forwarded_finding, forwarded)]

    def _silent_error(self, index: Index, project: str) -> UnavailableError:
        return UnavailableError(
            f"cannot tell whether the index `{index.name}` has {project}",
            details=(f"{self.client.describe(index.url)} shows no project at all",),
            hint="correct its url or your login, or set flat = true if it is one folder of files; "
            f'or if it has only its `packages`, add to a stage: allow = ["{CODE}:*"]',
        )

    def _is_forwarded(self, wheel: LockedWheel) -> bool:
        """Whether the wheel's own index redirects to the default one, as GitLab does for what it lacks."""
        index = self._manifest.index_for(wheel.name)
        if not index or index not in self._private or index.flat or not is_remote(index.url):
            return False
        if "*" in index.packages or is_allowed(CODE, wheel.name, self._allowed):
            return False
        if wheel.url.startswith(index.url):
            return False
        page, mirrors = join(index.url, wheel.name) + "/", self.client.settings.mirrors
        try:
            found_at = self.client.read(page, lambda found: found.url, {"Accept": ACCEPT}, remember=True)
        except MissingError:
            return False
        if without_login(found_at) == without_login(mirrors.apply(page)):
            return False
        default = self._manifest.indexes.get(DEFAULT_INDEX)
        places = [self._default(None).url, *([default.url] if default else [])]
        prefixes = tuple(without_login(mirrors.apply(join(url, ""))) for url in places)
        return without_login(found_at).startswith(prefixes)

    def _forwarded_finding(self, project: str) -> Finding:
        name = self.index_of(project).name
        message = f"the index `{name}` lacks {project}, and redirects to the default index for it"
        hint = "publish it there, or check that your login may read it; "
        hint += f'if the public project is meant, add to the stage: allow = ["{CODE}:{project}"]'
        return Finding(CODE, "error", message, hint, package=project)

    def _answers(self, index: Index, locked: Sequence[str]) -> bool:
        """Whether it has any project. A wrong URL or a refused login looks like an index that lacks all."""

        def has_one_of(projects: Iterable[str]) -> bool:
            for project in list(filter(_PLAIN_NAME.fullmatch, projects))[:_PROBED]:
                with suppress(UnavailableError):
                    if self.links_on(index, project_name(project), _is_package):
                        return True
            return False

        if index.flat or index.name in self._answering:  # a flat one that is missing has failed already
            return True
        bound = [project for project in locked if self._manifest.index_for(project) == index]
        return has_one_of(bound) or has_one_of(index.packages) or has_one_of(sorted(self._listed(index)))

    def _list_projects(self, index: Index) -> frozenset[str]:
        """The projects on the index's front page. Many an index has none."""
        try:
            return frozenset(map(project_name, self.projects_on(index)))
        except UnavailableError:
            return frozenset()

    def _shows_nothing_it_should(self, index: Index) -> bool:
        """Whether it fails `_answers` before the solve. With a glob, only the solve finds names to try."""
        if not 0 < len(index.packages) <= _PROBED or not all(map(_PLAIN_NAME.fullmatch, index.packages)):
            return False
        if self._answers(index, ()):
            return False
        with suppress(UnavailableError):
            return not self.links_on(index, _ON_EVERY_PROXY, _is_package)
        return True

    def _check_lack(self, index: Index, project: str) -> None:
        """Raise UnavailableError if the index may only be hiding the project, as from a wrong login."""
        if index.flat or self.client.local_path(index.url):
            return
        if self._is_silent(index):
            raise self._silent_error(index, project)
        listed = self._listed(index)
        if project in listed and _ON_EVERY_PROXY not in listed:  # a proxy lists what it blocks, too
            raise UnavailableError(
                f"the index `{index.name}` lists {project}, but shows none of its files",
                hint="check that your login may read it, and add it to the index's `packages`; "
                f'if the public project is meant, add to the stage: allow = ["{CODE}:{project}"]',
            )

    def _candidates(self, project: str) -> list[Index]:
        bound = self._manifest.index_for(project)
        is_bound = bound and (bound.name != DEFAULT_INDEX or project in bound.packages)
        return [] if is_bound or is_allowed(CODE, project, self._allowed) else self._private

    def _find_owner(self, project: str) -> Index | None:
        for index in self._candidates(project):
            links = self._files_on(index, project)
            if not links:
                self._check_lack(index, project)
            elif self._is_plainly_own(index, project, links) or self._differs(project, links):
                return index
        return None

    def _is_plainly_own(self, index: Index, project: str, links: Sequence[Link]) -> bool:
        """Whether we can tell without giving the name to the default index. A proxy has given it already."""
        if all("+" in link.file_name for link in links):  # the default index takes no local versions
            return True
        families = {re.split(r"[-*?\[]", name)[0] for name in index.packages}
        if (index.flat and families) or any(is_default_file(link.url) for link in links):
            return False
        is_alike = not families or project.partition("-")[0] in families
        return is_alike and (index.flat or not self._files_on(index, _ON_EVERY_PROXY))

    def _differs(self, project: str, links: Sequence[Link]) -> bool:
        """Whether one of the files is not the default index's. A proxy may lack some, but has no others."""
        public = self.links_on(super().index_of(project), project, _is_package)
        hashes = {link.file_name: link.sha256 for link in public}
        return any(
            link.file_name not in hashes or len({link.sha256, hashes[link.file_name]} - {""}) > 1
            for link in links
        )

    def _owner_of_file(self, wheel: LockedWheel) -> Index | None:
        if owner := self._owner(wheel.name):
            return owner
        for index in self._candidates(wheel.name):
            for link in self._files_on(index, wheel.name):
                is_namesake = link.file_name == wheel.file_name and link.url != wheel.url
                if is_namesake and (link.sha256 or self.client.download([link.url]).name) != wheel.sha256:
                    return index
        return None

    def _files_on(self, index: Index, project: str) -> list[Link]:
        """Raises UnavailableError if the index doesn't tell, since it may have the project."""
        cache, key = self.client.cache, f"{index.url} {project}"
        try:
            links = self.links_on(index, project, _is_package)
        except UnavailableError as error:
            if self.client.settings.offline and cache.named("index-lacks-1", key):
                return []
            if not (_is_forbidden(error) and self._forbids_what_it_lacks(index)):
                raise UnavailableError(
                    f"cannot tell whether the index `{index.name}` has {project}",
                    details=(str(error),),
                    hint=f'mend that; or if it has only its `packages`, add to a stage: allow = ["{CODE}:*"]',
                    code=error.findings[0].code,
                ) from None
            links = []
        if not links and not self.client.local_path(index.url):
            cache.name("index-lacks-1", key, b"")
        return links

    def _forbids_what_it_lacks(self, index: Index) -> bool:
        """Whether 403 is the index's word for 404, as it is an object store's, and not a refused login."""

        def is_forbidden(project: str) -> bool:
            try:
                self.links_on(index, project, _is_package)
            except UnavailableError as error:
                return _is_forbidden(error)
            return False

        named = list(filter(_PLAIN_NAME.fullmatch, index.packages))
        return is_forbidden(_ON_NO_INDEX) and not (named and all(map(is_forbidden, named)))

    def _findings(self, owners: dict[str, Index | None]) -> list[Finding]:
        findings = []
        for index in self._private:
            projects = sorted(project for project, owner in owners.items() if owner is index)
            line = f"packages = {json.dumps([*index.packages, *projects])}"
            for project in projects:
                message = (
                    f"the index `{index.name}` has its own {project}, which the manifest doesn't bind to it"
                )
                hint = (
                    f"in [indexes.{index.name}], set {line}\nor, to take the default index's, which may be "
                )
                hint += f'a stranger\'s, add to the stage: allow = ["{CODE}:{project}"]'
                findings.append(Finding(CODE, "error", message, hint, package=project))
        return findings


def _is_package(file_name: str) -> bool:
    return file_name.endswith((".whl", ".tar.gz", ".zip"))


def _is_forbidden(error: UnavailableError) -> bool:
    return isinstance(error, StatusError) and error.status == 403


def _is_private(index: Index) -> bool:
    """PyTorch's and NVIDIA's indexes, and their mirrors, list old and rebuilt copies of public projects."""
    has_their_projects = index.packages and all(map(_PUBLIC_PROJECT.match, index.packages))
    is_mirror = has_their_projects and _PUBLIC_PLACE.search(index.url.lower())
    return index.name != DEFAULT_INDEX and not is_public(index.url) and not is_mirror
