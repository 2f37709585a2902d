"""A wheel, an RPM or a set of loose files, as the checks of contents see it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

from cudalock.elf.facts import Contents, ElfFile
from cudalock.elf.floors import without_bundled_needs
from cudalock.elf.loader import Supplier
from cudalock.findings import Finding, Severity
from cudalock.plumbing.words import abridged

_MOST_DETAILS = 20
_OTHER_SYSTEMS = {"android": "Android", "ios": "iOS", "macosx": "macOS", "win": "Windows", "win32": "Windows"}
_TAG_ARCH = re.compile(r"(?:linux|(?:many|musl)linux_\d+_\d+|manylinux\d+)_(\w+)")


@dataclass(frozen=True, slots=True)
class Package:
    supplier: Supplier
    contents: Contents
    tags: tuple[str, ...] = ()  # a wheel's platform tags

    @property
    def claimed_arches(self) -> set[str]:
        arches = {match[1] for tag in self.tags if (match := _TAG_ARCH.fullmatch(tag))}
        return arches | {self.contents.nevra.rpartition(".")[2]} - {"", "noarch", "src"}

    @property
    def claimed_arch(self) -> str:
        """The architecture in the package's tags or NEVRA, or "" unless there is exactly one."""
        arches = self.claimed_arches
        return arches.pop() if len(arches) == 1 else ""

    @property
    def other_system(self) -> str:
        """The system that a wheel's tags name, if none of them is for Linux."""
        systems = [_OTHER_SYSTEMS.get(tag.partition("_")[0], "") for tag in self.tags]
        return systems[0] if systems and all(systems) else ""

    @property
    def requirements(self) -> Iterator[Requirement]:
        for line in self.contents.requires:
            with suppress(InvalidRequirement):
                yield Requirement(line)

    def files_for(self, arch: str) -> list[ElfFile]:
        return [file for file in self.contents.files if file.arch == arch]

    def rated_files(self, arch: str) -> list[ElfFile]:
        """The files for `arch`, without the version needs that the package's own libraries meet."""
        # NVIDIA's profilers start from scripts that put their own C++ runtime in LD_LIBRARY_PATH.
        has_launchers = self.supplier.kind == "rpm" and not self.supplier.is_audited
        return without_bundled_needs(self.files_for(arch), anywhere=has_launchers)

    def finding(
        self, code: str, severity: Severity, text: str, hint: str = "", details: Iterable[str] = ()
    ) -> Finding:
        """A finding about this package. Its message is the package's title, followed by `text`."""
        message = f"{self.supplier.title} {text}"
        return Finding(code, severity, message, hint, as_details(details), package=self.supplier.name)


def as_details(lines: Iterable[str]) -> tuple[str, ...]:
    """The lines, abridged unless that would hide only one."""
    listed = tuple(lines)
    return abridged(listed, _MOST_DETAILS) if len(listed) > _MOST_DETAILS + 1 else listed


def wheel_version(file_name: str) -> str:
    return file_name.split("-")[1] if platform_tags(file_name) else ""


def platform_tags(file_name: str) -> tuple[str, ...]:
    parts = file_name.removesuffix(".whl").split("-")
    return tuple(parts[-1].lower().split(".")) if len(parts) >= 5 else ()
