"""The lock: every file of a release, by sha256. `lock_format` reads and writes it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, cast

from cudalock.errors import InputError
from cudalock.model.base_facts import BaseOrigin, BaseSite, BaseWheel
from cudalock.model.checkouts import GitSource
from cudalock.model.debs import DebId
from cudalock.model.distros import Preset, presets
from cudalock.model.git_requirements import archive_name
from cudalock.model.manifest import Manifest, Stage, normal_arch
from cudalock.model.nevra import Nevra
from cudalock.model.placed_files import LockedFile
from cudalock.model.sdists import is_sdist
from cudalock.plumbing.urls import file_name
from cudalock.plumbing.words import listed, suggest


@dataclass(frozen=True, slots=True)
class LockedKey:
    fingerprint: str
    url: str
    text: str  # the ASCII-armoured key block, which may hold other keys too


@dataclass(frozen=True, slots=True)
class LockedRepo:
    id: str
    arch: str
    baseurl: str
    gpgcheck: bool = True
    release: str = ""  # the distribution's minor release, such as 9.8
    archives: tuple[str, ...] = ()
    koji: str = ""
    short_lived: bool = False
    modulemd: str = ""  # modules.yaml documents for the streams that locked packages belong to
    suites: tuple[str, ...] = ()  # this field and the next two are for apt's. A flat one has no suites
    components: tuple[str, ...] = ()
    in_base: bool = False  # the base image's sources name it, and its keys' `url` is their file there
    check_valid_until: bool = True
    url: str = ""  # this field and the next two are for a file that a stage names, which is all that it holds
    nevra: Nevra | None = field(default=None, metadata={"key": "package"})
    sha256: str = ""
    keys: tuple[LockedKey, ...] = ()

    @property
    def is_nvidias(self) -> bool:
        """Whether it is NVIDIA's or a mirror of it: it has NVIDIA's key, or is in a folder named `cuda`."""
        in_presets = (preset.repos["cuda"] for preset in presets().values() if "cuda" in preset.repos)
        known = tuple(key for repo in in_presets for key in repo["fingerprints"])
        return "cuda" in self.baseurl.split("/") or any(key.fingerprint.endswith(known) for key in self.keys)


@dataclass(frozen=True, slots=True)
class LockedRpm:
    nevra: Nevra
    repo: str
    path: str
    sha256: str
    size: int
    baseurl: str = ""  # set only if repodata gives the file another base URL than its repository's
    sourcerpm: str = ""
    license: str = ""
    module: str = ""  # name:stream
    requested: tuple[str, ...] = ()  # the manifest's specs that this RPM satisfies
    needed_by: tuple[str, ...] = ()  # package names
    rule: str = ""  # the CUDA rule that chose its version
    at_least: str = ""  # this upgrade stays until the base image has that version and release
    past_as_of: str = ""  # why it is newer than target.as-of: pin, upgrade, security, needed or dropped

    @property
    def name(self) -> str:
        return self.nevra.name


@dataclass(frozen=True, slots=True)
class LockedDeb(LockedRpm):
    """It serves wherever a locked RPM does. It has no `sourcerpm`, `license` or `module`."""

    nevra: DebId = field(metadata={"key": "package"})
    source: str = ""  # its source package, as name=version
    snapshot: str = ""  # a time at which its repository had it, for @SNAPSHOTID@ in `archives`
    relations: tuple[str, ...] = ()  # control lines, so that it stays solvable once the pool drops it


@dataclass(frozen=True, slots=True)
class PassedOver:
    """A newer release than the locked one, and what kept it out."""

    version: str
    kind: str  # other-major, newer-minor, other-torch, no-cuda, python, sdist or no-wheel
    project: str  # where the obstacle lies: the wheel's own project, or one that the release needs
    project_version: str
    detail: str = ""  # the CUDA, torch or Python in question


@dataclass(frozen=True, slots=True)
class LockedWheel:
    """A Python project's file: a wheel, or an sdist that the script builds into one."""

    name: str
    version: str
    url: str
    sha256: str
    size: int
    index: str = ""  # the index's name in the manifest, or `default`; empty for a requirement with a URL
    license: str = ""
    requested: tuple[str, ...] = ()
    needed_by: tuple[str, ...] = ()
    passed_over: tuple[PassedOver, ...] = ()
    past_as_of: str = ""  # why it is newer than target.as-of: pin, upgrade or needed
    installs_as: str = ""  # the version in a wheel's METADATA, if that lacks the file name's local part
    subdirectory: str = ""  # this field and the rest are for sdists
    against: tuple[str, ...] = ()  # the projects that the build takes from the stage itself
    git: GitSource | None = None  # what the archive is made from. `url` is then the requirement's
    build_wheels: tuple["LockedWheel", ...] = field(default=(), metadata={"key": "build-wheel"})

    @property
    def file_name(self) -> str:
        return archive_name(self.name, self.git) if self.git else file_name(self.url)

    @property
    def is_sdist(self) -> bool:
        return bool(self.git) or is_sdist(self.file_name)

    @property
    def installed_version(self) -> str:
        """The version that Python reports once the file is installed."""
        return self.installs_as or self.version


@dataclass(frozen=True, slots=True)
class OmittedWheel:
    name: str
    version: str
    rpm: str = ""  # the NEVRA that replaces it, or the `provided` capability
    needed_by: tuple[str, ...] = ()
    requested: ClassVar[tuple[str, ...]] = ()


@dataclass(frozen=True, slots=True)
class LockedFix:
    """A security fix that a relock brought into a stage's image."""

    advisory: str
    package: str
    build: str  # the first version and release that has the fix
    severity: str = ""
    cves: tuple[str, ...] = ()

    def is_in(self, nevra: Nevra) -> bool:
        return bool(nevra.order >= nevra.version_order(self.build))

    def __str__(self) -> str:
        cves = f": {listed(self.cves, 8)}" if self.cves else ""
        return f"{self.advisory} ({self.severity or 'unrated'}{cves})"


@dataclass(frozen=True, slots=True)
class SeenPackage:
    """A package that `init` saw in an image, and whose file the first `resolve` is to find."""

    kind: str  # rpm, deb or wheel; any other says what a lock can't hold
    package: str  # a NEVRA, or name==version
    build: str = ""  # the digest of its header or its RECORD, if that is known
    from_base: bool = False  # it came with the base image or the system, so the lock need not have it

    @property
    def is_system(self) -> bool:
        """Whether it is an RPM or a deb that the lock is to have. Other debs have a title for a name."""
        return self.kind == "rpm" or (self.kind == "deb" and "=" in self.package)

    @property
    def is_lockable(self) -> bool:
        return self.is_system or self.kind == "wheel"


@dataclass(frozen=True, slots=True)
class LockedStage:
    name: str
    arch: str
    image: str = ""
    digest: str = ""  # of this architecture's image manifest
    user: str = ""  # the image's USER, unless that is root
    parent: str = ""
    cuda: str = ""
    modules: tuple[str, ...] = ()  # every stream that is enabled once the stage is installed
    base: tuple[Nevra, ...] = ()  # RPMs or debs
    base_holds: tuple[str, ...] = ()  # the names of the base's debs that dpkg holds
    replaces: tuple[Nevra, ...] = ()  # upgraded, downgraded or obsoleted
    erases: tuple[Nevra, ...] = ()
    rpms: tuple[LockedRpm, ...] = field(default=(), metadata={"key": "rpm"})  # added to its base or parent
    debs: tuple[LockedDeb, ...] = field(default=(), metadata={"key": "deb"})
    wheels: tuple[LockedWheel, ...] = field(default=(), metadata={"key": "wheel"})  # with sdists too
    omitted: tuple[OmittedWheel, ...] = ()
    kept: tuple[BaseWheel, ...] = ()  # the base's Python packages that meet the stage's requirements
    files: tuple[LockedFile, ...] = field(default=(), metadata={"key": "file"})
    fixes: tuple[LockedFix, ...] = ()
    seen: tuple[SeenPackage, ...] = ()  # only in the first lock of an image
    base_origins: tuple[BaseOrigin, ...] = field(default=(), metadata={"key": "base-origin"})
    base_sites: tuple[BaseSite, ...] = field(default=(), metadata={"key": "base-site"})
    sites: tuple[str, ...] = ()  # those of the base's that the stage's Python imports from, in its order
    shared_sites: tuple[str, ...] = ()  # those of `sites` that the installer doesn't change
    base_driver: str = ""  # the branch without which NVIDIA's runtime doesn't start the base image
    lost_entries: int = 0  # the file's `entries` count, less the entries found: not 0 after a hand edit

    @property
    def has_base_facts(self) -> bool:
        return bool(self.base_origins or self.base_sites)

    def without_base_facts(self) -> "LockedStage":
        return replace(self, base_origins=(), base_sites=(), sites=(), shared_sites=())

    @property
    def packages(self) -> tuple[LockedRpm, ...]:
        """The system packages that it adds, whether RPMs or debs."""
        return self.rpms or self.debs

    def with_each_package(self, change: Callable[[LockedRpm], LockedRpm]) -> "LockedStage":
        debs = cast(tuple[LockedDeb, ...], tuple(map(change, self.debs)))
        return replace(self, rpms=tuple(map(change, self.rpms)), debs=debs)

    @property
    def entries(self) -> int:
        return sum(map(len, (self.packages, self.wheels, self.build_wheels, self.omitted, self.files)))

    @property
    def sdists(self) -> tuple[LockedWheel, ...]:
        return tuple(wheel for wheel in self.wheels if wheel.is_sdist)

    @property
    def build_wheels(self) -> tuple[LockedWheel, ...]:
        """The wheels that only build the stage's sdists. None of them stays in the image."""
        return tuple(wheel for sdist in self.wheels for wheel in sdist.build_wheels)

    @property
    def python_files(self) -> tuple[LockedWheel, ...]:
        return (*self.wheels, *self.build_wheels)

    @property
    def project_versions(self) -> dict[str, str]:
        return {project.name: project.version for project in self.projects}

    @property
    def projects(self) -> tuple[LockedWheel | OmittedWheel, ...]:
        return (*self.wheels, *self.omitted)


@dataclass(frozen=True, slots=True)
class Lock:
    manifest: Manifest
    repos: tuple[LockedRepo, ...] = ()
    stages: tuple[LockedStage, ...] = ()
    has_checksums: bool = field(default=True, compare=False)  # the first release wrote none
    altered: tuple[tuple[str, str], ...] = ()  # the stages that fail their checksums: name and architecture

    @property
    def has_copied_databases(self) -> bool:
        return any(self.settings(stage).rpmdb for stage in self.stages)

    @property
    def is_of_an_image(self) -> bool:
        """Whether `init` made it of an image, so that it has versions and no files."""
        return any(stage.seen for stage in self.stages)

    @property
    def system_noun(self) -> str:
        return "deb" if self.manifest.has_debs else "RPM"

    @property
    def preset(self) -> Preset | None:
        return presets().get(self.manifest.target.distro)

    def os_version(self, arch: str) -> str:
        """The distribution's release, with its minor if the lock has that."""
        minors = (repo.release for repo in self.repos if repo.release and repo.arch == arch)
        return next(minors, self.preset.releasever if self.preset else "")

    def find_repo(self, repo_id: str, arch: str) -> LockedRepo | None:
        return next((repo for repo in self.repos if (repo.id, repo.arch) == (repo_id, arch)), None)

    def repo_of(self, rpm: LockedRpm, arch: str) -> LockedRepo:
        return next(repo for repo in self.repos if (repo.id, repo.arch) == (rpm.repo, arch))

    def find_stage(self, name: str, arch: str) -> LockedStage | None:
        return next((stage for stage in self.stages if (stage.name, stage.arch) == (name, arch)), None)

    def select(self, name: str | None = None, arch: str | None = None) -> tuple[LockedStage, ...]:
        """The stages that `--stage` and `--arch` mean; all of them where one is left out."""
        arches = self.manifest.target.arch
        if name is not None and name not in self.manifest.stages:
            raise InputError(f"the lock has no stage {name!r}", hint=suggest(name, self.manifest.stages))
        if arch is not None and (arch := normal_arch(arch)) not in arches:
            raise InputError(f"the lock has no architecture {arch!r}", hint=suggest(arch, arches))
        return tuple(s for s in self.stages if name in (None, s.name) and arch in (None, s.arch))

    def select_arches(self, name: str | None = None, arch: str | None = None) -> tuple[LockedStage, ...]:
        """One stage, on each selected architecture."""
        stages = self.select(name, arch)
        if len(names := sorted({stage.name for stage in stages})) > 1:
            raise InputError("the lock has several stages", hint=f"add --stage {' | '.join(names)}")
        return stages

    def select_one(self, name: str | None = None, arch: str | None = None) -> LockedStage:
        stages = self.select_arches(name, arch)
        if len(stages) > 1:
            choices = " | ".join(stage.arch for stage in stages)
            raise InputError("the lock has several architectures", hint=f"add --arch {choices}")
        return stages[0]

    def settings(self, stage: LockedStage) -> Stage:
        """The manifest's table for a locked stage, adjusted for the stage's architecture."""
        return self.manifest.stages[stage.name].for_arch(stage.arch)

    def lineage(self, stage: LockedStage) -> tuple[LockedStage, ...]:
        """A stage's ancestors, the root first, and then the stage."""
        parent = self.find_stage(stage.parent, stage.arch)
        return (*self.lineage(parent), stage) if parent else (stage,)

    def is_held(self, stage: LockedStage) -> bool:
        return any(self.settings(member).hold for member in self.lineage(stage))

    def overrides(self, stage: LockedStage) -> tuple[str, ...]:
        """The stage's overrides, then those that it inherits."""
        return tuple(
            text for one in self._sharing_python(stage)[::-1] for text in self.settings(one).overrides
        )

    def provided(self, stage: LockedStage) -> tuple[str, ...]:
        """The capabilities that the stage's image has outside its package manager."""
        return tuple(name for member in self.lineage(stage) for name in self.settings(member).provided)

    def installed_nevras(self, stage: LockedStage) -> frozenset[Nevra]:
        """Every RPM or deb in the stage's finished image, including the base image's."""
        installed: set[Nevra] = set()
        for member in self.lineage(stage):
            installed.update(member.base)
            installed.difference_update(member.replaces, member.erases)
            installed.update(package.nevra for package in member.packages)
        return frozenset(installed)

    def newest_builds(self, stage: LockedStage) -> dict[str, Nevra]:
        """The RPMs or debs of the stage's image by name. Of several builds, the newest counts."""
        nevras = sorted(self.installed_nevras(stage), key=lambda nevra: (nevra.order, nevra.arch))
        return {nevra.name: nevra for nevra in nevras}

    def installed_packages(self, stage: LockedStage) -> tuple[LockedRpm, ...]:
        """The locked RPMs or debs of the stage and its ancestors that are still installed."""
        installed = self.installed_nevras(stage)
        locked = {package.nevra: package for member in self.lineage(stage) for package in member.packages}
        return tuple(locked[nevra] for nevra in sorted(locked.keys() & installed))

    def installed_rpms(self, stage: LockedStage) -> tuple[LockedRpm, ...]:
        return () if self.manifest.has_debs else self.installed_packages(stage)

    def installed_debs(self, stage: LockedStage) -> tuple[LockedDeb, ...]:
        return tuple(one for one in self.installed_packages(stage) if isinstance(one, LockedDeb))

    def installed_wheels(self, stage: LockedStage) -> tuple[LockedWheel, ...]:
        """The wheels of the stage, and of the ancestors that install into the same interpreter."""
        wheels = {wheel.name: wheel for member in self._sharing_python(stage) for wheel in member.wheels}
        return tuple(wheels[name] for name in sorted(wheels))

    def kept_wheels(self, stage: LockedStage) -> tuple[BaseWheel, ...]:
        """The base's packages that the stage and its ancestors lean on, in place of locked wheels."""
        kept = {wheel.name: wheel for member in self._sharing_python(stage) for wheel in member.kept}
        locked = {wheel.name for wheel in self.installed_wheels(stage)} if kept else set()
        return tuple(kept[name] for name in sorted(kept.keys() - locked))

    def placed_files(self, stage: LockedStage) -> tuple[LockedFile, ...]:
        """The downloads and checkouts of the stage and its ancestors, the ancestors' first."""
        return tuple({file.name: file for member in self.lineage(stage) for file in member.files}.values())

    def omitted_wheels(self, stage: LockedStage) -> tuple[OmittedWheel, ...]:
        omitted = {wheel.name: wheel for member in self._sharing_python(stage) for wheel in member.omitted}
        present = {wheel.name for wheel in self.installed_wheels(stage)}
        return tuple(omitted[name] for name in sorted(omitted.keys() - present))

    def _sharing_python(self, stage: LockedStage) -> list[LockedStage]:
        names = self.manifest.sharing_python(stage.name)
        return [member for member in self.lineage(stage) if member.name in names]
