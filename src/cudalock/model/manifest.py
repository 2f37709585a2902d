"""The manifest: what the user asks for. `manifest_format` reads it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from cudalock.findings import Finding, apply_allow
from cudalock.model.distros import presets
from cudalock.model.inputs.items import Item, Listed, LocalProject
from cudalock.model.placed_files import File
from cudalock.model.requirements import project_of
from cudalock.model.sdists import Build

ARCHES = ("x86_64", "aarch64", "ppc64le", "s390x")
DOCKER_ARCHES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64le", "s390x": "s390x"}
LOCAL_IMAGES = ("oci:", "docker-archive:")  # how the name of an image that is not in a registry starts
DEFAULT_INDEX = "default"
USER_NAME = r"\w[\w.-]*(:\w[\w.-]*)?"  # with a group, as USER takes it in a Dockerfile

_ARCH_ALIASES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "sbsa": "aarch64"}
VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
VARIABLE_NAMES = ("arch", "basearch", "cuda_arch", "releasever", "releasever_minor")


def normal_arch(text: str) -> str:
    """rpm's name for an architecture, given Docker's or NVIDIA's in any letter case."""
    name = text.strip().lower().removeprefix("linux/").replace("-", "_")
    return _ARCH_ALIASES.get(name, name)


def variables_in(text: str) -> list[str]:
    return [match[1] or match[2] for match in VARIABLE.finditer(text)]


def substitute(text: str, values: Mapping[str, str]) -> str:
    """`text` with variables such as `$basearch` filled in. A variable with no value stays as written."""
    return VARIABLE.sub(lambda match: values.get(match[1] or match[2]) or match[0], text)


@dataclass(frozen=True, slots=True)
class Target:
    distro: str = ""
    arch: tuple[str, ...] = ("x86_64",)
    cuda: str = ""
    python: str = ""
    glibc: str = ""
    releasever: str = ""
    gpus: tuple[str, ...] = ()
    driver: str = ""  # the oldest in the fleet
    as_of: str = ""  # a day, such as 2026-09-05

    @property
    def python_minor(self) -> str:
        """3.12 for 3.12.4."""
        return ".".join(self.python.split(".")[:2])


@dataclass(frozen=True, slots=True)
class Tls:
    """TLS settings for a server. They name files of one host, so they never enter a lock."""

    sslverify: bool = True
    sslcacert: str = ""
    sslclientcert: str = ""
    sslclientkey: str = ""


@dataclass(frozen=True, slots=True)
class Repo:
    id: str
    baseurl: str = ""
    metalink: str = ""
    mirrorlist: str = ""
    gpgkey: tuple[str, ...] = ()
    gpgcheck: bool = True
    repo_gpgcheck: bool = field(default=False, metadata={"key": "repo_gpgcheck"})  # as dnf spells it
    enabled: bool = True
    priority: int = 99
    excludepkgs: tuple[str, ...] = ()
    includepkgs: tuple[str, ...] = ()
    module_hotfixes: bool = field(default=False, metadata={"key": "module_hotfixes"})
    fingerprints: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    koji: str = ""
    short_lived: bool = False
    suites: tuple[str, ...] = ()  # of an apt repository. A flat one has none
    components: tuple[str, ...] = ()
    check_valid_until: bool = True
    tls: Tls = field(default=Tls(), compare=False)


@dataclass(frozen=True, slots=True)
class Index:
    name: str
    url: str
    packages: tuple[str, ...] = ()  # names and globs
    flat: bool = False  # one folder or page with the files of all projects, as for pip's --find-links
    tls: Tls = field(default=Tls(), compare=False)


@dataclass(frozen=True, slots=True)
class Stage:
    name: str
    image: str = ""
    rpmdb: str = ""
    parent: str = ""
    rpms: tuple[str, ...] = ()
    debs: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # keys of the manifest's `files`
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    package_overrides: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    provided: tuple[str, ...] = ()
    omit_wheels: tuple[str, ...] = ()
    keep_wheels: tuple[str, ...] = ()  # globs of the base's Python packages; `!` starts an exception
    sdists: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    must_load: tuple[str, ...] = ()
    imports: tuple[str, ...] | None = None  # in their order. None for the modules of `wheels`
    weak_deps: bool = False
    docs: bool | None = None  # whether RPMs bring their documentation. None leaves that to dnf.conf
    allow_erasing: bool = False
    upgrade_base: bool = False
    from_: str = field(default="", metadata={"key": "from"})
    interpreter: str = ""
    hold: bool = False
    layers: bool = False
    arch: Mapping[str, "Stage"] = field(default_factory=dict)

    @property
    def packages(self) -> tuple[str, ...]:
        """The specs of its system packages."""
        return self.rpms or self.debs

    def for_arch(self, arch: str) -> "Stage":
        """This stage with its `[stages.NAME.arch.ARCH]` table applied."""
        extra = self.arch.get(arch, Stage(self.name))
        start = extra if extra.image or extra.rpmdb else self
        lists: dict[str, Any] = {
            name: tuple(sorted({*getattr(self, name), *getattr(extra, name)})) for name in STAGE_LISTS
        }
        lists["imports"] = self.imports if extra.imports is None else extra.imports
        return replace(self, image=start.image, rpmdb=start.rpmdb, arch={}, **lists)


STAGE_LISTS = tuple(field.name for field in fields(Stage) if field.default == ())


@dataclass(frozen=True, slots=True)
class Manifest:
    """Normalised, so two manifests are equal when they mean the same."""

    target: Target
    repos: Mapping[str, Repo]
    indexes: Mapping[str, Index]
    stages: Mapping[str, Stage]  # parents come before their children
    builds: Mapping[str, Build] = field(default_factory=dict, kw_only=True)  # by project
    files: Mapping[str, File] = field(default_factory=dict, kw_only=True)
    # What the requirements files say, by stage and architecture, which is empty for all. No lock has these.
    from_files: Mapping[tuple[str, str], tuple[Item, ...]] = field(default_factory=dict, compare=False)

    @property
    def has_debs(self) -> bool:
        """Whether its system packages are debs. A release has either those or RPMs."""
        preset = presets().get(self.target.distro)
        if preset:
            return preset.packages == "debs"
        return any(one.debs for stage in self.stages.values() for one in (stage, *stage.arch.values()))

    @property
    def system_kind(self) -> str:
        """The key for its system packages in a stage."""
        return "debs" if self.has_debs else "rpms"

    def file_items(self, name: str, arch: str) -> tuple[Item, ...]:
        return (*self.from_files.get((name, ""), ()), *self.from_files.get((name, arch), ()))

    def local_projects(self, name: str, arch: str) -> set[str]:
        """The projects that the files of a stage's Python have as source code, unless `wheels` names them."""
        sharing = self.sharing_python(name)
        items = (item for stage in sharing for item in self.file_items(stage, arch))
        local = {item.name for item in items if isinstance(item, LocalProject)}
        if not local:
            return local
        return local - {
            project_of(text) for stage in sharing for text in self.stages[stage].for_arch(arch).wheels
        }

    def listed_hashes(self) -> dict[str, set[str]]:
        """The sha256 values that the requirements files list, by project."""
        found: dict[str, set[str]] = {}
        for item in (item for own in self.from_files.values() for item in own if isinstance(item, Listed)):
            if own := {one.removeprefix("sha256:") for one in item.hashes if one.startswith("sha256:")}:
                found.setdefault(project_of(item.requirement), set()).update(own)
        return found

    def index_for(self, project: str) -> Index | None:
        """The index that serves a project: by its name, else by the longest glob, else the default one."""
        bound = [
            (pattern == project, len(pattern), index)
            for index in self.indexes.values()
            for pattern in index.packages
            if fnmatchcase(project, pattern)
        ]
        return max(bound, key=lambda match: match[:2])[2] if bound else self.indexes.get(DEFAULT_INDEX)

    def variables(self, arch: str) -> dict[str, str]:
        """The values of dnf's variables. `$releasever_minor` needs repodata."""
        return {
            "arch": arch,
            "basearch": arch,
            "cuda_arch": "sbsa" if arch == "aarch64" else arch,
            "releasever": self.target.releasever,
        }

    def file(self, name: str, arch: str) -> File:
        """A `[files.NAME]` table for one architecture, with variables filled in."""
        file = self.files[name].with_download_for(arch)
        values = self.variables(arch) | {"docker_arch": DOCKER_ARCHES[arch]}
        members = tuple(substitute(member, values) for member in file.members)
        file = replace(file, libraries=tuple(substitute(folder, values) for folder in file.libraries))
        return replace(
            file, url=substitute(file.url, values), to=substitute(file.to, values), members=members
        )

    def repos_for(self, arch: str) -> tuple[Repo, ...]:
        """The enabled repositories by id, with variables filled in."""
        values = self.variables(arch)
        return tuple(
            replace(
                repo,
                baseurl=substitute(repo.baseurl, values),
                metalink=substitute(repo.metalink, values),
                mirrorlist=substitute(repo.mirrorlist, values),
                gpgkey=tuple(substitute(url, values) for url in repo.gpgkey),
                archives=tuple(substitute(url, values) for url in repo.archives),
            )
            for _, repo in sorted(self.repos.items())
            if repo.enabled
        )

    def lineage(self, name: str, arch: str) -> tuple[Stage, ...]:
        """A stage's ancestors, the root first, and then the stage, each adjusted for `arch`."""
        stage = self.stages[name].for_arch(arch)
        return (*self.lineage(stage.parent, arch), stage) if stage.parent else (stage,)

    def allowed(self, name: str, arch: str) -> tuple[str, ...]:
        """The `allow` entries of a stage and its ancestors, whose packages the stage inherits."""
        return tuple(entry for stage in self.lineage(name, arch) for entry in stage.allow)

    def judged(self, findings: Iterable[Finding], name: str, arch: str) -> list[Finding]:
        """The findings as a stage's own, with its `allow` entries applied."""
        own = (replace(finding, stage=name, arch=arch) for finding in findings)
        return apply_allow(own, self.allowed(name, arch))

    def interpreter(self, name: str) -> str:
        """The Python that gets a stage's wheels: its own setting, or the nearest ancestor's."""
        stage = self.stages[name]
        return stage.interpreter or (self.interpreter(stage.parent) if stage.parent else "")

    def sharing_python(self, name: str) -> tuple[str, ...]:
        """The names of the ancestors that use the stage's interpreter, the root first, then the stage's."""
        names = (stage.name for stage in self.lineage(name, self.target.arch[0]))
        return tuple(other for other in names if self.interpreter(other) == self.interpreter(name))

    def tls_settings(self) -> Iterator[tuple[str, Tls]]:
        """Each location that has TLS settings of its own."""
        for arch in self.target.arch:
            for repo in self.repos_for(arch):
                for location in (repo.baseurl, repo.metalink, repo.mirrorlist, *repo.gpgkey, *repo.archives):
                    if location and repo.tls != Tls():
                        yield location, repo.tls
        yield from ((index.url, index.tls) for index in self.indexes.values() if index.tls != Tls())
