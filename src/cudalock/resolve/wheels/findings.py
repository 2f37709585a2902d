"""The findings about one stage's wheels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.requirements import Requirement

from cudalock.findings import Finding
from cudalock.model.lock import LockedWheel
from cudalock.model.manifest import Stage
from cudalock.model.reasons import VersionReason
from cudalock.model.requirements import project_of
from cudalock.resolve.halves import StageWheels
from cudalock.resolve.previous import Previous
from cudalock.resolve.upstream_findings import held_back_finding, missing_pins_finding
from cudalock.wheels.graph import Node
from cudalock.wheels.offers import Offers


@dataclass(frozen=True, slots=True)
class SolvedWheels:
    asked: Stage
    nodes: Mapping[str, Node]
    offers: Offers

    def bounds(self, name: str) -> dict[VersionReason, Requirement]:
        """Each requirement on a project, under the reason that names its source."""
        node, constraints = self.nodes[name], (c for c in self.asked.constraints if project_of(c) == name)
        own = {
            VersionReason("spec", text): Requirement(text) for text in (*sorted(node.requested), *constraints)
        }
        return own | {VersionReason("required", user): bound for user, bound in node.needed_by.items()}


def wheel_findings(
    solved: SolvedWheels, locked: StageWheels, pins: Sequence[LockedWheel], previous: Previous
) -> Iterator[Finding]:
    if moves := _moves_for_dropped_pins(solved, locked.wheels, pins):
        yield missing_pins_finding(moves, replaced=previous.replace_missing)
    for name, version in locked.versions.items():
        if previous.names_wheel(name):
            yield from _held_back(solved, name, version)
    for name, node in solved.nodes.items():
        for extra in sorted(node.unknown_extras):
            yield Finding(
                "unknown-extra", "warning", f"{name} has no extra `{extra}`", "check its name", package=name
            )
    for pattern in solved.asked.omit_wheels:
        if not any(fnmatchcase(wheel.name, pattern) for wheel in locked.omitted):
            message = f"omit-wheels has `{pattern}`, which matches no dependency"
            hint = "a wheel that `wheels` names is never omitted"
            yield Finding("omit-unused", "warning", message, hint, package=pattern)


def _moves_for_dropped_pins(
    solved: SolvedWheels, wheels: Sequence[LockedWheel], pins: Sequence[LockedWheel]
) -> list[str]:
    """A line for each wheel that moves only because its index no longer lists the pin."""
    unasked, along, has_moved_one_that_fits = [], [], False
    for wheel in (wheel for wheel in wheels if wheel.index):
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
        reasons = [reason for reason, bound in bounds if not bound.specifier.contains(newest)]
        remedy = f'write "{name}=={newest}" in stages.{solved.asked.name}.wheels'
        yield held_back_finding(name, version, newest, reasons or [VersionReason("own-requirements")], remedy)
