"""The security fixes that a relock gains, which the lock records, and those that it would lose."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cudalock.findings import Finding, is_allowed
from cudalock.model.debs import parse_package
from cudalock.model.lock import Lock, LockedFix, LockedStage
from cudalock.model.nevra import Nevra, version_key
from cudalock.model.specs import gives_version
from cudalock.plumbing.words import abridged, counted
from cudalock.resolve.previous import Previous
from cudalock.rpm.repo.updateinfo import Advisories

_SHOWN = 10

# Debs have no advisories. For a name, this gives a fix for each build in a security pocket, oldest first.
Pockets = Callable[[str], Iterable[LockedFix]]


class Move(NamedTuple):
    old: Nevra
    new: Nevra

    @property
    def goes_back(self) -> bool:
        return not self.new.reaches(self.old.evr)


def moves(previous: Previous, lock: Lock, stage: LockedStage) -> list[Move]:
    """The RPMs or debs of the image that change their build, less those that change in its parent too."""
    parent = lock.find_stage(stage.parent, stage.arch)
    inherited = _image_moves(previous, lock, parent) if parent else set()
    return sorted(_image_moves(previous, lock, stage) - inherited)


def _image_moves(previous: Previous, lock: Lock, stage: LockedStage) -> set[Move]:
    if previous.lock.manifest.target.distro != lock.manifest.target.distro:
        return set()  # two distributions' builds can't be compared
    now = lock.newest_builds(stage)
    # A new child goes back from what its nearest ancestor in the old lock had.
    earlier = (previous.lock.find_stage(one.name, one.arch) for one in reversed(lock.lineage(stage)))
    old = next(filter(None, earlier), None)
    if old is None:
        # A new stage is due the upgrades that the base images' packages got in other stages.
        floors, base = previous.floors(stage.arch), lock.lineage(stage)[0].base
        due = (now[nevra.name] for nevra in base if nevra.name in floors and nevra.name in now)
        return {Move(parse_package(str(new).replace(new.evr, floors[new.name])), new) for new in due}
    before = previous.lock.newest_builds(old)
    if not set(old.modules) <= set(stage.modules):  # nor can two streams' builds
        before = {name: nevra for name, nevra in before.items() if ".module" not in nevra.release}
    return {Move(nevra, now[name]) for name, nevra in before.items() if now.get(name, nevra).evr != nevra.evr}


class StageFixes:
    def __init__(
        self,
        previous: Previous,
        lock: Lock,
        stage: LockedStage,
        advisories: Advisories,
        pockets: Pockets | None,
    ) -> None:
        self._previous, self._lock, self._stage, self._advisories = previous, lock, stage, advisories
        self._pockets, self._moves = pockets, moves(previous, lock, stage)
        old = previous.lock.find_stage(stage.name, stage.arch)
        is_same_distro = previous.lock.manifest.target.distro == lock.manifest.target.distro
        self._recorded = old.fixes if old and is_same_distro else ()

    def recorded(self) -> tuple[LockedFix, ...]:
        """The fixes that the stage gains, and those of the old lock that it still has."""
        now = self._lock.newest_builds(self._stage)
        kept = [fix for fix in self._recorded if fix.package in now and fix.is_in(now[fix.package])]
        gained = [fix for move in self._moves for fix in self._between(move.old, move.new)]
        fixes = {(fix.advisory, fix.package): fix for fix in (*kept, *gained)}
        return tuple(fixes[key] for key in sorted(fixes))

    def _between(self, low: Nevra, high: Nevra) -> list[LockedFix]:
        """The fixes that the build `high` has and `low` lacks."""
        known = {fix.advisory: fix for fix in self._recorded if fix.package == low.name}
        for advisory in self._advisories.get(low.name, ()):
            build = advisory.fix_for(low, self._stage.modules)
            if build:
                known[advisory.id] = LockedFix(
                    advisory.id, low.name, build.evr, advisory.severity, advisory.cves
                )
        if self._pockets:
            listed = self._pockets(low.name)
            known |= {fix.advisory: fix for fix in listed if fix.is_in(high) and not fix.is_in(low)}
        return [fix for fix in known.values() if fix.is_in(high) and not fix.is_in(low)]

    def _superseded(self, move: Move) -> list[LockedFix]:
        """A pocket's first build, if it is past the old one: it has replaced any fix that the old one had."""
        first: dict[str, LockedFix] = {}
        for fix in self._pockets(move.old.name) if self._pockets else ():
            first.setdefault(fix.advisory, fix)
        return [fix for fix in first.values() if not fix.is_in(move.old)]

    def losses(self) -> Iterator[Finding]:
        """The errors for fixes that the stage would lose, and for earlier upgrades that it would undo."""
        allowed = self._lock.manifest.allowed(self._stage.name, self._stage.arch)
        lost: list[tuple[Move, LockedFix]] = []
        for move in self._moves:
            if not move.goes_back:
                continue
            fixes = self._between(move.new, move.old) or self._superseded(move)
            lost += [(move, fix) for fix in fixes if not is_accepted(fix.advisory, fix.package, allowed)]
            if not fixes and self._undoes_an_upgrade(move.new):
                yield self._undone(move)
        if lost:
            yield self._lost(lost)

    def _undoes_an_upgrade(self, nevra: Nevra) -> bool:
        """Whether the build is below what an upgrade asked for, and the manifest doesn't pin it there."""
        floor = self._previous.floors(self._stage.arch).get(nevra.name)
        specs = (
            spec for one in self._lock.lineage(self._stage) for spec in self._lock.settings(one).packages
        )
        if floor is None or nevra.reaches(floor):
            return False
        return not any(gives_version(spec, nevra) for spec in specs)

    def _undone(self, move: Move) -> Finding:
        name, evr = move.new.name, move.new.evr
        message = f"{name} would go back from {move.old.evr} to {evr}, which undoes an upgrade"
        key = f"{self._stage.name}.{self._previous.lock.manifest.system_kind}"
        hint = f'drop what needs the old build, or add "{move.new.spec}" to stages.{key}'
        return self._error(message, hint, (), name)

    def _lost(self, lost: Sequence[tuple[Move, LockedFix]]) -> Finding:
        names = sorted({fix.advisory for _, fix in lost})
        needers = {rpm.nevra: rpm.needed_by for rpm in self._stage.packages}
        lines = []
        for move, fix in sorted(lost, key=lambda pair: (pair[1].package, version_key(pair[1].build))):
            needed = f"; needed by {', '.join(needers[move.new])}" if needers.get(move.new) else ""
            loss = f"loses {fix}"
            if not fix.is_in(move.old):
                loss = f"may lose a fix of {fix.advisory}, which now lists no build before {fix.build}"
            lines.append(f"{fix.package} {move.old.evr} -> {move.new.evr} {loss}{needed}")
        message = f"this lock would lose the fixes for {counted(len(names), 'advisory', 'advisories')}"
        retake = "" if self._previous.security == "any" else "resolve with --security, "
        if self._previous.lock.manifest.has_debs and not self._lock.manifest.has_debs:
            retake = "keep the package in `debs`, "
        hint = f"{retake}drop what needs the old build, or {allow_hint(names, self._stage.name)}"
        return self._error(message, hint, abridged(lines, _SHOWN), lost[0][1].package)

    def _error(self, message: str, hint: str, details: tuple[str, ...], package: str) -> Finding:
        return Finding(
            "fix-lost", "error", message, hint, details, package, self._stage.name, self._stage.arch
        )


def is_accepted(advisory: str, package: str, allowed: Sequence[str]) -> bool:
    """Whether `allow` lets an image lack this fix. It may name the advisory or the package."""
    return any(is_allowed("open-advisory", name, allowed) for name in (advisory, package))


def allow_hint(advisories: Sequence[str], stage: str) -> str:
    return f"add allow = {json.dumps([f'open-advisory:{name}' for name in advisories])} to stages.{stage}"
