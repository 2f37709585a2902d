"""Making a lock from its base images, wheels, and RPMs or debs, which are read side by side."""

from collections.abc import Container, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import fields, replace
from functools import partial
from itertools import product

from cudalock.cuda.coherence import check_coherence
from cudalock.cuda.inventory import replacement_for
from cudalock.cuda.naming import wheel_cuda, wheel_library
from cudalock.cuda.rules import library_version
from cudalock.errors import InputError, RefusedError, UnavailableError
from cudalock.findings import Finding
from cudalock.model.lock import Lock, LockedRepo, LockedStage
from cudalock.model.manifest import Manifest
from cudalock.model.nevra import Nevra, version_key
from cudalock.model.placed_files import LockedFile
from cudalock.net.client import Client
from cudalock.net.parallel import in_background
from cudalock.plumbing.words import counted, listed, nearest
from cudalock.resolve.base_facts import BasePythons, base_origins
from cudalock.resolve.bases import check_bases, locked_user
from cudalock.resolve.fixes import Pockets, StageFixes, moves
from cudalock.resolve.mending import trusted_part, without_false_alarms
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.previous import Previous
from cudalock.resolve.renames import with_new_names
from cudalock.resolve.rpms.repositories import FetchedRepo, fetch_repositories
from cudalock.resolve.starting import with_base_drivers
from cudalock.resolve.system_job import SystemJob, SystemResult
from cudalock.resolve.unchecked import nothing_checked, stops_the_lock
from cudalock.rpm.installed import BaseSystem
from cudalock.rpm.repo.updateinfo import Advisories, security_advisories

StageKey = tuple[str, str]  # name and architecture


def assemble(
    client: Client, release: str, manifest: Manifest, old: Lock | None, options: ResolveOptions
) -> tuple[Lock, list[Finding]]:
    """The new lock and its findings. Raises RefusedError, with all findings, if one stops the lock."""
    renamed = with_new_names(trusted_part(old) if old else Lock(manifest), manifest)
    previous = Previous(
        renamed,
        options.upgrade,
        options.upgrade_packages,
        options.replace_missing,
        options.security,
        is_mending=options.recheck,
    )
    keys = list(product(manifest.stages, manifest.target.arch))
    asking = [arch for arch in manifest.target.arch if _asks_for_packages(manifest, arch)]
    fetching = _start_repositories(client, manifest, previous, asking)
    reading = _start_bases(client, manifest, previous)
    downloading = in_background(partial(_files, client, manifest, previous))
    wheels: dict[StageKey, LockedStage] = {}
    findings: list[Finding] = []
    resolver, pythons = None, BasePythons(client, manifest, reading)
    if any(manifest.stages[name].for_arch(arch).wheels for name, arch in keys):
        from cudalock.resolve.wheels.solve import WheelResolver  # the solvers take long to import

        resolver = WheelResolver(client, release, manifest, previous, pythons.packages)
        wheels = resolver.resolve().stages
    bases = {key: reading[key].result() if key in reading else BaseSystem() for key in keys}
    upgrading = {arch for (_, arch), base in bases.items() if previous.may_upgrade(base.packages, arch)}
    fetching |= _start_repositories(client, manifest, previous, sorted(upgrading.difference(asking)))
    solving = [arch for arch in manifest.target.arch if arch in asking or arch in upgrading]
    if previous.security and not fetching and not (manifest.has_debs and solving):
        findings.append(nothing_checked(manifest, has_rpms=bool(upgrading)))
    packages: dict[StageKey, LockedStage] = {}
    repos: list[LockedRepo] = []
    offered: dict[str, list[Nevra]] = {}
    pockets: dict[tuple[str, str], Pockets] = {}
    for arch in solving if manifest.has_debs else fetching:
        own_bases = {name: bases[name, arch] for name in manifest.stages}
        job = SystemJob(client, manifest, previous, arch, own_bases, _library_versions(wheels, arch))
        result = _solved(job, release, options.solver, fetching.get(arch))
        if arch in asking or any(stage.packages for stage in result.stages.values()):
            packages |= {(name, arch): stage for name, stage in result.stages.items()}
            repos += result.repos
        findings += result.findings
        offered[arch] = result.nvidia
        pockets |= {(image, arch): own for image, own in result.pockets.items()}
    if resolver:
        chosen = [(arch, rpm.nevra) for (_, arch), stage in packages.items() for rpm in stage.packages]
        chosen += [(arch, package.nevra) for (_, arch), base in bases.items() for package in base.packages]
        solved = resolver.following(chosen)
        wheels, findings = solved.stages, [*solved.findings, *findings]
    if stops_the_lock(findings := without_false_alarms(findings, old)):
        raise RefusedError.of(findings)
    stages = tuple(
        _joined(manifest, key, bases[key], packages.get(key), wheels.get(key, LockedStage(*key)))
        for key in sorted(keys)
    )
    files, on_files = downloading.result()
    stages = tuple(replace(stage, files=files.get((stage.name, stage.arch), ())) for stage in stages)
    lock = _with_replacements(
        Lock(manifest, tuple(sorted(repos, key=lambda repo: (repo.id, repo.arch))), stages)
    )
    lock, broken = pythons.recorded_in(lock)
    lock, refused = with_base_drivers(lock, bases)
    lock, lost = _with_fixes(client, lock, previous, bases, fetching, pockets)
    findings += [
        *on_files,
        *lost,
        *refused,
        *broken,
        *check_coherence(lock, offered),
        *check_bases(lock, bases),
        *_short_lived(release, lock),
        *_unmoved_upgrades(lock, previous),
    ]
    if stops_the_lock(findings):
        raise RefusedError.of(findings)
    return lock, findings


def _asks_for_packages(manifest: Manifest, arch: str) -> bool:
    stages = (stage.for_arch(arch) for stage in manifest.stages.values())
    holds_by_plugin = not manifest.has_debs
    return any(
        one.packages or one.modules or one.upgrade_base or (one.hold and holds_by_plugin) for one in stages
    )


def _files(
    client: Client, manifest: Manifest, previous: Previous
) -> tuple[Mapping[StageKey, tuple[LockedFile, ...]], list[Finding]]:
    if not manifest.files:
        return {}, []
    from cudalock.resolve.files.entries import resolve_files

    return resolve_files(client, manifest, previous)


def _solved(
    job: SystemJob, release: str, solver: str, repos: Future[list[FetchedRepo]] | None
) -> SystemResult:
    if repos is None:
        from cudalock.resolve.debs.solve import resolve_debs

        return resolve_debs(job)
    from cudalock.resolve.rpms.solve import RpmJob, resolve_rpms

    shared = {field.name: getattr(job, field.name) for field in fields(job)}
    return resolve_rpms(RpmJob(**shared, release=release, solver=solver, repos=repos.result()))


def _start_repositories(
    client: Client, manifest: Manifest, previous: Previous, arches: Iterable[str]
) -> dict[str, Future[list[FetchedRepo]]]:
    fetching: dict[str, Future[list[FetchedRepo]]] = {}
    if manifest.has_debs:  # their repositories are known only once the base is read
        return fetching
    for arch in arches:
        repos = manifest.repos_for(arch)
        if repos or any(stage.for_arch(arch).rpms for stage in manifest.stages.values()):  # or only files
            fetching[arch] = in_background(partial(fetch_repositories, client, repos, arch, previous))
    return fetching


def _start_bases(
    client: Client, manifest: Manifest, previous: Previous
) -> dict[StageKey, Future[BaseSystem]]:
    """Each stage's base image, being read. An image is read once, in case its tag moves meanwhile."""
    by_source: dict[tuple[str, str, str], Future[BaseSystem]] = {}
    reading = {}
    for name, arch in product(manifest.stages, manifest.target.arch):
        stage = manifest.stages[name].for_arch(arch)
        if stage.image or stage.rpmdb:
            from cudalock.images.base import read_base, read_deb_base

            digest = previous.kept_digest(stage.image, arch)
            if (source := (stage.image, stage.rpmdb, arch)) not in by_source:
                read = read_deb_base if manifest.has_debs else read_base
                by_source[source] = in_background(partial(read, client, stage, arch, digest))
            reading[name, arch] = by_source[source]
    return reading


def _library_versions(wheels: Mapping[StageKey, LockedStage], arch: str) -> dict[tuple[str, int], str]:
    """The wheels' highest version of each NVIDIA library, by its title and CUDA major.

    Every stage counts, because libtorch gets copied from one image to another.
    """
    versions: dict[tuple[str, int], str] = {}
    for stage in (stage for key, stage in wheels.items() if key[1] == arch):
        for name, version in stage.project_versions.items():
            if (library := wheel_library(name)) and (cuda := wheel_cuda(name, version)):
                key = (library.title, cuda.major)
                versions[key] = max(library_version(version), versions.get(key, "0"), key=version_key)
    return versions


def _joined(
    manifest: Manifest, key: StageKey, base: BaseSystem, packages: LockedStage | None, wheels: LockedStage
) -> LockedStage:
    asked = manifest.stages[key[0]].for_arch(key[1])
    return replace(
        packages or LockedStage(*key, cuda=manifest.target.cuda, modules=base.modules),
        image=asked.image,
        digest=base.digest if asked.image else "",
        user=locked_user(base),
        parent=asked.parent,
        base=tuple(sorted({package.nevra for package in base.packages})),
        base_holds=base.holds,
        base_origins=base_origins(base),
        wheels=wheels.wheels,
        omitted=wheels.omitted,
        kept=wheels.kept,
    )


def _with_replacements(lock: Lock) -> Lock:
    def completed(stage: LockedStage) -> LockedStage:
        installed = lock.installed_nevras(stage) if stage.omitted else frozenset()
        provided = lock.provided(stage)
        omitted = (replace(wheel, rpm=replacement_for(wheel, installed, provided)) for wheel in stage.omitted)
        return replace(stage, omitted=tuple(omitted))

    return replace(lock, stages=tuple(map(completed, lock.stages)))


def _with_fixes(
    client: Client,
    lock: Lock,
    previous: Previous,
    bases: Mapping[StageKey, BaseSystem],
    fetching: Mapping[str, Future[list[FetchedRepo]]],
    pockets: Mapping[tuple[str, str], Pockets],
) -> tuple[Lock, list[Finding]]:
    """The lock with each stage's security fixes, and the errors for those that it loses."""
    arches = lock.manifest.target.arch
    known = {arch: _advisories(client, lock, previous, arch, fetching.get(arch)) for arch in arches}
    judged = lock
    if previous.lock.manifest.has_debs:
        judged = _with_base_debs(client, lock, bases)
        pockets = {**pockets, **_unread_pockets(client, judged, previous, bases, pockets)}
    stages = []
    losses: list[Finding] = []
    for stage, compared in zip(lock.stages, judged.stages, strict=True):
        own = pockets.get((lock.lineage(stage)[0].image, stage.arch))
        fixes = StageFixes(previous, judged, compared, known[stage.arch], own)
        losses += fixes.losses()
        stages.append(replace(stage, fixes=fixes.recorded() if compared is stage else ()))
    return replace(lock, stages=tuple(stages)), losses


def _with_base_debs(client: Client, lock: Lock, bases: Mapping[StageKey, BaseSystem]) -> Lock:
    """A lock with no distro and no deb left lists none of its bases' debs. This adds them."""
    from cudalock.images.base import read_deb_base

    def completed(stage: LockedStage) -> LockedStage:
        if lock.manifest.has_debs or stage.base or not bases[stage.name, stage.arch].apt:
            return stage
        base = read_deb_base(client, lock.settings(stage), stage.arch, stage.digest)
        return replace(stage, base=tuple(package.nevra for package in base.packages))

    return replace(lock, stages=tuple(map(completed, lock.stages)))


def _unread_pockets(
    client: Client,
    lock: Lock,
    previous: Previous,
    bases: Mapping[StageKey, BaseSystem],
    read: Container[tuple[str, str]],
) -> dict[tuple[str, str], Pockets]:
    """The pockets of each base on which a deb goes back, although no stage on it had debs to solve."""
    from cudalock.resolve.debs.pockets import fetch_pockets

    pockets: dict[tuple[str, str], Pockets] = {}
    for arch in lock.manifest.target.arch:
        roots = (lock.lineage(stage)[0] for stage in lock.select(arch=arch))
        images = {root.image: bases[root.name, arch] for root in roots if bases[root.name, arch].apt}
        stages = (s for s in lock.select(arch=arch) if (lock.lineage(s)[0].image, arch) not in read)
        if images and any(move.goes_back for stage in stages for move in moves(previous, lock, stage)):
            fetched = fetch_pockets(client, lock.manifest, arch, images, previous)
            pockets |= {(image, arch): own for image, own in fetched.items()}
    return pockets


def _advisories(
    client: Client, lock: Lock, previous: Previous, arch: str, fetching: Future[list[FetchedRepo]] | None
) -> Advisories:
    """They are read only if an RPM moves, and a run depends on them only if one goes back."""
    moved = [move for stage in lock.select(arch=arch) for move in moves(previous, lock, stage)]
    goes_back = any(move.goes_back for move in moved)
    if goes_back and fetching is None:
        fetching = _start_repositories(client, lock.manifest, previous, [arch]).get(arch)
    if not moved or fetching is None:
        return {}
    try:
        with client.progress.task(f"reading the advisories for {arch}"):
            return security_advisories(fetched.data for fetched in fetching.result())
    except UnavailableError:
        if goes_back or not client.settings.offline:
            raise
        return {}


def _short_lived(release: str, lock: Lock) -> Iterator[Finding]:
    for repo in sorted({repo.id for repo in lock.repos if repo.short_lived}):
        names = sorted({rpm.name for stage in lock.stages for rpm in stage.packages if rpm.repo == repo})
        if not names:
            continue
        pins = counted(len(names), "pin")
        yield Finding(
            "short-lived",
            "warning",
            f"{repo} drops each build when the next appears; the lock has {pins} from it",
            f"`cudalock snapshot {release} DIR` saves the files",
            (listed(names, 20),),
        )


def _unmoved_upgrades(lock: Lock, previous: Previous) -> Iterator[Finding]:
    """Reports each `--upgrade-package` that names nothing that the lock installs, and so has no effect."""
    stages = (*lock.stages, *previous.lock.stages)
    names = {package.name for stage in stages for package in stage.packages}
    names |= {file.name for stage in stages for file in stage.files}  # their names match in the same way
    wheels = {wheel.name for stage in stages for wheel in (*stage.projects, *stage.build_wheels)}
    images = {stage.image for stage in stages}
    for pattern in previous.patterns:
        one = replace(previous, patterns=(pattern,))
        if any(map(one.names_package, names)) or any(map(one.names_wheel, wheels)):
            continue
        if any(map(one.names_image, images)):
            continue
        in_bases = [(s, nevra) for s in lock.stages for nevra in s.base if one.names_package(nevra.name)]
        if not in_bases:
            known = {*names, *wheels, *(nevra.name for stage in lock.stages for nevra in stage.base)}
            minimal = f"{pattern}-minimal"  # as small base images have curl
            close = minimal if minimal in known else nearest(pattern, known)
            hint = f"did you mean `{close}`?" if close else "give the name of a locked package or file"
            raise InputError(
                f"--upgrade-package {pattern} names nothing in the lock", hint=hint, code="bad-usage"
            )
        stage, nevra = in_bases[0]
        if not lock.manifest.has_debs and not lock.manifest.repos_for(stage.arch):
            yield Finding(
                "upgrade-blocked",
                "error",
                f"{nevra} belongs to the base image, and the manifest has no repository",
                "set target.distro, or add a [repos.ID] table",
                package=nevra.name,
            )
