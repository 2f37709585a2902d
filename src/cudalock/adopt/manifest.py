"""The manifest for the laid-out Dockerfiles. `init` writes it, and what the user's own manifest says wins."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cudalock.adopt.base_image import target_of_base
from cudalock.adopt.file_tables import file_tables
from cudalock.adopt.parts import Layout, Part
from cudalock.dockerfile.command import SYSTEM_FOLDERS
from cudalock.dockerfile.stages import Dockerfile, DockerStage, parse_dockerfile
from cudalock.findings import Finding
from cudalock.init.docker_import import stage_names
from cudalock.init.document import NO_DISTRO, PLACEHOLDER
from cudalock.init.draft import ImportOptions
from cudalock.init.manifest_text import edited
from cudalock.init.sources import Sources
from cudalock.init.start import NewRelease, from_files
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from cudalock.plumbing.toml_tables import parse_toml
from cudalock.release import Release

# A stage with none of these only has settings, such as `allow`, for the stage that `adopt` is to write.
_ASKING_KEYS = {"image", "rpmdb", "parent", "rpms", "debs", "wheels", "requirements", "files"}


class UnknownPythonError(Exception):
    """Nothing tells the version of the Python that gets the wheels, as when an installer brings it."""


def _asking_stages(own: Mapping[str, Any]) -> set[str]:
    return {name for name, table in own.get("stages", {}).items() if _ASKING_KEYS.intersection(table)}


def name_parts(layouts: Sequence[Layout], own: Mapping[str, Any]) -> None:
    """`own` is the user's manifest."""
    taken = _asking_stages(own)
    for layout in layouts:
        stages = layout.source.stages
        wishes = stage_names(stages, layout.source.path, taken)
        taken |= {wishes[id(stages[part.number])] for part in layout.parts}
        for part in layout.parts:
            part.name = wish = wishes[id(stages[part.number])]
            count = 1
            while part.parent and part.parent.number == part.number and part.name in taken:
                count += 1
                part.name = f"{wish}-{count}"
            taken.add(part.name)


def manifest_text(
    release: Release, layouts: Sequence[Layout], options: ImportOptions, own_text: str, settings: Settings
) -> tuple[str, list[Finding]]:
    own = parse_toml(own_text, release.manifest_path.name)
    name_parts(layouts, own)
    by_path = {layout.source.path: layout for layout in layouts}
    given = {key: value for key, value in own.get("target", {}).items() if key != "arch"}
    if _asking_stages(own):  # a distribution would change what those get
        given.setdefault("distro", NO_DISTRO)

    readings = (one for layout in layouts for part in layout.parts for one in part.readings)
    amended = {id(one.step): one.actions for one in readings if one.unamended}

    def drafted(found: Mapping[str, str]) -> NewRelease:
        asked = replace(
            options,
            target={**found, **options.target, **given},
            arches=layouts[0].source.arches,
            read=lambda path, arch: _as_parts(by_path[path], arch),
            amended=amended,
        )
        return from_files(release, Sources(None, {"dockerfile": list(by_path)}), asked, {})

    new = drafted({})
    if _guesses(new.manifest):
        new = drafted(_from_base(new.manifest, layouts, Client(settings, release.folder)))
    if "python" in _guesses(new.manifest):
        raise UnknownPythonError
    tables = file_tables(layouts)
    for part in (part for layout in layouts for part in layout.parts if part.hold):
        tables.setdefault("stages", {}).setdefault(part.name, {})["hold"] = True
    text = edited(new.manifest, tables, {})
    if own_text.strip():
        text = edited(own_text, _lacking(parse_toml(text, "the new manifest"), own), {})
    return text, list(new.findings)


def _guesses(manifest: str) -> list[str]:
    return re.findall(rf"(?m)^(\w+) = .*# {PLACEHOLDER}", manifest)


def _from_base(manifest: str, layouts: Sequence[Layout], client: Client) -> dict[str, str]:
    """What `init` had to guess, from the base of the last stage that has wheels, or else of the last one."""
    tables, guesses = parse_toml(manifest, "the new manifest"), _guesses(manifest)
    parts = [part for layout in layouts for part in layout.parts]
    part = next((part for part in reversed(parts) if "wheels" in part.spots), parts[-1])
    image = tables["stages"][part.lineage[0].name].get("image")
    if not image:
        return {}
    commands = (one.step.command for layout in layouts for _, one in layout.staying)
    makes_venv = any(word.text in ("venv", "virtualenv") for command in commands for word in command.words)
    is_default = makes_venv or posixpath.dirname(part.interpreter) in ("", *SYSTEM_FOLDERS)
    distro = "" if "distro" in guesses else tables["target"].get("distro", "")
    kind = next((one.actions.key for part in parts for one in part.readings if one.actions.packages), "")
    interpreter = "" if is_default else part.interpreter
    told = target_of_base(client, image, tables["target"]["arch"][0], interpreter, distro, kind)
    # With no distribution, nothing else gives these.
    wanted = [*guesses, *(("glibc", "releasever") if told["distro"] == NO_DISTRO else ())]
    return {key: value for key, value in told.items() if key in wanted}


def _lacking(new: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that `own` doesn't have."""
    lacking = {}
    for key, value in new.items():
        if key not in own:
            lacking[key] = value
        elif isinstance(value, dict) and isinstance(own[key], dict):
            lacking[key] = _lacking(value, own[key])
    return lacking


def _as_parts(layout: Layout, arch: str) -> Dockerfile:
    """The file as `init` is to see it: a stage for each part, with the steps that its blocks stand for."""
    source = layout.source
    stages: dict[int, DockerStage] = {}
    for part in layout.parts:
        whole = source.readings[arch][part.number]
        stages[id(part)] = replace(
            whole,
            name=part.name,
            base=replace(whole.lineage[0].base, place=_place(part, whole)),
            parent=stages.get(id(part.parent)),
            steps=[one.step for one in part.readings if one.arch == arch],
        )
    unused = parse_dockerfile(source.text, source.path, arch, source.build_args, steps=False).unused_args
    return Dockerfile(tuple(stages.values()), unused)


def _place(part: Part, whole: DockerStage) -> str:
    is_first = not part.parent or part.parent.number != part.number
    return whole.base.place if is_first else f"{whole.base.place.rpartition(':')[0]}:{part.all_spots[0][0]}"
