"""An RPM file's header and payload, streamed: nothing is unpacked to disk or held whole."""

import hashlib
import stat
import struct
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from cudalock.model.nevra import Nevra
from cudalock.net.compression import MAGIC_LENGTH, decompressing
from cudalock.rpm.file.header import GHOST_FLAG, LEAD_SIZE, Header, HeaderError, Tag, read_file_headers
from cudalock.rpm.file.marks import file_marks

MAX_PATH_BYTES = 1 << 16

_CHUNK_BYTES = 1 << 20
_HASHES = {1: "md5", 2: "sha1", 8: "sha256", 9: "sha384", 10: "sha512", 11: "sha224", 12: "sha3_256"}


class BrokenRpmError(Exception):
    """The file is cut off or corrupt. The text says how."""


class Entry(NamedTuple):
    path: str
    mode: int
    size: int
    digest: str
    target: str
    is_ghost: bool  # owned by the package, but not in its payload
    inode: int


@dataclass(frozen=True, slots=True)
class Member:
    """A regular file in the payload. `chunks` is valid until the next member; `reopen` reads it afresh."""

    path: str
    size: int
    hard_links: tuple[str, ...]
    chunks: Iterator[bytes]
    reopen: Callable[[], Iterator[bytes]]


class RpmFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                headers = read_file_headers(file)
                file.seek(0)
                self.head = file.read(headers.payload_offset)  # the lead and both headers
            _check_offsets(self.head[LEAD_SIZE:])
            _check_offsets(self.head[headers.main_offset :])
            _check_digest(self.head[headers.main_offset :], headers.signature)
            main = headers.main
            arch = "src" if Tag.SOURCE_PACKAGE in main else main.text(Tag.ARCH)
            name, version, release = map(main.text, (Tag.NAME, Tag.VERSION, Tag.RELEASE))
            self.nevra = str(Nevra(name, main.number(Tag.EPOCH), version, release, arch))
            self.entries = _entries(main)
            self.marks = dict(zip((entry.path for entry in self.entries), file_marks(main), strict=True))
            self._payload_digest = main.text(Tag.PAYLOAD_DIGEST)
            self._payload_hash = _HASHES[main.number(Tag.PAYLOAD_DIGEST_KIND) or 8]
            self._file_hash = _HASHES[main.number(Tag.FILE_DIGEST_KIND) or 1]
        except HeaderError as error:
            raise BrokenRpmError(str(error)) from None
        except (ValueError, LookupError):
            raise BrokenRpmError("its header is corrupt") from None
        self._payload_start = headers.payload_offset
        self._largest = max((entry.size for entry in self.entries), default=0)

    def check_digests(self) -> None:
        """Check the payload against its digest in the header. A signature covers only the header."""
        if not self._payload_digest:  # before rpm 4.14 only files had digests, and `members` checks those
            return
        with self.path.open("rb") as file:
            file.seek(self._payload_start)
            if hashlib.file_digest(file, self._payload_hash).hexdigest() != self._payload_digest:
                raise BrokenRpmError("its payload is cut off, or doesn't match its digest")

    def members(self, advance: Callable[[int], None] = lambda done: None) -> Iterator[Member]:
        """The payload's regular files. `advance` is told how many more bytes of the RPM were read."""
        by_path = {entry.path.lstrip("/"): entry for entry in self.entries}
        linked: dict[int, list[Entry]] = {}
        for listed in self.entries:
            if stat.S_ISREG(listed.mode) and not listed.is_ghost:
                linked.setdefault(listed.inode, []).append(listed)
        unseen, passed = set(linked), 0
        with self._open() as (file, stream):
            for _ in range(len(self.entries) + 1):
                entry, size = self._next_entry(stream, by_path, linked)
                if entry is None:
                    break
                offset, chunks = stream.position, stream.chunks(size)
                if entry.inode in unseen and stat.S_ISREG(entry.mode) and size == entry.size:
                    unseen.remove(entry.inode)
                    chunks = chunks if self._payload_digest else self._checked(entry, chunks)
                    links = tuple(other.path for other in linked[entry.inode] if other != entry)
                    yield Member(entry.path, size, links, chunks, partial(self._slice, offset, size))
                elif size and stat.S_ISREG(entry.mode):
                    raise BrokenRpmError(f"its payload and its header disagree about {entry.path}")
                deque(chunks, maxlen=0)
                advance(file.tell() - passed)
                passed = file.tell()
            else:
                raise BrokenRpmError("its payload has more files than its header")
            stream.finish()
        if unseen:
            raise BrokenRpmError(f"its payload lacks {linked[min(unseen)][0].path}")

    def _next_entry(
        self, stream: "_Stream", by_path: dict[str, Entry], linked: dict[int, list[Entry]]
    ) -> tuple[Entry | None, int]:
        """The file that comes next in the cpio archive, and how many bytes it has there."""
        stream.align()
        magic = stream.read(6)
        if magic == b"07070X":  # rpm's own form, for large files: an index into the header
            index = _hexadecimal(stream.read(8))
            if index >= len(self.entries):
                raise BrokenRpmError("its payload is corrupt")
            entry = self.entries[index]
            is_last_link = stat.S_ISREG(entry.mode) and linked.get(entry.inode, [])[-1:] == [entry]
            stream.align()
            return entry, entry.size if is_last_link or stat.S_ISLNK(entry.mode) else 0
        if magic not in (b"070701", b"070702"):
            raise BrokenRpmError("its payload is corrupt, or is not cpio packed with gzip, xz, zstd or bzip2")
        fields = stream.read(104)
        size, name_size = _hexadecimal(fields[48:56]), _hexadecimal(fields[88:96])
        if name_size > MAX_PATH_BYTES or size > max(MAX_PATH_BYTES, self._largest):
            raise BrokenRpmError("its payload is corrupt")
        name = stream.read(name_size).rstrip(b"\0").decode(errors="replace")
        stream.align()
        if name == "TRAILER!!!":
            return None, 0
        if (known := by_path.get(name.removeprefix("./").lstrip("/"))) is None:
            raise BrokenRpmError(f"its payload has {name}, which its header doesn't list")
        return known, size

    def _checked(self, entry: Entry, chunks: Iterator[bytes]) -> Iterator[bytes]:
        digest = hashlib.new(self._file_hash, usedforsecurity=False)
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != entry.digest:
            raise BrokenRpmError(f"{entry.path} doesn't match its digest")

    def _slice(self, offset: int, size: int) -> Iterator[bytes]:
        with self._open() as (_, stream):
            deque(stream.chunks(offset), maxlen=0)
            yield from stream.chunks(size)

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], "_Stream"]]:
        with self.path.open("rb") as file:
            file.seek(self._payload_start)
            magic = file.read(MAGIC_LENGTH)
            file.seek(self._payload_start)
            with decompressing(file, magic) as plain:
                yield file, _Stream(plain)


class _Stream:
    def __init__(self, plain: IO[bytes]) -> None:
        self._plain, self.position = plain, 0

    def read(self, length: int) -> bytes:
        if len(data := self._plain.read(length)) < length:
            raise BrokenRpmError("its payload is cut off")
        self.position += length
        return data

    def chunks(self, length: int) -> Iterator[bytes]:
        for start in range(0, length, _CHUNK_BYTES):
            yield self.read(min(_CHUNK_BYTES, length - start))

    def align(self) -> None:
        self.read(-self.position % 4)

    def finish(self) -> None:
        """Read on through the padding, since a compressor checks its stream at the end."""
        self._plain.read(_CHUNK_BYTES)


def _hexadecimal(digits: bytes) -> int:
    if digits.strip(b"0123456789abcdefABCDEF") or not digits.isalnum():
        raise BrokenRpmError("its payload is corrupt")
    return int(digits, 16)


def _check_offsets(header: bytes) -> None:
    """Refuse an entry that points outside its header, on which rpm-rs, the signature checker, panics."""
    count, size = struct.unpack_from(">II", header, 8)
    for offset, items in struct.iter_unpack(">8xII", header[16 : 16 + 16 * count]):
        if offset + items > size:
            raise BrokenRpmError("its header is corrupt")


def _check_digest(main: bytes, signature: Header) -> None:
    for tag, algorithm in ((Tag.SHA256, "sha256"), (Tag.SHA1, "sha1")):
        digest = hashlib.new(algorithm, main, usedforsecurity=False).hexdigest()
        if tag in signature and digest != signature.text(tag):
            raise BrokenRpmError("its header doesn't match its own digest")


def _entries(header: Header) -> list[Entry]:
    folders, names = header.texts(Tag.DIR_NAMES), header.texts(Tag.BASE_NAMES)
    paths = [
        folders[index] + name for index, name in zip(header.numbers(Tag.DIR_INDEXES), names, strict=True)
    ]
    inodes = zip(header.numbers(Tag.FILE_DEVICES), header.numbers(Tag.FILE_INODES), strict=True)
    columns = (
        paths or header.texts(Tag.OLD_FILE_NAMES),
        header.numbers(Tag.FILE_MODES),
        header.numbers(Tag.LONG_FILE_SIZES) or header.numbers(Tag.FILE_SIZES),
        header.texts(Tag.FILE_DIGESTS),
        header.texts(Tag.FILE_TARGETS),
        [bool(flags & GHOST_FLAG) for flags in header.numbers(Tag.FILE_FLAGS)],
        [device << 32 | inode for device, inode in inodes] or range(len(paths)),
    )
    return [Entry._make(row) for row in zip(*columns, strict=True)]
