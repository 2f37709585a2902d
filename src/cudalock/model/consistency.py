"""Checks that a lock's packages still satisfy its own `[input]`, as after a hand edit or a bad merge."""

from collections.abc import Iterator

from packaging.requirements import Requirement

from cudalock.model.lock import Lock, LockedStage
from cudalock.model.requirements import project_name, project_of
from cudalock.model.sdists import sdist_version


def inconsistencies(lock: Lock) -> list[str]:
    lines = []
    for repo in lock.repos:
        asked = next((other for other in lock.manifest.repos_for(repo.arch) if other.id == repo.id), None)
        if asked and asked.gpgcheck and not repo.gpgcheck:
            lines.append(f"the repository {repo.id} has signature checks off, and the manifest has them on")
        if asked and asked.fingerprints:
            for key in (key.fingerprint for key in repo.keys):
                if not key.endswith(asked.fingerprints):
                    lines.append(
                        f"the repository {repo.id} has the key {key}, which the manifest doesn't list"
                    )
    for stage in lock.stages:
        problems = [*_rpm_problems(lock, stage), *_wheel_problems(lock, stage)]
        if stage.lost_entries:
            written = stage.entries + stage.lost_entries
            problems.append(f"the stage has {stage.entries} packages, but was written with {written}")
        lines += [f"stage {stage.name} ({stage.arch}): {problem}" for problem in problems]
    return lines


def _rpm_problems(lock: Lock, stage: LockedStage) -> Iterator[str]:
    asked = lock.settings(stage)
    names = {nevra.name for nevra in lock.installed_nevras(stage)}
    answered = {spec for rpm in stage.rpms for spec in rpm.requested}
    # A base image, a parent or `provided` may satisfy a spec, which only repodata could confirm.
    if not (stage.base or stage.parent or asked.provided):
        for spec in asked.rpms:
            if spec not in answered and not spec.startswith(("@", "(")):
                yield f"no RPM answers `{spec}`"
    for rpm in stage.rpms:
        for name in rpm.needed_by:
            if name not in names:
                yield f"{rpm.name} is needed by {name}, which is not there"


def _wheel_problems(lock: Lock, stage: LockedStage) -> Iterator[str]:
    wheels = {wheel.name: wheel for wheel in stage.wheels}
    installed = {wheel.name for wheel in lock.installed_wheels(stage)}
    for wheel in stage.wheels:
        name, version, *_ = (*wheel.file_name.split("-"), "")
        if wheel.is_sdist:  # only an index's sdists have names that tell
            name = wheel.name
            version = str(sdist_version(name, wheel.file_name)) if wheel.index else wheel.version
        if project_name(name) != wheel.name or not _satisfies(version, f"{wheel.name}=={wheel.version}"):
            yield f"{wheel.file_name} is not a file of {wheel.name} {wheel.version}"
        for name in wheel.needed_by:
            if name not in installed:
                yield f"{wheel.name} is needed by {name}, which is not there"
    for requirement in lock.settings(stage).wheels:
        found = wheels.get(project_of(requirement))
        if found is None and ";" not in requirement:
            yield f"no wheel answers `{requirement}`"
        elif found and requirement in found.requested and not _satisfies(found.version, requirement):
            yield f"{found.name} {found.version} doesn't satisfy `{requirement}`"


def _satisfies(version: str, requirement: str) -> bool:
    try:
        return Requirement(requirement).specifier.contains(version, prereleases=True)
    except ValueError:
        return False
