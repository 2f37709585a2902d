"""`verify --image --contents`: are the installed files those of the locked wheels?"""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudalock.errors import InputError
from cudalock.findings import Finding
from cudalock.images.filesystem import Filesystem
from cudalock.model.artifacts import wheel_artifact
from cudalock.model.lock import LockedWheel
from cudalock.net.artifacts import fetch_artifact
from cudalock.net.cache import stream_digest
from cudalock.net.client import Client
from cudalock.net.parallel import parallel_map
from cudalock.plumbing.bytecode import is_cached_bytecode
from cudalock.plumbing.words import abridged, counted
from cudalock.verify.image.environments import Distribution, prefix_of

_DATA_FOLDER = re.compile(r"[^/]+\.data/(\w+)/(.+)")
_REWRITTEN = re.compile(r"[^/]+\.dist-info/(RECORD(\.jws|\.p7s)?|INSTALLER|REQUESTED|direct_url\.json)")
_FILES_SHOWN = 10


def compare_files(
    client: Client, files: Filesystem, matched: Mapping[LockedWheel, Distribution]
) -> Iterator[Finding]:
    def read(wheel: LockedWheel) -> list[tuple[str, str | None]]:
        try:
            path = fetch_artifact(client, wheel_artifact(wheel))
            return list(_wheel_files(path, matched[wheel].site, files))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise InputError(f"cannot read the locked file {wheel.file_name}: {error}") from None

    listings = dict(zip(matched, parallel_map(read, matched, 4), strict=True))
    allowed: dict[str, set[str | None]] = defaultdict(set)  # wheels of one namespace overwrite each other
    for listing in listings.values():
        for path, digest in listing:
            allowed[path].add(digest)
    nodes = {path: files.file(path) for path in allowed if path}
    actual = {node: stream_digest(data) for node, data in files.contents(filter(None, nodes.values()))}
    for wheel, listing in listings.items():
        wrong = [
            f"/{path} {'differs' if node else 'is missing'}"
            for path, _ in listing
            if path and (not (node := nodes[path]) or actual[node] not in allowed[path])
        ]
        if wrong:
            yield Finding(
                "image-wheel-contents",
                "error",
                f"the image's {wheel.name} {wheel.version} differs from the locked wheel"
                f" in {counted(len(wrong), 'file')}",
                "rebuild the image with the script from `cudalock emit`, and change no installed file",
                abridged(wrong, _FILES_SHOWN),
                package=wheel.name,
            )
    if skipped := [wheel.name for wheel, listing in listings.items() if not all(path for path, _ in listing)]:
        message = "did not compare wheels' scripts and C headers, which installers rewrite or move"
        yield Finding("image-files-skipped", "note", message, details=tuple(skipped))


def _wheel_files(wheel: Path, site: str, files: Filesystem) -> Iterator[tuple[str, str | None]]:
    """Each member's installed path ("" if installers differ) and sha256 (None if the size is wrong)."""
    roots = {"purelib": site, "platlib": site, "data": prefix_of(site)}
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        for member in archive.infolist():
            if member.is_dir() or _REWRITTEN.fullmatch(member.filename):
                continue
            if is_cached_bytecode(member.filename, names):
                continue
            path = f"{site}/{member.filename}"
            if data := _DATA_FOLDER.fullmatch(member.filename):
                path = f"{roots[data[1]]}/{data[2]}" if data[1] in roots else ""
            # Sizes are compared first, so we never unpack more than the image really has.
            if (node := files.file(path)) and node.size == member.file_size:
                with archive.open(member) as content:
                    yield path, stream_digest(iter(lambda: content.read(1 << 20), b""))
            else:
                yield path, None
