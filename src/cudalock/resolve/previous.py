"""The old lock with the upgrade options applied: which of its pins are kept, and which are free to move."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from cudalock.cuda.naming import classify, classify_all
from cudalock.model.lock import Lock, LockedKey, LockedRepo, LockedRpm, LockedStage, LockedWheel
from cudalock.model.manifest import DEFAULT_INDEX, Manifest, Repo
from cudalock.model.requirements import project_name
from cudalock.rpm.installed import InstalledPackage


@dataclass(frozen=True, slots=True)
class Previous:
    lock: Lock  # under the names that the manifest uses now; it has no stages on a first resolve
    frees_all: bool = False  # --upgrade
    patterns: tuple[str, ...] = ()  # --upgrade-package
    replace_missing: bool = False
    security: str = ""  # the lowest severity of the advisories to fix
    is_mending: bool = False  # the pins may clash, as after a merge

    def names_package(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns)

    def names_wheel(self, name: str) -> bool:
        return any(fnmatchcase(name, project_name(pattern)) for pattern in self.patterns)

    def names_image(self, image: str) -> bool:
        untagged = image.partition("@")[0].rsplit(":", 1)[0]
        return bool(image) and (self.names_package(image) or untagged in self.patterns)

    def names_anything(self) -> bool:
        return any(
            self.names_image(stage.image)
            or any(self.names_package(nevra.name) for nevra in self.lock.installed_nevras(stage))
            or any(self.names_package(file.name) for file in stage.files)
            or any(self.names_wheel(wheel.name) for wheel in (*stage.projects, *stage.build_wheels))
            for stage in self.lock.stages
        )

    def stages(self, arch: str, first: Sequence[str] = ()) -> list[LockedStage]:
        """One architecture's stages, with those named in `first` at the front."""
        return sorted((s for s in self.lock.stages if s.arch == arch), key=lambda s: s.name not in first)

    def kept_digest(self, image: str, arch: str) -> str:
        """The image's locked digest, so that a moved tag changes nothing. Empty if the image is free."""
        stages = () if self.frees_all or self.names_image(image) else self.stages(arch)
        return next((stage.digest for stage in stages if stage.image == image), "")

    def kept_packages(self, rpms: Sequence[LockedRpm]) -> list[LockedRpm]:
        """Those of `rpms` that are not free. Naming one member of a family frees the whole family."""
        nvidia = classify_all(rpm.nevra for rpm in rpms)
        family = {r: nvidia[r.nevra].family if r.rule and r.nevra in nvidia else r.name for r in rpms}
        freed = {family[rpm] for rpm in rpms if self.frees_all or self.names_package(rpm.name)}
        return [rpm for rpm in rpms if family[rpm] not in freed]

    def floors(self, arch: str) -> dict[str, str]:
        """The oldest build that an earlier upgrade allows of each of the base images' packages."""
        rpms = (rpm for stage in self.stages(arch) for rpm in stage.packages if rpm.at_least)
        return {
            rpm.name: rpm.at_least
            for rpm in sorted(rpms, key=lambda rpm: rpm.nevra.version_order(rpm.at_least))
        }

    def may_upgrade(self, base: Iterable[InstalledPackage], arch: str) -> bool:
        """Whether an option or an earlier upgrade may move one of these packages of a base image."""
        floors, names = self.floors(arch), (package.nevra.name for package in base)
        return any(self.security or self.names_package(name) or name in floors for name in names)

    def is_within(self, day: str) -> bool:
        """Whether the old lock was made as of that day or an earlier one. What it let past then stays."""
        return "" < self.lock.manifest.target.as_of <= day

    def keeps_wheel(self, name: str) -> bool:
        return not (self.frees_all or self.names_wheel(name))

    def has_same_index(self, wheel: LockedWheel, manifest: Manifest) -> bool:
        """Whether `manifest` takes the wheel's project from the index that the wheel was locked from."""
        urls = {_index_url(one, wheel.name) for one in (self.lock.manifest, manifest)}
        bound = manifest.index_for(wheel.name)
        if bound and wheel.index == DEFAULT_INDEX != bound.name and wheel.name not in bound.packages:
            return False  # a glob binds it now, which the first release didn't match
        return bool(wheel.index) and len(urls) == 1

    def repo(self, repo: Repo, arch: str) -> LockedRepo | None:
        """The repository's old entry, unless its URL has changed."""
        locked = self.lock.find_repo(repo.id, arch)
        return locked if locked and locked.baseurl == repo.baseurl else None

    def keys(self, repo: Repo, arch: str) -> tuple[LockedKey, ...]:
        """The repository's locked keys. If it has moved, those that came from its key files."""
        locked = self.repo(repo, arch)
        if locked:
            return locked.keys
        same_id = self.lock.find_repo(repo.id, arch)
        others = [same_id] if same_id else self.lock.repos
        named = (other for other in others if not self._has_keys_of_base(other))
        return tuple(key for other in named for key in other.keys if key.url in repo.gpgkey)

    def _has_keys_of_base(self, locked: LockedRepo) -> bool:
        """Their paths are inside the image, so a `gpgkey` with the same path is another file."""
        table = self.lock.manifest.repos.get(locked.id)
        return locked.in_base and not (table and table.gpgkey)


def _index_url(manifest: Manifest, project: str) -> str:
    index = manifest.index_for(project)
    return index.url if index else ""


class PreviousPackages:
    """What the old lock says of one stage's RPMs or debs."""

    def __init__(self, previous: Previous, name: str, arch: str) -> None:
        lock, self.names_package = previous.lock, previous.names_package
        self.is_mending, self.is_within = previous.is_mending, previous.is_within
        found = lock.find_stage(name, arch)
        stage = found or LockedStage(name, arch)
        self.own = stage.packages
        # A spec may move between stages, so other stages' packages count for the names that this one lacks.
        owner: dict[str, str] = {}
        stages = previous.stages(arch, first=[name])
        self.packages = [r for s in stages for r in s.packages if owner.setdefault(r.name, s.name) == s.name]
        self.pins = previous.kept_packages(self.packages)
        unnamed = (
            replace(previous, frees_all=False).kept_packages(self.packages)
            if previous.patterns
            else self.packages
        )
        # The named packages, with their families.
        self.upgraded_names = {rpm.name for rpm in self.packages} - {rpm.name for rpm in unnamed}
        parent = lock.find_stage(stage.parent, arch)
        self.started_from = lock.installed_nevras(parent) if parent else frozenset(stage.base)
        self.ended_with = lock.installed_nevras(stage)
        self.floors, self.frees_all = previous.floors(arch), previous.frees_all

        self.update = (found or next(iter(lock.stages), stage)).cuda
        named = (classify(rpm.nevra) for rpm in self.packages if previous.names_package(rpm.name))
        frees_update = previous.frees_all or any(what and what.kind == "meta" for what in named)
        self.kept_update = "" if frees_update else self.update

        # The rest are the stage's earlier decisions. They are empty for a new stage and under --upgrade.
        self.is_relock = found is not None and not previous.frees_all
        kept = stage if self.is_relock else LockedStage(name, arch)
        asked = [lock.settings(one) for one in lock.lineage(kept)] if self.is_relock else []
        self.specs, self.modules = (asked[-1].packages, asked[-1].modules) if asked else ((), ())
        chosen = {"", *(stream.partition(":")[0] for settings in asked for stream in settings.modules)}
        self.default_streams = {rpm.module for rpm in kept.rpms if rpm.module.partition(":")[0] not in chosen}
        self.installed_names = {nevra.name for nevra in lock.installed_nevras(kept)}
        self.replaces = kept.replaces
        self.upgraded_base = bool(asked) and asked[-1].upgrade_base
