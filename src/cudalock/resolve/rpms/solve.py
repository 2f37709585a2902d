"""The RPM half of a release, for one architecture: each stage in turn, on top of its base or parent."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from cudalock.errors import RefusedError
from cudalock.findings import Finding, apply_allow
from cudalock.model.distros import presets
from cudalock.model.lock import Lock, LockedRepo, LockedStage
from cudalock.model.manifest import Manifest, Stage
from cudalock.model.nevra import Nevra, version_key
from cudalock.net.client import Client
from cudalock.net.parallel import parallel_map
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.rpms.entries import locked_rpms, rpm_findings
from cudalock.resolve.rpms.families import nvidia_packages
from cudalock.resolve.rpms.pins import kept_pins, recover_dropped
from cudalock.resolve.rpms.repositories import FetchedRepo, key_findings
from cudalock.resolve.rpms.stage import StageSolve, Start, Universe
from cudalock.rpm.installed import BaseSystem, InstalledPackage
from cudalock.rpm.solve.catalog import Catalog, FilelistsNeeded, PackageId
from cudalock.rpm.solve.comps import Groups
from cudalock.rpm.solve.libsolv import LibsolvSolver
from cudalock.rpm.solve.modules import Modules
from cudalock.rpm.solve.solv_files import solv_file
from cudalock.rpm.solve.solver import PROVIDED_PACKAGE, Solution, Solver
from cudalock.rpm.solve.specs import filtered_by_name


@dataclass(frozen=True, slots=True)
class RpmJob:
    client: Client
    release: str
    manifest: Manifest
    old: Lock | None
    options: ResolveOptions
    arch: str
    repos: Sequence[FetchedRepo]
    bases: Mapping[str, BaseSystem]  # by stage
    wheel_versions: Mapping[tuple[str, int], str]


@dataclass(slots=True)
class RpmResult:
    stages: dict[str, LockedStage] = field(default_factory=dict)  # only their RPM keys are set
    repos: list[LockedRepo] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    nvidia: list[Nevra] = field(default_factory=list)


def resolve_rpms(job: RpmJob) -> RpmResult:
    if job.options.solver == "libsolv":
        try:
            return _resolve(job, filelists=False)
        except FilelistsNeeded:
            job.client.progress.detail("a dependency names a file that only filelists have")
    with job.client.progress.task("reading file lists"):
        parallel_map(lambda fetched: solv_file(fetched.data, filelists=True), job.repos)
    return _resolve(job, filelists=True)


def _resolve(job: RpmJob, *, filelists: bool) -> RpmResult:
    catalog = Catalog(job.arch, [fetched.data for fetched in job.repos], filelists=filelists)
    old = [
        rpm for stage in (job.old.stages if job.old else ()) if stage.arch == job.arch for rpm in stage.rpms
    ]
    archived = recover_dropped(catalog, job.repos, kept_pins(old, job.options), job.release)
    result = RpmResult()
    with closing(_solver(job, catalog)) as solver:
        universe = Universe(
            manifest=job.manifest,
            old=job.old,
            options=job.options,
            catalog=catalog,
            solver=solver,
            modules=Modules(catalog),
            groups=Groups(catalog),
            nvidia=nvidia_packages(catalog) if job.manifest.target.cuda else {},
            archived=archived,
            filtered=_filtered(catalog),
            wheel_versions=job.wheel_versions,
        )
        release = _minor_release(universe)
        _resolve_stages(job, universe, result)
    result.repos = [fetched.locked(job.arch, release) for fetched in job.repos]
    result.findings += [
        f for fetched in job.repos for f in key_findings(fetched, job.old, upgrade=job.options.upgrade)
    ]
    result.nvidia = [package.nevra for package in universe.nvidia if package.id not in archived]
    return result


def _solver(job: RpmJob, catalog: Catalog) -> Solver:
    if job.options.solver == "dnf":
        from cudalock.rpm.dnf.solver import DnfSolver

        return DnfSolver(catalog, job.client)
    return LibsolvSolver(catalog)


def _filtered(catalog: Catalog) -> dict[PackageId, str]:
    filtered: dict[PackageId, str] = {}
    for source in catalog.sources.values():
        repo = source.data.repo
        if repo.includepkgs:
            others = set(source.ids) - filtered_by_name(catalog, repo.includepkgs)
            filtered |= dict.fromkeys(others, f"left out by repos.{repo.id}.includepkgs")
        named = (key for key in filtered_by_name(catalog, repo.excludepkgs) if key in source.ids)
        filtered |= dict.fromkeys(named, f"excluded by repos.{repo.id}.excludepkgs")
    return filtered


def _minor_release(universe: Universe) -> str:
    """`/9/` is always the newest minor. A vault's URL needs to know which that was."""
    preset = presets().get(universe.manifest.target.distro)
    packages = universe.catalog.named(preset.release_package) if preset else []
    versions = [package.nevra.version for package in packages if package.id not in universe.archived]
    return max((v for v in versions if v.replace(".", "").isdecimal()), key=version_key, default="")


def _resolve_stages(job: RpmJob, universe: Universe, result: RpmResult) -> None:
    """A stage that fails doesn't stop the others, so that the user hears of all failures at once."""
    parents = {stage.parent for stage in job.manifest.stages.values()}
    left_by: dict[str, tuple[Sequence[InstalledPackage], Start]] = {}
    for name in job.manifest.stages:
        lineage = job.manifest.lineage(name, job.arch)
        stage, base = lineage[-1], job.bases.get(name, BaseSystem())
        if stage.parent and stage.parent not in left_by:
            continue
        installed, start = left_by.get(stage.parent) or (
            base.packages,
            Start(base.modules, base.disabled_modules),
        )
        universe.catalog.set_installed([*installed, *_provided(lineage)])
        try:
            with job.client.progress.task(f"solving the RPMs of {name} for {job.arch}"):
                solve = StageSolve(universe, stage, start)
                solution = solve.solve()
                locked = result.stages[name] = _locked_stage(job, solve, solution)
            findings = [*solve.findings, *rpm_findings(solve, locked.rpms, {f.repo.id: f for f in job.repos})]
        except RefusedError as error:
            findings = list(error.findings)
        else:
            findings = apply_allow(findings, job.manifest.allowed(name, job.arch))
            if name in parents:
                names = start.locked_names | {rpm.name for rpm in locked.rpms}
                left_by[name] = (
                    _left_installed(solve, solution),
                    Start(locked.modules, start.disabled_modules, names, locked.cuda),
                )
        result.findings += [replace(finding, stage=name, arch=job.arch) for finding in findings]


def _provided(lineage: Iterable[Stage]) -> list[InstalledPackage]:
    capabilities = tuple(capability for stage in lineage for capability in stage.provided)
    files = tuple(capability for capability in capabilities if capability.startswith("/"))
    nevra = Nevra(PROVIDED_PACKAGE, 0, "1", "1", "noarch")
    return [InstalledPackage(nevra, capabilities, files=files)] if capabilities else []


def _left_installed(solve: StageSolve, solution: Solution) -> list[InstalledPackage]:
    catalog = solve.universe.catalog
    kept = [
        p
        for key, p in catalog.installed.items()
        if key not in solution.remove and p.nevra.name != PROVIDED_PACKAGE
    ]
    return kept + [catalog.as_installed(package) for package in solve.packages(solution)]


def _locked_stage(job: RpmJob, solve: StageSolve, solution: Solution) -> LockedStage:
    catalog, new = solve.universe.catalog, solve.packages(solution)
    rpms = locked_rpms(job.client, solve, solution)
    removed = sorted(map(catalog.package, solution.remove))
    succeeded = {package.name for package in new}
    succeeded |= {
        other.name for package in (new if removed else ()) for other in catalog.obsoleted_by(package)
    }
    used = solve.module_state.with_requirements(
        {*solve.stage.modules, *(rpm.module for rpm in rpms if rpm.module)}
    )
    for source in catalog.sources.values():
        nevras = [package.nevra for package in new if package.source == source.name]
        fetched = next(fetched for fetched in job.repos if fetched.repo.id == source.data.repo.id)
        fetched.module_documents.update(
            solve.universe.modules.documents(
                source.name, nevras, used if nevras or source.name == fetched.repo.id else ()
            )
        )
    return LockedStage(
        name=solve.stage.name,
        arch=job.arch,
        cuda=solve.families.update if solve.families else "",
        modules=tuple(sorted({*solve.enabled_modules, *used})),
        replaces=tuple(package.nevra for package in removed if package.name in succeeded),
        erases=tuple(package.nevra for package in removed if package.name not in succeeded),
        rpms=rpms,
    )
