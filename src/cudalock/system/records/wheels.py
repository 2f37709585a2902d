"""The Python packages in some site-packages folders, from their .dist-info and .egg-info."""

import csv
import posixpath
import re
import zlib
from collections.abc import Collection, Iterator

from cudalock.elf.facts import Contents
from cudalock.images.documents import field, parse_json
from cudalock.model.git_requirements import GitUrl
from cudalock.model.requirements import project_name
from cudalock.plumbing.bytecode import is_cached_bytecode
from cudalock.system.package import WHEEL, Package, Record, Supplier
from cudalock.system.survey import Survey
from cudalock.wheels.record import record_digest

METADATA = re.compile(r"(.*)/([^/]+\.(?:dist-info|egg-info))(?:/METADATA|/PKG-INFO)?")

_HEADER = re.compile(r"^([\w-]+): *([^\r\n]*)", re.MULTILINE)


def installed_wheels(survey: Survey, sites: Collection[str]) -> Iterator[tuple[str, Package]]:
    """Each package, after the path of its metadata."""
    for match in survey.records_matching(METADATA):
        if match[1] not in sites:
            continue
        site, info = match[1], f"{match[1]}/{match[2]}"
        headers = _HEADER.findall(re.split(r"\r?\n\r?\n", survey.text(match[0]), maxsplit=1)[0])
        first = dict(reversed(headers))
        if not first.get("Name") or not first.get("Version"):
            continue
        name, version = project_name(first["Name"].strip()), first["Version"].strip()
        requires = tuple(value for key, value in headers if key == "Requires-Dist")
        requires = requires or tuple(_egg_requirements(survey.text(f"{info}/requires.txt")))
        is_pips = survey.text(f"{info}/INSTALLER").strip() == "pip"  # uv marks every package as requested
        record = Record(
            requires=requires,
            was_asked=survey.has(f"{info}/REQUESTED") if is_pips else None,
            source=_source(parse_json(survey.data(f"{info}/direct_url.json"), dict)),
            license=first.get("License-Expression") or first.get("License", ""),
            digest=record_digest(survey.text(f"{info}/RECORD")),
            metadata=info,
        )
        contents = Contents(checksums=dict(_files(survey, site, info)), requires=requires)
        supplier = Supplier(WHEEL, name, f"{name} {version}", version=version)
        yield match[0], Package(supplier, contents, folder=site, record=record)


def _source(direct_url: object) -> str:
    """Where it was installed from. A git repository is written as in a requirement, with its commit."""
    url, vcs = field(direct_url, "url", str), field(direct_url, "vcs_info", dict)
    if field(vcs, "vcs", str) != "git":
        return url
    return str(GitUrl(url, field(vcs, "commit_id", str), field(direct_url, "subdirectory", str)))


def _files(survey: Survey, site: str, info: str) -> Iterator[tuple[str, int]]:
    """Each file with a number for its size and hash. The path is whole if it lies outside `site`."""
    lines = survey.text(f"{info}/RECORD").splitlines()
    rows = [next(csv.reader([line[:8192]])) if '"' in line else line.split(",") for line in lines]
    paths = {row[0] for row in rows}
    for row in rows:
        path, digest, size = [*row, "", "", ""][:3]
        if path and not is_cached_bytecode(path, paths):
            length = int(size) if size.isdecimal() and len(size) < 20 else 0
            yield _member(site, path), length << 32 | zlib.crc32(digest.encode())
    for path in survey.text(f"{info}/installed-files.txt").splitlines():
        yield _member(site, f"{info}/{path}"), 0


def _member(site: str, path: str) -> str:
    if not path.startswith(("/", ".")):
        return path
    return posixpath.normpath(posixpath.join(site, path)).removeprefix(f"{site}/")


def _egg_requirements(text: str) -> Iterator[str]:
    """The lines of requires.txt, whose sections are named `[extra:marker]`."""
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [*([f"({marker})"] if marker else []), *([f'extra == "{extra}"'] if extra else [])]
        else:
            yield f"{line}; {' and '.join(conditions)}" if conditions else line
