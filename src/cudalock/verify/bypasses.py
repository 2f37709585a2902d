"""Finding the lines of a Dockerfile that install packages without the lock."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from cudalock.cuda.naming import classify
from cudalock.dockerfile.actions import Actions, Gap, WheelRequest
from cudalock.dockerfile.markers import Block, find_blocks
from cudalock.dockerfile.programs import actions_of
from cudalock.dockerfile.stages import Step, read_dockerfile
from cudalock.dockerfile.words import Word
from cudalock.emit.formats.script import constraints_file, is_held
from cudalock.findings import Finding
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.nevra import Nevra
from cudalock.model.specs import other_versions, pins_exactly, spec_matches
from cudalock.plumbing.files import read_text, shown
from cudalock.release import Release
from cudalock.verify.subject import Outcome, Subject, outcomes_of
from cudalock.wheels.graph import applies
from cudalock.wheels.platform import Platform


@dataclass(frozen=True, slots=True)
class _Scope:
    """The locked stages that a Dockerfile line is compared with, and what the hints need to name."""

    release: str
    file: str
    lock: Lock
    stages: tuple[LockedStage, ...]
    held: bool

    @property
    def stage(self) -> str:
        return self.stages[0].name if len(self.stages) == 1 else "STAGE"

    @property
    def emit_command(self) -> str:
        return f"cudalock emit dockerfile {self.release} --stage {self.stage} --into {shlex.quote(self.file)}"

    def hint(self, key: str, *, locked: bool) -> str:
        if locked:
            return f"drop it here, and install with `{self.emit_command}`"
        return f"drop it here, or ask for it in stages.{self.stage}.{key} and resolve {self.release} again"


def check_bypasses(subject: Subject) -> Iterator[Outcome]:
    for dockerfile in subject.options.dockerfiles:
        yield from outcomes_of(_check_file, subject, dockerfile)


def _check_file(subject: Subject, path: Path) -> list[Finding]:
    """The findings of one Dockerfile. With --stage it builds on that stage, whose hold then applies."""
    release, lock, options = subject.release, subject.lock, subject.options
    blocks = find_blocks(read_text(path), shown(path))
    ours = {line for block in blocks for line in block.lines}
    arches = list(dict.fromkeys(locked.arch for locked in subject.stages))
    seen: dict[Finding, list[str]] = {}
    for arch in arches:
        stages = tuple(locked for locked in subject.stages if locked.arch == arch)
        held = bool(options.stage) and is_held(lock, stages[0])
        for docker_stage in read_dockerfile(path, arch, options.build_args).stages:
            namesakes = tuple(locked for locked in stages if locked.name == docker_stage.name)
            scope = _Scope(release.name, shown(path), lock, namesakes or stages, held)
            for step in (step for step in docker_stage.steps if step.line not in ours):
                for finding in _check_step(scope, step):
                    seen.setdefault(finding, []).append(arch)
    others = [_other_release(release, path, b) for b in blocks if b.marker.release != release.name]
    return others + [
        replace(finding, arch="" if {*where} == {*arches} else ", ".join(dict.fromkeys(where)))
        for finding, where in seen.items()
    ]


def _other_release(release: Release, path: Path, block: Block) -> Finding:
    name = block.marker.release
    message = f"{shown(path)}:{block.lines.start}: the block is for release {name}, so it was not checked"
    if replace(release, name=name).lock_path.exists():
        return Finding("install-not-checked", "note", message, f"run `cudalock verify {name}`")
    return Finding("install-not-checked", "warning", message, f"{name} has no lock; correct the marker")


def _check_step(scope: _Scope, step: Step) -> Iterator[Finding]:
    actions = actions_of(step)
    for spec in actions.rpms:
        yield from _check_rpm(scope, actions.tool, spec)
    for request in actions.wheels:
        yield from _check_wheel(scope, step, actions, request)
    for gap in actions.gaps:
        yield from _check_gap(scope, gap)


def _check_gap(scope: _Scope, gap: Gap) -> Iterator[Finding]:
    message = f"{gap.place}: {gap.message}"
    if gap.kind == "upgrade" and not scope.held:
        hint = "remove it, and " + (
            gap.hint or "set upgrade-base = true in the stage, which locks the upgrade"
        )
        yield Finding("unlocked-upgrade", "error", message, hint)
    elif gap.kind == "foreign":
        yield Finding("unlockable-install", "warning", message, gap.hint)
    elif gap.kind in ("unknown", "missing", "installer"):
        yield Finding("install-not-checked", "warning", message, gap.hint)
    elif gap.kind in ("script", "mistyped"):
        yield Finding("install-not-checked", "note", message)
    elif gap.kind == "download":
        yield Finding("unlocked-download", "note", message)


def _answers(lock: Lock, stage: LockedStage, spec: str) -> list[Nevra]:
    by_name = [nevra for nevra in lock.installed_nevras(stage) if spec_matches(spec, nevra)]
    return sorted(by_name or (rpm.nevra for rpm in lock.installed_rpms(stage) if spec in rpm.requested))


def _check_rpm(scope: _Scope, tool: str, spec: Word) -> Iterator[Finding]:
    lock, text = scope.lock, spec.text
    answers = {stage: _answers(lock, stage, text) for stage in scope.stages}
    # If the base image supplies a capability, such as `pkg-config`, only the manifest names it.
    asked = [s for s in scope.stages if any(text in lock.settings(each).rpms for each in lock.lineage(s))]
    having = tuple(stage for stage in scope.stages if answers[stage] or stage in asked)
    if having and scope.held:
        return
    found = sorted({nevra for nevras in answers.values() for nevra in nevras})
    if len(found) == 1 and pins_exactly(text, found[0]):
        yield _unhashed(scope, spec.place, tool, text, found[0].name)
        return
    installed = {nevra for stage in scope.stages for nevra in lock.installed_nevras(stage)}
    locked = found or sorted(other_versions(text, installed))
    details = [f"the lock has {nevra}" for nevra in locked] or ["the base image has it"] * bool(having)
    if any(classify(nevra) and text == nevra.name for nevra in locked):
        risk = "unpinned, it becomes the newest build, which may not fit the image's CUDA or its torch"
        details.append(risk)
    yield Finding(
        "unlocked-install",
        "error",
        f"{spec.place}: {tool} installs {text} outside the lock",
        replace(scope, stages=having[:1] or scope.stages).hint("rpms", locked=bool(having)),
        tuple(details or ["the lock doesn't have it"]),
        package=locked[0].name if len({nevra.name for nevra in locked}) == 1 else text,
    )


def _check_wheel(scope: _Scope, step: Step, actions: Actions, request: WheelRequest) -> Iterator[Finding]:
    lock, wanted = scope.lock, Requirement(request.requirement)
    target = lock.manifest.target
    if target.python and not applies(wanted, Platform(target.python, target.glibc, scope.stages[0].arch)):
        return
    locked = {s: w for s in scope.stages for w in lock.installed_wheels(s) if w.name == wanted.name}
    if request.hashes and any(wheel.sha256 in request.hashes for wheel in locked.values()):
        return
    fitting = {
        s: w for s, w in locked.items() if not wanted.url and wanted.specifier.contains(w.version, True)
    }
    details = sorted({f"the lock has {wheel.name}=={wheel.version}" for wheel in locked.values()})
    if fitting and scope.held:
        escape = _escape_from_hold(scope, step, actions, wanted)
        if not escape:
            return
        details.append(escape)
    elif fitting and re.fullmatch(r"===?[^,*]+", str(wanted.specifier)) and _has(step, "--no-deps"):
        yield _unhashed(scope, request.place, actions.tool, request.requirement, wanted.name)
        return
    yield Finding(
        "unlocked-install",
        "error",
        f"{request.place}: {actions.tool} installs {request.requirement} outside the lock",
        replace(scope, stages=(*fitting,)[:1] or scope.stages).hint("wheels", locked=bool(fitting)),
        tuple(details or ["the lock doesn't have it"]),
        package=wanted.name,
    )


def _has(step: Step, option: str) -> bool:
    return any(word.text == option for word in step.command.words)


def _escape_from_hold(scope: _Scope, step: Step, actions: Actions, wanted: Requirement) -> str:
    """Why the stage's pip constraints would not apply to this line, or "" if they would."""
    lock, stage = scope.lock, scope.stages[0]
    constraints, interpreter = constraints_file(lock, stage.name), lock.manifest.interpreter(stage.name)
    asked = (Requirement(text) for each in lock.lineage(stage) for text in lock.settings(each).wheels)
    asked_extras = {extra for other in asked if other.name == wanted.name for extra in other.extras}
    if extras := wanted.extras - asked_extras:
        return f"the stage doesn't ask for the extra {', '.join(sorted(extras))}"
    variable = f"{actions.tool.upper()}_CONSTRAINT"
    if variable in step.command.variables and constraints not in (step.command.variables[variable] or ""):
        return f"{variable} replaces the stage's constraints; add {constraints} to it"
    if "/" in actions.interpreter and "/" in interpreter:
        is_same = Path(actions.interpreter).parent == Path(interpreter).parent
        return "" if is_same else f"the stage holds the wheels of {interpreter}, not of {actions.interpreter}"
    return ""


def _unhashed(scope: _Scope, place: str, tool: str, text: str, package: str) -> Finding:
    message = f"{place}: {tool} installs {text} at the locked version, but doesn't check the locked sha256"
    hint = f"`{scope.emit_command}` installs exactly the locked bytes"
    return Finding("unhashed-install", "warning", message, hint, package=package)
