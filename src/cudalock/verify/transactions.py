"""Whether a stage's locked RPMs, and no others, can be installed on its base."""

from collections.abc import Sequence

from cudalock.images.base import read_base
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.nevra import Nevra
from cudalock.net.client import Client
from cudalock.rpm.installed import InstalledPackage
from cudalock.rpm.repo.repodata import RepoData
from cudalock.rpm.solve.catalog import Catalog, FilelistsNeeded, Package
from cudalock.rpm.solve.libsolv import LibsolvSolver
from cudalock.rpm.solve.solver import PROVIDED_PACKAGE, Failure, SolveRequest


class Transactions:
    def __init__(self, client: Client, lock: Lock, arch: str, repos: Sequence[RepoData]) -> None:
        self._client, self._lock, self._repos = client, lock, repos
        self._catalog = Catalog(arch, repos)

    def unlisted(self, stage: LockedStage) -> list[Nevra]:
        return [rpm.nevra for rpm in self._lock.installed_rpms(stage) if not self._listed(rpm.nevra)]

    def problems(self, stage: LockedStage) -> list[str]:
        """Why the RPMs can't be installed. Empty too if an unlisted RPM might be what is missing."""
        try:
            return self._problems(stage)
        except FilelistsNeeded:
            self._catalog = Catalog(stage.arch, self._repos, filelists=True)
            return self._problems(stage)

    def _problems(self, stage: LockedStage) -> list[str]:
        if self.unlisted(stage):
            return []
        root = self._lock.lineage(stage)[0]
        # A base image is a large download, so it is read only to confirm what a likeness of it suggests.
        problems = self._solve(stage, [self._likeness(nevra) for nevra in root.base])
        if problems and root.base:
            base = read_base(self._client, self._lock.settings(root), root.arch, root.digest)
            return self._solve(stage, base.packages)
        return problems

    def _offered(self, name: str) -> list[Package]:
        return [package for package in self._catalog.named(name) if not package.is_installed]

    def _listed(self, nevra: Nevra) -> list[Package]:
        return [package for package in self._offered(nevra.name) if package.nevra == nevra]

    def _likeness(self, nevra: Nevra) -> InstalledPackage:
        """A base package that provides what the repositories' closest build does, at no other version."""
        for package in (self._listed(nevra) or self._offered(nevra.name))[-1:]:
            like = self._catalog.as_installed(package)
            provides = tuple(
                text.replace(f" = {package.nevra.evr}", f" = {nevra.evr}") for text in like.provides
            )
            return InstalledPackage(nevra, provides, files=like.files)
        return InstalledPackage(nevra)

    def _solve(self, stage: LockedStage, base: Sequence[InstalledPackage]) -> list[str]:
        catalog, provided = self._catalog, self._lock.provided(stage)
        outside = InstalledPackage(Nevra(PROVIDED_PACKAGE, 0, "1", "1", "noarch"), provided, files=provided)
        catalog.set_installed([*base, outside])
        nevras = [rpm.nevra for rpm in self._lock.installed_rpms(stage)]
        locked = {package.id for nevra in nevras for package in self._listed(nevra)}
        request = SolveRequest(
            specs=tuple(map(str, nevras)),
            excludes=frozenset(catalog.available_ids() - locked),
            allow_erasing=any(member.erases for member in self._lock.lineage(stage)),
        )
        result = LibsolvSolver(catalog).solve(request)
        if not isinstance(result, Failure):
            return []
        unmet = [
            f"{catalog.package(cause.package).nevra} requires {cause.dependency}, which is not locked"
            for cause in result.causes
            if cause.package and cause.kind in ("requires", "unprovided")
        ]
        return unmet or [cause.text or f"nothing matches {cause.dependency}" for cause in result.causes]
