"""Finding the lines of a Dockerfile that install packages without the lock."""

import glob
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from cudalock.cuda.naming import classify
from cudalock.cuda.source_checks import added_for_other_release
from cudalock.dockerfile.actions import Actions, Gap, WheelRequest
from cudalock.dockerfile.bases import likeness
from cudalock.dockerfile.command import Command
from cudalock.dockerfile.fetches import FETCHING_COMMANDS
from cudalock.dockerfile.markers import Block, find_blocks
from cudalock.dockerfile.printing import content_of
from cudalock.dockerfile.programs import LANGUAGE_MANAGERS, actions_of
from cudalock.dockerfile.stages import DockerStage, Step
from cudalock.dockerfile.words import Word, last_part
from cudalock.emit.outline import PlacedBlock, blocks_before, placed_blocks
from cudalock.findings import Finding, apply_allow
from cudalock.model.git_requirements import is_git_url
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.named_files import is_file_spec
from cudalock.model.nevra import Nevra
from cudalock.model.requirements import project_name
from cudalock.model.specs import other_versions, pins_exactly, spec_matches, wheel_version
from cudalock.plumbing.files import shown
from cudalock.release import Release
from cudalock.verify.floating import floating_in, is_judged_as_base, is_only_named
from cudalock.verify.holds import Escape, escape_from_hold
from cudalock.verify.subject import Outcome, Subject, outcomes_of
from cudalock.wheels.platform import Platform

_PROJECT_HINT = (
    "name the project's pyproject.toml in the stage's `requirements`, and install it with --no-deps"
)


@dataclass(frozen=True, slots=True)
class _Scope:
    """The locked stages that a Dockerfile line is compared with, and what the hints need to name."""

    release: str
    file: str
    lock: Lock
    stages: tuple[LockedStage, ...]
    held: bool
    installer: Command | None = None  # what the held stage's block runs, if the file has that block

    @property
    def stage(self) -> str:
        return self.stages[0].name if len(self.stages) == 1 else "STAGE"

    @property
    def emit_command(self) -> str:
        return f"cudalock emit dockerfile {self.release} --stage {self.stage} --into {shlex.quote(self.file)}"

    @property
    def adopt_command(self) -> str:
        return f"cudalock adopt {self.release} {shlex.quote(self.file)}"

    def excusable(self, code: str, name: str, message: str, hint: str, *details: str) -> Finding:
        """An error whose hint has the line that allows it."""
        allow = f'add allow = ["{code}:{glob.escape(name)}"] to stage {self.stage}, and resolve'
        hint = f"{hint}; or, if the line is right, {allow}" if hint else f"if the line is right, {allow}"
        return Finding(code, "error", message, hint, details, package=name)

    def apply_allow(self, findings: Iterable[Finding]) -> list[Finding]:
        allowed = [entry for one in self.stages for entry in self.lock.manifest.allowed(one.name, one.arch)]
        return apply_allow(findings, allowed)

    def hint(self, key: str, *, locked: bool) -> str:
        if locked:
            return f"drop it here, and install with `{self.emit_command}`"
        return f"drop it here, or ask for it in stages.{self.stage}.{key} and resolve {self.release} again"


def check_bypasses(subject: Subject) -> Iterator[Outcome]:
    for dockerfile in subject.options.dockerfiles:
        yield from outcomes_of(_check_file, subject, dockerfile)


def _check_file(subject: Subject, path: Path) -> list[Finding]:
    release = subject.release
    blocks = find_blocks(subject.text_of(path), shown(path))
    arches = list(dict.fromkeys(locked.arch for locked in subject.stages))
    seen: dict[Finding, list[str]] = {}
    for arch in arches:
        for finding in _check_build(subject, path, arch, blocks):
            seen.setdefault(finding, []).append(arch)
    others = [_other_release(release, path, b) for b in blocks if b.marker.release != release.name]
    return others + [
        replace(finding, arch="" if {*where} == {*arches} else ", ".join(dict.fromkeys(where)))
        for finding, where in seen.items()
    ]


def _check_build(subject: Subject, path: Path, arch: str, blocks: list[Block]) -> Iterator[Finding]:
    """A hold applies below its stage's block. With --stage and no such block, the whole file is below."""
    lock, name = subject.lock, subject.release.name
    stages = tuple(locked for locked in subject.stages if locked.arch == arch)
    docker_stages = subject.read_dockerfile(path, arch).stages
    placed = list(placed_blocks(lock, arch, [b for b in blocks if b.marker.release == name], docker_stages))
    builds_on_it = bool(subject.options.stage) and all(one.locked != stages[0] for one in placed)
    for docker_stage in docker_stages:
        alike = _most_alike(lock, stages, docker_stage)
        scope = _Scope(name, shown(path), lock, alike, builds_on_it and lock.is_held(stages[0]))
        all_actions = list(map(actions_of, docker_stage.steps))
        yield from _check_repos(lock, docker_stage, all_actions)
        for step, actions in zip(docker_stage.steps, all_actions, strict=True):
            if not any(step.line in block.lines for block in blocks):
                above = [] if scope.held else blocks_before(placed, docker_stage, step.line)
                here = _below(scope, above) if above else scope
                yield from here.apply_allow(_check_step(here, step, actions))
        is_built_on = builds_on_it and docker_stage is docker_stages[-1].lineage[0]
        only_named = is_only_named(lock, docker_stage)
        known = is_built_on or is_judged_as_base(lock, docker_stage, placed)
        for one in floating_in(
            docker_stage, scope.adopt_command, has_known_base=known, has_blocks=bool(placed)
        ):
            hint = one.hint
            if one.code == "floating-image" and one.name == docker_stage.base.text and only_named:
                hint = "name it as the stage's `image`, or add its digest to `from`"
            elif any(one.line in block.lines for block in blocks):
                continue
            above = blocks_before(placed, docker_stage, one.line)
            here = _below(scope, above) if above else scope
            yield from here.apply_allow([here.excusable(one.code, one.name, one.message, hint)])


def _most_alike(
    lock: Lock, stages: tuple[LockedStage, ...], docker_stage: DockerStage
) -> tuple[LockedStage, ...]:
    ranks = [likeness(docker_stage, lock.settings(stage)) for stage in stages]
    return tuple(stage for stage, rank in zip(stages, ranks, strict=True) if rank == max(ranks))


def _below(scope: _Scope, above: list[PlacedBlock]) -> _Scope:
    last = above[-1]
    commands = (step.command for step in last.docker_stage.steps if step.line in last.block.lines)
    kinds = {kind for one in above if one.locked == last.locked for kind in one.block.marker.kinds}
    held = scope.lock.is_held(last.locked) and kinds >= {scope.lock.manifest.system_kind, "wheels"}
    return replace(scope, stages=(last.locked,), held=held, installer=next(commands, None))


def _check_repos(lock: Lock, docker_stage: DockerStage, all_actions: list[Actions]) -> Iterator[Finding]:
    machine = docker_stage.machine
    added = [url for actions in all_actions for _, url in actions.repos]
    for path, origin in machine.settings_files.items():
        content = content_of(machine.files, path) or machine.files.find(path)
        added += [replace(origin, text=content.text)] if isinstance(content, Word) else []
    for url in added:
        yield from added_for_other_release(url.place, url.text, lock.manifest.target.releasever)


def _other_release(release: Release, path: Path, block: Block) -> Finding:
    name = block.marker.release
    message = f"{shown(path)}:{block.lines.start}: the block is for release {name}, so it was not checked"
    if replace(release, name=name).lock_path.exists():
        return Finding("install-not-checked", "note", message, f"run `cudalock verify {name}`")
    return Finding("install-not-checked", "error", message, f"{name} has no lock; correct the marker")


def _check_step(scope: _Scope, step: Step, actions: Actions) -> Iterator[Finding]:
    program = step.command.words[0].text
    if actions.lifts_hold and scope.held:
        name, noun = ("apt-mark", "debs") if actions.has_debs else ("versionlock", "RPMs")
        message = f"{step.command.words[0].place}: this lifts the hold, so later lines may move locked {noun}"
        yield scope.excusable("install-not-checked", name, message, "drop it here")
    if actions.ignores_hold:
        scope = replace(scope, held=False)
    for spec in actions.packages:
        yield from _check_package(scope, actions.tool, spec)
    for request in actions.wheels:
        yield from _check_wheel(scope, step, actions, request)
    for spec in actions.removed:
        yield from _check_removal(scope, actions.tool, spec)
    for gap in actions.gaps:
        if gap.kind != "download":
            yield from _check_gap(scope, gap, _allow_name(gap.name or program))
        elif step.command.name in LANGUAGE_MANAGERS:  # their own lock files may fix it
            yield Finding("unlocked-download", "note", f"{gap.place}: {gap.message}")
        elif step.command.name not in FETCHING_COMMANDS:
            hint = "name it in the manifest"
            yield scope.excusable(
                "unlocked-download", _allow_name(program), f"{gap.place}: {gap.message}", hint
            )


def _allow_name(text: str) -> str:
    """A program's or a file's name, without what may follow it: arguments or a query, and so a password."""
    first = re.split(r"[\s?#]", text.strip("\"'"))[0].rstrip("/")
    return re.sub(r"[^\w.+-]", "", last_part(first).partition("[")[0]) or "script"


def _check_gap(scope: _Scope, gap: Gap, name: str) -> Iterator[Finding]:
    message = f"{gap.place}: {gap.message}"
    if gap.kind in ("upgrade", "other-upgrade") and not scope.held:
        instead = gap.hint or "set upgrade-base = true in the stage, which locks the upgrade"
        yield Finding("unlocked-upgrade", "error", message, f"remove it, and {instead}")
    elif gap.kind == "foreign":
        yield scope.excusable("unlockable-install", name, message, gap.hint)
    elif gap.kind in ("unknown", "missing", "installer"):
        yield scope.excusable("install-not-checked", name, message, gap.hint)
    elif gap.kind in ("script", "mistyped"):
        yield Finding("install-not-checked", "note", message)


def _check_removal(scope: _Scope, tool: str, spec: Word) -> Iterator[Finding]:
    if not spec.known:
        message = f"{spec.place}: only a build can tell what {tool} removes"
        yield scope.excusable("install-not-checked", tool, message, "name the packages")
        return
    lock = scope.lock
    if tool in ("pip", "uv"):
        wheels = (wheel for stage in scope.stages for wheel in lock.installed_wheels(stage))
        names = {wheel.name for wheel in wheels if wheel.name == project_name(spec.text)}
    else:
        names = {nevra.name for stage in scope.stages for nevra in _answers(lock, stage, spec.text)}
    for name in sorted(names):
        message = f"{spec.place}: {tool} removes {name}, which the lock counts on"
        yield scope.excusable("unlocked-removal", name, message, "drop it here")


def _answers(lock: Lock, stage: LockedStage, spec: str) -> list[Nevra]:
    by_name = [nevra for nevra in lock.installed_nevras(stage) if spec_matches(spec, nevra)]
    return sorted(by_name or (one.nevra for one in lock.installed_packages(stage) if spec in one.requested))


def _check_package(scope: _Scope, tool: str, spec: Word) -> Iterator[Finding]:
    lock, text, key = scope.lock, spec.text, scope.lock.manifest.system_kind
    if is_file_spec(text):  # no hold binds a file on the command line
        message = f"{spec.place}: {tool} installs the file {text} outside the lock"
        yield scope.excusable("unlockable-install", _allow_name(text), message, scope.hint(key, locked=False))
        return
    answers = {stage: _answers(lock, stage, text) for stage in scope.stages}
    # If the base image supplies a capability, such as `pkg-config`, only the manifest names it.
    asked = [s for s in scope.stages if any(text in lock.settings(one).packages for one in lock.lineage(s))]
    having = tuple(stage for stage in scope.stages if answers[stage] or stage in asked)
    if having and scope.held:
        return
    found = sorted({nevra for nevras in answers.values() for nevra in nevras})
    if len(found) == 1 and pins_exactly(text, found[0]):
        if not scope.installer:  # or else the block above has installed it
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
        replace(scope, stages=having[:1] or scope.stages).hint(key, locked=bool(having)),
        tuple(details or ["the lock doesn't have it"]),
        package=locked[0].name if len({nevra.name for nevra in locked}) == 1 else text,
    )


def _check_wheel(scope: _Scope, step: Step, actions: Actions, request: WheelRequest) -> Iterator[Finding]:
    lock, wanted = scope.lock, Requirement(request.requirement)
    platform = Platform(lock.manifest.target.python, lock.manifest.target.glibc, scope.stages[0].arch)
    if platform.python and not platform.meets(wanted.marker):
        return
    if is_git_url(wanted.url):
        message = f"{request.place}: {actions.tool} installs {wanted.name} from git, outside the lock"
        hint = f"move it to `wheels` of stage {scope.stage}, and add {wanted.name} to its `sdists`"
        yield scope.excusable("unlockable-install", wanted.name, message, hint)
        return
    wheels = {s: w for s in scope.stages for w in lock.installed_wheels(s) if w.name == wanted.name}
    if request.hashes and any(wheel.sha256 in request.hashes for wheel in wheels.values()):
        return
    locked = wheels | {s: w for s in scope.stages for w in lock.kept_wheels(s) if w.name == wanted.name}
    fitting = {
        s: w
        for s, w in locked.items()
        if not wanted.url and wanted.specifier.contains(wheel_version(w.version), True)
    }
    details = sorted({f"the lock has {wheel.name}=={wheel.version}" for wheel in locked.values()})
    if fitting and scope.held:
        stage = scope.stages[0]
        escape = _unasked_extras(lock, stage, wanted) or escape_from_hold(
            lock, stage.name, step.command, actions, scope.installer
        )
        if escape and not escape.certain:
            message = (
                f"{step.command.words[0].place}: {actions.tool} may run another Python than the held one"
            )
            hint = "run the held Python by its path; another one is held only by a copy in /etc/pip.conf"
            yield scope.excusable("install-not-checked", "held-python", message, hint, escape.reason)
        if not escape or not escape.certain:
            return
        details.append(escape.reason)
    elif fitting and re.fullmatch(r"===?[^,*]+", str(wanted.specifier)) and _has(step, "--no-deps"):
        yield _unhashed(scope, request.place, actions.tool, request.requirement, wanted.name)
        return
    nearest = replace(scope, stages=(*fitting,)[:1] or scope.stages)
    yield Finding(
        "unlocked-install",
        "error",
        f"{request.place}: {actions.tool} installs {request.requirement} outside the lock",
        _PROJECT_HINT if actions.projects else nearest.hint("wheels", locked=bool(fitting)),
        tuple(details or ["the lock doesn't have it"]),
        package=wanted.name,
    )


def _has(step: Step, option: str) -> bool:
    return any(word.text == option for word in step.command.words)


def _unasked_extras(lock: Lock, stage: LockedStage, wanted: Requirement) -> Escape | None:
    asked = (Requirement(text) for each in lock.lineage(stage) for text in lock.settings(each).wheels)
    extras = wanted.extras.difference(*(other.extras for other in asked if other.name == wanted.name))
    return Escape(f"the stage doesn't ask for the extra {', '.join(sorted(extras))}") if extras else None


def _unhashed(scope: _Scope, place: str, tool: str, text: str, package: str) -> Finding:
    message = f"{place}: {tool} installs {text} at the locked version, but doesn't check the locked sha256"
    hint = f"`{scope.emit_command}` installs exactly the locked bytes"
    return scope.excusable("unhashed-install", package, message, hint)
