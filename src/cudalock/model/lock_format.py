"""The lock's TOML. Every value that is read is checked, because values end up in scripts and paths."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cudalock.errors import InputError
from cudalock.model import checksums
from cudalock.model.base_facts import BaseOrigin, BaseSite, BaseWheel, SourceRpm
from cudalock.model.debs import DebId, parse_package
from cudalock.model.files_format import read_git_source, read_locked_files
from cudalock.model.git_requirements import GitUrl
from cudalock.model.lock import (
    Lock,
    LockedDeb,
    LockedFix,
    LockedKey,
    LockedRepo,
    LockedRpm,
    LockedStage,
    LockedWheel,
    OmittedWheel,
    PassedOver,
    SeenPackage,
)
from cudalock.model.manifest import USER_NAME, Manifest
from cudalock.model.manifest_format import MODULE_STREAM, manifest_as_table, module_stream, parse_manifest
from cudalock.model.nevra import Nevra
from cudalock.model.places import is_apt_folder
from cudalock.model.requirements import project_name
from cudalock.model.sdists import SUBDIRECTORY
from cudalock.plumbing.files import decode_text, decoded, read_bytes, read_text, shown
from cudalock.plumbing.records import Readers, as_table, read_record
from cudalock.plumbing.toml_tables import Table, dump_toml, parse_toml
from cudalock.plumbing.urls import stays_inside

LOCK_VERSION = 3
# What earlier readers would leave out, and the lock-version that first had it. A lock says the lowest that
# will do, so that older releases read it if they can.
_FIRST_VERSIONS: tuple[tuple[Callable[[Lock], object], int], ...] = (
    (lambda lock: any(stage.sdists for stage in lock.stages), 2),
    (lambda lock: any(stage.has_base_facts for stage in lock.stages), 3),
    (lambda lock: any(lock.settings(stage).keep_wheels for stage in lock.stages), 3),
    (lambda lock: any(lock.settings(stage).docs is not None for stage in lock.stages), 3),
    (lambda lock: lock.manifest.target.as_of, 3),
    (lambda lock: any(lock.settings(stage).imports is not None for stage in lock.stages), 3),
    (lambda lock: any(stage.base_driver for stage in lock.stages), 3),
    (lambda lock: lock.is_of_an_image, 3),
    (lambda lock: any(wheel.git for stage in lock.stages for wheel in stage.wheels), 3),
    (lambda lock: lock.manifest.files, 3),
    (lambda lock: any(repo.url for repo in lock.repos), 3),
    (lambda lock: lock.manifest.has_debs or any(repo.suites for repo in lock.manifest.repos.values()), 3),
    (lambda lock: any(stage.fixes or lock.settings(stage).package_overrides for stage in lock.stages), 3),
)

_HEADER = "# Written by `cudalock resolve`. Change the manifest, not this file.\n"
WHEEL_FILE_NAME = re.compile(r"\w[\w.+!-]*\.whl", re.ASCII)


def read_lock(path: Path) -> Lock:
    return parse_lock(read_text(path), shown(path))


def read_merged_lock(path: Path) -> Lock:
    """As `read_lock`, but a merge conflict over a stage's checksum alone just marks that stage as altered."""
    try:
        return read_lock(path)
    except InputError as error:
        if error.findings[0].code != "merge-conflict":
            raise
    text = checksums.without_checksum_conflicts(decoded(read_bytes(path)).replace("\r\n", "\n"))
    try:
        return parse_lock(decode_text(text.encode(), shown(path)), shown(path))
    except InputError:
        return read_lock(path)  # its error has the file's own line numbers


def dump_lock(lock: Lock) -> str:
    document: dict[str, Any] = {
        "lock-version": max((version for has_it, version in _FIRST_VERSIONS if has_it(lock)), default=1),
        "input": manifest_as_table(lock.manifest),
        "repo": [as_table(repo) for repo in sorted(lock.repos, key=lambda repo: (repo.id, repo.arch))],
        "stage": [_stage_as_toml(stage) for stage in sorted(lock.stages, key=lambda s: (s.name, s.arch))],
    }
    present = {key: value for key, value in document.items() if value}
    if lock.has_checksums:
        computed = checksums.stage_checksums(present)
        for table in present["stage"]:
            table[checksums.KEY] = computed[table["name"], table["arch"]]
    # One at a time, or tomli-w would first render a whole stage to see whether it fits on a line.
    stages = [
        f"\n[[stage]]{dump_toml({'stage': table}).removeprefix('[stage]')}"
        for table in present.pop("stage", ())
    ]
    return "".join([_HEADER, dump_toml(present), *stages])


def _stage_as_toml(stage: LockedStage) -> dict[str, Any]:
    """The stage's table, with a count of its packages. Only the count shows that a dependency was deleted."""
    wheels = tuple(wheel for wheel in stage.wheels if not wheel.is_sdist)
    table = as_table(replace(stage, wheels=wheels, lost_entries=0))
    if stage.sdists:
        table["sdist"] = [as_table(sdist) for sdist in stage.sdists]
    return table | {"entries": stage.entries + stage.lost_entries}


def parse_lock(text: str, source: str) -> Lock:
    document = Table(parse_toml(text, source), source, strict=False)
    version = document.number("lock-version")
    if version > LOCK_VERSION:
        message = f"{source} has lock-version {version}, and this cudalock reads up to {LOCK_VERSION}"
        raise InputError(message, hint="upgrade cudalock", code="lock-too-new")
    if version < 1:
        raise document.error("lock-version", "must be 1 or more")
    manifest = parse_manifest(document.table("input"), None)
    repos = tuple(map(_repo, document.tables("repo")))
    known = {(repo.id, repo.arch) for repo in repos}
    if len(known) < len(repos):
        raise document.error("repo", "lists a repository twice")
    stages = tuple(_stage(table, manifest, known) for table in document.tables("stage"))
    for table, stage in zip(document.tables("stage"), stages, strict=True):
        if stage.image and "digest" not in table and not any(one.seen for one in stages):
            raise table.error("digest", "is missing")
    wanted = sorted((name, arch) for name in manifest.stages for arch in manifest.target.arch)
    if sorted((stage.name, stage.arch) for stage in stages) != wanted:
        hint = "the file was edited or cut short; restore it from version control"
        raise document.error("stage", "does not have each stage of [input] once for each architecture", hint)
    written = {(t.name("name"), t.name("arch")): t.text(checksums.KEY, "") for t in document.tables("stage")}
    if not any(written.values()):
        return Lock(manifest, repos, stages, has_checksums=False)
    computed = checksums.stage_checksums(document.data)
    return Lock(
        manifest, repos, stages, altered=tuple(key for key in written if written[key] != computed[key])
    )


def _matching(pattern: str) -> Callable[[Table, str], str]:
    compiled = re.compile(pattern, re.ASCII)

    def read(table: Table, key: str) -> str:
        if not compiled.fullmatch(value := table.text(key)):
            raise table.error(key, f"is not valid: {value!r}")
        return value

    return read


def _records(kind: type) -> Callable[[Table, str], tuple[object, ...]]:
    return lambda table, key: tuple(read_record(kind, entry, _READERS) for entry in table.tables(key))


def _apt_folder(text: str) -> str:
    if not is_apt_folder(text):
        raise ValueError(f"{text!r} is no folder of a repository")
    return text


def _nevra(table: Table, key: str, parse: Callable[[str], Nevra] = Nevra.parse) -> Nevra:
    try:
        return parse(table.text(key))
    except ValueError as error:
        raise table.error(key, f"is not valid: {error}") from None


# The keys that need more than a check of their type. A key means the same in every kind of entry.
_READERS: Readers = {
    "id": Table.name,
    "arch": Table.name,
    "index": partial(Table.name, default=""),
    "name": _matching(r"[a-z0-9]+(-[a-z0-9]+)*"),
    "version": _matching(r"[0-9][0-9A-Za-z.+!_-]*"),
    "installs-as": _matching(r"[0-9][0-9A-Za-z.+!_-]*"),
    "subdirectory": _matching(SUBDIRECTORY),
    "against": partial(Table.each, parse=partial(project_name, validate=True)),
    "base-driver": _matching(r"[0-9]*"),
    "release": _matching(r"[0-9.]*"),
    "cuda": _matching(r"([0-9]+(\.[0-9]+)+)?"),
    "sha256": _matching(r"[0-9a-f]{64}"),
    "digest": _matching(r"(sha256:[0-9a-f]{64})?"),
    "user": _matching(f"({USER_NAME})?"),
    "fingerprint": _matching(r"[0-9A-F]{40}|[0-9A-F]{64}"),
    "module": _matching(f"({MODULE_STREAM})?"),
    "modules": partial(Table.each, parse=module_stream),
    "snapshot": _matching(r"[0-9]{8}T[0-9]{6}Z"),
    "suites": partial(Table.each, parse=_apt_folder),
    "components": partial(Table.each, parse=_apt_folder),
    "url": Table.location,
    "baseurl": partial(Table.location, default=""),
    "koji": partial(Table.location, default=""),
    "archives": Table.locations,
    "modulemd": partial(Table.text, multiline=True),
    "text": partial(Table.text, multiline=True),
    "keys": _records(LockedKey),
    "omitted": _records(OmittedWheel),
    "seen": lambda table, key: tuple(map(_seen, table.tables(key))),
    "fixes": _records(LockedFix),
    "passed-over": _records(PassedOver),
    "base-origin": _records(BaseOrigin),
    "base-site": _records(BaseSite),
    tuple[BaseWheel, ...]: partial(Table.each, parse=BaseWheel.parse),
    tuple[SourceRpm, ...]: partial(Table.each, parse=SourceRpm.parse),
    Nevra: _nevra,
    DebId: partial(_nevra, parse=DebId.parse),
    Nevra | None: partial(_nevra, parse=parse_package),
    tuple[Nevra, ...]: partial(Table.each, parse=parse_package),
}


def _repo(table: Table) -> LockedRepo:
    repo = read_record(LockedRepo, table, _READERS, baseurl=table.location("baseurl"))
    if repo.gpgcheck and not repo.keys:
        raise table.error("keys", "is missing, though signatures are to be checked")
    return repo


def _stage(table: Table, manifest: Manifest, repos: set[tuple[str, str]]) -> LockedStage:
    name, arch = table.name("name"), table.name("arch")
    if name not in manifest.stages:
        raise table.error("name", "is not a stage of [input]")
    asked = manifest.stages[name].for_arch(arch)
    for key, value in (("parent", asked.parent), ("image", asked.image)):
        if table.text(key, "") != value:
            raise table.error(key, "differs from [input]")
    key, kind = ("deb", LockedDeb) if manifest.has_debs else ("rpm", LockedRpm)
    packages = tuple(_package(kind, entry, arch, repos) for entry in table.tables(key))
    if len({package.nevra for package in packages}) < len(packages):
        raise table.error(key, "lists a package twice")
    system = {"rpms": (), "debs": (), manifest.system_kind: packages}
    wheels = tuple(map(_wheel, table.tables("wheel")))
    if sdists := tuple(map(_sdist, table.tables("sdist"))):
        wheels = tuple(sorted((*wheels, *sdists), key=lambda wheel: wheel.name))
    if len({wheel.name for wheel in wheels}) < len(wheels):
        raise table.error("wheel", "lists a project twice")
    files = read_locked_files(table, asked.files)
    stage = read_record(LockedStage, table, _READERS, name=name, wheels=wheels, files=files, **system)
    return replace(stage, lost_entries=table.number("entries", stage.entries) - stage.entries)


def _package(kind: type[LockedRpm], table: Table, arch: str, repos: set[tuple[str, str]]) -> LockedRpm:
    rpm = read_record(kind, table, _READERS)
    if (rpm.repo, arch) not in repos:
        raise table.error("repo", f"names no [[repo]] for {arch}")
    if not stays_inside(rpm.path):
        raise table.error("path", "leaves its repository")
    return rpm


def _seen(table: Table) -> SeenPackage:
    seen = read_record(SeenPackage, table, {})
    if seen.kind == "rpm":
        _nevra(table, "package")
    elif seen.kind == "deb" and "=" in seen.package:
        _nevra(table, "package", DebId.parse)
    elif seen.kind == "wheel":
        _matching(r"[a-z0-9]+(-[a-z0-9]+)*==[\w.+!-]+")(table, "package")
    return seen


def _wheel(table: Table) -> LockedWheel:
    wheel = read_record(LockedWheel, table, _READERS, build_wheels=(), git=None)
    if not WHEEL_FILE_NAME.fullmatch(wheel.file_name):
        raise table.error("url", "does not end in a wheel's file name")
    return wheel


def _git_url(table: Table, key: str) -> str:
    try:
        return str(GitUrl.parse(table.text(key)))
    except ValueError as error:
        raise table.error(key, str(error)) from None


def _sdist(table: Table) -> LockedWheel:
    build_wheels = tuple(map(_wheel, table.tables("build-wheel")))
    readers = {**_READERS, "git": read_git_source, "url": _git_url} if "git" in table else _READERS
    sdist = read_record(LockedWheel, table, readers, build_wheels=build_wheels)
    if not sdist.is_sdist:
        raise table.error("url", "does not end in a source archive's file name")
    return sdist
