"""Turning a Dockerfile's stages into a manifest's stages."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cudalock.dockerfile.actions import MAX_QUOTED_LENGTH, Actions, Gap, quoted, unknown
from cudalock.dockerfile.apt_commands import NO_RECOMMENDS
from cudalock.dockerfile.dnf_commands import NO_WEAK_DEPS
from cudalock.dockerfile.image_files import ImageFiles
from cudalock.dockerfile.pip_commands import settings_gap
from cudalock.dockerfile.programs import actions_of
from cudalock.dockerfile.stages import DockerStage, Step, read_dockerfile
from cudalock.dockerfile.words import Word
from cudalock.errors import InputError
from cudalock.init.apt_sources import import_apt_sources
from cudalock.init.clues import note_image, note_package
from cudalock.init.draft import FIRST_STAGE, Draft, DraftStage, Weight
from cudalock.init.indexes import add_wheels
from cudalock.init.outlived_bounds import report_outlived_bounds
from cudalock.init.repo_file import import_repo_file, import_repo_url
from cudalock.model.distros import normal_distro
from cudalock.model.inputs.items import UNKNOWN_URL, NamedIndex
from cudalock.model.manifest import LOCAL_IMAGES
from cudalock.plumbing.urls import is_remote
from cudalock.plumbing.words import suggest

_IMAGE = re.compile(r"(oci:|docker-archive:).+|\w[\w.:/-]*(?<!:)(@sha256:[0-9a-f]{64})?", re.ASCII)
_OFFICIAL_IMAGES = (
    "almalinux",
    "rockylinux",
    "centos",
    "fedora",
    "oraclelinux",
    "amazonlinux",
    "ubuntu",
    "debian",
    "python",
    "buildpack-deps",
    "rust",
    "golang",
    "node",
    "gcc",
)


def import_dockerfile(draft: Draft, path: Path) -> set[str]:
    """Returns the build arguments that the file has no ARG for."""
    taken = set(draft.stages)
    distro = normal_distro(draft.options.target.get("distro", ""))
    read = draft.options.read or partial(read_dockerfile, build_args=draft.options.build_args, distro=distro)
    files = {arch: read(path, arch) for arch in draft.arches}
    folded = _fold_parents_that_differ([file.stages for file in files.values()])
    for arch, file in files.items():
        _import_stages(draft, arch, file.stages, stage_names(file.stages, path, taken), folded)
    return set(files[draft.arches[0]].unused_args)


def _fold_parents_that_differ(readings: list[tuple[DockerStage, ...]]) -> set[str]:
    """The names of the parents that were folded: their steps were moved into their children.

    A manifest's stage has one parent, but `FROM base-$TARGETARCH` names one for each architecture.
    """
    folded = set()
    for same in zip(*readings, strict=True):
        while len({stage.parent and stage.parent.name for stage in same}) > 1:
            for stage in same:
                if parent := stage.parent:
                    folded.add(parent.name)
                    stage.steps = parent.steps + stage.steps
                    stage.base, stage.parent = parent.base, parent.parent
    return folded


def _import_stages(
    draft: Draft, arch: str, stages: tuple[DockerStage, ...], names: dict[int, str], folded: set[str]
) -> None:
    actions = {id(stage): [(step, _actions(draft, step)) for step in stage.steps] for stage in stages}
    wanted = set(map(id, stages if draft.options.read else stages[-1:]))
    for stage in reversed(stages):
        installs = any(
            found.packages or found.wheels or _upgrades_all(found) for _, found in actions[id(stage)]
        )
        if id(stage) in wanted or (installs and stage.name not in folded):
            wanted |= {id(stage), id(stage.parent)}
    without_weak_deps: set[int] = set()
    for stage in stages:
        if id(stage.parent) in without_weak_deps:
            without_weak_deps.add(id(stage))
        if id(stage) in wanted:
            into = draft.new_stage(names[id(stage)], stage.base.place)
            if stage.parent:
                into.tables[arch]["parent"] = names[id(stage.parent)]
            else:
                set_base(draft, into, arch, stage.base)
            docs = {found.docs for _, found in actions[id(stage)] if found.installs_packages}
            if docs in ({True}, {False}):
                into.tables[arch]["docs"] = docs.pop()
            for step, found in actions[id(stage)]:
                if _turns_weak_deps_off(step):
                    without_weak_deps.add(id(stage))
                found.weak_deps &= id(stage) not in without_weak_deps
                _take(draft, into, arch, step, found)
                if step.command.certain and (upgrade := _upgrades_all(found)):
                    into.tables[arch]["upgrade-base"] = True
                    found.gaps.remove(upgrade)
        if not draft.options.read:  # `adopt` asks the indexes, and does as the lines do
            earlier = [pair for one in stage.lineage[:-1] for pair in actions.get(id(one), ())]
            report_outlived_bounds(draft, earlier, actions[id(stage)])
        for _, found in actions[id(stage)]:
            draft.gap(*found.gaps)
        _take_repos(draft, stage, actions[id(stage)])
        import_apt_sources(draft, stage, arch)


def _actions(draft: Draft, step: Step) -> Actions:
    amended = draft.options.amended.get(id(step))
    return replace(amended, gaps=[*amended.gaps]) if amended else actions_of(step)


def import_rpms(draft: Draft, into: DraftStage, arch: str, stage: DockerStage) -> None:
    """Takes only the packages and modules that dnf installs in the stage and its ancestors."""
    for step in (step for ancestor in stage.lineage for step in ancestor.steps):
        found = actions_of(step)
        installs = Actions(found.tool, found.packages, found.modules, has_debs=found.has_debs)
        _take(draft, into, arch, step, installs)
        draft.gap(*(gap for gap in found.gaps if found.tool not in ("pip", "uv") and gap.kind != "download"))


def _turns_weak_deps_off(step: Step) -> bool:
    """Whether the step turns weak dependencies off for all later lines, in dnf's or apt's settings."""
    command = step.command
    text = " ".join(word.text for word in (*command.words, command.stdin, command.output) if word)
    is_saved = re.search(r"/(dnf|yum)\.conf\b|config-manager.*( --save| setopt)", text)
    is_off = (is_saved and NO_WEAK_DEPS.search(text)) or ("/apt.conf" in text and NO_RECOMMENDS.search(text))
    return bool(command.certain and is_off)


def _upgrades_all(actions: Actions) -> Gap | None:
    """The step's plain `dnf upgrade`, if it is one."""
    return next((gap for gap in actions.gaps if gap.kind == "upgrade"), None)


def stage_names(stages: tuple[DockerStage, ...], path: Path, taken: set[str]) -> dict[int, str]:
    """A unique name for each stage. An unnamed one is named for its file: Dockerfile.web gives `web`."""
    stem = re.sub(r"(?i)dockerfile|containerfile", "", path.name)
    names: dict[int, str] = {}
    for number, stage in enumerate(stages):
        wish = stage.name or (stem if stage is stages[-1] else f"{stem or 'stage'}-{number}")
        name = wish = re.sub(r"[^a-z0-9_]+", "-", wish.lower()).strip("-_")[:100] or FIRST_STAGE
        count = 1
        while name in taken or name in names.values():
            name = f"{wish}-{(count := count + 1)}"
        names[id(stage)] = name
    return names


def set_base(draft: Draft, stage: DraftStage, arch: str, image: Word) -> None:
    table, name = stage.tables[arch], image.text
    if not image.known:
        draft.gap(unknown(image))
    elif not _IMAGE.fullmatch(name):
        hint = "if an ARG is empty, give --build-arg"
        draft.gap(Gap("unknown", image.place, f"{quoted(name)} is not an image's name", hint))
    elif parent := draft.options.parents.get(name) or draft.options.parents.get(name.partition(":")[0]):
        if parent not in draft.stages or draft.stages[parent] is stage:
            hint = f"give its Dockerfile first; {suggest(parent, draft.stages)}"
            raise InputError(f"--parent names {parent!r}, which is not an earlier stage", hint=hint)
        table |= {"parent": parent, "from": name}
    elif name != "scratch":
        table["image"] = _from_manifest(draft, image)
        note_image(draft, image)
        if "alpine" in name:
            message = f"{name} has no rpm or dpkg database to lock against"
            draft.gap(Gap("foreign", image.place, message, "remove the stage's `image`, or the stage"))
        elif "/" not in name and name.partition(":")[0] not in (*_OFFICIAL_IMAGES, "oci", "docker-archive"):
            message = f"{image.place}: {name} looks like a local image, which no registry serves"
            hint = f"if another tool builds it from one of these stages, add --parent {name}=STAGE"
            draft.warn("import-local-image", message, hint)


def _from_manifest(draft: Draft, image: Word) -> str:
    """The image's name in a manifest. A builder starts a local image's path from the build's context."""
    transport, _, location = image.text.partition(":")
    if not image.text.startswith(LOCAL_IMAGES) or location.startswith("/"):
        return image.text
    path, tag = re.split(r"(?=[:@]|$)", location, maxsplit=1)
    beside = Path(image.place.rpartition(":")[0]).parent / path
    return f"{transport}:{draft.location(beside if beside.exists() else Path(path))}{tag}"


def _report_doubtful(draft: Draft, table: dict[str, Any], step: Step, actions: Actions) -> None:
    """Reports the packages that only some builds install, unless the stage has them anyway."""
    asked = [(word.text, word.certain) for word in (*actions.packages, *actions.modules)]
    asked += [(request.requirement, request.certain) for request in actions.wheels]
    doubtful = [name for name, certain in asked if not (certain and step.command.certain)]
    lists = [table.get(key, ()) for key in (actions.key, "modules", "wheels")]
    names = [name for name in doubtful if not any(name in had for had in lists)]
    if not names:
        return
    place, what = step.command.words[0].place, f"{actions.tool} installs {quoted(' '.join(names))}"
    if step.on_build:
        message = f"with ONBUILD, {what} only in images that are built from this one"
        gap = Gap("unread", place, message, "add the packages to the stage of such an image")
    else:
        hint = "if it does, add the packages to the manifest"
        gap = Gap("unknown", place, f"only a build can tell whether {what}", hint)
    is_shortened = len(" ".join(names)) > MAX_QUOTED_LENGTH
    draft.gap(gap, details=(" ".join(dict.fromkeys(names)),) if is_shortened else ())


def _take(draft: Draft, stage: DraftStage, arch: str, step: Step, actions: Actions) -> None:
    table, place = stage.tables[arch], step.command.words[0].place
    _report_doubtful(draft, table, step, actions)
    if not step.command.certain:
        return
    packages, wheels = [w for w in actions.packages if w.certain], [w for w in actions.wheels if w.certain]
    actions = replace(actions, packages=packages, wheels=wheels)
    for spec in actions.packages:
        stage.add(arch, actions.key, spec.text)
        note_package(draft, spec)
    for stream in actions.modules:
        stage.add(arch, "modules", stream.text)
    flags = {"weak-deps": actions.weak_deps, "allow-erasing": actions.allow_erasing, "hold": actions.hold}
    table |= {key: True for key, value in flags.items() if value}
    add_wheels(draft, stage, arch, actions)
    draft.clue("python", actions.python, Weight.STATED, place)
    interpreter = actions.interpreter if actions.wheels else ""
    if interpreter and table.setdefault("interpreter", interpreter) != interpreter:
        message = f"this installs into {interpreter}, and an earlier line into {table['interpreter']}"
        hint = "a stage has one interpreter; give the second interpreter a stage of its own"
        draft.warn("import-conflict", f"{place}: {message}", hint)


def _take_repos(draft: Draft, stage: DockerStage, steps: list[tuple[Step, Actions]]) -> None:
    keys = [key for _, actions in steps for key in actions.keys]
    for step, actions in steps:
        draft.enabled_repos += actions.enabled_repos
        for repo_id, url in actions.repos:
            if not step.command.certain:
                message = f"only a build can tell whether the repository {quoted(url.text)} is added"
                draft.gap(Gap("unknown", url.place, message, "if it is, add the repository to the manifest"))
            elif url.text.endswith(".repo") and not is_remote(url.text):
                _take_repo_file(draft, step.command.files, step.command.path(url.text), url)
            else:
                import_repo_url(draft, repo_id, url, keys)
    for path, origin in stage.machine.settings_files.items():
        if path.endswith(".repo"):
            _take_repo_file(draft, stage.machine.files, path, origin)
        else:
            draft.gap(settings_gap(origin.place, quoted(path)))
            file = stage.machine.files.read(path)
            if not file or re.search(r"index|find.links", file.text):
                draft.unbound_indexes.append(NamedIndex(UNKNOWN_URL, origin.place, "extra"))


def _take_repo_file(draft: Draft, files: ImageFiles, path: str, origin: Word) -> None:
    def find_key(key_path: str) -> Path | None:
        return found if isinstance(found := files.find(key_path), Path) else None

    content = files.find(path)
    if file := files.read(path):
        try:
            import_repo_file(draft, file, find_key)
        except InputError as error:
            draft.findings.append(replace(error.findings[0], code="import-unknown", severity="warning"))
    elif isinstance(content, Word) and is_remote(content.text):
        import_repo_url(draft, "", content)
    elif isinstance(content, Word) and not content.text.endswith(".repo"):
        message = f"only a build can tell what {quoted(path)} holds"
        draft.gap(Gap("unknown", origin.place, message, "give the finished file as another --from"))
    else:
        hint = "run this in the build context's folder, or give the file as another --from"
        draft.gap(Gap("missing", origin.place, f"{quoted(origin.text)} was not found", hint))
