"""`verify --image`: the debs that dpkg has set up, and whether their files are those of the locked debs."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from cudalock.deb.file import BrokenDebError, DebFile
from cudalock.deb.status import deb_id, installed_stanzas
from cudalock.errors import InputError
from cudalock.findings import Finding
from cudalock.images.filesystem import Filesystem, Node
from cudalock.images.packages import DIVERSIONS, DPKG_SETTINGS, MODE_OVERRIDES, diversions_in
from cudalock.model.artifacts import Artifact
from cudalock.model.debs import DPKG_STATUS
from cudalock.model.nevra import Nevra
from cudalock.model.solving import PROVIDED_PACKAGE
from cudalock.net.artifacts import fetch_artifact
from cudalock.net.cache import stream_digest
from cudalock.net.client import Client
from cudalock.net.parallel import parallel_map
from cudalock.net.tar import inside
from cudalock.plumbing.words import abridged, counted

_SET_UP = (" installed", "triggers-pending", "triggers-awaited")
_FILES_SHOWN = 10


class _Shipped(NamedTuple):
    sha256: str = ""
    target: str = ""  # of a symbolic link
    is_executable: bool = False


def _text(files: Filesystem, path: str) -> str:
    node = files.file(path)
    return files.extract(node).read_text(errors="surrogateescape") if node else ""


def installed_debs(files: Filesystem) -> dict[Nevra, list[str]]:
    """Each deb with the paths that are its own. One that was only unpacked is not installed."""
    found: dict[Nevra, list[str]] = {}
    for stanza in installed_stanzas(_text(files, DPKG_STATUS), files.name):
        deb = deb_id(stanza)
        if stanza.get("Status", "").endswith(_SET_UP) and deb.name != PROVIDED_PACKAGE:
            start = f"var/lib/dpkg/info/{deb.name}"
            listed = _text(files, f"{start}:{deb.arch}.list") or _text(files, f"{start}.list")
            found[deb] = listed.splitlines()
    return found


def compare_deb_files(
    client: Client, files: Filesystem, debs: Sequence[Artifact], installed: Mapping[Nevra, Sequence[str]]
) -> Iterator[Finding]:
    """A file that dpkg has moved aside is looked for there. One that another deb took over is that deb's."""
    diverted = diversions_in(_text(files, DIVERSIONS))
    settings = "\n".join(_text(files, f"{DPKG_SETTINGS}/{name}") for name in files.names_in(DPKG_SETTINGS))
    excluded = re.findall(r"""^\s*path-exclude[= ]\s*["']?([^"'\s]+)""", settings, re.MULTILINE)
    overridden = re.findall(r"^\S+ \S+ \d+ (.+)", _text(files, MODE_OVERRIDES), re.MULTILINE)
    owners = {path: deb for deb, paths in installed.items() for path in paths}

    def wanted(deb: Artifact) -> dict[str, _Shipped]:
        assert deb.nevra
        own, entries = set(installed[deb.nevra]), {}
        for path, shipped in _contents(client, deb).items():
            place, diverter = diverted.get(path, (path, ""))
            if path in own or path not in owners:
                entries[path if diverter == deb.name else place] = shipped
        return entries

    listings = parallel_map(wanted, debs, 4)
    regular = (path for listing in listings for path, shipped in listing.items() if not shipped.target)
    nodes = {path: files.file(path) for path in regular}
    actual = {node: stream_digest(data) for node, data in files.contents(filter(None, nodes.values()))}
    for deb, listing in zip(debs, listings, strict=True):
        wrong = []
        for path, shipped in listing.items():
            if shipped.target:
                node, is_same = _link_at(files, path, shipped.target)
            else:
                node = nodes[path]
                is_same = node is not None and actual[node] == shipped.sha256
            if node and not is_same:
                wrong.append(f"{path} differs")
            elif node and shipped.is_executable and not node.is_executable and path not in overridden:
                wrong.append(f"{path} is not executable")
            elif not node and not any(fnmatchcase(path, pattern) for pattern in excluded):
                wrong.append(f"{path} is missing")
        if wrong:
            message = f"the image's {deb.title} differs from the locked deb in {counted(len(wrong), 'file')}"
            hint = f'rebuild the image; if its own lines do that, allow "image-deb-contents:{deb.name}"'
            yield Finding(
                "image-deb-contents", "error", message, hint, abridged(wrong, _FILES_SHOWN), deb.name
            )


def _link_at(files: Filesystem, path: str, target: str) -> tuple[Node | None, bool]:
    """What is in a link's place, and whether it will do. dpkg never replaces a folder with a link."""
    folder, name = posixpath.split(path)
    node = files.nodes.get(posixpath.join(files.resolve(folder), name))
    leads_there = files.resolve(path) == files.resolve(posixpath.join(folder, target))
    return node, node is not None and (node.kind == "folder" or node.target == target or leads_there)


def _contents(client: Client, deb: Artifact) -> dict[str, _Shipped]:
    """Its regular files and links. Configuration is the user's to change, and is left out."""
    entries = {}
    try:
        file = DebFile(fetch_artifact(client, deb))
        for member in file.members():
            if member.info.isreg():
                entries[f"/{member.path}"] = _Shipped(
                    stream_digest(member.chunks), is_executable=bool(member.info.mode & 0o111)
                )
            elif member.info.islnk():
                entries[f"/{member.path}"] = entries.get(f"/{inside(member.info.linkname)}", _Shipped())
            elif member.info.issym() and not member.path.startswith("etc/"):
                entries[f"/{member.path}"] = _Shipped(target=member.info.linkname)
    except BrokenDebError as error:
        raise InputError(f"cannot read the locked file of {deb.title}: {error}") from None
    conffiles = set(file.control_files.get("conffiles", "").splitlines())
    return {path: shipped for path, shipped in entries.items() if path not in conffiles}
