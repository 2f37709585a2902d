"""Two locks compared for a reviewer: the packages, and what they mean for size, glibc, driver and trust."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from cudalock.cuda.inventory import is_cuda_package
from cudalock.cuda.stage_needs import lowest_driver
from cudalock.cuda.summary import download_size
from cudalock.model.changes import Change, image_changes, package_changes
from cudalock.model.kinds import own_packages
from cudalock.model.kinds.view import PackageView
from cudalock.model.lock import Lock, LockedFix, LockedRepo, LockedStage
from cudalock.model.manifest import normal_arch
from cudalock.model.manifest_differences import manifest_differences


@dataclass(frozen=True, slots=True)
class StageTotals:
    size: int = 0  # of its own downloads
    glibc: str = ""
    driver: str = ""


@dataclass(frozen=True, slots=True)
class FixChange:
    stage: str
    arch: str
    action: Literal["fixes", "loses"]
    fix: LockedFix


@dataclass(frozen=True, slots=True)
class StageDiff:
    stage: str
    arch: str
    changes: tuple[Change, ...]
    base_changes: tuple[Change, ...]  # among the base image's own packages
    old: StageTotals
    new: StageTotals
    fixes: tuple[FixChange, ...]

    @property
    def differs(self) -> bool:
        return bool(self.changes or self.base_changes) or self.old != self.new


@dataclass(frozen=True, slots=True)
class LockDiff:
    stages: tuple[StageDiff, ...]  # only those that differ
    repos: tuple[str, ...]  # changes of a repository's URL, keys or signature check
    manifest: tuple[str, ...]

    @property
    def differs(self) -> bool:
        return bool(self.stages or self.repos or self.manifest)

    def as_json(self) -> dict[str, Any]:
        return {
            "differs": self.differs,
            "changes": [asdict(change) for stage in self.stages for change in stage.changes],
            "base_changes": [asdict(change) for stage in self.stages for change in stage.base_changes],
            "fixes": [asdict(fix) for stage in self.stages for fix in stage.fixes],
            "stages": [
                {"stage": s.stage, "arch": s.arch, "old": asdict(s.old), "new": asdict(s.new)}
                for s in self.stages
            ],
            "repos": list(self.repos),
            "manifest": list(self.manifest),
        }


def diff_locks(
    old: Lock | None, new: Lock | None, stage: str | None = None, arch: str | None = None
) -> LockDiff:
    stages = tuple(_stage_diff(old, new, key) for key in _selected(old, new, stage, arch))
    return LockDiff(
        tuple(one for one in stages if one.differs),
        tuple(dict.fromkeys(_repo_changes(old, new))) if old and new else (),
        tuple(manifest_differences(old.manifest, new.manifest)) if old and new else (),
    )


def _selected(
    old: Lock | None, new: Lock | None, stage: str | None, arch: str | None
) -> list[tuple[str, str]]:
    """The name and architecture of each stage to compare. A stage need only be in one of the locks."""
    locks = [lock for lock in (new, old) if lock]
    having = [
        lock
        for lock in locks
        if stage in (None, *lock.manifest.stages)
        and (arch is None or normal_arch(arch) in lock.manifest.target.arch)
    ]
    return sorted({(s.name, s.arch) for lock in having or locks for s in lock.select(stage, arch)})


def _stage_diff(old: Lock | None, new: Lock | None, key: tuple[str, str]) -> StageDiff:
    before, after = ((lock and lock.find_stage(*key)) or LockedStage(*key) for lock in (old, new))
    (old_own, old_base), (new_own, new_base) = _packages(old, before), _packages(new, after)
    own = _in_order([*package_changes(old_own, new_own, is_cuda_package), *image_changes(before, after)])
    if not (before.has_base_facts and after.has_base_facts):  # an older lock lists only its base's RPMs
        old_base, new_base = ([one for one in side if one.nevra] for side in (old_base, new_base))
    base = _in_order(package_changes(old_base, new_base, is_cuda_package)) if old_base and new_base else ()
    fixes = [FixChange(*key, "fixes", fix) for fix in _lacking(old, before, after.fixes)]
    fixes += [FixChange(*key, "loses", fix) for fix in _lacking(new, after, before.fixes)]
    return StageDiff(*key, own, base, _facts(old, key), _facts(new, key), tuple(fixes))


def _lacking(lock: Lock | None, stage: LockedStage, fixes: Sequence[LockedFix]) -> list[LockedFix]:
    """Those of the fixes whose package the stage has, at an older build."""
    builds = lock.newest_builds(stage) if lock and fixes else {}
    return [fix for fix in fixes if fix.package in builds and not fix.is_in(builds[fix.package])]


def _packages(lock: Lock | None, stage: LockedStage) -> tuple[list[PackageView], list[PackageView]]:
    """The packages that the stage downloads, and those of its base image."""
    packages = own_packages(lock, stage) if lock and lock.find_stage(stage.name, stage.arch) else []
    return [one for one in packages if one.file()], [one for one in packages if one.form == "base"]


def _in_order(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=lambda change: (not change.is_cuda, change.kind, change.name)))


def _facts(lock: Lock | None, key: tuple[str, str]) -> StageTotals:
    stage = lock and lock.find_stage(*key)
    if not lock or not stage:
        return StageTotals()
    return StageTotals(
        download_size(lock, stage), lock.manifest.target.glibc, str(lowest_driver(lock, stage) or "")
    )


def _keys(repo: LockedRepo) -> str:
    return ", ".join(sorted(key.fingerprint for key in repo.keys)) if repo.gpgcheck else "not checked"


def _repo_changes(old: Lock, new: Lock) -> Iterator[str]:
    for repo in new.repos:
        before = old.find_repo(repo.id, repo.arch)
        if before is None:
            yield f"{repo.id} is new: {repo.url or repo.baseurl}, key {_keys(repo)}"
            continue
        if before.baseurl != repo.baseurl:
            yield f"{repo.id} moved: {before.baseurl} -> {repo.baseurl}"
        if _keys(before) != _keys(repo):
            yield f"signing key of {repo.id}: {_keys(before)} -> {_keys(repo)}"
    yield from (f"{repo.id} is gone" for repo in old.repos if not new.find_repo(repo.id, repo.arch))
