"""Solving one stage's RPMs on top of what it starts from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cudalock.cuda.naming import NvidiaRpm, classify
from cudalock.cuda.version_checks import family_split
from cudalock.errors import RefusedError
from cudalock.findings import Finding
from cudalock.model.lock import Lock
from cudalock.model.manifest import Manifest, Stage
from cudalock.model.nevra import Nevra
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.rpms.edges import pulling_relations
from cudalock.resolve.rpms.explain import explain
from cudalock.resolve.rpms.families import CudaRequest, Families
from cudalock.resolve.rpms.kept import Candidates, Holding
from cudalock.resolve.rpms.narrowing import Narrowing, Preference
from cudalock.rpm.solve.catalog import Catalog, Package, PackageId
from cudalock.rpm.solve.comps import Groups
from cudalock.rpm.solve.libsolv import LibsolvSolver
from cudalock.rpm.solve.modules import Modules, ModuleState
from cudalock.rpm.solve.solver import Failure, Solution, Solver, SolveRequest
from cudalock.rpm.solve.specs import is_conditional, match_spec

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
        self._previous = universe.old.find_stage(stage.name, catalog.arch) if universe.old else None
        self.findings: list[Finding] = []
        self.enabled_modules = self._with_own_modules(start.modules)
        self.module_state = self._module_state()
        self.excluded = {
            **self.module_state.hidden,
            **universe.filtered,
            **dict.fromkeys(universe.archived, "only in an archive"),
        }
        self.origins = dict(self._specs())  # each spec for the solver, and the manifest's spec behind it
        candidates = Candidates(
            self.origins, self.excluded, universe.archived, self._switched(), start.locked_names
        )
        self.holding = Holding(catalog, stage, universe.old, universe.options, candidates)
        self.families = self._families()
        self.excluded |= self.families.excluded if self.families else {}

    def solve(self) -> Solution:
        request = SolveRequest(
            specs=tuple(self.origins),
            excludes=frozenset(self.excluded),
            weak_deps=self.stage.weak_deps,
            allow_erasing=self.stage.allow_erasing,
        )
        families = self.families
        governed = {package.name for package in self.universe.nvidia}
        preferences = [*self.holding.preferences(governed), *(families.preferences if families else ())]
        guarded: set[str] = set()
        while True:
            solution = self._narrow(request, preferences)
            guards = [guard for guard in self.holding.guards(solution, governed) if guard.name not in guarded]
            stragglers = families.stragglers(self.packages(solution), solution.remove) if families else []
            if not guards and set(stragglers) <= set(request.specs):
                break
            guarded.update(guard.name for guard in guards)
            preferences += guards
            request = replace(request, specs=tuple(dict.fromkeys((*request.specs, *stragglers))))
        for package in self.packages(solution):
            for relation in pulling_relations(weak_deps=self.stage.weak_deps):
                self._catalog.confirm_files(self._catalog.relations(package, relation))
        self.findings += self.holding.left_in_old_streams(solution)
        self.findings += families.findings(self.packages(solution)) if families else ()
        return solution

    def packages(self, solution: Solution) -> list[Package]:
        return sorted(map(self._catalog.package, solution.install))

    def _narrow(self, request: SolveRequest, preferences: Sequence[Preference]) -> Solution:
        catalog, solver = self._catalog, self.universe.solver
        result = Narrowing(
            solver, request, preferences, frozenset(catalog.installed), self.holding.old_answers()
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
        return self.holding.least_change(solver, result.request, result.solution)

    def _missing_pins_note(self) -> Iterator[Finding]:
        if self.holding.pins.missing:
            yield Finding(
                "pin-missing",
                "note",
                "upstream no longer lists some pins of the old lock",
                "a snapshot that has them, given with --snapshot, may solve this",
                tuple(str(rpm.nevra) for rpm in self.holding.pins.missing),
            )

    def _with_own_modules(self, inherited: Sequence[str]) -> tuple[str, ...]:
        self.universe.modules.check_exist(self.stage.modules)
        streams = {stream.partition(":")[0]: stream for stream in (*inherited, *self.stage.modules)}
        return tuple(sorted(streams.values()))

    def _module_state(self) -> ModuleState:
        """A default stream that the old lock used stays, even if upstream has another default by now."""
        old, kept = self.universe.old, set()
        if old and self._previous and not self.universe.options.upgrade:
            asked = {stream for link in old.lineage(self._previous) for stream in old.settings(link).modules}
            decided = {stream.partition(":")[0] for stream in (*asked, *self.enabled_modules)}
            kept = {
                rpm.module
                for rpm in self._previous.rpms
                if rpm.module.partition(":")[0] not in {"", *decided}
            }
        return self.universe.modules.state(
            tuple(sorted({*self.enabled_modules, *kept})), self._start.disabled_modules
        )

    def _specs(self) -> Iterator[tuple[str, str]]:
        for spec in self.stage.rpms:
            if spec.startswith("@"):
                yield from ((member, spec) for member in self._members(spec))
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

    def _members(self, group: str) -> list[str]:
        """A group that the old lock had gains no members on a relock."""
        old, members = self.universe.old, self.universe.groups.expand(group, self.excluded)
        if (
            not (old and self._previous)
            or self.universe.options.upgrade
            or group not in old.settings(self._previous).rpms
        ):
            return members
        had = {nevra.name for nevra in old.installed_nevras(self._previous)}
        return [member for member in members if member in had or is_conditional(member)]

    def _switched(self) -> frozenset[PackageId]:
        old, settled = self.universe.old, set(self._start.modules)
        if old and self._previous and not self.universe.options.upgrade:
            settled.update(old.settings(self._previous).modules)
        switched = set(self.stage.modules) - settled
        return frozenset(key for key, stream in self.module_state.streams.items() if stream in switched)

    def _families(self) -> Families | None:
        universe, cuda = self.universe, self.universe.manifest.target.cuda
        if not cuda:
            return None
        earlier = self._previous or next(iter(universe.old.stages if universe.old else ()), None)
        pinned_for = earlier.cuda if earlier else ""
        frees_update = universe.options.upgrade or any(
            _is_toolkit_meta(rpm.nevra) and universe.options.names_rpm(rpm.name)
            for rpm in self.holding.old_rpms
        )
        request = CudaRequest(
            cuda=cuda,
            specs=tuple(self.origins),
            allowed=universe.manifest.allowed(self.stage.name, self._catalog.arch),
            settled_update=self._start.cuda or ("" if frees_update else pinned_for),
            pins={pin.nevra for pin in self.holding.pins.found},
            pinned_for=pinned_for,
            refreshing=self.holding.refreshing,
            wheel_versions=universe.wheel_versions,
        )
        return Families(self._catalog, universe.nvidia, request, self.excluded)


def _is_toolkit_meta(nevra: Nevra) -> bool:
    what = classify(nevra)
    return what is not None and what.kind == "meta"
