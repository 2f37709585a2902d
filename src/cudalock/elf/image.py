"""An ELF file's headers and dynamic tables, found as the loader finds them: by program headers alone."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from cudalock.elf.facts import DamagedError
from cudalock.elf.window import Source

MAGIC = b"\x7fELF"
MAX_TABLE_BYTES = 256 << 20
MAX_DYNAMIC_ENTRIES = 1 << 16

_EXECUTABLE, _SHARED, _PROCESSOR_SPECIFIC = 2, 3, 0xFF00
_LOAD, _DYNAMIC, _INTERPRETER, _STACK = 1, 2, 3, 0x6474E551
_MAY_EXECUTE = 1
_PAGE_BYTES = 4096
_LONGEST_PATH = 4096
_S390 = 22
_ACCELERATORS = (190, 224, 247)  # CUDA, AMD GPUs and BPF: no loader of the host's sees these
_MACHINES = {  # by e_machine, bits and byte order
    (3, 32, "<"): "i686",
    (20, 32, ">"): "ppc",
    (21, 64, ">"): "ppc64",
    (21, 64, "<"): "ppc64le",
    (_S390, 64, ">"): "s390x",
    (40, 32, "<"): "armv7l",
    (62, 64, "<"): "x86_64",
    (183, 64, "<"): "aarch64",
    (243, 64, "<"): "riscv64",
    (258, 64, "<"): "loongarch64",
}
ARCHES = tuple(_MACHINES.values())


class Tag(IntEnum):
    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    REL = 17
    RELSZ = 18
    PLTREL = 20
    JMPREL = 23
    RUNPATH = 29
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    FLAGS_1 = 0x6FFFFFFB
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int
    flags: int
    alignment: int


class Image:
    def __init__(self, source: Source) -> None:
        self.source = source
        identity = self.read(0, 16)
        if identity[4] not in (1, 2) or identity[5] not in (1, 2):
            raise DamagedError("its ELF header is corrupt")
        self.bits, self.order = 32 * identity[4], "<>"[identity[5] - 1]
        self._word = "Q" if self.bits == 64 else "I"
        header = self.unpack(f"HHI3{self._word}I6H", 16)
        self._type, self._machine = header[:2]
        self.arch = _MACHINES.get((self._machine, self.bits, self.order), f"machine-{self._machine}")
        self._segments: list[_Segment] = []
        self.entries: list[tuple[int, int]] = []
        if self._type > 4:  # only processor-specific files have such a type, and OpenCL's name no machine
            is_opencl = self._type >= _PROCESSOR_SPECIFIC and not self._machine
            self._require(is_opencl or self._machine in _ACCELERATORS, "its ELF header is corrupt")
        self.is_loadable = self._type in (_EXECUTABLE, _SHARED) and self._machine not in _ACCELERATORS
        if self.is_loadable:
            self._require(header[5] + header[10] * header[11] <= source.size, "it is cut off")
            self._segments = self._read_segments(header[4], header[8], header[9])
            self.is_loadable = not self._is_debug_information()
        if self.is_loadable:
            self.entries = self._read_dynamic()
        self.tags = dict(self.entries)

    @property
    def is_program(self) -> bool:
        # libc.so.6 and libcap.so.2 name an interpreter too, but they have a soname.
        has_interpreter = any(segment.kind == _INTERPRETER for segment in self._segments)
        is_pie = bool(self.tags.get(Tag.FLAGS_1, 0) & 0x8000000)
        return self._type == _EXECUTABLE or is_pie or (has_interpreter and Tag.SONAME not in self.tags)

    def loader(self) -> str:
        """The path that the kernel starts the program with. It reads no longer one than PATH_MAX."""
        for segment in self._segments:
            if segment.kind == _INTERPRETER:
                path = self.read(segment.offset, min(segment.size, _LONGEST_PATH))
                return path.partition(b"\0")[0].decode(errors="replace")
        return ""

    @property
    def has_executable_stack(self) -> bool:
        """Whether the file asks for one. On x86, so does a file that says nothing of its stack."""
        asked = [bool(segment.flags & _MAY_EXECUTE) for segment in self._segments if segment.kind == _STACK]
        return asked[-1] if asked else self.arch in ("x86_64", "i686")

    @property
    def alignment(self) -> int:
        return min(segment.alignment for segment in self._segments if segment.kind == _LOAD)

    def read(self, offset: int, length: int) -> bytes:
        self._require(length <= MAX_TABLE_BYTES, f"a table is over {MAX_TABLE_BYTES >> 20} MiB")
        self._require(offset + length <= self.source.size, "it is cut off")
        return self.source.read(offset, length)

    def unpack(self, layout: str, offset: int) -> tuple[int, ...]:
        layout = self.order + layout
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def rows(self, layout: str, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        layout = self.order + layout
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout)))

    def offset_of(self, tag: Tag) -> int:
        self._require(tag in self.tags, f"it has no DT_{tag.name}")
        return self._locate(self.tags[tag], f"DT_{tag.name}")

    def symbol_count(self) -> int:
        """The number of dynamic symbols. No header has it, so a hash table or the relocations give it."""
        if Tag.GNU_HASH in self.tags and (count := self._hashed_count()):
            return count
        if Tag.HASH in self.tags:
            return self.unpack("2Q" if self._machine == _S390 else "2I", self.offset_of(Tag.HASH))[1]
        return self._relocated_count()

    def _hashed_count(self) -> int:
        """The symbol count by the GNU hash table, or 0 for a file that exports nothing."""
        start = self.offset_of(Tag.GNU_HASH)
        buckets, first, filter_words, _ = self.unpack("4I", start)
        start += 16 + filter_words * self.bits // 8
        last: int = max(self.rows("I", start, buckets), default=(0,))[0]
        if last < max(first, 1):
            return 0
        position = start + 4 * (buckets + last - first)
        for step in range(MAX_DYNAMIC_ENTRIES):
            if self.unpack("I", position + 4 * step)[0] & 1:
                return last + step + 1
        raise DamagedError("its hash table is corrupt")

    def _relocated_count(self) -> int:
        highest = 0
        for table, size, has_addend in (
            (Tag.RELA, Tag.RELASZ, True),
            (Tag.REL, Tag.RELSZ, False),
            (Tag.JMPREL, Tag.PLTRELSZ, self.tags.get(Tag.PLTREL) == Tag.RELA),
        ):
            if self.tags.get(size):
                words = 2 + has_addend
                count = self.tags[size] // (words * self.bits // 8)
                rows = self.rows(self._word * words, self.offset_of(table), count)
                info = max((row[1] for row in rows), default=0)
                highest = max(highest, info >> (32 if self.bits == 64 else 8))
        return highest + 1

    def _read_segments(self, offset: int, entry_size: int, count: int) -> list[_Segment]:
        layout = "IIQQ8xQ8xQ" if self.bits == 64 else "III4xI4xII"
        self._require(count > 0 and entry_size == struct.calcsize("<" + layout), "its ELF header is corrupt")
        order = (0, 2, 3, 4, 1, 5) if self.bits == 64 else range(6)  # the flags come second there
        segments = [_Segment(*(row[index] for index in order)) for row in self.rows(layout, offset, count)]
        loaded = [segment for segment in segments if segment.kind == _LOAD and segment.size]
        self._require(bool(loaded), "it has nothing to load")
        self._require(all(s.offset + s.size <= self.source.size for s in loaded), "it is cut off")
        return segments

    def _is_debug_information(self) -> bool:
        """Whether this is one of objcopy's debug files, which have segment headers but not their bytes."""
        hollow = {segment.kind for segment in self._segments if not segment.size}
        return {_LOAD, _DYNAMIC} <= hollow

    def _read_dynamic(self) -> list[tuple[int, int]]:
        segment = next((segment for segment in self._segments if segment.kind == _DYNAMIC), None)
        if segment is None:
            return []
        count = min(segment.size // (self.bits // 4), MAX_DYNAMIC_ENTRIES)
        entries: list[tuple[int, int]] = []
        for tag, value in self.rows(self._word * 2, self._locate(segment.address, "PT_DYNAMIC"), count):
            if not tag:
                self._require(bool(entries), "its dynamic section is empty")
                return entries
            entries.append((tag, value))
        raise DamagedError("its dynamic section has no end")

    def _locate(self, address: int, what: str) -> int:
        for segment in reversed(self._segments):
            if segment.kind == _LOAD and segment.address <= address < segment.address + segment.size:
                return segment.offset + address - segment.address
        # The loader maps whole pages, and patchelf may leave a table in the rest of a segment's last one.
        for segment in self._segments:
            end = segment.address + segment.size
            if segment.kind == _LOAD and end <= address < end + -end % _PAGE_BYTES:
                return segment.offset + address - segment.address
        raise DamagedError(f"its {what} points outside the file")

    @staticmethod
    def _require(condition: bool, problem: str) -> None:
        if not condition:
            raise DamagedError(problem)
