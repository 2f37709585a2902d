"""Writing repodata for packages that don't exist, fast enough for half a million of them."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from isal import igzip

_NAMESPACE = "http://linux.duke.edu/metadata"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
_FILE_NAMES = {"modules": "modules.yaml", "group": "comps.xml"}


class Build(NamedTuple):
    name: str
    epoch: int
    version: str
    release: str
    arch: str
    provides: list[str]
    requires: list[str]
    first_word: int  # its description and file names are a run of the vocabulary
    files: int

    @property
    def evr_attributes(self) -> str:
        return f'epoch="{self.epoch}" ver="{self.version}" rel="{self.release}"'

    @property
    def label(self) -> str:
        return f"{self.name}-{self.version}-{self.release}"

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.label.encode()).hexdigest()


def write_repository(folder: Path, builds: list[Build], words: list[str], extra: Mapping[str, str]) -> None:
    (folder / "repodata").mkdir(parents=True, exist_ok=True)
    parts = {"primary": _primary(builds, words), "filelists": _filelists(builds, words)}
    parts |= {kind: iter([text]) for kind, text in extra.items()}
    records = "".join(_write_part(folder, kind, chunks) for kind, chunks in parts.items())
    (folder / "repodata" / "repomd.xml").write_text(
        f'{_DECLARATION}<repomd xmlns="{_NAMESPACE}/repo">\n<revision>0</revision>\n{records}</repomd>\n'
    )


def _write_part(folder: Path, kind: str, chunks: Iterable[str]) -> str:
    href = f"repodata/{_FILE_NAMES.get(kind, f'{kind}.xml')}.gz"
    plain, plain_size = hashlib.sha256(), 0
    with igzip.IGzipFile(folder / href, "wb", compresslevel=2, mtime=0) as file:
        for chunk in chunks:
            plain.update(data := chunk.encode())
            plain_size += file.write(data)
    with (folder / href).open("rb") as packed:
        digest = hashlib.file_digest(packed, "sha256").hexdigest()
    return (
        f'<data type="{"group_gz" if kind == "group" else kind}"><checksum type="sha256">{digest}</checksum>'
        f'<open-checksum type="sha256">{plain.hexdigest()}</open-checksum><location href="{href}"/>'
        f"<timestamp>0</timestamp><size>{(folder / href).stat().st_size}</size>"
        f"<open-size>{plain_size}</open-size></data>\n"
    )


def _entry(dependency: str) -> str:
    if not (match := re.fullmatch(r"(\S+) (>?=) ([^-]+)(?:-(.+))?", dependency)):
        return f'      <rpm:entry name="{dependency}"/>\n'
    name, sign, version, release = match.groups()
    bound = f'flags="{"EQ" if sign == "=" else "GE"}" epoch="0" ver="{version}"'
    bound += f' rel="{release}"' if release else ""
    return f'      <rpm:entry name="{name}" {bound}/>\n'


def _primary(builds: list[Build], words: list[str]) -> Iterator[str]:
    namespaces = f'xmlns="{_NAMESPACE}/common" xmlns:rpm="{_NAMESPACE}/rpm"'
    yield f'{_DECLARATION}<metadata {namespaces} packages="{len(builds)}">\n'
    for build in builds:
        text = words[build.first_word : build.first_word + 45]
        size = 9000 + 7000 * build.files
        yield f"""<package type="rpm">
  <name>{build.name}</name>
  <arch>{build.arch}</arch>
  <version {build.evr_attributes}/>
  <checksum type="sha256" pkgid="YES">{build.sha256}</checksum>
  <summary>A stand-in for {" ".join(text[:4])}</summary>
  <description>{" ".join(text)}</description>
  <packager>Stand-in packager</packager>
  <url>https://{text[0]}.invalid/{build.name}</url>
  <time file="1700000000" build="1700000000"/>
  <size package="{size}" installed="{3 * size}" archive="{3 * size}"/>
  <location href="Packages/{build.label}.{build.arch}.rpm"/>
  <format>
    <rpm:license>MIT</rpm:license>
    <rpm:vendor>Stand-in</rpm:vendor>
    <rpm:group>Unspecified</rpm:group>
    <rpm:buildhost>builder.invalid</rpm:buildhost>
    <rpm:sourcerpm>{build.label}.src.rpm</rpm:sourcerpm>
    <rpm:header-range start="4504" end="{size}"/>
    <rpm:provides>
      <rpm:entry name="{build.name}" flags="EQ" {build.evr_attributes}/>
      <rpm:entry name="{build.name}(x86-64)" flags="EQ" {build.evr_attributes}/>
{"".join(map(_entry, build.provides))}    </rpm:provides>
    <rpm:requires>
{"".join(map(_entry, build.requires))}    </rpm:requires>
    <file>/usr/bin/{build.name}</file>
    <file>/etc/{build.name}.conf</file>
  </format>
</package>
"""
    yield "</metadata>\n"


def _filelists(builds: list[Build], words: list[str]) -> Iterator[str]:
    yield f'{_DECLARATION}<filelists xmlns="{_NAMESPACE}/filelists" packages="{len(builds)}">\n'
    for build in builds:
        own = words[build.first_word : build.first_word + build.files]
        lines = [f"  <file>/usr/bin/{build.name}</file>\n  <file>/etc/{build.name}.conf</file>\n"]
        for start in range(0, len(own), 12):
            opening = f"  <file>/usr/share/{build.name}/{own[start]}/"
            lines.append(opening + f".dat</file>\n{opening}".join(own[start : start + 12]) + ".dat</file>\n")
        yield (
            f'<package pkgid="{build.sha256}" name="{build.name}" arch="{build.arch}">\n'
            f"  <version {build.evr_attributes}/>\n{''.join(lines)}</package>\n"
        )
    yield "</filelists>\n"
