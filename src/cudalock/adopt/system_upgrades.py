"""A line of dnf or apt that upgrades a package whose version an earlier line gave."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cudalock.adopt.parts import Amendment, Part, Reading
from cudalock.dockerfile.upgrades import upgraded_by, versions_passed
from cudalock.model.lock import Lock
from cudalock.model.nevra import Nevra
from cudalock.model.specs import gives_version, spec_matches


@dataclass(frozen=True, slots=True)
class _Upgrade:
    part: Part
    line: Reading
    package: Nevra  # as it is locked
    pins: tuple[Amendment, ...]  # they take the version out of the earlier lines


def system_amendments(
    lock: Lock, parts: Sequence[Part], lock_with: Callable[[list[Amendment]], Lock]
) -> Iterator[Amendment]:
    """What makes such a line move the package. A lock without the earlier versions tells how far."""
    upgrades = [one for part in parts for arch in lock.manifest.target.arch for one in _of(lock, part, arch)]
    if not upgrades:
        return
    unpinned = lock_with([pin for one in upgrades for pin in one.pins])
    for upgrade in upgrades:
        old, stage = upgrade.package, unpinned.find_stage(upgrade.part.name, upgrade.line.arch)
        same = [one for one in unpinned.installed_nevras(stage) if one.name == old.name] if stage else []
        new = max(same, key=lambda one: one.order, default=old)
        if new.order > old.order:
            spec = f"{new.name}={new.evr}" if lock.manifest.has_debs else f"{new.name} >= {new.evr}"
            yield Amendment(upgrade.line.key, adds=(spec,), starts_part=True)


def cuts_above_upgrades(parts: Sequence[Part]) -> Iterator[Amendment]:
    """For a manifest with no solution: a stage can't have both an upgrade and the version that it leaves."""
    for part in parts:
        for number, line in enumerate(part.readings):
            earlier = (one.as_written for one in part.readings[:number] if one.arch == line.arch)
            if any(versions_passed(line.step, line.as_written, earlier)):
                yield Amendment(line.key, starts_part=True)


def _of(lock: Lock, part: Part, arch: str) -> Iterator[_Upgrade]:
    stage = lock.find_stage(part.name, arch)
    lines = [one for each in part.lineage for one in each.readings if one.arch == arch]
    packages = [one.nevra for one in lock.installed_packages(stage)] if stage else []
    own = {id(one) for one in part.readings}
    if not any(id(one) in own and one.kind == "system" for one in lines):
        return
    for package in packages:
        pins: list[Amendment] = []
        mover, is_held = None, False
        for line in lines:
            specs = [word.text for word in line.as_written.packages if gives_version(word.text, package)]
            if specs:
                mover = None
                pins += (Amendment(line.key, adds=(package.name,), drops=spec) for spec in specs)
            elif not pins:
                continue
            elif (line.actions.hold or line.actions.lifts_hold) and _may_name(line, package):
                is_held = line.actions.hold
            elif not is_held and id(line) in own and _moves(line, package):
                mover = line
        if mover:
            yield _Upgrade(part, mover, package, tuple(pins))


def _may_name(line: Reading, package: Nevra) -> bool:
    words = line.step.command.words
    return any(not one.known or one.text == "clear" or spec_matches(one.text, package) for one in words)


def _moves(line: Reading, package: Nevra) -> bool:
    """`apt-get install` upgrades what it names. Whether `dnf install` does is up to the image's `best`."""
    actions = line.as_written
    if any(gap.kind == "upgrade" for gap in actions.gaps):
        return True
    names = upgraded_by(line.step, actions)
    if actions.has_debs and not any(word.text == "--no-upgrade" for word in line.step.command.words):
        names = [word.text for word in actions.packages]
    return any(spec_matches(name, package) for name in names)
