"""Whether a lock's packages meet each other's requirements, by upstream's metadata.

This is how a bad merge is found in a lock that has no checksums.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from packaging.requirements import Requirement

from cudalock.errors import CudalockError
from cudalock.findings import Finding
from cudalock.model.lock import Lock, LockedStage, LockedWheel
from cudalock.model.requirements import project_name, project_of
from cudalock.net.client import Client
from cudalock.net.parallel import Memo, parallel_map
from cudalock.net.transport import CONNECTIONS
from cudalock.plumbing.files import shown
from cudalock.plumbing.words import abridged
from cudalock.release import Release
from cudalock.rpm.repo.repodata import fetch_repodata
from cudalock.verify.lock_state import MAX_LINES, unchecked_merge_note
from cudalock.verify.subject import Subject
from cudalock.wheels.graph import applies
from cudalock.wheels.indexes import Indexes
from cudalock.wheels.metadata import Metadata, parse_metadata, read_metadata
from cudalock.wheels.pages import Link
from cudalock.wheels.platform import Platform


@dataclass(slots=True)
class Fit:
    unmet: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # why some of the packages could not be judged


def check_dependencies(subject: Subject) -> Iterator[Finding]:
    release = subject.release
    fit = fit_of(subject.client, subject.lock, subject.with_ancestors)
    yield from misfit_findings(release, fit, f"run `cudalock resolve {release.name} --recheck`")
    if fit.unchecked:
        yield unchecked_merge_note(release, "", fit.unchecked)


def misfit_findings(release: Release, fit: Fit, hint: str) -> list[Finding]:
    message = f"the packages of {shown(release.lock_path)} don't fit together, as after a bad merge"
    details = abridged(fit.unmet, MAX_LINES)
    return [Finding("lock-inconsistent", "error", message, hint, details)] if fit.unmet else []


def fit_of(client: Client, lock: Lock, stages: Sequence[LockedStage]) -> Fit:
    fit = Fit()
    metadata = Memo(partial(_metadata, Indexes(client, lock.manifest)))
    checks: list[Callable[[], Iterator[tuple[LockedStage, str]]]] = [
        *(partial(_unmet_by_rpms, client, lock, [s for s in stages if s.arch == arch], fit.unchecked)
          for arch in lock.manifest.target.arch),
        partial(_unmet_by_wheels, lock, stages, metadata),
    ]  # fmt: skip
    for check in checks:
        try:
            for stage, problem in check():
                fit.unmet.append(f"stage {stage.name} ({stage.arch}): {problem}")
        except CudalockError as error:
            fit.unchecked.append(str(error))
    return fit


def _unmet_by_rpms(
    client: Client, lock: Lock, stages: Sequence[LockedStage], unchecked: list[str]
) -> Iterator[tuple[LockedStage, str]]:
    if not (stages := [stage for stage in stages if stage.rpms]):
        return
    arch, used = stages[0].arch, {rpm.repo for stage in stages for rpm in lock.installed_rpms(stage)}
    keys = {repo.id: repo.keys for repo in lock.repos if repo.arch == arch}
    asked = [repo for repo in lock.manifest.repos_for(arch) if repo.id in used]
    repos = parallel_map(lambda repo: fetch_repodata(client, repo, keys=keys[repo.id]), asked)
    if not repos:
        return
    from cudalock.verify.transactions import Transactions  # libsolv takes long to import

    transactions = Transactions(client, lock, arch, repos)
    for stage in stages:
        if unlisted := transactions.unlisted(stage):
            unchecked += (
                f"{nevra} is no longer listed, so its requirements are unknown" for nevra in unlisted
            )
        yield from ((stage, problem) for problem in transactions.problems(stage))


def _metadata(indexes: Indexes, wheel: LockedWheel) -> Metadata:
    if wheel.is_sdist:  # a lock with sdists has checksums, unless a hand edit took them out
        return parse_metadata(b"")
    listed = indexes.links(wheel.name, lambda name: name == wheel.file_name) if wheel.index else []
    # The lock's hash is in doubt, so nothing is cached under it.
    return read_metadata(indexes.client, next(iter(listed), Link(wheel.file_name, wheel.url, "")))


def _unmet_by_wheels(
    lock: Lock, stages: Sequence[LockedStage], metadata: Callable[[LockedWheel], Metadata]
) -> Iterator[tuple[LockedStage, str]]:
    stages = [stage for stage in stages if stage.wheels]
    parallel_map(metadata, {wheel for stage in stages for wheel in stage.wheels}, CONNECTIONS)
    for stage in stages:
        yield from ((stage, problem) for problem in dict.fromkeys(_walk(lock, stage, metadata)))


def _walk(lock: Lock, stage: LockedStage, metadata: Callable[[LockedWheel], Metadata]) -> Iterator[str]:
    """The requirements that the stage's wheels don't meet, from the manifest's own downwards."""
    manifest = lock.manifest
    platform = Platform(manifest.target.python, manifest.target.glibc, stage.arch)
    wheels = {wheel.name: wheel for wheel in lock.installed_wheels(stage)}
    omitted = {wheel.name for wheel in lock.omitted_wheels(stage)}
    overridden = set(map(project_of, lock.overrides(stage)))
    roots: dict[str, list[Requirement]] = {}
    for name in manifest.sharing_python(stage.name):  # a stage's requirement replaces its ancestors'
        own = [
            r for r in manifest.stages[name].for_arch(stage.arch).wheels if applies(Requirement(r), platform)
        ]
        roots |= {project_of(r): [Requirement(o) for o in own if project_of(o) == project_of(r)] for r in own}
    pending = [("the manifest", root) for same in roots.values() for root in same]
    visited: set[tuple[str, str]] = set()
    for needer, requirement in pending:
        if (name := project_name(requirement.name)) in omitted:
            continue
        wanted = f"{needer} requires {name}{requirement.specifier}"
        if (wheel := wheels.get(name)) is None:
            yield f"{wanted}, which is not locked"
            continue
        if name not in overridden and not requirement.specifier.contains(wheel.version, prereleases=True):
            yield f"{wanted}, and {wheel.version} is locked"
        if not platform.may_run(bound := metadata(wheel).requires_python):
            yield f"{name} {wheel.version} requires Python {bound}, and the target is {platform.python}"
        extras = {(name, project_name(extra)) for extra in ("", *requirement.extras)} - visited
        visited |= extras
        pending += (
            (f"{name} {wheel.version}", dependency)
            for dependency in metadata(wheel).requires
            if any(applies(dependency, platform, extra) for _, extra in extras)
        )
