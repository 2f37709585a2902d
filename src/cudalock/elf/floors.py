"""The oldest system that a set of ELF files can run on, and what sets that."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cudalock.elf.facts import ElfFile, VersionNeed
from cudalock.elf.platforms import FAMILIES, Platform, Version, Versions, version_number

# A copy that auditwheel grafted into a wheel has another name, and asks nothing of the system.
_LIBRARIES = {
    "GLIBCXX": "libstdc++.so.6",
    "CXXABI": "libstdc++.so.6",
    "GCC": "libgcc_s.so.1",
    "ZLIB": "libz.so.1",
}


@dataclass(frozen=True, slots=True)
class Floor:
    family: str
    number: Version
    path: str
    need: VersionNeed

    def __str__(self) -> str:
        reason = f" for {self.need.symbol}" if self.need.symbol else ""
        return f"{self.path} needs {self.need.version} of {self.need.library}{reason}"


def _system_needs(
    files: Iterable[ElfFile], beside: Sequence[ElfFile]
) -> Iterator[tuple[str, ElfFile, VersionNeed]]:
    shipped = {file.soname for file in beside}
    for file in files:
        for need in file.version_needs:
            family = need.version.partition("_")[0]
            if family == "GLIBC" or (_LIBRARIES.get(family) == need.library and need.library not in shipped):
                yield family, file, need


def floors(files: Sequence[ElfFile], beside: Sequence[ElfFile] | None = None) -> list[Floor]:
    """The highest need in each family. A C++ runtime that ships `beside` the files is not the system's."""
    return highest(
        Floor(family, number, file.path, need)
        for family, file, need in _system_needs(files, files if beside is None else beside)
        if (number := version_number(need.version))
    )


def highest(found: Iterable[Floor]) -> list[Floor]:
    ranked = sorted(found, key=lambda floor: floor.number, reverse=True)
    best = {floor.family: floor for floor in reversed(ranked)}
    return [best[family] for family in FAMILIES if family in best]


def unplaced_needs(files: Sequence[ElfFile]) -> list[tuple[ElfFile, VersionNeed]]:
    """Needs such as GLIBC_PRIVATE, which no floor can express."""
    return [(file, need) for _, file, need in _system_needs(files, files) if not version_number(need.version)]


def as_versions(found: Iterable[Floor]) -> Versions:
    return {floor.family: floor.number for floor in found}


def above(found: Iterable[Floor], platform: Platform) -> list[Floor]:
    return [floor for floor in found if floor.number > platform.ceilings[floor.family]]


def uses_musl(file: ElfFile) -> bool:
    return any(name.startswith(("libc.musl-", "ld-musl-")) for name in file.needed)
