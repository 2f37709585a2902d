"""pip's lines one after another, as a build runs them.

A stage meets all its requirements at once, while pip forgets a line's bounds when the line ends. The two
differ where a line upgrades what an earlier one has bounded, or lacks another's constraints.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NoReturn

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.adopt.parts import Amendment, Part, Reading
from cudalock.dockerfile.actions import WheelRequest
from cudalock.dockerfile.upgrades import Upgrades, upgrades_of
from cudalock.errors import RefusedError
from cudalock.findings import Finding
from cudalock.model.lock import Lock
from cudalock.model.manifest import Manifest
from cudalock.model.requirements import project_name, project_of
from cudalock.net.client import Client
from cudalock.resolve.previous import Previous
from cudalock.resolve.wheels.demands import by_project, demand_of
from cudalock.resolve.wheels.files import WheelFiles
from cudalock.wheels.graph import closure
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.offers import Offers
from cudalock.wheels.overrides import Overrides
from cudalock.wheels.platform import Platform
from cudalock.wheels.shadowed import GuardedIndexes
from cudalock.wheels.solver import Demand, Versions, WheelSolver
from cudalock.wheels.uv import NoSolution


@dataclass(slots=True)
class _Move:
    line: Reading
    old: str
    fits_after: Reading | None = None  # the first line after which no package needs another version


@dataclass(slots=True)
class _Site:
    """A Python's packages after some lines."""

    versions: Versions = field(default_factory=dict)
    needs: dict[str, dict[str, Requirement]] = field(default_factory=dict)  # by user, then by what it needs
    moves: dict[str, _Move] = field(default_factory=dict)  # each project's last move to a newer version
    taken: dict[int, set[str]] = field(default_factory=dict)  # what a line needed, by its reading's id

    def broken_by(self, name: str) -> list[str]:
        """The packages that need another version of the project."""
        users = (user for user, needs in self.needs.items() if name in needs and name in self.versions)
        return [user for user in users if not _meets(self.needs[user][name], self.versions[name])]


def wheel_amendments(lock: Lock, parts: Sequence[Part], client: Client) -> Iterator[Amendment]:
    """What makes the stages end as pip does. `lock` has no stages if the manifest had no solution."""
    manifest = lock.manifest
    for arch in manifest.target.arch:
        all_lines = [(part, _lines(manifest, part, arch)) for part in parts if "wheels" in part.spots]
        doubtful = [(part, lines) for part, lines in all_lines if _order_may_matter(lines)]
        if not doubtful:
            continue
        with closing(_Replay(lock, arch, client)) as replay:
            for part, lines in doubtful:
                children = (one for one, _ in doubtful if one is not part and one.number == part.number)
                goes_on = any(part.name in manifest.sharing_python(one.name) for one in children)
                yield from replay.amendments(part, lines, goes_on=goes_on)


def _lines(manifest: Manifest, part: Part, arch: str) -> list[Reading]:
    sharing = manifest.sharing_python(part.name)
    readings = (one for each in part.lineage if each.name in sharing for one in each.readings)
    own = (one for one in readings if one.arch == arch and one.step.command.certain)
    return [one for one in own if one.actions.tool in ("pip", "uv")]


def _upgrades(line: Reading) -> Upgrades:
    return upgrades_of(line.step.command, line.actions.tool)


def _order_may_matter(lines: Sequence[Reading]) -> bool:
    installs = [line for line in lines if line.as_written.wheels]
    constraints = {frozenset(one.requirement for one in line.as_written.constraints) for line in installs}
    return len(constraints) > 1 or any(map(_upgrades, installs[1:]))


def _is_in(part: Part, line: Reading) -> bool:
    return any(line is one for one in part.readings)


class _Replay:
    def __init__(self, lock: Lock, arch: str, client: Client) -> None:
        self._lock, self._arch, target = lock, arch, lock.manifest.target
        self._files = WheelFiles(client, lock.manifest, Previous(lock))
        platform = Platform(target.python, target.glibc, arch)
        self._offers = Offers(GuardedIndexes(client, lock.manifest), platform, (), None, self._files.sdists)
        self._offers.day = target.as_of
        # This binds the requirements' URLs, which must come before any offer.
        stages = {name: stage.for_arch(arch) for name, stage in lock.manifest.stages.items()}
        self._demands = {name: demand_of(lock.manifest, one, self._offers) for name, one in stages.items()}
        self._solver = WheelSolver(self._offers, self._files.metadata)

    def close(self) -> None:
        self._solver.close()

    def amendments(self, part: Part, lines: Sequence[Reading], *, goes_on: bool) -> Iterator[Amendment]:
        """If the Dockerfile's stage `goes_on` in a child, a later line may yet mend what one has broken."""
        stage = self._lock.find_stage(part.name, self._arch)
        locked = {one.name: one.version for one in self._lock.installed_wheels(stage)} if stage else {}
        in_base = {one.name for one in self._lock.kept_wheels(stage)} if stage else set()
        site, overrides = _Site(), self._demands[part.name].overrides.without(in_base)
        for line in lines:
            self._run(line, site, overrides, in_base)
            for name, move in site.moves.items():
                move.fits_after = None if site.broken_by(name) else move.fits_after or line
        lifted = set()
        for line, constraint in self._passed_constraints(lines, site):
            name = project_of(constraint.requirement)
            lifted.add(name)
            if constraint.file:
                _refuse_nested_constraint(part, constraint, site.versions[name])
            # If the line installed the project, its bound becomes a requirement, which a child can replace.
            kept = (constraint.requirement,) if name in site.taken.get(id(line), ()) else ()
            if constraint in line.actions.constraints:
                yield Amendment(line.key, adds=kept, drops=constraint.requirement)
        behind: dict[str, Reading] = {}  # each with the line from which a stage must have the newer version
        for name, move in site.moves.items():
            old, is_asked = Version(move.old), _upgrades(move.line) or name in lifted
            if not is_asked or Version(site.versions.get(name, "0")) <= old:
                continue
            if not move.fits_after:
                if not goes_on:
                    _refuse_breaking(part, site, name)
            elif _is_in(part, move.fits_after) and Version(locked.get(name, "0")) <= old:
                behind[name] = move.fits_after
        # The others mostly follow those that a line names. The next round finds any that don't.
        named = lifted | {project_of(one.requirement) for line in lines for one in line.as_written.wheels}
        for name in [name for name in behind if name in named] or behind:
            move = site.moves[name]
            floor = _newer(name, Version(move.old), Version(site.versions[name]))
            bounds = [one for one in _upgrades(move.line).to_upgrade if project_of(one) == name != one]
            yield Amendment(behind[name].key, adds=(floor, *bounds), starts_part=True)

    def _run(self, line: Reading, site: _Site, overrides: Overrides, in_base: set[str]) -> None:
        actions, upgrades = line.as_written, _upgrades(line)
        for name in (project_name(word.text) for word in actions.removed):
            site.versions.pop(name, None)
            site.needs.pop(name, None)
        asked = by_project((one.requirement for one in actions.wheels if one.certain), self._offers)
        roots = [text for name, texts in asked.items() if name not in in_base for text in texts]
        if not roots:
            return
        bounds = (*(one.requirement for one in actions.constraints), *upgrades.to_upgrade)
        constraints = [text for texts in by_project(bounds, self._offers).values() for text in texts]
        freed = upgrades.freed(asked.keys(), site.versions.keys())
        staying = {name: version for name, version in site.versions.items() if name not in freed}
        versions = self._solver.solve(Demand(tuple(roots), tuple(constraints), overrides), {}, staying)
        if isinstance(versions, NoSolution):  # then the stage has none either, which `resolve` explains
            return

        def metadata(name: str) -> Metadata:
            link = self._offers(name)[str(Version(versions[name]))]
            return overrides.applied(name, versions[name], self._files.metadata(link))

        nodes = closure(roots, versions, metadata, self._offers.platform, ())
        site.taken[id(line)] = set(nodes)
        for name in nodes:
            old = site.versions.get(name)
            if old != versions[name]:
                site.needs[name] = {}
            if old and Version(old) < Version(versions[name]):
                site.moves[name] = _Move(line, old)
            site.versions[name] = versions[name]
        for name, node in nodes.items():
            for user, requirement in node.needed_by.items():
                site.needs[user][name] = requirement

    def _passed_constraints(
        self, lines: Sequence[Reading], site: _Site
    ) -> Iterator[tuple[Reading, WheelRequest]]:
        """The constraints that the last versions don't meet."""
        for line in lines:
            for constraint in line.as_written.constraints:
                bound = Requirement(constraint.requirement)
                version = site.versions.get(bound.name)
                if version and self._offers.platform.meets(bound.marker) and not _meets(bound, version):
                    yield line, constraint


def _meets(requirement: Requirement, version: str) -> bool:
    return requirement.specifier.contains(version, prereleases=True)


def _newer(name: str, old: Version, new: Version) -> str:
    """`>` leaves out the old version's post-releases, and after a pre-release it lets in all others."""
    is_plain = not old.is_prerelease and new in SpecifierSet(f">{old.public}")
    if is_plain:
        return f"{name}>{old.public}"
    return f"{name}=={new}" if new.public == old.public else f"{name}>={new.public}"


def _refuse_breaking(part: Part, site: _Site, name: str) -> NoReturn:
    move, version, user = site.moves[name], site.versions[name], site.broken_by(name)[0]
    bound = f"{name}{site.needs[user][name].specifier}"
    message = (
        f"{move.line.place}: {move.line.actions.tool} moves {name} from {move.old} to {version},"
        f" but {user} {site.versions[user]} of an earlier line needs {bound}"
    )
    hint = (
        f"add '{bound}' to this line, or upgrade {user} too; to break the bound as the line does,"
        f' put overrides = ["{name}=={version}"] in stage {part.name}'
    )
    _refuse(part, message, hint)


def _refuse_nested_constraint(part: Part, constraint: WheelRequest, version: str) -> NoReturn:
    message = (
        f"{constraint.place}: {constraint.requirement} would bind the whole stage,"
        f" but another line, which lacks this constraint, installs {version}"
    )
    _refuse(part, message, "give the file of constraints with -c on each line that it is for")


def _refuse(part: Part, message: str, hint: str) -> NoReturn:
    raise RefusedError.of([Finding("import-conflict", "error", message, hint, stage=part.name)])
