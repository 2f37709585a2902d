"""The paths at which two packages have different files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from cudalock.deb.relations import alternatives, split_relations
from cudalock.findings import Finding, Severity
from cudalock.loading import hints
from cudalock.loading.expectations import Expectations
from cudalock.plumbing.bytecode import is_cached_bytecode
from cudalock.plumbing.words import counted
from cudalock.rpm.file.marks import NO_MARK, are_in_conflict
from cudalock.system.package import DEB, RPM, Package, Supplier, in_one_site
from cudalock.system.system import System

_MERGED_FOLDER = re.compile(r"^/(?=(lib|lib64|bin|sbin)/)")
_STRAY = ("test", "tests", "docs", "examples", "benchmarks", "setup.py", "conftest.py")
_MARKER_BYTES = 256  # enough for a comment and pkgutil's line
_DOCUMENTATION = ("/usr/share/doc/", "/usr/share/man/", "/usr/share/info/")


def path_clashes(system: System, expected: Expectations) -> Iterator[Finding]:
    yield from _overwritten([one for one in system.packages if one.supplier.kind.in_python], expected)
    yield from _refused([one for one in system.packages if one.supplier.kind is RPM], expected)
    yield from _refused_by_dpkg(system, expected)


def _overwritten(wheels: Sequence[Package], expected: Expectations) -> Iterator[Finding]:
    """Report paths where two wheels differ. Installers silently overwrite, so the last one wins."""
    owners: dict[str, tuple[int, str]] = {}
    clashes: defaultdict[tuple[int, int], list[tuple[str, str]]] = defaultdict(list)
    for index, wheel in enumerate(wheels):
        for member, checksum in wheel.contents.checksums.items():
            earlier, its_member = owners.setdefault(in_one_site(wheel.path_of(member)), (index, member))
            differs = earlier != index and wheels[earlier].contents.checksums[its_member] != checksum
            if differs and not is_cached_bytecode(member, wheel.contents.checksums):
                clashes[earlier, index].append((its_member, member))
    for pair, members in clashes.items():
        first, second = (wheels[index] for index in pair)
        if not expected.judges(second):
            continue
        binaries = {file.path for file in (*first.contents.files, *second.contents.files)}
        members.sort(key=lambda both: (binaries.isdisjoint(both), both))
        severity: Severity = "note"
        if all(_marks_a_namespace(first, its) and _marks_a_namespace(second, own) for its, own in members):
            hint = "they share a namespace package, where either file usually serves both"
        elif binaries.isdisjoint(members[0]) and not _is_in_main_package(members, first, second):
            hint = "these files are outside what either wheel is imported as"
        else:
            severity = "error"
            hint = f"whichever is installed last wins: {_keep_one(first, second, wheels, expected.stage)}"
        yield second.finding(
            code="path-clash",
            severity=severity,
            text=f"and {first.supplier.title} install different contents at {counted(len(members), 'path')}",
            hint=hint,
            details=(member for _, member in members),
        )


def _is_in_main_package(members: Sequence[tuple[str, str]], *wheels: Package) -> bool:
    """Whether one lies where a wheel has most of its Python code, unlike a stray README or tests folder."""
    for wheel in wheels:
        tops = Counter(path.partition("/")[0] for path in wheel.contents.checksums if path.endswith(".py"))
        main = next((top for top, _ in tops.most_common() if top not in _STRAY), "")
        if any(member.partition("/")[0] == main for both in members for member in both):
            return True
    return False


def _keep_one(first: Package, second: Package, wheels: Sequence[Package], stage: str) -> str:
    """The edit that drops the wheel which the manifest doesn't ask for."""
    dropped = first if second.is_requested and not first.is_requested else second
    name = dropped.supplier.name
    if not stage:
        return hints.remove(stage, name)
    steps = [hints.remove(stage, name)] if dropped.is_requested else []
    required = {canonicalize_name(one.name) for wheel in wheels for one in wheel.requirements}
    if name in required:
        steps.append(hints.add(stage, overrides=[f"{name}; python_version < '0'"]))
    return f"to keep one, {', and '.join(steps)}" if steps else "keep one of them"


def _marks_a_namespace(wheel: Package, member: str) -> bool:
    """Whether the member is a shared folder's `__init__.py`: it is tiny, or has only folders beside it."""
    folder, _, name = member.rpartition("/")
    others = (path for path in wheel.contents.checksums if path.startswith(f"{folder}/") and path != member)
    is_deeper = {path.count("/") > member.count("/") for path in others}
    is_tiny = wheel.contents.checksums[member] >> 32 <= _MARKER_BYTES
    return name == "__init__.py" and (is_deeper == {True} or (is_tiny and bool(is_deeper)))


def _refused(rpms: Sequence[Package], expected: Expectations) -> Iterator[Finding]:
    """Report the paths for which rpm refuses a package: another has something else there."""
    owners: defaultdict[str, list[tuple[Supplier, int]]] = defaultdict(list)
    has_documentation = _has_documentation([rpm for rpm in rpms if rpm.supplier.is_outside])
    for rpm in rpms:
        clashes: defaultdict[Supplier, list[str]] = defaultdict(list)
        for path, mark in rpm.contents.checksums.items():
            earlier = owners[_MERGED_FOLDER.sub("/usr/", path)]
            for other, its_mark in earlier:
                if are_in_conflict(mark, its_mark) and expected.judges(rpm) and not _replaces(rpm, other):
                    clashes[other].append(path)
            earlier.append((rpm.supplier, mark))
        for other, paths in clashes.items():
            is_certain = has_documentation or not all(path.startswith(_DOCUMENTATION) for path in paths)
            title = f"{other.title}'s {other.nevra}" if other.is_outside else other.title
            yield rpm.finding(
                code="path-clash",
                severity="error" if is_certain else "note",
                text=f"and {title} have different files at {counted(len(paths), 'path')}",
                hint="rpm refuses to install both: keep one of them; `cudalock why` tells what brings each",
                details=paths,
            )


def _refused_by_dpkg(system: System, expected: Expectations) -> Iterator[Finding]:
    """dpkg refuses a file that another package has, unless one replaces the other or diverts the file."""
    debs = [one for one in system.packages if one.supplier.kind is DEB]
    diverted = {*system.diverted, *(path for deb in debs for path in deb.contents.diversions)}
    owners: dict[str, Package] = {}
    for deb in debs:
        clashes: defaultdict[Supplier, list[str]] = defaultdict(list)
        # Only a deb's own file tells its folders from its files.
        for path, is_file in deb.contents.checksums.items():
            other = owners.setdefault(path, deb)
            if is_file and other is not deb and path not in diverted and not _may_share(deb, other):
                clashes[other.supplier].append(path)
        if not expected.judges(deb):
            continue
        for supplier, paths in clashes.items():
            title = f"{supplier.title}'s {supplier.nevra}" if supplier.is_outside else supplier.title
            text = f"and {title} both have files at {counted(len(paths), 'path')}"
            hint = "dpkg refuses to install both: keep one of them; `cudalock why` tells what brings each"
            yield deb.finding(code="path-clash", severity="error", text=text, hint=hint, details=paths)


def _may_share(one: Package, other: Package) -> bool:
    for deb, name in ((one, other.supplier.name), (other, one.supplier.name)):
        replaced = map(alternatives, split_relations(deb.contents.control.get("Replaces", "")))
        names = [deb.supplier.name, *(first.name for group in replaced for first in group)]
        if name in names or "*" in deb.contents.diversions:
            return True
    return False


def _has_documentation(base: Sequence[Package]) -> bool:
    """Images are often set to leave documentation out, and then rpm doesn't compare it."""
    files = (item for rpm in base for item in rpm.contents.checksums.items())
    installed = Counter(mark != NO_MARK for path, mark in files if path.startswith(_DOCUMENTATION))
    return installed[True] > installed[False]


def _replaces(rpm: Package, other: Supplier) -> bool:
    """Whether it is the same package, or an audited build that takes an installed one's place."""
    return other == rpm.supplier or (other.name == rpm.supplier.name and not rpm.supplier.nevra)
