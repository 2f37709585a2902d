"""The wheel half of a release."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.cuda.naming import is_runtime, parse_cuda, torch_built_for, wheel_library
from cudalock.cuda.rules import is_same_version, library_version
from cudalock.errors import RefusedError
from cudalock.findings import Finding, has_errors
from cudalock.model.lock import LockedStage, LockedWheel
from cudalock.model.manifest import Manifest
from cudalock.model.nevra import Nevra
from cudalock.model.places import snapshot_index
from cudalock.model.requirements import project_name, project_of
from cudalock.net.client import Client
from cudalock.resolve.previous import Previous
from cudalock.resolve.wheels.as_of import (
    Release,
    earlier_upgrades,
    late_releases,
)
from cudalock.resolve.wheels.demands import by_project, demand_of, sharing_python
from cudalock.resolve.wheels.entries import StageLocker
from cudalock.resolve.wheels.files import WheelFiles
from cudalock.resolve.wheels.fit import CudaFit, is_toolkit_project
from cudalock.resolve.wheels.keeping import BasePackages, Keeping
from cudalock.resolve.wheels.toolkit import ToolkitWheels
from cudalock.resolve.wheels.versions import Wanted, shared_versions, unsolvable_finding
from cudalock.wheels.graph import closure
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.named_indexes import unlisted_before_solving
from cudalock.wheels.offers import Offers
from cudalock.wheels.overrides import Overrides
from cudalock.wheels.pages import Link
from cudalock.wheels.platform import Platform
from cudalock.wheels.shadowed import GuardedIndexes
from cudalock.wheels.solver import Demand, Versions, WheelSolver
from cudalock.wheels.uv import NoSolution


@dataclass(slots=True)
class WheelResult:
    stages: dict[tuple[str, str], LockedStage] = field(default_factory=dict)  # by name and architecture
    findings: list[Finding] = field(default_factory=list)


class WheelResolver:
    def __init__(
        self,
        client: Client,
        release: str,
        manifest: Manifest,
        previous: Previous,
        base_packages: BasePackages,
    ) -> None:
        self._base_packages = base_packages
        self._client, self._manifest, self._previous = client, manifest, previous
        self._indexes, self._listed_hashes = GuardedIndexes(client, manifest), manifest.listed_hashes()
        snapshot = client.settings.snapshot
        self._snapshot = snapshot_index(snapshot, release) if snapshot else None
        self._files = WheelFiles(client, manifest, previous)
        self._result = WheelResult()
        self._rpm_versions: dict[tuple[str, str], str] = {}  # for wheels to follow, by project and arch
        minors = {tuple(one.target.cuda.split(".")[:2]) for one in (manifest, previous.lock.manifest)}
        self._has_same_cuda = len(minors) == 1 or not manifest.target.cuda

    def following(self, rpms: Sequence[tuple[str, Nevra]]) -> WheelResult:
        """The result, solved again if wheels differ from RPMs that they must match. Each RPM has its arch.

        The RPMs follow the wheels where they can; a pin, a base image or a lagging repository stops that.
        """
        for (_, arch), stage in self._result.stages.items():
            for name, version in stage.project_versions.items():
                if (library := wheel_library(name)) and library.is_exact:
                    own = [n.version for rpm_arch, n in rpms if rpm_arch == arch and is_runtime(n, library)]
                    if own and not any(is_same_version(v, library_version(version)) for v in own):
                        self._rpm_versions[name, arch] = own[0]
        if not self._rpm_versions:
            return self._result
        self._result = WheelResult()
        return self.resolve()

    def resolve(self) -> WheelResult:
        target = self._manifest.target
        if has_errors(unlisted := unlisted_before_solving(self._indexes, self._manifest)):
            raise RefusedError.of(unlisted)
        for arch in target.arch:
            if any(stage.for_arch(arch).wheels for stage in self._manifest.stages.values()):
                with self._client.progress.task(f"solving the wheels for {arch}"):
                    self._resolve_platform(Platform(target.python, target.glibc, arch))
        return self._result

    def _resolve_platform(self, platform: Platform) -> None:
        old = (wheel for stage in self._previous.stages(platform.arch) for wheel in stage.wheels)
        pins = [wheel for wheel in old if self._is_file_kept(wheel, platform)]
        stages = {name: stage.for_arch(platform.arch) for name, stage in self._manifest.stages.items()}
        offers, demands = self._offers_and_demands(platform, pins)
        if self._manifest.target.as_of:
            self._set_the_day(offers, demands, pins)
        locker = StageLocker(
            self._manifest,
            self._previous,
            self._indexes,
            self._files,
            self._result.stages,
            self._has_same_cuda,
        )
        with closing(WheelSolver(offers, self._files.metadata)) as solver:
            fit = self._fit(offers, demands.values())
            keepings = {
                name: Keeping(self._manifest, self._previous, name, demand, offers, self._base_packages)
                for name, demand in demands.items()
            }
            for name, result in self._solve_beside_base(solver, keepings, offers, fit).items():
                if isinstance(result, NoSolution):
                    mentioned = solver.mentioned(result)
                    findings = [unsolvable_finding(offers, result, mentioned, stages[name].sdists)]
                    findings += self._indexes.unbound_findings(mentioned - offers.direct.keys())
                else:
                    versions = fit.lowered(result, self._files.metadata) if fit else result
                    findings = locker.lock(stages[name], versions, offers, pins, fit, keepings[name])
                self._result.findings += self._manifest.judged(findings, name, platform.arch)

    def _offers_and_demands(
        self, platform: Platform, pins: Sequence[LockedWheel]
    ) -> tuple[Offers, dict[str, Demand]]:
        offers = Offers(self._indexes, platform, pins, self._snapshot, self._files.sdists)
        offers.listed_hashes = self._listed_hashes
        stages = (stage.for_arch(platform.arch) for stage in self._manifest.stages.values())
        return offers, {
            stage.name: demand_of(self._manifest, stage, offers) for stage in stages if stage.wheels
        }

    def _set_the_day(
        self, offers: Offers, demands: Mapping[str, Demand], pins: Sequence[LockedWheel]
    ) -> None:
        offers.day, previous = self._manifest.target.as_of, self._previous
        upgraded = self._upgrades_of_today(offers.platform, pins) if previous.patterns else []
        if previous.is_within(offers.day):
            old = previous.stages(offers.platform.arch)
            files = (file for stage in old for file in stage.python_files if not file.past_as_of)
            offers.known_days = {file.sha256: offers.day for file in files}
            upgraded += earlier_upgrades([wheel for stage in old for wheel in stage.wheels])
        late: dict[Release, str] = {}
        for name, demand in demands.items():
            sharing = sharing_python(self._manifest, self._manifest.stages[name], offers.platform.arch)
            overrides = by_project((text for stage in sharing for text in stage.overrides), offers)
            asked = (*demand.requirements, *demand.constraints, *chain(*overrides.values()))
            late |= late_releases(offers, partial(self._overridden, demand.overrides), asked, upgraded)
        offers.late = late

    def _overridden(self, overrides: Overrides, project: str, version: str, link: Link) -> Metadata:
        return overrides.applied(project, version, self._files.metadata(link))

    def _upgrades_of_today(self, platform: Platform, pins: Sequence[LockedWheel]) -> list[Release]:
        """What --upgrade-package would take with no target.as-of, and the pins that must move for it."""
        offers, demands = self._offers_and_demands(platform, pins)
        with closing(WheelSolver(offers, self._files.metadata)) as solver:
            results = self._solve_without_local(solver, demands, offers, self._fit(offers, demands.values()))
        chosen = {pin for result in results.values() if isinstance(result, dict) for pin in result.items()}
        named = {pin for pin in chosen if self._previous.names_wheel(pin[0])}
        kept = {(pin.name, pin.version) for pin in pins}
        moved = {pin for pin in chosen - kept if named and pin[0] in dict(kept)}
        return [(name, str(Version(version))) for name, version in sorted(named | moved)]

    def _fit(self, offers: Offers, demands: Iterable[Demand]) -> CudaFit | None:
        if not self._manifest.target.cuda:
            return None
        target, arch = parse_cuda(self._manifest.target.cuda), offers.platform.arch
        asked: dict[str, list[Requirement]] = {}
        for text in (text for demand in demands for text in (*demand.requirements, *demand.constraints)):
            asked.setdefault(project_of(text), []).append(Requirement(text))
        old = (wheel for stage in self._previous.stages(arch) for wheel in stage.projects)
        pins = {
            (w.name, w.version) for w in old if self._has_same_cuda and self._previous.keeps_wheel(w.name)
        }
        if offers.day:
            pins = {(name, version) for name, version in pins if version in offers(name)}
        allowed = [entry for name in self._manifest.stages for entry in self._manifest.allowed(name, arch)]
        toolkit = ToolkitWheels(offers, self._files.metadata)
        return CudaFit(target, target, offers, toolkit, asked, pins, allowed).raised_to(pins)

    def _solve_beside_base(
        self, solver: WheelSolver, keepings: Mapping[str, Keeping], offers: Offers, fit: CudaFit | None
    ) -> dict[str, Versions | NoSolution]:
        """Solves until it is settled which of the base's packages each stage keeps."""
        failures: dict[str, NoSolution] = {}  # with those packages, which tells more than one without them
        while True:
            demands = {name: keeping.demand for name, keeping in keepings.items()}
            results = self._solve_without_local(solver, demands, offers, fit)
            is_revised = False
            for name, keeping in keepings.items():
                result = results[name]
                if not isinstance(result, NoSolution):
                    is_revised |= keeping.take_own_builds(result)
                elif keeping.take_own_builds(solver.mentioned(result)):
                    is_revised = True
                elif keeping.give_up():
                    failures[name], is_revised = result, True
                else:
                    results[name] = failures.get(name, result)
            # Parents come first, and what one of them locks is gone from the base for its children.
            if not is_revised and not any(
                keeping.give_way(self._needed(name, demands, results, offers))
                for name, keeping in keepings.items()
                if keeping.kept.by_name
            ):
                return results

    def _needed(
        self,
        stage: str,
        demands: Mapping[str, Demand],
        results: Mapping[str, Versions | NoSolution],
        offers: Offers,
    ) -> Versions:
        """What the stage and its ancestors take of their solutions, which other stages share."""

        def metadata(overrides: Overrides, versions: Versions, name: str) -> Metadata:
            link = offers(name)[str(Version(versions[name]))]
            return self._overridden(overrides, name, versions[name], link)

        needed: Versions = {}
        for name in self._manifest.sharing_python(stage):
            versions = results.get(name)
            if isinstance(versions, dict):
                read = partial(metadata, demands[name].overrides, versions)
                nodes = closure(demands[name].requirements, versions, read, offers.platform, ())
                needed |= {project: versions[project] for project in nodes}
        return needed

    def _solve_without_local(
        self, solver: WheelSolver, demands: Mapping[str, Demand], offers: Offers, fit: CudaFit | None
    ) -> dict[str, Versions | NoSolution]:
        """Stages share a solve only if they drop the same projects, so at first all drop every local one."""
        arch = offers.platform.arch
        local = {project for name in demands for project in self._manifest.local_projects(name, arch)}
        alike = {name: replace(one, overrides=one.overrides.without(local)) for name, one in demands.items()}
        results = self._solve(solver, alike, offers, fit)
        if alike == demands:
            return results
        pins = {pin for result in results.values() if isinstance(result, dict) for pin in result.items()}
        releases = (self._files.metadata(offers(name)[str(Version(version))]) for name, version in pins)
        if any(project_name(one.name) in local for metadata in releases for one in metadata.requires):
            return self._solve(solver, demands, offers, fit)
        return results

    def _solve(
        self, solver: WheelSolver, demands: Mapping[str, Demand], offers: Offers, fit: CudaFit | None
    ) -> dict[str, Versions | NoSolution]:
        """Where nothing fits, a solution that ignores CUDA lets the checks say which package is at fault."""

        def under(rules: CudaFit | None, names: Iterable[str]) -> dict[str, Versions | NoSolution]:
            solver.use(rules.loosened() if rules else (), loosens_for_pins=self._has_same_cuda)
            own = {name: demands[name] for name in names}
            return shared_versions(
                solver,
                own,
                lambda first: self._wanted(first, offers),
                self._previous.names_wheel,
                is_mending=self._previous.is_mending,
            )

        results = under(fit, demands)
        if not fit or not (failed := [name for name in demands if isinstance(results[name], NoSolution)]):
            return results
        results |= under(None, failed)
        versions = (v for result in results.values() if isinstance(result, dict) for v in result.values())
        if any(map(torch_built_for, versions)):  # a build for another torch is no reason to ignore CUDA
            again = under(replace(fit, follows_torch=False), demands)
            results |= {name: result for name, result in again.items() if isinstance(result, dict)}
        return results

    def _is_file_kept(self, wheel: LockedWheel, platform: Platform) -> bool:
        """Whether the wheel's very file is still a pin, and not just its version."""
        fits = self._files.sdists.admits(wheel.name) if wheel.is_sdist else platform.fits(wheel.file_name)
        is_offered = fits and self._previous.has_same_index(wheel, self._manifest)
        is_listed = wheel.sha256 in self._listed_hashes.get(wheel.name, [wheel.sha256])
        return is_offered and is_listed and self._previous.keeps_wheel(wheel.name)

    def _wanted(self, names: Sequence[str], offers: Offers) -> Wanted:
        """Each project's versions in order of preference: the old pins, then other architectures' choices."""
        arch = offers.platform.arch
        old = (wheel for stage in self._previous.stages(arch, first=names) for wheel in stage.projects)
        kept = [(wheel.name, wheel.version) for wheel in old if self._keeps_version(wheel.name)]
        matching = [
            (name, version)
            for (name, own_arch), rpm_version in self._rpm_versions.items()
            for version in (reversed([*offers(name)]) if own_arch == arch else ())
            if is_same_version(library_version(version), rpm_version)
        ]
        fresh = [pin for stage in self._result.stages.values() for pin in stage.project_versions.items()]
        wanted: Wanted = {}
        for name, version in dict.fromkeys((*matching, *kept, *fresh)):
            wanted.setdefault(name, []).append(version)
        return wanted

    def _keeps_version(self, name: str) -> bool:
        """The toolkit's wheels move with target.cuda, as its RPMs do."""
        return self._previous.keeps_wheel(name) and (self._has_same_cuda or not is_toolkit_project(name))
