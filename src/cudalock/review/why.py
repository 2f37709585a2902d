"""Why a package is in a lock, from the lock alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from cudalock.errors import RefusedError
from cudalock.model.lock import Lock, LockedRpm, LockedStage, LockedWheel, OmittedWheel, PassedOver
from cudalock.model.reasons import Entry, chains_to, requested, rpm_chosen_by, wheel_chosen_by
from cudalock.model.requirements import project_name
from cudalock.model.specs import spec_matches
from cudalock.plumbing.words import nearest


@dataclass(frozen=True, slots=True)
class Chain:
    spec: str  # what the manifest asks for; empty if a package that was installed before starts the chain
    packages: tuple[str, ...]  # each needs the next; the last is the one asked about


@dataclass(frozen=True, slots=True)
class Reason:
    stage: str
    arch: str
    kind: Literal["rpm", "wheel", "sdist", "build-wheel", "omitted", "base"]
    name: str
    version: str
    source: str  # the repository, the index, the image, or the RPM that replaces an omitted wheel
    chains: tuple[Chain, ...] = ()  # the shortest chain through each package that needs this one
    rule: str = ""
    decided_by: str = ""
    passed_over: tuple[PassedOver, ...] = ()
    built_with: tuple[str, ...] = ()  # for an sdist


def explain(lock: Lock, name: str, stage: str | None = None, arch: str | None = None) -> list[Reason]:
    """Why each package that matches `name`, which may be a glob, is in the stage or its ancestors."""
    stages = dict.fromkeys(one for selected in lock.select(stage, arch) for one in lock.lineage(selected))
    reasons = [reason for one in stages for reason in _with_builds(one, name, _reasons(lock, one, name))]
    if not reasons:
        names = {other for one in stages for other in package_names(one)}
        close = nearest(name, names) or min((other for other in names if name in other), key=len, default="")
        raise RefusedError(
            f"{f'stage {stage}' if stage else 'the lock'} has no package {name}",
            hint=f"did you mean `{close}`?" if close else "a glob such as 'libcu*' finds several",
            code="not-locked",
        )
    return reasons


def package_names(stage: LockedStage) -> set[str]:
    entries: list[Entry] = [*stage.rpms, *stage.python_files, *stage.omitted]
    return {entry.name for entry in entries} | {nevra.name for nevra in stage.base}


def _reasons(lock: Lock, stage: LockedStage, name: str) -> Iterator[Reason]:
    key = stage.name, stage.arch
    rpms: dict[str, Entry] = {rpm.name: rpm for rpm in stage.rpms}
    for rpm in stage.rpms:
        if spec_matches(name, rpm.nevra) or name in rpm.requested:
            chains, decided_by = _chains(rpm, rpms), str(rpm_chosen_by(rpm))
            if lock.settings(stage).upgrade_base and any(old.name == rpm.name for old in stage.replaces):
                chains = (Chain("upgrade-base", (_label(rpm),)), *chains)
            yield Reason(*key, "rpm", rpm.name, rpm.nevra.evr, rpm.repo, chains, rpm.rule, decided_by)
    wheels: dict[str, Entry] = {wheel.name: wheel for wheel in stage.omitted}
    wheels |= {wheel.name: wheel for wheel in stage.wheels}
    for entry in (entry for entry in wheels.values() if fnmatchcase(entry.name, project_name(name))):
        if isinstance(entry, LockedWheel):
            source = f"the {entry.index} index" if entry.index else "its URL"
            reason = wheel_chosen_by(entry, lock.settings(stage).constraints, lock.overrides(stage))
            chains = _chains(entry, wheels)
            yield Reason(
                *key, "wheel", entry.name, entry.version, source, chains, "", str(reason), entry.passed_over
            )
        elif isinstance(entry, OmittedWheel):
            yield Reason(*key, "omitted", entry.name, entry.version, entry.rpm, _chains(entry, wheels))
    for nevra in stage.base:
        if spec_matches(name, nevra) and nevra not in stage.replaces:
            fate = "this stage erases it" if nevra in stage.erases else ""
            source = stage.image or lock.settings(stage).rpmdb
            yield Reason(*key, "base", nevra.name, nevra.evr, source, decided_by=fate)


def _with_builds(stage: LockedStage, name: str, reasons: Iterator[Reason]) -> Iterator[Reason]:
    """The reasons, each sdist's with what builds it. Then those of the build wheels that match `name`."""
    sdists = {sdist.name: sdist for sdist in stage.sdists}
    for reason in reasons:
        if reason.kind == "wheel" and (sdist := sdists.get(reason.name)):
            tools = (*map(_label, sdist.build_wheels), *(f"the stage's {other}" for other in sdist.against))
            yield replace(reason, kind="sdist", built_with=tools)
        else:
            yield reason
    for sdist in sdists.values():
        wheels: dict[str, Entry] = {wheel.name: wheel for wheel in sdist.build_wheels}
        for wheel in (wheel for wheel in sdist.build_wheels if fnmatchcase(wheel.name, project_name(name))):
            chains = _chains(wheel, wheels)
            yield Reason(
                stage.name, stage.arch, "build-wheel", wheel.name, wheel.version, _label(sdist), chains
            )


def _label(entry: Entry) -> str:
    return f"{entry.name} {entry.nevra.evr if isinstance(entry, LockedRpm) else entry.version}"


def _chains(entry: Entry, entries: Mapping[str, Entry]) -> tuple[Chain, ...]:
    chains = [Chain(spec, (_label(entry),)) for spec in requested(entry)]
    for user in entry.needed_by:
        found = chains_to([user, entry.name], entries)
        # A chain from the manifest says more than one from a package that the stage found installed.
        if names := min(found, key=lambda names: names[0] not in entries, default=None):
            labels = (_label(entries[name]) if name in entries else name for name in names[:-1])
            spec = next(iter(requested(entries.get(names[0]))), "")
            chains.append(Chain(spec, (*labels, _label(entry))))
    return tuple(sorted(chains, key=lambda chain: (not chain.spec, len(chain.packages))))
