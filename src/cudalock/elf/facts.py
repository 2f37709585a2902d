"""What is known of an ELF file, and of the package, archive or folder that holds it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Literal, NamedTuple, Self

from isal import isal_zlib

BLACKWELL_ABI = 8  # CUDA 12 writes this format of cubin from sm_100 up, and CUDA 13 for every GPU

_MODULE_NAME = re.compile(r".*\.(cpython-[\w-]+|abi3t?)\.so")


class DamagedError(Exception):
    """A file is cut off, corrupt or past a limit. The text says how."""


class VersionNeed(NamedTuple):
    library: str
    version: str
    symbol: str  # a symbol with this version; empty if there is none, as for GLIBC_ABI_DT_RELR


class Import(NamedTuple):
    name: str
    version: str = ""
    library: str = ""  # the one that `version` belongs to


class Symbols(NamedTuple):
    imports: tuple[Import, ...]  # without the weak ones, which may stay undefined
    exports: tuple[str, ...]  # `name` or `name@version`


class GpuEntry(NamedTuple):
    """One build of some kernels. A cubin is machine code; the driver compiles PTX; nvJitLink links LTO-IR."""

    kind: Literal["cubin", "ptx", "lto", "unknown"]
    sm: int  # the compute capability, as 90 for 9.0
    suffix: str = ""  # `a` for that capability alone, `f` for its family
    isa: str = ""  # the version of PTX
    is_zstd: bool = False
    is_empty: bool = False  # a cubin too small for a kernel, which nvcc makes of a source that has none
    abi: int = 0  # the version of a cubin's format

    @property
    def name(self) -> str:
        return f"sm_{self.sm}{self.suffix}"


class FatBinary(NamedTuple):
    """The builds of the same kernels, from which the driver takes one."""

    entries: tuple[GpuEntry, ...]
    copies: int = 1  # how many of the file's fat binaries have just these entries


@dataclass(frozen=True, slots=True)
class GpuCode:
    """A file's fat binaries. False if it has none."""

    fat_binaries: tuple[FatBinary, ...] = ()
    unreadable: int = 0  # how many more are cut off or odd

    def __bool__(self) -> bool:
        return bool(self.fat_binaries or self.unreadable)

    @property
    def entries(self) -> set[GpuEntry]:
        return {entry for fat_binary in self.fat_binaries for entry in fat_binary.entries}


def pack_symbols(imports: Iterable[tuple[bytes, bytes, bytes]], exports: Iterable[bytes]) -> bytes:
    """The symbols, compressed: torch's wheels have 100 MB of names, and finding a floor needs none."""
    head = b"\0".join(part for entry in imports for part in entry)
    return isal_zlib.compress(len(head).to_bytes(8) + head + b"\0".join(exports), 1)


def _unpack_symbols(packed: bytes) -> Symbols:
    data = isal_zlib.decompress(packed)
    end = 8 + int.from_bytes(data[:8])
    head, tail = (
        part.decode(errors="replace").split("\0") if part else [] for part in (data[8:end], data[end:])
    )
    return Symbols(tuple(map(Import, head[::3], head[1::3], head[2::3])), tuple(tail))


@dataclass(frozen=True, slots=True)
class ElfFile:
    path: str
    arch: str
    kind: Literal["library", "module", "program"]  # a module is a Python extension
    soname: str = ""
    loader: str = ""  # of a program: its PT_INTERP
    needed: tuple[str, ...] = ()
    rpath: str = ""
    runpath: str | None = None  # even an empty one turns DT_RPATH off
    version_needs: tuple[VersionNeed, ...] = ()
    versions: tuple[str, ...] = ()  # the symbol versions that it defines
    gpu: GpuCode = GpuCode()
    has_executable_stack: bool = False
    alignment: int = 0  # of its segments: the largest page size that it can be loaded with
    mentions: tuple[str, ...] = ()  # strings in it that name NVIDIA's libraries or NumPy's core
    targets: tuple[int, ...] = ()  # of a ptxas: the compute capabilities that it builds for
    packed_symbols: bytes = field(default=b"", repr=False)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def search_path(self) -> str:
        return self.rpath if self.runpath is None else self.runpath

    @property
    def is_module(self) -> bool:
        return self.kind == "module" or _MODULE_NAME.fullmatch(self.name) is not None

    def symbols(self) -> Symbols:
        return _unpack_symbols(self.packed_symbols) if self.packed_symbols else Symbols((), ())


@dataclass(frozen=True, slots=True)
class Contents:
    """What we keep of an archive or a folder. A problem with the path "" concerns the whole file."""

    size: int = 0
    nevra: str = ""
    files: tuple[ElfFile, ...] = ()
    problems: Mapping[str, str] = field(default_factory=dict)
    symlinks: Mapping[str, str] = field(default_factory=dict)
    loader_folders: tuple[str, ...] = ()  # what an RPM or a deb adds to ld.so.conf.d
    checksums: Mapping[str, int] = field(default_factory=dict)  # a wheel's sizes and CRC-32s; an RPM's marks
    requires: tuple[str, ...] = ()  # a wheel's Requires-Dist lines
    landmarks: Mapping[str, str] = field(default_factory=dict)  # those with a text: see landmarks.py
    is_pure: bool = False  # a wheel's Root-Is-Purelib, which some with libraries set too
    control: Mapping[str, str] = field(default_factory=dict)  # some fields of a deb's control file
    alternatives: tuple[tuple[int, str, str], ...] = ()  # this and the next: see deb/scripts.py
    diversions: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        """A line of JSON, and then each file's packed symbols."""
        names = [item.name for item in fields(ElfFile) if item.name != "packed_symbols"]
        files = [
            {name: getattr(file, name) for name in names}
            | {"gpu": [file.gpu.fat_binaries, file.gpu.unreadable], "length": len(file.packed_symbols)}
            for file in self.files
        ]
        head = {item.name: getattr(self, item.name) for item in fields(self)} | {"files": files}
        return b"".join([json.dumps(head).encode(), b"\n", *(file.packed_symbols for file in self.files)])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        position = data.index(b"\n") + 1
        head = json.loads(data[:position])
        files = []
        for entry in head["files"]:
            start, position = position, position + entry.pop("length")
            fat_binaries, unreadable = entry["gpu"]
            found = (FatBinary(tuple(map(GpuEntry._make, rows)), copies) for rows, copies in fat_binaries)
            converted = {name: tuple(value) for name, value in entry.items() if isinstance(value, list)} | {
                "gpu": GpuCode(tuple(found), unreadable),
                "version_needs": tuple(map(VersionNeed._make, entry["version_needs"])),
                "packed_symbols": data[start:position],
            }
            files.append(ElfFile(**entry | converted))
        lists = {name: tuple(value) for name, value in head.items() if isinstance(value, list)}
        lists["alternatives"] = tuple(map(tuple, lists["alternatives"]))
        return cls(**head | lists | {"files": tuple(files)})


def search_folders(search_path: str, origin: str) -> Iterator[str]:
    """The folders of an RPATH or RUNPATH. Relative entries depend on the working folder, and are left out."""
    for entry in search_path.split(":"):
        entry = re.sub(r"\$(LIB\b|\{LIB\})", "lib64", entry)
        folder = re.sub(r"\$(ORIGIN\b|\{ORIGIN\})", lambda _: origin, entry)
        if folder.startswith("/"):
            yield folder
