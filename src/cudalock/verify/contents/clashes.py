"""Where wheels install their files, and the paths at which two wheels install different files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudalock.findings import Finding
from cudalock.plumbing.words import counted
from cudalock.verify.contents.packages import Package


def install_path(member: str, python: str) -> str:
    """The path at which pip installs a wheel's member, with /python for the interpreter's prefix."""
    site = f"/python/lib/python{python}/site-packages"
    if not (match := re.fullmatch(r"([^/]+)\.data/(\w+)/(.+)", member)):
        return f"{site}/{member}"
    folders = {"scripts": "/python/bin", "data": "/python", "headers": f"/python/include/{match[1]}"}
    return f"{folders.get(match[2], site)}/{match[3]}"


def path_clashes(wheels: Sequence[Package], python: str) -> Iterator[Finding]:
    """Report paths where two wheels differ. Installers silently overwrite, so a binary there is an error."""
    owners: dict[str, tuple[int, str]] = {}
    clashes: defaultdict[tuple[int, int], list[tuple[str, str]]] = defaultdict(list)
    for index, wheel in enumerate(wheels):
        for member, checksum in wheel.contents.checksums.items():
            earlier, its_member = owners.setdefault(install_path(member, python), (index, member))
            if earlier != index and wheels[earlier].contents.checksums[its_member] != checksum:
                clashes[earlier, index].append((its_member, member))
    for pair, members in clashes.items():
        first, second = (wheels[index] for index in pair)
        binaries = {file.path for file in (*first.contents.files, *second.contents.files)}
        members.sort(key=lambda both: (binaries.isdisjoint(both), both))
        yield second.finding(
            code="path-clash",
            severity="warning" if binaries.isdisjoint(members[0]) else "error",
            text=f"and {first.supplier.title} install different contents at {counted(len(members), 'path')}",
            hint="whichever is installed last wins: keep one of them; `cudalock why` tells what brings each",
            details=(member for _, member in members),
        )
