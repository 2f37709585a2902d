"""Decompression by magic bytes, since a repository may change its format without notice."""

import bz2
import lzma
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from cudalock.errors import UnavailableError
from cudalock.plumbing.words import human_size

MAX_DECOMPRESSED_BYTES = 8 << 30
MAX_RATIO = 500  # so that a decompression bomb is refused long before the limit above
ANY_RATIO_BYTES = 64 << 20
MAGIC_LENGTH = 6


def zstd_module() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def decompressing(stream: IO[bytes], magic: bytes) -> IO[bytes]:
    """A reader of `stream`'s decompressed bytes. `magic` is its first bytes; it need not be seekable."""
    reader: object = stream
    if magic.startswith(b"\x1f\x8b"):
        from isal import igzip

        reader = igzip.IGzipFile(fileobj=stream, mode="rb")  # type: ignore[no-untyped-call]
    elif magic.startswith(b"\xfd7zXZ\x00"):
        reader = lzma.LZMAFile(stream)  # noqa: SIM115 - the caller closes it
    elif magic.startswith(b"BZh"):
        reader = bz2.BZ2File(stream)
    elif magic.startswith(b"\x28\xb5\x2f\xfd"):
        reader = zstd_module().ZstdFile(stream)
    return cast(IO[bytes], reader)


def damage_errors() -> tuple[type[Exception], ...]:
    """The exceptions that a reader from `decompressing` raises on damaged data."""
    from isal import isal_zlib

    isal_error = cast(type[Exception], isal_zlib.error)
    return (OSError, EOFError, lzma.LZMAError, zlib.error, isal_error, zstd_module().ZstdError)


def decompressed_chunks(path: Path, name: str, limit: int = MAX_DECOMPRESSED_BYTES) -> Iterator[bytes]:
    """A metadata file's decompressed content. Errors call the file `name`."""
    total, limit = 0, min(limit, max(ANY_RATIO_BYTES, MAX_RATIO * path.stat().st_size))
    with path.open("rb") as file, decompressing(file, file.peek(MAGIC_LENGTH)) as stream:
        while True:
            try:
                chunk = stream.read(1 << 18)
            except damage_errors() as error:
                raise UnavailableError(f"{name} is damaged: {error}", code="bad-metadata") from None
            if not chunk:
                return
            if not total and b"\0" in chunk[:256]:
                raise UnavailableError(
                    f"{name} is in an unknown format",
                    hint="cudalock reads gz, xz, zst, bz2 and plain metadata",
                    code="bad-metadata",
                )
            total += len(chunk)
            if total > limit:
                raise UnavailableError(f"{name} unpacks to over {human_size(limit)}", code="too-large")
            yield chunk
