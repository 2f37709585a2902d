"""The rpm database, the module streams and dpkg's records in an image's files."""

import configparser
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cudalock.images.filesystem import Filesystem, FileTree
from cudalock.plumbing.files import read_text
from cudalock.rpm.file.rpmdb import DATABASE_FOLDERS, DATABASE_NAMES, LOG_SUFFIX, DatabaseEntry, read_database

MODULES_FOLDER = "etc/dnf/modules.d"
DIVERSIONS = "var/lib/dpkg/diversions"
ALTERNATIVES = "var/lib/dpkg/alternatives"
MODE_OVERRIDES = "var/lib/dpkg/statoverride"
DPKG_SETTINGS = "etc/dpkg/dpkg.cfg.d"

_DATABASES = tuple(f"{folder}/{name}" for name in DATABASE_NAMES for folder in DATABASE_FOLDERS)
_OF_DPKG = re.compile(rf"var/lib/dpkg/(status|info/[^/]+\.list)|{DIVERSIONS}|{DPKG_SETTINGS}/[^/]+")
_MODULE_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)


def is_package_record(path: str) -> bool:
    is_of_rpm = path.removesuffix(LOG_SUFFIX) in _DATABASES or posixpath.dirname(path) == MODULES_FOLDER
    return is_of_rpm or _OF_DPKG.fullmatch(path) is not None


def diversions_in(text: str) -> dict[str, tuple[str, str]]:
    """For each path that dpkg diverts: where other packages' files go, and whose file stays."""
    lines = text.splitlines()
    return {path: (aside, by) for path, aside, by in zip(lines[::3], lines[1::3], lines[2::3], strict=False)}


def installed_rpms(files: Filesystem) -> list[DatabaseEntry] | None:
    """The image's RPMs, or None without a database."""
    path = newest_database(files)
    if not path:
        return None
    for suffix in ("", LOG_SUFFIX):
        if node := files.file(path + suffix):
            files.extract(node).replace(files.scratch / f"database{suffix}")
    return read_database(files.scratch / "database", f"/{path} in {files.image.name}", files.scratch)


def newest_database(files: FileTree) -> str | None:
    """The path of the database in the highest layer. An image may still have an older one elsewhere."""
    layers = {path: node.layer for path in _DATABASES if (node := files.file(path)) and node.size}
    return files.resolve(max(layers, key=layers.__getitem__)) if layers else None


def image_modules(files: Filesystem) -> dict[str, str | None]:
    """The image's `module_states`."""
    names = (name for name in files.names_in(MODULES_FOLDER) if name.endswith(".module"))
    nodes = (files.file(f"{MODULES_FOLDER}/{name}") for name in names)
    return module_states(files.extract(node) for node in nodes if node)


def module_states(paths: Iterable[Path]) -> dict[str, str | None]:
    """From dnf's state files: each enabled module's stream, and None for each disabled module."""
    sections = configparser.ConfigParser(strict=False, interpolation=None)
    for path in paths:
        with suppress(configparser.ParsingError):  # stray lines are skipped; [-] takes any at the top
            sections.read_file(["[-]", *map(str.strip, read_text(path).splitlines())])
    states: dict[str, str | None] = {}
    for name in filter(_MODULE_WORD.fullmatch, sections.sections()):
        section = sections[name]
        state, stream = section.get("state", "").lower(), section.get("stream", "")
        if state in ("enabled", "1", "true") and _MODULE_WORD.fullmatch(stream):
            states[name] = stream
        elif state in ("disabled", "0", "false"):
            states[name] = None
    return states
