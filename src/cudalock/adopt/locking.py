"""Resolving the new manifest, with what `pip install` would have done without being asked."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from packaging.requirements import Requirement

from cudalock.adopt.base_wheels import keeping_all, keeping_none, with_moves
from cudalock.adopt.mismatches import why_installs_stay
from cudalock.adopt.parts import Layout, Part, Reading
from cudalock.dockerfile.upgrades import upgraded_by
from cudalock.errors import CudalockError, RefusedError
from cudalock.findings import Finding, redact
from cudalock.init.manifest_text import edited
from cudalock.installer.python import managed
from cudalock.model.git_requirements import is_git_url
from cudalock.model.lock import Lock
from cudalock.model.manifest import Manifest
from cudalock.model.manifest_format import parse_manifest
from cudalock.model.requirements import project_of
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from cudalock.plumbing.files import shown
from cudalock.plumbing.toml_tables import Table, parse_toml
from cudalock.release import Release
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.resolve_release import Resolution, resolve_lock

_CMAKE = "cmake.args="  # scikit-build-core takes the same from CMAKE_ARGS
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|CREDENTIAL|AUTH|PROXY|(^|_)(KEY|PAT|PWD)(_|$)")
_BREAKS_SYSTEM = re.compile(rf"(?i)break.system.packages|{managed.MARKER}")
_SDISTS = re.compile(r"\bsdists = (\[[^\]]*\])")


@dataclass(frozen=True, slots=True)
class Locked:
    manifest: str
    resolution: Resolution


def parsed(release: Release, text: str) -> Manifest:
    name = shown(release.manifest_path)
    return parse_manifest(Table(parse_toml(text, name), name), release.folder)


def lock_manifest(
    release: Release, text: str, old: Lock | None, layouts: Sequence[Layout], settings: Settings
) -> Locked:
    """Only the stages of `layouts` get more keys."""
    parts = {part.name: part for layout in layouts for part in layout.parts}
    before = parsed(release, text)
    text = _with_git_builds(text, before, parts.values())
    readings = (one for part in parts.values() for one in part.readings)
    named = {name for one in readings for name in upgraded_by(one.step, one.as_written)}
    options = ResolveOptions(upgrade_packages=() if old and old.is_of_an_image else tuple(sorted(named)))
    # A child inherits the key, and the user's own stands.
    with_wheels = [part for part in parts.values() if "wheels" in part.spots]
    firsts = (
        part.name for part in with_wheels if not any("wheels" in one.spots for one in part.lineage[:-1])
    )
    keeping = [name for name in firsts if not before.stages[name].keep_wheels]
    text, resolution = _resolved(release, keeping_all(text, keeping), old, parts, options, settings)
    if keeping and not _leans_on_base(resolution.lock):
        text = keeping_none(text, keeping)
        resolution = replace(resolution, lock=replace(resolution.lock, manifest=parsed(release, text)))
    manifest = parsed(release, text)
    findings = [*resolution.findings, *dict.fromkeys(f for one in layouts for f in why_installs_stay(one))]
    for name, part in parts.items():
        added = [one for one in manifest.stages[name].sdists if one not in before.stages[name].sdists]
        findings += _what_to_say(part, added) if added else ()
    return Locked(text, replace(resolution, findings=tuple(findings)))


def _leans_on_base(lock: Lock) -> bool:
    """Whether a stage keeps or replaces a Python package of its base. If not, `keep-wheels` says nothing."""
    in_bases = {one.name for stage in lock.stages for site in stage.base_sites for one in site.packages}
    return any(stage.kept or in_bases.intersection(stage.project_versions) for stage in lock.stages)


def _resolved(
    release: Release,
    text: str,
    old: Lock | None,
    parts: Mapping[str, Part],
    options: ResolveOptions,
    settings: Settings,
) -> tuple[str, Resolution]:
    while True:
        manifest = parsed(release, text)
        first = replace(old, manifest=manifest) if old and old.is_of_an_image else old
        try:
            resolution = resolve_lock(release, manifest, first, options, settings)
        except CudalockError as error:
            mended = _mended(text, manifest, parts, error.findings)
            if mended == text:
                raise
        else:
            mended = _mended(text, manifest, parts, resolution.findings)
            client = Client(settings, release.folder, manifest.tls_settings())
            mended = with_moves(mended, resolution.lock, parts, client)
            if mended == text:
                return text, resolution
        text = mended


def _with_git_builds(text: str, manifest: Manifest, parts: Iterable[Part]) -> str:
    """A project from git is in `sdists` from the start, so no finding asks for its build's table."""
    builds: dict[str, dict[str, list[str]]] = {}
    for part in parts:
        asked = (Requirement(one.requirement) for reading in part.readings for one in reading.actions.wheels)
        builds |= {one.name: _build(part, one.name) for one in asked if is_git_url(one.url)}
    builds = {name: table for name, table in builds.items() if table and name not in manifest.builds}
    return edited(text, {"builds": builds}, {}) if builds else text


def _mended(text: str, manifest: Manifest, parts: Mapping[str, Part], findings: Iterable[Finding]) -> str:
    """The manifest with what the findings ask for."""
    for finding in findings:
        if finding.code == "hold-without-plugin" and finding.severity == "error":
            held = [name for name in parts if manifest.stages[name].hold]
            text = edited(text, {"stages": {name: {"hold": None} for name in held}}, {})
        # `apt-get install -y` removes what is in its way.
        would_erase = finding.switch == "allow-erasing"
        if would_erase and finding.stage in parts and not manifest.stages[finding.stage].allow_erasing:
            text = edited(text, {"stages": {finding.stage: {"allow-erasing": True}}}, {})
        part = parts.get(finding.stage)
        if (
            finding.code == managed.CODE
            and finding.severity == "warning"
            and part
            and _may_break_system(part)
        ):
            text = edited(text, {"stages": {part.name: {"allow": [f"{managed.CODE}:{finding.package}"]}}}, {})
        match = _SDISTS.search(finding.hint)
        if not match:
            continue
        for name, part in parts.items():
            projects = [one for one in json.loads(match[1]) if one not in manifest.stages[name].sdists]
            if projects and "wheels" in part.spots and finding.stage in ("", name):
                builds = {one: _build(part, one) for one in projects if one not in manifest.builds}
                builds = {project: table for project, table in builds.items() if table}
                text = edited(text, {"stages": {name: {"sdists": projects}}, "builds": builds}, {})
    return text


def _may_break_system(part: Part) -> bool:
    """Whether the Dockerfile let pip install into a Python that is externally managed."""
    commands = (one.step.command for each in part.lineage for one in each.readings)
    texts = (text for one in commands for text in (*one.variables, *(word.text for word in one.words)))
    return any(map(_BREAKS_SYSTEM.search, texts))


def _build(part: Part, project: str) -> dict[str, list[str]]:
    """The variables that the RUN gave to pip, and so to the project's build."""
    installs = [one for one in part.readings if one.actions.wheels]
    naming = [
        one for one in installs if any(project_of(w.requirement) == project for w in one.actions.wheels)
    ]
    settings = {name: value for one in naming or installs for name, value in one.own_variables.items()}
    options = (setting for one in naming or installs for setting in _config_settings(one))
    cmake = [one.removeprefix(_CMAKE).replace(";", " ") for one in options if one.startswith(_CMAKE)]
    if cmake:
        settings["CMAKE_ARGS"] = " ".join(filter(None, [settings.get("CMAKE_ARGS"), *cmake]))
    # The manifest is committed, and a build with no network has no use for a login.
    lines = (f"{name}={value}" for name, value in settings.items() if not _SECRET_NAME.search(name))
    plain = [line for line in lines if redact(line) == line]
    return {"environment": plain} if plain else {}


def _config_settings(reading: Reading) -> list[str]:
    words = [word.text for word in reading.step.command.words]
    joined = (re.fullmatch(r"(?:-C|--config-settings?=)(.+)", word) for word in words)
    apart = (value for option, value in pairwise(words) if re.fullmatch("-C|--config-settings?", option))
    return [*(match[1] for match in joined if match), *apart]


def _what_to_say(part: Part, projects: Sequence[str]) -> Iterator[Finding]:
    message = f"added {', '.join(projects)} to `sdists`: with no wheel to take, the build runs its code"
    yield Finding("sdists-added", "note", message, stage=part.name)
    for reading in (one for one in part.readings if one.actions.wheels):
        if not all(one.startswith(_CMAKE) for one in _config_settings(reading)):
            message = (
                f"{reading.step.command.words[0].place}: a block doesn't pass --config-settings to a build"
            )
            hint = (
                f"put {', '.join(projects)} in `sdists` of stage {part.name}, give the settings as"
                " `environment` under [builds.PROJECT], and run again"
            )
            raise RefusedError.of([Finding("import-conflict", "error", message, hint, stage=part.name)])
