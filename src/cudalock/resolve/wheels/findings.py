"""What the user should hear about one stage's wheels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.findings import Finding
from cudalock.model.lock import LockedStage, LockedWheel
from cudalock.model.manifest import Stage
from cudalock.model.requirements import project_of
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.upstream_findings import missing_pins_finding
from cudalock.wheels.graph import Node
from cudalock.wheels.offers import Offers


@dataclass(frozen=True, slots=True)
class SolvedWheels:
    asked: Stage
    locked: LockedStage
    nodes: Mapping[str, Node]
    offers: Offers

    def bounds(self, name: str) -> dict[str, Requirement]:
        """Each requirement on a project, by who makes it."""
        own = (
            *sorted(self.nodes[name].requested),
            *(c for c in self.asked.constraints if project_of(c) == name),
        )
        return {f"`{text}` in the manifest": Requirement(text) for text in own} | self.nodes[name].needed_by


def wheel_findings(
    solved: SolvedWheels, pins: Sequence[LockedWheel], options: ResolveOptions
) -> Iterator[Finding]:
    if moves := _moves_for_dropped_pins(solved, pins):
        yield missing_pins_finding(moves, replaced=options.replace_missing)
    for wheel in solved.locked.projects:
        if options.names_wheel(wheel.name):
            yield from _held_back(solved, wheel.name, wheel.version)
    for name, node in solved.nodes.items():
        for extra in sorted(node.unknown_extras):
            yield Finding(
                "unknown-extra", "warning", f"{name} has no extra `{extra}`", "check its name", package=name
            )
    for pattern in solved.asked.omit_wheels:
        if not any(fnmatchcase(wheel.name, pattern) for wheel in solved.locked.omitted):
            message = f"omit-wheels has `{pattern}`, which matches no dependency"
            hint = "a wheel that `wheels` names is never omitted"
            yield Finding("omit-unused", "warning", message, hint, package=pattern)


def _moves_for_dropped_pins(solved: SolvedWheels, pins: Sequence[LockedWheel]) -> list[str]:
    """What moves only because its index dropped a pin, and not because a requirement rules it out."""
    unasked, along, has_moved_one_that_fits = [], [], False
    for wheel in (wheel for wheel in solved.locked.wheels if wheel.index):
        own = [pin for pin in pins if pin.name == wheel.name]
        if not own or any(pin.file_name == wheel.file_name for pin in own):
            continue
        pin = own[0]
        fits = all(
            b.specifier.contains(pin.version, prereleases=True) for b in solved.bounds(wheel.name).values()
        )
        line = f"{pin.file_name} -> {wheel.file_name if pin.version == wheel.version else wheel.version}"
        has_moved_one_that_fits |= fits
        if fits and not _is_listed(solved, pin):
            unasked.append(line)
        else:
            along.append(f"{line}, along with it")
    if has_moved_one_that_fits:  # perhaps to a version that can do without a dropped dependency
        left = {pin.file_name: pin for pin in pins if pin.name not in solved.nodes}
        unasked += [f"{name} -> removed" for name, pin in left.items() if not _is_listed(solved, pin)]
    return unasked + along if unasked else []


def _is_listed(solved: SolvedWheels, pin: LockedWheel) -> bool:
    return any(link.file_name == pin.file_name for link in solved.offers(pin.name).values())


def _held_back(solved: SolvedWheels, name: str, version: str) -> Iterator[Finding]:
    for newest in solved.offers.releases_after(name, version)[:1]:
        bounds = solved.bounds(name).items()
        holders = [holder for holder, bound in bounds if not bound.specifier.contains(Version(newest))]
        holder = ", ".join(holders) or "what a newer version requires"
        line = f'"{name}=={newest}" in stages.{solved.asked.name}.wheels'
        message = f"{name} is held at {version} by {holder}, though {newest} exists"
        yield Finding("upgrade-blocked", "warning", message, f"to take it, write {line}", package=name)
