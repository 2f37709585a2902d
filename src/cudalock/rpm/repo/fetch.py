"""Getting a locked RPM's bytes."""

import shutil
import struct
from pathlib import Path

from cudalock.errors import CudalockError, UnavailableError
from cudalock.model.lock import LockedRepo, LockedRpm
from cudalock.model.places import koji_signatures, koji_unsigned, rpm_places
from cudalock.net.answers import looks_like_html, web_page_error
from cudalock.net.cache import file_digest
from cudalock.net.client import Checksum, Client, most_telling
from cudalock.net.failures import MismatchError

MAX_SIGNATURE_BYTES = 64 << 20  # rpm's own limit

_LEAD_BYTES = 96
_HEADER_START = struct.Struct(">8xII")  # the number of 16-byte entries, and the size of their data


def fetch_rpm(client: Client, repo: LockedRepo, rpm: LockedRpm) -> Path:
    """The file in the cache: from the first place that has it, or else put together from Koji's parts."""
    failures: list[CudalockError] = []
    try:
        places = rpm_places(repo, rpm, client.settings.snapshot)
        return client.download(places, Checksum("sha256", rpm.sha256), rpm.size)
    except (UnavailableError, MismatchError) as error:
        failures.append(error)
    if unsigned := koji_unsigned(repo, rpm):
        for signature in koji_signatures(repo, rpm):
            try:
                return _rebuild(client, unsigned, signature, rpm.sha256)
            except (UnavailableError, MismatchError) as error:
                failures.append(error)
    raise most_telling(failures)


def _rebuild(client: Client, unsigned_url: str, signature_url: str, sha256: str) -> Path:
    """Signing changes only the signature header, which lies between the lead and the main header."""
    signature = client.get(signature_url, limit=MAX_SIGNATURE_BYTES).body
    if looks_like_html(signature):
        raise web_page_error(client.describe(signature_url))
    with client.download([unsigned_url]).open("rb") as unsigned, client.cache.scratch() as folder:
        lead = unsigned.read(_LEAD_BYTES)
        entries, data_size = _HEADER_START.unpack(unsigned.read(_HEADER_START.size).ljust(_HEADER_START.size))
        unsigned.seek(16 * entries + data_size + -data_size % 8, 1)
        with (folder / "signed").open("wb") as signed:
            signed.write(lead + signature + bytes(-len(signature) % 8))
            shutil.copyfileobj(unsigned, signed)
        if (actual := file_digest(folder / "signed")) == sha256:
            return client.cache.adopt(folder / "signed", sha256)
    raise MismatchError(
        f"{client.describe(unsigned_url)} and its signature do not make the expected file",
        details=[f"expected sha256 {sha256}", f"received sha256 {actual}"],
    )
