"""Writing small shared libraries with no compiler. The loader takes them; their functions only return."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cudalock.elf.image import Tag


class _Machine(NamedTuple):
    number: int
    order: str
    relocation: int  # R_*_GLOB_DAT
    returning: bytes


_MACHINES = {
    "x86_64": _Machine(62, "<", 6, b"\xc3"),
    "aarch64": _Machine(183, "<", 1025, b"\xc0\x03\x5f\xd6"),
    "ppc64le": _Machine(21, "<", 20, b"\x20\x00\x80\x4e"),
    "s390x": _Machine(22, ">", 10, b"\x07\xfe"),
}
_HEADERS_BYTES = 64 + 3 * 56
_GLOBAL_FUNCTION = 0x12
_SYMENT, _RELAENT, _VERNEEDNUM = 11, 9, 0x6FFFFFFF
_VERSION_OWNERS = {
    "GLIBC": "libc.so.6",
    "GLIBCXX": "libstdc++.so.6",
    "CXXABI": "libstdc++.so.6",
    "GCC": "libgcc_s.so.1",
}


@dataclass(frozen=True, slots=True)
class StandInLibrary:
    soname: str
    needed: Sequence[str] = ()
    imports: Sequence[str] = ()  # `name`, or `name@GLIBC_2.28`, which adds its library to `needed`
    exports: Sequence[str] = ()
    rpath: str = ""
    runpath: str = ""
    arch: str = "x86_64"
    fat_binaries: Sequence[bytes] = ()

    def build(self) -> bytes:
        image = _Writer(_MACHINES[self.arch])
        imports = [(name, version) for name, _, version in (item.partition("@") for item in self.imports)]
        versions = sorted({version for _, version in imports if version})
        owners = [_VERSION_OWNERS[version.partition("_")[0]] for version in versions]
        names = [(Tag.NEEDED, name) for name in dict.fromkeys([*self.needed, *owners])]
        names += [(Tag.SONAME, self.soname), (Tag.RPATH, self.rpath), (Tag.RUNPATH, self.runpath)]
        dynamic: list[tuple[int, int]] = [(tag, image.string(text)) for tag, text in names if text]
        dynamic += image.add_symbols([name for name, _ in imports], self.exports)
        if versions:
            indexes = [versions.index(version) + 2 if version else 1 for _, version in imports]
            dynamic += image.add_versions([0, *indexes, *[1] * len(self.exports)], owners, versions)
        return image.finish(dynamic) + b"".join(self.fat_binaries)


class _Writer:
    """One segment at address 0, so that an offset is also an address."""

    def __init__(self, machine: _Machine) -> None:
        self._machine, self._data, self._strings = machine, bytearray(_HEADERS_BYTES), bytearray(1)

    def string(self, text: str) -> int:
        offset = len(self._strings)
        self._strings += text.encode() + b"\0"
        return offset

    def add_symbols(self, imports: Sequence[str], exports: Sequence[str]) -> list[tuple[int, int]]:
        code, slots = self._place(self._machine.returning), self._place(bytes(8 * len(imports)))
        rows = [(0, 0, 0, 0, 0, 0)]
        rows += [(self.string(name), _GLOBAL_FUNCTION, 0, 0, 0, 0) for name in imports]
        rows += [(self.string(name), _GLOBAL_FUNCTION, 0, 1, code, 1) for name in exports]
        # One bucket, whose chain runs from the last symbol to the first.
        chain = [1, len(rows), len(rows) - 1, 0, *range(len(rows) - 1)]
        relocations = [
            (slots + 8 * n, (n + 1) << 32 | self._machine.relocation, 0) for n in range(len(imports))
        ]
        return [
            (Tag.SYMTAB, self._table("IBBHQQ", rows)),
            (_SYMENT, 24),
            (Tag.HASH, self._table("Q" if self._machine.number == 22 else "I", [(n,) for n in chain])),
            (Tag.RELA, self._table("QQq", relocations)),
            (Tag.RELASZ, 24 * len(imports)),
            (_RELAENT, 24),
        ]

    def add_versions(
        self, indexes: list[int], owners: list[str], versions: list[str]
    ) -> list[tuple[int, int]]:
        rows = [
            (
                1,
                1,
                self.string(owner),
                16,
                32 * (n < len(versions)),
                _hash(name),
                0,
                n + 1,
                self.string(name),
                0,
            )
            for n, (owner, name) in enumerate(zip(owners, versions, strict=True), 1)
        ]
        return [
            (Tag.VERSYM, self._table("H", [(index,) for index in indexes])),
            (Tag.VERNEED, self._table("HHIIIIHHII", rows)),
            (_VERNEEDNUM, len(rows)),
        ]

    def finish(self, dynamic: list[tuple[int, int]]) -> bytes:
        dynamic = [
            *dynamic,
            (Tag.STRTAB, self._place(self._strings)),
            (Tag.STRSZ, len(self._strings)),
            (0, 0),
        ]
        start, order = self._table("QQ", dynamic), self._machine.order
        size, length = len(self._data), 16 * len(dynamic)
        identity = b"\x7fELF\x02" + (b"\x01" if order == "<" else b"\x02") + b"\x01"
        header = (identity, 3, self._machine.number, 1, 0, 64, 0, 0, 64, 56, 3, 64, 0, 0)
        segments = (
            (1, 7, 0, 0, 0, size, size, 0x10000),  # PT_LOAD
            (2, 6, start, start, start, length, length, 8),  # PT_DYNAMIC
            (0x6474E551, 6, 0, 0, 0, 0, 0, 16),  # PT_GNU_STACK: without it the stack would be made executable
        )
        self._data[:_HEADERS_BYTES] = struct.pack(order + "16sHHI3QI6H", *header) + b"".join(
            struct.pack(order + "II6Q", *segment) for segment in segments
        )
        return bytes(self._data)

    def _table(self, layout: str, rows: Sequence[Sequence[int]]) -> int:
        return self._place(b"".join(struct.pack(self._machine.order + layout, *row) for row in rows))

    def _place(self, content: bytes | bytearray) -> int:
        offset = len(self._data)
        self._data += content + bytes(-len(content) % 8)
        return offset


def _hash(name: str) -> int:
    """The ELF standard's hash of a name."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value
