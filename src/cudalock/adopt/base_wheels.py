"""The base image's Python packages, which `pip install` leaves as they are unless a line asks otherwise."""

from collections.abc import Iterator, Mapping

from packaging.requirements import Requirement

from cudalock.adopt.parts import Part, Reading
from cudalock.dockerfile.upgrades import upgrades_of
from cudalock.init.manifest_text import edited
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.requirements import project_name
from cudalock.model.specs import wheel_version
from cudalock.net.client import Client
from cudalock.wheels.indexes import Indexes
from cudalock.wheels.offers import Offers
from cudalock.wheels.platform import Platform

_KEY = "keep-wheels"


def keeping_all(text: str, names: list[str]) -> str:
    return edited(text, {"stages": {name: {_KEY: ["*"]} for name in names}}, {}) if names else text


def keeping_none(text: str, names: list[str]) -> str:
    return edited(text, {"stages": {name: {_KEY: None} for name in names}}, {}) if names else text


def with_moves(text: str, lock: Lock, parts: Mapping[str, Part], client: Client) -> str:
    """The manifest with a `!NAME` for each kept package that a line upgrades, reinstalls or has removed."""
    for stage in (stage for stage in lock.stages if stage.name in parts and stage.kept):
        target = lock.manifest.target
        platform = Platform(target.python, target.glibc, stage.arch)
        offers = Offers(Indexes(client, lock.manifest), platform, (), None)
        offers.day = target.as_of
        moved = sorted({*_moved(lock, stage, parts[stage.name], offers)} & {one.name for one in stage.kept})
        if moved:
            text = edited(text, {"stages": {stage.name: {_KEY: [f"!{name}" for name in moved]}}}, {})
    return text


def _moved(lock: Lock, stage: LockedStage, part: Part, offers: Offers) -> Iterator[str]:
    removed: set[str] = set()
    for each in part.lineage:
        for reading in (one for one in each.readings if one.actions.tool in ("pip", "uv")):
            removed.update(project_name(word.text) for word in reading.actions.removed)
            if each is part and reading.actions.wheels:
                yield from _moved_by(reading, removed, lock, stage, offers)


def _moved_by(
    reading: Reading, removed: set[str], lock: Lock, stage: LockedStage, offers: Offers
) -> Iterator[str]:
    upgrades = upgrades_of(reading.step.command, reading.actions.tool)
    asked = [Requirement(request.requirement) for request in reading.actions.wheels]
    named = {one.name for one in asked}
    needed = _with_needs(named, lock, stage)
    yield from upgrades.reinstalled(needed) | (needed & removed)
    upgraded = upgrades.upgraded(named, needed)
    for wheel in (wheel for wheel in stage.kept if wheel.name in upgraded):
        bounds = [one.specifier for one in asked if one.name == wheel.name]
        newer = offers.releases_after(wheel.name, str(wheel_version(wheel.version)))
        if any(all(version in bound for bound in bounds) for version in newer):
            yield wheel.name


def _with_needs(names: set[str], lock: Lock, stage: LockedStage) -> set[str]:
    users = {one.name: one.needed_by for one in lock.installed_wheels(stage)}
    users |= {one.name: one.needed_by for one in stage.kept}
    found = set(names)
    while more := {name for name in users.keys() - found if found.intersection(users[name])}:
        found |= more
    return found
