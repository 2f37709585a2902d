"""Which build a file is, in terms that an installed copy keeps: a header, md5sums or RECORD."""

import hashlib
from contextlib import suppress
from typing import IO

from cudalock.deb.file import BrokenDebError, DebFile
from cudalock.errors import UnavailableError
from cudalock.model.artifacts import Artifact
from cudalock.net.artifacts import fetch_artifact
from cudalock.net.client import Client
from cudalock.net.failures import StatusError
from cudalock.net.ranges import read_in_ranges
from cudalock.rpm.file.header import read_file_headers
from cudalock.rpm.file.rpmdb import header_sha256
from cudalock.wheels.metadata import DAMAGE
from cudalock.wheels.record import wheel_digest

_BUILDS = "build-digest-2"
_DAMAGE = (*DAMAGE, BrokenDebError)


def build_digest(client: Client, file: Artifact) -> str:
    """Only that part of the file is fetched, if its origin serves ranges."""
    if kept := client.cache.named(_BUILDS, file.sha256):
        return kept.read_text()
    read = {"rpm": _rpm_digest, "deb": _deb_digest}.get(file.kind, wheel_digest)
    origin, digest = file.places[0], None
    is_at_hand = client.cache.get(file.sha256) or client.local_path(origin) or client.settings.snapshot
    if file.size and not is_at_hand:
        with suppress(StatusError):  # an archive may have it
            digest = read_in_ranges(client, origin, file.size, read, _DAMAGE)
    if digest is None:
        try:
            with fetch_artifact(client, file).open("rb") as data:
                digest = read(data)
        except _DAMAGE as error:
            raise UnavailableError(f"cannot read {file.file_name}: {error}", code="bad-metadata") from None
    client.cache.name(_BUILDS, file.sha256, digest.encode())
    return digest


def _deb_digest(file: IO[bytes]) -> str:
    """Empty for a deb with no md5sums."""
    sums = DebFile(file).control_files.get("md5sums", "").encode(errors="surrogateescape")
    return hashlib.sha256(sums).hexdigest() if sums else ""


def _rpm_digest(file: IO[bytes]) -> str:
    return header_sha256(read_file_headers(file).main)
