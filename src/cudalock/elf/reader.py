"""From an ELF file's tables to its facts."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal

from cudalock.elf.facts import DamagedError, ElfFile, VersionNeed, pack_symbols
from cudalock.elf.image import MAX_TABLE_BYTES, Image, Tag
from cudalock.elf.window import Source

MAX_SYMBOLS = 4_000_000
MAX_VERSIONS = 1 << 15  # the format's own bound

_WEAK_BINDING, _WEAK_VERSION, _BASE_VERSION = 2, 2, 1
_MODULE_ENTRIES = (b"PyInit_", b"PyModExport_")


@dataclass(slots=True)
class _Tables:
    """An ELF file's dynamic tables. Names in them are offsets into `strings`."""

    strings: bytes = b""
    symbols: Iterator[tuple[Any, ...]] = field(default_factory=lambda: iter(()))
    version_indexes: Iterator[tuple[Any, ...]] = field(default_factory=lambda: repeat((1,)))
    needs: list[tuple[int, int, int, int]] = field(default_factory=list)  # index, flags, library, name
    definitions: list[tuple[int, int]] = field(default_factory=list)  # index, name
    spent: int = 0

    def string(self, offset: int) -> bytes:
        end = self.strings.find(b"\0", offset) if offset < len(self.strings) else -1
        if end < 0:
            raise DamagedError("a name lies outside its string table")
        self.spend(end - offset)
        return self.strings[offset:end]

    def text(self, offset: int) -> str:
        return self.string(offset).decode(errors="replace")

    def spend(self, length: int) -> None:
        """Count text against a limit. Names may overlap, so a small table can give far more than its size."""
        self.spent += length
        if self.spent > MAX_TABLE_BYTES:
            raise DamagedError(f"its names add up to over {MAX_TABLE_BYTES >> 20} MiB")


def read_elf(path: str, source: Source) -> ElfFile | None:
    """The file's facts, or None for object files, core dumps and GPU code. Raises DamagedError."""
    image = Image(source)
    if not image.is_loadable:
        return None
    if not image.entries:
        return ElfFile(path, image.arch, "program")
    loader = image.loader() if image.is_program else ""
    tables = _read_tables(image)
    needs = {index: (tables.string(name), tables.string(library)) for index, _, library, name in tables.needs}
    defined = {index: tables.string(name) for index, name in tables.definitions}
    imports, exports, witnesses = _sort_symbols(tables, needs, defined)
    kind: Literal["library", "module", "program"] = "program" if image.is_program else "library"
    if kind == "library" and any(name.startswith(_MODULE_ENTRIES) for name in exports):
        kind = "module"
    tags = image.tags
    return ElfFile(
        path,
        image.arch,
        kind,
        soname=tables.text(tags[Tag.SONAME]) if Tag.SONAME in tags else "",
        loader=loader,
        needed=tuple(tables.text(value) for tag, value in image.entries if tag == Tag.NEEDED),
        rpath=tables.text(tags[Tag.RPATH]) if Tag.RPATH in tags else "",
        runpath=tables.text(tags[Tag.RUNPATH]) if Tag.RUNPATH in tags else None,
        version_needs=tuple(
            VersionNeed(tables.text(library), tables.text(name), witnesses.get(index, ""))
            for index, flags, library, name in tables.needs
            if not flags & _WEAK_VERSION
        ),
        versions=tuple(name.decode(errors="replace") for name in defined.values()),
        has_executable_stack=image.has_executable_stack,
        alignment=image.alignment,
        packed_symbols=pack_symbols(imports, exports),
    )


def _read_tables(image: Image) -> _Tables:
    """The file's tables, read in the order that takes the fewest passes over a stream."""
    tables = _Tables()
    if (count := image.symbol_count()) > MAX_SYMBOLS:
        raise DamagedError(f"it has over {MAX_SYMBOLS:,} symbols")

    def read_strings(offset: int) -> None:
        tables.strings = image.read(offset, image.tags.get(Tag.STRSZ, 0))

    def read_symbols(offset: int) -> None:
        tables.symbols = image.rows("IBBH16x" if image.bits == 64 else "I8xBBH", offset, count)

    def read_indexes(offset: int) -> None:
        tables.version_indexes = image.rows("H", offset, count)

    readers: dict[Tag, Callable[[int], object]] = {
        Tag.STRTAB: read_strings,
        Tag.SYMTAB: read_symbols,
        Tag.VERSYM: read_indexes,
        Tag.VERNEED: lambda offset: tables.needs.extend(_version_needs(image, offset)),
        Tag.VERDEF: lambda offset: tables.definitions.extend(_version_definitions(image, offset)),
    }
    waiting = {
        tag: image.offset_of(tag) for tag in readers if tag in image.tags or tag in (Tag.STRTAB, Tag.SYMTAB)
    }
    while waiting:
        tag = min(waiting, key=lambda tag: (image.source.is_behind(waiting[tag]), waiting[tag]))
        readers[tag](waiting.pop(tag))
    return tables


def _chain(image: Image, layout: str, offset: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """A chain of records with their offsets. Each record's last field is the distance to the next."""
    for _ in range(MAX_VERSIONS):
        record = image.unpack(layout, offset)
        yield offset, record
        if not record[-1]:
            return
        if record[-1] < struct.calcsize("<" + layout):
            break
        offset += record[-1]
    raise DamagedError("its version tables are corrupt")


def _version_needs(image: Image, start: int) -> list[tuple[int, int, int, int]]:
    needs = []
    for offset, (revision, library, distance, _) in _chain(image, "H2xIII", start):
        for _, (flags, index, name, _) in _chain(image, "4xHHII", offset + distance):
            needs.append((index & 0x7FFF, flags, library, name))
        if revision != 1 or len(needs) > MAX_VERSIONS:
            raise DamagedError("its version tables are corrupt")
    return needs


def _version_definitions(image: Image, start: int) -> list[tuple[int, int]]:
    return [
        (index, image.unpack("I", offset + distance)[0])
        for offset, (flags, index, distance, _) in _chain(image, "2xHH6xII", start)
        if not flags & _BASE_VERSION
    ]


def _sort_symbols(
    tables: _Tables, needs: dict[int, tuple[bytes, bytes]], defined: dict[int, bytes]
) -> tuple[list[tuple[bytes, bytes, bytes]], list[bytes], dict[int, str]]:
    """Imports, exports, and for each needed version a symbol that has it."""
    imports, exports = [], []
    witnesses: dict[int, str] = {}
    for (offset, info, other, section), (index,) in zip(tables.symbols, tables.version_indexes, strict=False):
        if not info >> 4 or not offset:  # local
            continue
        name, index = tables.string(offset), index & 0x7FFF
        # A program defines the variables that it copies from a library, under the library's version.
        if not section or index in needs:
            version, library = needs.get(index, (b"", b""))
            tables.spend(len(version) + len(library))
            if version and index not in witnesses:
                witnesses[index] = name.decode(errors="replace")
            if info >> 4 != _WEAK_BINDING:
                imports.append((name, version, library))
        elif other & 3 in (0, 3):  # default or protected visibility
            if index in defined:
                tables.spend(len(defined[index]))
                name += b"@" + defined[index]
            exports.append(name)
    return imports, exports, witnesses
