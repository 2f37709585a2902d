"""Where wheels install their files, and the paths at which two wheels or two RPMs have different files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudalock.findings import Finding, Severity
from cudalock.plumbing.words import counted
from cudalock.rpm.file.marks import are_in_conflict
from cudalock.rpm.installed import InstalledPackage
from cudalock.verify.contents.packages import Package

_MERGED_FOLDER = re.compile(r"^/(?=(lib|lib64|bin|sbin)/)")
_DOCUMENTATION = ("/usr/share/doc/", "/usr/share/man/", "/usr/share/info/")


def install_path(member: str, python: str) -> str:
    """The path at which pip installs a wheel's member, with /python for the interpreter's prefix."""
    site = f"/python/lib/python{python}/site-packages"
    if not (match := re.fullmatch(r"([^/]+)\.data/(\w+)/(.+)", member)):
        return f"{site}/{member}"
    folders = {"scripts": "/python/bin", "data": "/python", "headers": f"/python/include/{match[1]}"}
    return f"{folders.get(match[2], site)}/{match[3]}"


def below_site_packages(path: str) -> str:
    """The end of an installed file's path, or "" if it is installed elsewhere."""
    return path.partition("/site-packages/")[2]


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
        severity: Severity = "error"
        hint = "whichever is installed last wins: keep one of them; `cudalock why` tells what brings each"
        if all(_marks_a_namespace(first, its) and _marks_a_namespace(second, own) for its, own in members):
            severity, hint = "note", "they share a namespace package, where either file usually serves both"
        elif binaries.isdisjoint(members[0]):
            severity = "warning"
            hint = "whichever is installed last wins: keep one of them, unless nothing uses these files"
        yield second.finding(
            code="path-clash",
            severity=severity,
            text=f"and {first.supplier.title} install different contents at {counted(len(members), 'path')}",
            hint=hint,
            details=(member for _, member in members),
        )


def _marks_a_namespace(wheel: Package, member: str) -> bool:
    """Whether the member is the `__init__.py` of a folder in which the wheel otherwise has only folders."""
    folder, _, name = member.rpartition("/")
    others = (path for path in wheel.contents.checksums if path.startswith(f"{folder}/") and path != member)
    is_deeper = {path.count("/") > member.count("/") for path in others}
    return name == "__init__.py" and is_deeper == {True}


def rpm_clashes(rpms: Sequence[Package], base: Sequence[InstalledPackage]) -> Iterator[Finding]:
    """Report the paths for which rpm refuses a locked RPM: another package has something else there."""
    owners: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    for package in base if rpms else ():
        for path, mark in zip(package.files, package.marks, strict=False):
            owners[_MERGED_FOLDER.sub("/usr/", path)].append((f"the base image's {package.nevra}", mark))
    for rpm in rpms:
        title = rpm.supplier.title
        clashes: defaultdict[str, list[str]] = defaultdict(list)
        for path, mark in rpm.contents.checksums.items():
            earlier = owners[_MERGED_FOLDER.sub("/usr/", path)]
            for other, its_mark in earlier:
                if other != title and are_in_conflict(mark, its_mark):
                    clashes[other].append(path)
            earlier.append((title, mark))
        for other, paths in clashes.items():
            # Images are often set to leave documentation out, and then rpm doesn't compare it.
            is_certain = not all(path.startswith(_DOCUMENTATION) for path in paths)
            yield rpm.finding(
                code="path-clash",
                severity="error" if is_certain else "warning",
                text=f"and {other} have different files at {counted(len(paths), 'path')}",
                hint="rpm refuses to install both: keep one of them; `cudalock why` tells what brings each",
                details=paths,
            )
