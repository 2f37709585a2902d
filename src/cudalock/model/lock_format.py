"""The lock's TOML. Nothing that is read here is trusted: it ends up in scripts and paths."""

import re
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from cudalock.errors import InputError
from cudalock.model.lock import Lock, LockedKey, LockedRepo, LockedRpm, LockedStage, LockedWheel, OmittedWheel
from cudalock.model.manifest import Manifest
from cudalock.model.manifest_format import MODULE_STREAM, manifest_as_table, parse_manifest
from cudalock.model.nevra import Nevra
from cudalock.plumbing.files import read_text, shown
from cudalock.plumbing.toml_tables import Table, parse_toml
from cudalock.plumbing.toml_writer import dump_toml
from cudalock.plumbing.urls import stays_inside

LOCK_VERSION = 1

_HEADER = "# Written by `cudalock resolve`. Change the manifest, not this file.\n"
_KEYS = {"rpms": "rpm", "wheels": "wheel"}
_SHA256 = re.compile(r"[0-9a-f]{64}")
_DIGEST = re.compile(r"(sha256:[0-9a-f]{64})?")
_FINGERPRINT = re.compile(r"[0-9A-F]{40}|[0-9A-F]{64}")
_PROJECT = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_VERSION = re.compile(r"[0-9][0-9A-Za-z.+!_-]*")
_NUMBERS = re.compile(r"[0-9.]*")
_CUDA = re.compile(r"([0-9]+(\.[0-9]+)+)?")
_MODULE = re.compile(f"({MODULE_STREAM})?", re.ASCII)
WHEEL_FILE_NAME = re.compile(r"\w[\w.+!-]*\.whl", re.ASCII)


def read_lock(path: Path) -> Lock:
    return parse_lock(read_text(path), shown(path))


def dump_lock(lock: Lock) -> str:
    document = {
        "lock-version": LOCK_VERSION,
        "input": manifest_as_table(lock.manifest),
        "repo": [_as_toml(repo) for repo in sorted(lock.repos, key=lambda repo: (repo.id, repo.arch))],
        "stage": [_stage_as_toml(stage) for stage in sorted(lock.stages, key=lambda s: (s.name, s.arch))],
    }
    present = {key: value for key, value in document.items() if value}
    return _HEADER + dump_toml(present)


def _stage_as_toml(stage: LockedStage) -> dict[str, Any]:
    """An entry names what needs it and not what it needs, so only a count shows that one was deleted."""
    table: dict[str, Any] = _as_toml(replace(stage, lost_entries=0))
    return table | {"entries": stage.entries + stage.lost_entries}


def _as_toml(value: Any) -> Any:
    if isinstance(value, str | int):
        return value
    if isinstance(value, Nevra):
        return str(value)
    if isinstance(value, tuple):
        return [_as_toml(item) for item in value]
    entry: type = type(value)
    items = ((key, getattr(value, name), default) for name, key, default in _keys_of(entry))
    return {key: _as_toml(item) for key, item, default in items if item != default}


@cache
def _keys_of(entry: type) -> list[tuple[str, str, object]]:
    """Each field's name, its key in the file, and the default that is left out."""
    return [(f.name, _KEYS.get(f.name, f.name.replace("_", "-")), f.default) for f in fields(entry)]


def parse_lock(text: str, source: str) -> Lock:
    document = Table(parse_toml(text, source), source, strict=False)
    version = document.number("lock-version")
    if version > LOCK_VERSION:
        raise InputError(
            f"{source} has lock-version {version}, and this cudalock reads up to {LOCK_VERSION}",
            hint="upgrade cudalock",
            code="lock-too-new",
        )
    if version < 1:
        raise document.error("lock-version", "must be 1 or more")
    manifest = parse_manifest(document.table("input"), None)
    repos = tuple(map(_repo, document.tables("repo")))
    known = {(repo.id, repo.arch) for repo in repos}
    if len(known) < len(repos):
        raise document.error("repo", "lists a repository twice")
    stages = tuple(_stage(table, manifest, known) for table in document.tables("stage"))
    wanted = sorted((name, arch) for name in manifest.stages for arch in manifest.target.arch)
    if sorted((stage.name, stage.arch) for stage in stages) != wanted:
        hint = "the file was edited or cut short; restore it from version control"
        raise document.error("stage", "does not have each stage of [input] once for each architecture", hint)
    return Lock(manifest, repos, stages)


def _matching(table: Table, key: str, pattern: re.Pattern[str], default: str | None = None) -> str:
    value = table.text(key, default)
    if not pattern.fullmatch(value):
        raise table.error(key, f"is not valid: {value!r}")
    return value


def _repo(table: Table) -> LockedRepo:
    repo = LockedRepo(
        id=table.name("id"),
        arch=table.name("arch"),
        baseurl=table.location("baseurl"),
        gpgcheck=table.flag("gpgcheck", True),
        release=_matching(table, "release", _NUMBERS, ""),
        archives=table.locations("archives"),
        koji=table.location("koji", ""),
        short_lived=table.flag("short-lived", False),
        modulemd=table.text("modulemd", "", multiline=True),
        keys=tuple(
            LockedKey(
                _matching(key, "fingerprint", _FINGERPRINT),
                key.location("url"),
                key.text("text", multiline=True),
            )
            for key in table.tables("keys")
        ),
    )
    if repo.gpgcheck and not repo.keys:
        raise table.error("keys", "is missing, though signatures are to be checked")
    return repo


def _module(text: str) -> str:
    if not _MODULE.fullmatch(text):
        raise ValueError(f"{text!r} is not name:stream")
    return text


def _stage(table: Table, manifest: Manifest, repos: set[tuple[str, str]]) -> LockedStage:
    name, arch = table.name("name"), table.name("arch")
    if name not in manifest.stages:
        raise table.error("name", "is not a stage of [input]")
    asked = manifest.stages[name].for_arch(arch)
    for key, value in (("parent", asked.parent), ("image", asked.image)):
        if table.text(key, "") != value:
            raise table.error(key, "differs from [input]")
    stage = LockedStage(
        name=name,
        arch=arch,
        image=asked.image,
        digest=_matching(table, "digest", _DIGEST, None if asked.image else ""),
        parent=asked.parent,
        cuda=_matching(table, "cuda", _CUDA, ""),
        modules=table.each("modules", _module),
        base=table.each("base", Nevra.parse),
        replaces=table.each("replaces", Nevra.parse),
        erases=table.each("erases", Nevra.parse),
        rpms=tuple(_rpm(rpm, arch, repos) for rpm in table.tables("rpm")),
        wheels=tuple(map(_wheel, table.tables("wheel"))),
        omitted=tuple(map(_omitted, table.tables("omitted"))),
    )
    if len({rpm.nevra for rpm in stage.rpms}) < len(stage.rpms):
        raise table.error("rpm", "lists a package twice")
    if len({wheel.name for wheel in stage.wheels}) < len(stage.wheels):
        raise table.error("wheel", "lists a project twice")
    return replace(stage, lost_entries=table.number("entries", stage.entries) - stage.entries)


def _rpm(table: Table, arch: str, repos: set[tuple[str, str]]) -> LockedRpm:
    try:
        nevra = Nevra.parse(table.text("nevra"))
    except ValueError as error:
        raise table.error("nevra", f"is not valid: {error}") from None
    repo, path = table.text("repo"), table.text("path")
    if (repo, arch) not in repos:
        raise table.error("repo", f"names no [[repo]] for {arch}")
    if not stays_inside(path):
        raise table.error("path", "leaves its repository")
    return LockedRpm(
        nevra=nevra,
        repo=repo,
        path=path,
        sha256=_matching(table, "sha256", _SHA256),
        size=table.number("size"),
        baseurl=table.location("baseurl", ""),
        sourcerpm=table.text("sourcerpm", ""),
        license=table.text("license", ""),
        module=_matching(table, "module", _MODULE, ""),
        requested=table.texts("requested"),
        needed_by=table.texts("needed-by"),
        rule=table.text("rule", ""),
    )


def _wheel(table: Table) -> LockedWheel:
    wheel = LockedWheel(
        name=_matching(table, "name", _PROJECT),
        version=_matching(table, "version", _VERSION),
        url=table.location("url"),
        sha256=_matching(table, "sha256", _SHA256),
        size=table.number("size"),
        index=table.name("index", ""),
        license=table.text("license", ""),
        requested=table.texts("requested"),
        needed_by=table.texts("needed-by"),
    )
    if not WHEEL_FILE_NAME.fullmatch(wheel.file_name):
        raise table.error("url", "does not end in a wheel's file name")
    return wheel


def _omitted(table: Table) -> OmittedWheel:
    return OmittedWheel(
        name=_matching(table, "name", _PROJECT),
        version=_matching(table, "version", _VERSION),
        rpm=table.text("rpm", ""),
        needed_by=table.texts("needed-by"),
    )
