"""The Dockerfile block of a stage: its base image, the installer, and its versions as ENV."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from cudalock.dockerfile.markers import Marker
from cudalock.emit.labels import labels_for
from cudalock.emit.plans import Plan, check_plan, constraints_file, uses_local_files
from cudalock.emit.request import EmitRequest
from cudalock.emit.stamps import INSTALLER, source_digest, stamped
from cudalock.emit.steps import steps_for
from cudalock.emit.versions import version_variables
from cudalock.errors import InputError
from cudalock.findings import Finding
from cudalock.installer import installer_text
from cudalock.model.kinds import spell_kinds
from cudalock.model.lock import LockedStage
from cudalock.model.manifest import DOCKER_ARCHES, LOCAL_IMAGES, normal_arch
from cudalock.plumbing.tokens import lacks_token

SCRIPT_FOLDER = "cudalock"
INSTALLER_NAME, PLAN_NAME = "install.sh", "plan.txt"

_ARGUMENTS = ("CUDALOCK_SNAPSHOT", "CUDALOCK_MIRRORS", "CUDALOCK_PYTHON", "SOURCE_DATE_EPOCH")
_CACHE_MOUNT = "/run/cudalock-downloads"
_SECRETS = ("netrc", "ca", "client-cert", "snapshot")
_CONTEXT_MOUNT = "/run/cudalock-context"
_INSTALLER_MOUNT, _STEP_MOUNT = "/run/cudalock-installer", "/run/cudalock-step"
_INLINE_FOLDER = "/usr/local/share/cudalock"
_PLAIN_PATH = re.compile(r"[\w./+:-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Snippet:
    text: str
    scripts: dict[Path, str]


def render(request: EmitRequest) -> str:
    """A block that needs no other file, for a build whose context is the current folder."""
    return snippet(request, replace(marker_for(request), script="inline"), Path()).text


def findings(request: EmitRequest, path: Path | None) -> list[Finding]:
    return [*snapshot_notes(request), *local_base_notes(request, marker_for(request), Path())]


def snapshot_notes(request: EmitRequest) -> list[Finding]:
    hint = "build with --build-arg CUDALOCK_SNAPSHOT=URL; the Dockerfile is the same with and without one"
    note = Finding("snapshot-not-emitted", "note", "a Dockerfile names no snapshot", hint)
    return [note] if request.snapshot else []


def marker_for(request: EmitRequest) -> Marker:
    stage = request.lock.select_arches(request.stage, request.arch)[0]
    return Marker(
        request.release, stage.name, request.arch and normal_arch(request.arch), spell_kinds(request.kinds)
    )


def snippet(
    request: EmitRequest, marker: Marker, folder: Path, escape: str = "\\", place: Marker | None = None
) -> Snippet:
    """The stamped block for a Dockerfile in `folder`, whose lines continue with `escape`.

    `place` is the marker with what follows from the lines around the block.
    """
    options = replace(marker, user=place.user, imports=place.imports) if place else marker
    made = _unstamped(request, options, folder)
    text = made.text if marker.script else made.text.replace(" \\\n", f" {escape}\n")
    files = {path.relative_to(folder).as_posix(): content for path, content in made.scripts.items()}
    return replace(
        made, text=stamped(f"{marker}\n{text}", source_digest(request, options, folder, escape), files)
    )


def script_folder(folder: Path, marker: Marker) -> Path:
    """Where the files of a block in `folder` go: beside its Dockerfile, if the build can read them there."""
    context = folder / (marker.context or "")
    way_back = _from_context(folder, context)
    if ".." not in way_back.split("/"):
        return folder / SCRIPT_FOLDER
    # A folder of its own, since the context's Dockerfiles remove the files that they don't name.
    return context / SCRIPT_FOLDER / ("from-" + way_back.replace("..", "up").replace("/", "-"))


def _unstamped(request: EmitRequest, marker: Marker, folder: Path) -> Snippet:
    request = replace(request, stage=marker.stage, arch=marker.arch, kinds=marker.kinds, snapshot=None)
    request = replace(request, file_names=marker.files)
    stages = request.lock.select_arches(request.stage, request.arch)
    context = folder / (marker.context or "")
    starts = _starts(request, stages, context)
    if marker.part == "args":
        return Snippet("".join(f"ARG {name}\n" for name in starts), {})
    if marker.part == "base":
        return Snippet("".join(map(_base_line, stages)), {})
    lines = ["# Written by `cudalock emit dockerfile`. Change the manifest, not this block."]
    check = None if marker.imports == "later" else check_plan(request)
    runs = _Runs(marker, script_folder(folder, marker), context)
    if marker.part == "imports":
        lines += ["ARG CUDALOCK_PYTHON", *runs.check(check)] if check else []
        return Snippet("\n".join([*lines, ""]), runs.files)
    start = _from_lines(stages, starts) if has_from(request, marker) else []
    lines += start
    if not start and not starts and request.lock.manifest.system_kind in marker.kinds:
        lines.append(
            f"# The stage names no image. Put `FROM IMAGE AS {docker_name(marker.stage)}` before this block."
        )
    lines += [f"ARG {name}" for name in _ARGUMENTS]
    locks_dir = None
    if uses_local_files(request):
        locks_dir = f"{_CONTEXT_MOUNT}/{_from_context(request.folder, context)}"
    user = _user(request, marker, stages)
    lines += ["USER 0"] if user else []
    plans = steps_for(request, locks_dir)
    if user.partition(":")[0] not in ("", "0", "root"):
        plans = [replace(plan, settings={**plan.settings, "has_user": "yes"}) for plan in plans]
    lines += runs.install(plans)
    environment, differing = _environment(request, stages, versions=not marker.env)
    if differing:
        lines.append(f"# Not the same on all architectures, so set only with --arch: {' '.join(differing)}")
    if environment:
        lines.append("ENV " + " \\\n    ".join(f"{name}={value}" for name, value in environment.items()))
    lines += runs.check(check) if check else []
    lines += [f"USER {user}"] if user else []
    # Last, since buildah reuses no step below a label that changed.
    labels = labels_for(request, stages)
    lines += ["LABEL " + " \\\n    ".join(map(str, labels))] if labels else []
    return Snippet("\n".join([*lines, ""]), runs.files)


class _Runs:
    """Writes the lines that run the installer on a plan, and keeps the files that those need in `folder`."""

    def __init__(self, marker: Marker, folder: Path, context: Path) -> None:
        self.marker, self.folder, self.context = marker, folder, context
        self.code = installer_text()
        self.installer = _named_by_text("installer", self.code)
        self.files: dict[Path, str] = {}
        self.has_copied_installer = False

    def install(self, plans: list[Plan]) -> list[str]:
        marker = self.marker
        own = ".".join(filter(None, (marker.release, marker.stage, marker.arch, marker.only))).replace(
            ",", "+"
        )
        # A stage's plan keeps its name through a relock, for review. Another cudalock adds its own.
        own = _named_by_text(own, f"{INSTALLER} {marker.context} {self.code}{marker.files or ''}")
        names = [*(_named_by_text("layer", plan.text) for plan in plans[:-1]), own]
        steps = (self._step(name, plan, _mounts(plan)) for name, plan in zip(names, plans, strict=True))
        return [line for step in steps for line in step]

    def check(self, plan: Plan) -> list[str]:
        """A step of its own, so that the packages' code gets no secret, no download cache and no network."""
        return self._step(_named_by_text("imports", plan.text), plan, ["--network=none"])

    def _step(self, name: str, plan: Plan, options: list[str]) -> list[str]:
        if self.marker.script == "inline":
            copies = [] if self.has_copied_installer else [_copy(self.code, f"{self.installer}.sh")]
            self.has_copied_installer = True
            command = f"sh {_INLINE_FOLDER}/{self.installer}.sh <{_INLINE_FOLDER}/{name}.txt"
            return [*copies, _copy(plan.text, f"{name}.txt"), _run(*options, command)]
        self.files[self.folder / self.installer / INSTALLER_NAME] = self.code
        self.files[self.folder / name / PLAN_NAME] = plan.text
        mounts = {self.installer: _INSTALLER_MOUNT, name: _STEP_MOUNT}
        binds = (
            _bind(_from_context(self.folder / source, self.context), at) for source, at in mounts.items()
        )
        script = f"{_INSTALLER_MOUNT}/{INSTALLER_NAME}"  # an empty one would succeed
        return [_run(*options, *binds, f"test -s {script} && sh {script} <{_STEP_MOUNT}/{PLAN_NAME}")]


def _named_by_text(kind: str, text: str) -> str:
    """Blocks with the same text share the file and the builder's step. Another text overwrites nothing."""
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _copy(text: str, name: str) -> str:
    # Not in the RUN, since BuildKit prints a failed instruction whole, after the failure's cause.
    return f"COPY --chmod=0755 <<'.CUDALOCK' {_INLINE_FOLDER}/{name}\n{text}.CUDALOCK"


def _mounts(plan: Plan) -> list[str]:
    # By default only root can read a secret or write to a cache, and a block may follow a USER line.
    secrets = (*_SECRETS, "mirrors") if lacks_token(plan.text) else _SECRETS
    mounts = [f"--mount=type=secret,id={name},mode=0444" for name in secrets]
    mounts.append(f"--mount=type=cache,id=cudalock,target={_CACHE_MOUNT},mode=0777")
    if plan.settings.get("locks_dir"):
        mounts.append(_bind(".", _CONTEXT_MOUNT))
    return mounts


def _run(*words: str) -> str:
    return "RUN " + " \\\n    ".join(words)


def _bind(folder: str, target: str) -> str:
    """A mount that SELinux lets podman read: with `rw`, buildah makes it a labelled overlay.

    It must be of a folder. Of a single file, buildah 1.43 then mounts an empty one, which installs nothing.
    """
    return f"--mount=type=bind,source={_plain(folder)},target={target},rw"


def _user(request: EmitRequest, marker: Marker, stages: tuple[LockedStage, ...]) -> str:
    """The user to go back to after installing as root. Empty if the block is to leave USER alone."""
    if marker.user:
        return marker.user
    lineages = [request.lock.lineage(stage) for stage in stages]
    if any(request.lock.settings(member).from_ for member in lineages[0][1:]):
        return ""  # a child with `from` starts from an image that the lock hasn't seen
    if len(users := {lineage[0].user for lineage in lineages}) > 1:
        raise InputError(
            f"the base images of stage {marker.stage} have different users",
            hint="give --arch, or add `user=NAME` to the block's first line",
        )
    return users.pop()


def has_from(request: EmitRequest, marker: Marker) -> bool:
    stages = request.lock.select_arches(marker.stage, marker.arch)
    named = all(stage.image or stage.parent or request.lock.settings(stage).from_ for stage in stages)
    return named and marker.part is None and request.lock.manifest.system_kind in marker.kinds


def local_base_notes(request: EmitRequest, marker: Marker, folder: Path) -> list[Finding]:
    """A note for each base that is a file or folder. Docker takes its name for one on Docker Hub."""
    if not has_from(request, marker):
        return []
    stages = request.lock.select_arches(marker.stage, marker.arch)
    starts = _starts(request, stages, folder / (marker.context or ""))
    notes = []
    # Architectures that share a base share one argument.
    for (argument, image), stage in zip(starts.items(), stages, strict=False):
        transport, _, rest = image.partition(":")
        path, _, tag = rest.partition(":")
        name = f"cudalock-{argument.removeprefix('CUDALOCK_').lower().replace('_', '-')}"
        if transport == "oci":
            version = f"@{stage.digest}" if len(starts) == len(stages) else tag and f":{tag}"
            options = f"--build-context {name}=oci-layout://{path}{version} --build-arg {argument}={name}"
            hint = f"with Docker, add `{options}`"
        elif transport == "docker-archive":
            hint = f"with Docker, run `docker load -i {path}`, and add `--build-arg {argument}=NAME:TAG`"
        else:
            continue
        message = f"only buildah and podman can start from {image}"
        notes.append(Finding("buildah-only-base", "note", message, hint, stage=stage.name))
    return notes


def _starts(request: EmitRequest, stages: tuple[LockedStage, ...], context: Path) -> dict[str, str]:
    """The build arguments that name what the stage starts from, with their defaults."""
    name = f"CUDALOCK_{re.sub('[.-]', '_', stages[0].name).upper()}_IMAGE"
    images = {stage.arch: _start(request, stage, context) for stage in stages}
    if not all(images.values()):
        return {}
    if len(set(images.values())) == 1:
        return {name: images[stages[0].arch]}
    return {f"{name}_{DOCKER_ARCHES[arch].upper()}": image for arch, image in images.items()}


def _start(request: EmitRequest, stage: LockedStage, context: Path) -> str:
    if named := request.lock.settings(stage).from_:
        return named
    transport, _, path = stage.image.partition(":")
    if stage.image.startswith(LOCAL_IMAGES):  # only buildah reads these, and it takes no digest
        return _plain(
            f"{transport}:{path if path.startswith('/') else _from_context(request.folder / path, context)}"
        )
    if stage.image:
        return pinned_image(stage)
    return stage.parent and docker_name(stage.parent)


def pinned_image(stage: LockedStage) -> str:
    return f"{stage.image.partition('@')[0]}@{stage.digest}"


def base_name(stage: str) -> str:
    """How the names of the stages in a `base` block start."""
    return f"{docker_name(stage)}-base"


def _base_line(stage: LockedStage) -> str:
    if not stage.image:
        raise InputError(f"stage {stage.name} has no image", hint="remove its block with `part=base`")
    return f"FROM {pinned_image(stage)} AS {base_name(stage.name)}-{DOCKER_ARCHES[stage.arch]}\n"


def _from_lines(stages: tuple[LockedStage, ...], starts: dict[str, str]) -> list[str]:
    name = docker_name(stages[0].name)
    lines = [f"ARG {argument}={image}" for argument, image in starts.items()]
    # FROM sees only an ARG that comes before the file's first FROM, so it has the default too.
    images = [f"${{{argument}:-{image}}}" for argument, image in starts.items()]
    if len(images) == 1:
        return [*lines, f"FROM {images[0]} AS {name}"]
    for stage, image in zip(stages, images, strict=True):
        lines.append(f"FROM {image} AS {name}-{DOCKER_ARCHES[stage.arch]}")
    return [*lines, f"FROM {name}-${{TARGETARCH}} AS {name}"]


def _environment(
    request: EmitRequest, stages: tuple[LockedStage, ...], *, versions: bool
) -> tuple[dict[str, str], list[str]]:
    """The variables that all architectures share, and the names of those that differ."""
    first, *others = (version_variables(request, stage) if versions else {} for stage in stages)
    shared = {name: value for name, value in first.items() if all(o.get(name) == value for o in others)}
    differing = sorted({name for found in (first, *others) for name in found} - shared.keys())
    has_wheels = any(request.lock.installed_wheels(one) or request.lock.kept_wheels(one) for one in stages)
    if request.lock.is_held(stages[0]) and "wheels" in request.kinds and has_wheels:
        # The script puts the constraints in the interpreter's pip.conf. uv has no such file.
        shared["UV_CONSTRAINT"] = constraints_file(request.lock, stages[0].name)
    return shared, differing


def docker_name(stage: str) -> str:
    return stage.lower() if stage[0].isalpha() else f"stage-{stage.lower()}"


def _from_context(path: Path, context: Path) -> str:
    return Path(os.path.relpath(path, context)).as_posix()


def _plain(path: str) -> str:
    """The path, unless it would need quotes: builders differ on those in FROM and --mount."""
    if not _PLAIN_PATH.fullmatch(path):
        hint = "use only letters, digits and . _ - + in that path"
        raise InputError(f"{path!r} cannot be written in a Dockerfile", hint=hint)
    return path
