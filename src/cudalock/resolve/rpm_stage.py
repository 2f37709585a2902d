"""Solving one stage's RPMs on top of what it starts from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cudalock.cuda.coherence import family_split
from cudalock.cuda.naming import NvidiaRpm, classify
from cudalock.errors import RefusedError
from cudalock.findings import Finding
from cudalock.lock import Lock, LockedRpm
from cudalock.manifest import Manifest, Stage
from cudalock.nevra import Nevra, version_key
from cudalock.resolve.edges import pulling_relations
from cudalock.resolve.explain import explain
from cudalock.resolve.families import CudaRequest, Families
from cudalock.resolve.narrowing import Narrowing, Preference, keep_old_providers
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.pins import Pins, find_pins, kept_pins, old_rpms, pin_preferences, upgrade_preference
from cudalock.rpm.catalog import Catalog, Package, PackageId
from cudalock.rpm.comps import Groups
from cudalock.rpm.libsolv import LibsolvSolver
from cudalock.rpm.modules import Modules, ModuleState
from cudalock.rpm.solver import Failure, Solution, Solver, SolveRequest
from cudalock.rpm.specs import match_spec

VERSIONLOCK_SPECS = ("dnf-command(versionlock)", "python3-dnf-plugin-versionlock", "dnf5")


@dataclass(frozen=True, slots=True)
class Universe:
    """What all stages of one architecture share."""

    manifest: Manifest
    old: Lock | None
    options: ResolveOptions
    catalog: Catalog
    solver: Solver
    modules: Modules
    groups: Groups
    nvidia: Mapping[Package, NvidiaRpm]
    archived: set[PackageId]  # what archives list beside the pins that we went there for
    filtered: Mapping[PackageId, str]  # by excludepkgs and includepkgs
    wheel_versions: Mapping[tuple[str, int], str]


@dataclass(frozen=True, slots=True)
class Start:
    """What a stage finds, besides the catalog's installed set."""

    modules: tuple[str, ...] = ()
    disabled_modules: tuple[str, ...] = ()
    locked_names: frozenset[str] = frozenset()  # what its ancestors locked
    cuda: str = ""


class StageSolve:
    def __init__(self, universe: Universe, stage: Stage, start: Start) -> None:
        self.universe, self.stage, self._start = universe, stage, start
        self._catalog = catalog = universe.catalog
        self.previous = universe.old.find_stage(stage.name, catalog.arch) if universe.old else None
        self.findings: list[Finding] = []
        self.enabled_modules = self._with_own_modules(start.modules)
        self.module_state = self._module_state()
        self.excluded = {
            **self.module_state.hidden,
            **universe.filtered,
            **dict.fromkeys(universe.archived, "only in an archive"),
        }
        self.origins = dict(self._specs())  # each spec for the solver, and the manifest's spec behind it
        self.old_rpms = old_rpms(universe.old, stage.name, catalog.arch)
        self.pins = self._pins()
        self.families = self._families()
        self.excluded |= self.families.excluded if self.families else {}

    def solve(self) -> Solution:
        request = SolveRequest(
            specs=tuple(self.origins),
            excludes=frozenset(self.excluded),
            weak_deps=self.stage.weak_deps,
            allow_erasing=self.stage.allow_erasing,
        )
        solution = self._narrow(request)
        if self.families and (more := self.families.stragglers(self.packages(solution), solution.remove)):
            solution = self._narrow(replace(request, specs=(*request.specs, *more)))
        for package in self.packages(solution):
            for relation in pulling_relations(weak_deps=self.stage.weak_deps):
                self._catalog.confirm_files(self._catalog.relations(package, relation))
        if self.families:
            self.findings += self.families.findings(self.packages(solution))
        return solution

    def packages(self, solution: Solution) -> list[Package]:
        return sorted(map(self._catalog.package, solution.install))

    def _narrow(self, request: SolveRequest) -> Solution:
        catalog, solver = self._catalog, self.universe.solver
        pins = [pin for pin in self.pins.found if pin.id not in request.excludes]
        preferences = self._preferences(pins, request)
        result = Narrowing(
            solver, request, preferences, frozenset(catalog.installed), self._old_answers()
        ).run()
        if isinstance(result, Failure):
            # libsolv tells the story for either solver, so that messages don't depend on the solver.
            plain = LibsolvSolver(catalog).solve(request)
            failure = plain if isinstance(plain, Failure) else result
            raise RefusedError.of([*explain(catalog, failure, self.excluded), *self._missing_pins_note()])
        for preference in result.split:
            members = sorted(map(catalog.package, result.solution.install & preference.members))
            details = ["what is asked for needs these together:", *(str(member.nevra) for member in members)]
            raise RefusedError.of([family_split(preference.name, members[0].name, details)])
        return keep_old_providers(catalog, solver, result, pins) if pins else result.solution

    def _missing_pins_note(self) -> Iterator[Finding]:
        if self.pins.missing:
            yield Finding(
                "pin-missing",
                "note",
                "upstream no longer lists some pins of the old lock",
                "a snapshot that has them, given with --snapshot, may solve this",
                tuple(str(rpm.nevra) for rpm in self.pins.missing),
            )

    def _with_own_modules(self, inherited: Sequence[str]) -> tuple[str, ...]:
        self.universe.modules.check_exist(self.stage.modules)
        streams = {stream.partition(":")[0]: stream for stream in (*inherited, *self.stage.modules)}
        return tuple(sorted(streams.values()))

    def _module_state(self) -> ModuleState:
        """A default stream that the old lock used stays, even if upstream has another default by now."""
        old, kept = self.universe.old, set()
        if old and self.previous and not self.universe.options.upgrade:
            asked = {stream for link in old.lineage(self.previous) for stream in old.settings(link).modules}
            decided = {stream.partition(":")[0] for stream in (*asked, *self.enabled_modules)}
            kept = {
                rpm.module for rpm in self.previous.rpms if rpm.module.partition(":")[0] not in {"", *decided}
            }
        return self.universe.modules.state(
            tuple(sorted({*self.enabled_modules, *kept})), self._start.disabled_modules
        )

    def _specs(self) -> Iterator[tuple[str, str]]:
        for spec in self.stage.rpms:
            if spec.startswith("@"):
                yield from ((member, spec) for member in self.universe.groups.expand(spec, self.excluded))
        yield from ((spec, spec) for spec in self.stage.rpms if not spec.startswith("@"))
        if self.stage.hold:
            if plugin := next(
                (s for s in VERSIONLOCK_SPECS if match_spec(self._catalog, s, self.excluded)), None
            ):
                yield plugin, plugin
            else:
                message = "hold = true needs dnf's versionlock plugin, and no repository has it"
                hint = f'add its repository, or else provided = ["{VERSIONLOCK_SPECS[0]}"]'
                self.findings.append(Finding("hold-without-plugin", "warning", message, hint))

    def _pins(self) -> Pins:
        return find_pins(
            self._catalog, kept_pins(self.old_rpms, self.universe.options), self.universe.archived
        )

    def _families(self) -> Families | None:
        universe, cuda = self.universe, self.universe.manifest.target.cuda
        if not cuda:
            return None
        earlier = self.previous or next(iter(universe.old.stages if universe.old else ()), None)
        pinned_for = earlier.cuda if earlier else ""
        frees_update = universe.options.upgrade or any(
            is_toolkit_meta(rpm.nevra) and universe.options.names_rpm(rpm.name) for rpm in self.old_rpms
        )
        request = CudaRequest(
            cuda=cuda,
            specs=tuple(self.origins),
            allowed=universe.manifest.allowed(self.stage.name, self._catalog.arch),
            settled_update=self._start.cuda or ("" if frees_update else pinned_for),
            pins={pin.nevra for pin in self.pins.found},
            pinned_for=pinned_for,
            wheel_versions=universe.wheel_versions,
        )
        return Families(self._catalog, universe.nvidia, request, self.excluded)

    def _preferences(self, pins: Sequence[Package], request: SolveRequest) -> list[Preference]:
        catalog, options, families = self._catalog, self.universe.options, self.families
        governed = {package.name for package in self.universe.nvidia} if families else set()
        upgrading = {rpm.name for rpm in self.old_rpms if options.names_rpm(rpm.name)} - governed
        # dnf would upgrade an installed package that a spec names. Not a parent's pin, nor on a relock.
        is_relock = self.previous is not None and not options.upgrade
        matches = filter(None, (match_spec(catalog, spec, request.excludes) for spec in request.specs))
        asked = {package.name for match in matches for package in match.packages if package.is_installed}
        staying = {
            name for name in asked if is_relock and not options.names_rpm(name) and self._was_asked(name)
        }
        staying |= asked & self._start.locked_names
        upgrades = (
            upgrade_preference(catalog, name, request.excludes) for name in sorted(upgrading - staying)
        )
        own = {rpm.name for rpm in self.previous.rpms} if self.previous else set()
        usable = [
            pin for pin in pins if pin.name not in governed and (pin.name in own or pin.name not in staying)
        ]
        return [
            *pin_preferences(catalog, usable, staying - governed),
            *filter(None, upgrades),
            *(families.preferences if families else ()),
        ]

    def _was_asked(self, name: str) -> bool:
        """Whether the old lock was content with the installed build. A new spec for it means upgrade."""
        old, previous = self.universe.old, self.previous
        if old is None or previous is None or any(rpm.name == name for rpm in previous.rpms):
            return False
        return name not in self.stage.rpms or name in old.settings(previous).rpms

    def _old_answers(self) -> dict[str, list[Package]]:
        """So that a new obsoleter, provider or match of a glob doesn't change what a spec means."""
        own = self.previous.rpms if self.previous else ()
        located = {rpm: package for package, rpm in self.pins.found.items()}
        installed = {package.nevra for package in self._catalog.installed.values()}
        answers: dict[str, list[LockedRpm]] = defaultdict(list)
        for rpm in own:
            for spec in rpm.requested:
                answers[spec].append(rpm)
        return {
            spec: [located[rpm] for rpm in rpms]
            for spec, rpms in answers.items()
            if self.origins.get(spec) == spec
            and all(rpm in located and rpm.nevra not in installed for rpm in rpms)
            and not any(self._is_superseded(located[rpm]) for rpm in rpms)
        }

    def _is_superseded(self, pin: Package) -> bool:
        """Whether a new base image or parent has brought a newer build, which the pin must not downgrade."""
        was_there = self.previous.replaces if self.previous else ()
        return any(
            other.is_installed
            and other.nevra not in was_there
            and version_key(other.nevra.evr) > version_key(pin.nevra.evr)
            for other in self._catalog.named(pin.name)
        )


def is_toolkit_meta(nevra: Nevra) -> bool:
    what = classify(nevra)
    return what is not None and what.kind == "meta"
