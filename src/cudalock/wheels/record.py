"""A digest of a wheel's RECORD that is the same in the wheel and wherever it is installed."""

import csv
import hashlib
import re
from typing import IO

from cudalock.plumbing.bytecode import is_cached_bytecode
from cudalock.wheels.dist_info import dist_info_file

MAX_RECORD_BYTES = 64 << 20

_LIBRARY_DATA = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
# Installers move scripts and data, and add files of their own to the .dist-info.
_NOT_COMPARED = re.compile(r"\.\./.*|/.*|[^/]+\.data/.*|[^/]+\.dist-info/(?!METADATA$).*")


def record_digest(text: str) -> str:
    """Empty for a RECORD that gives no hashes."""
    rows = set()
    for line in text.splitlines():
        row = next(csv.reader([line[:8192]])) if '"' in line else line.split(",")
        path, digest, *_ = [*row, "", ""]
        path = _LIBRARY_DATA.sub("", path.replace("\\", "/").removeprefix("./"))
        if digest and not path.endswith("/") and not _NOT_COMPARED.fullmatch(path):
            name = "METADATA" if path.endswith(".dist-info/METADATA") else path
            rows.add((name, digest.rstrip("=")))
    names = {name for name, _ in rows}
    lines = sorted(f"{name} {digest}\n" for name, digest in rows if not is_cached_bytecode(name, names))
    return hashlib.sha256("".join(lines).encode()).hexdigest() if lines else ""


def wheel_digest(file: IO[bytes]) -> str:
    """The `record_digest` of a wheel."""
    return record_digest(dist_info_file(file, "RECORD", MAX_RECORD_BYTES).decode(errors="replace"))
