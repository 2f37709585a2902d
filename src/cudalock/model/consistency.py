"""Signs that no one `resolve` wrote a lock, as after a hand edit or a merge. None needs the network."""

from collections.abc import Iterator

from cudalock.model.lock import Lock, LockedStage
from cudalock.model.repo_differences import repo_differences
from cudalock.model.requirements import project_of
from cudalock.model.specs import other_versions, rules_out, spec_matches
from cudalock.model.spoiled import spoiled_entries


def inconsistencies(lock: Lock) -> list[str]:
    """A line for each sign. Checksums that match settle the question, so the other signs aren't sought."""
    if lock.has_checksums and not lock.altered:
        return []
    lines = [str(difference) for difference in repo_differences(lock) if not difference.is_from_preset]
    lines += dict.fromkeys(spoiled_entries(lock).values())
    for stage in lock.stages:
        problems = [*_package_problems(lock, stage), *_wheel_problems(lock, stage)]
        if stage.lost_entries:
            written = stage.entries + stage.lost_entries
            problems.append(f"the stage has {stage.entries} packages, but was written with {written}")
        if (stage.name, stage.arch) in lock.altered and not problems:
            problems.append("its checksum doesn't match, so the lock was merged or edited after `resolve`")
        lines += [f"stage {stage.name} ({stage.arch}): {problem}" for problem in problems]
    return lines


def _package_problems(lock: Lock, stage: LockedStage) -> Iterator[str]:
    asked = lock.settings(stage)
    installed = sorted(lock.installed_nevras(stage))
    names = {nevra.name for nevra in installed}
    answered = {spec for rpm in stage.packages for spec in rpm.requested}
    # A base image, a parent or `provided` may satisfy a spec, which only repodata could confirm.
    if not (stage.base or stage.parent or asked.provided):
        for spec in asked.packages:
            if spec not in answered and not spec.startswith(("@", "(")):
                yield f"no {lock.system_noun} answers `{spec}`"
    for spec in asked.packages:
        alike = [nevra for nevra in installed if spec.startswith(nevra.name)]
        named = other_versions(spec, alike)
        against = [rpm.nevra for rpm in stage.packages if rpm.nevra in named and rules_out(spec, rpm.nevra)]
        if against and not any(spec_matches(spec, nevra) for nevra in alike):
            # A package of another name may provide what the spec asks for.
            answers = (rpm.nevra for rpm in lock.installed_packages(stage) if spec in rpm.requested)
            if all(nevra in named for nevra in answers):
                yield f"{against[0]} doesn't satisfy `{spec}`"
    for rpm in stage.packages:
        for name in rpm.needed_by:
            if name not in names:
                yield f"{rpm.name} is needed by {name}, which is not there"


def _wheel_problems(lock: Lock, stage: LockedStage) -> Iterator[str]:
    asked, wheels = lock.settings(stage), {wheel.name: wheel for wheel in stage.wheels}
    installed = {wheel.name for wheel in lock.installed_wheels(stage)}
    for wheel in stage.wheels:
        for name in wheel.needed_by:
            if name not in installed:
                yield f"{wheel.name} is needed by {name}, which is not there"
    for requirement in asked.wheels:
        if (
            project_of(requirement) not in {*wheels, *(one.name for one in stage.kept)}
            and ";" not in requirement
        ):
            yield f"no wheel answers `{requirement}`"
    overridden = set(map(project_of, lock.overrides(stage)))
    for requirement in (*asked.wheels, *asked.constraints):
        if not (found := wheels.get(project_of(requirement))) or found.name in overridden:
            continue
        applies = ";" not in requirement or requirement in found.requested
        if applies and not _satisfies(found.version, requirement):
            yield f"{found.name} {found.version} doesn't satisfy `{requirement}`"


def _satisfies(version: str, requirement: str) -> bool:
    from packaging.requirements import Requirement

    try:
        return Requirement(requirement).specifier.contains(version, prereleases=True)
    except ValueError:
        return False
