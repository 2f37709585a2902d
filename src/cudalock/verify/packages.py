"""The checks that concern one package: damage, architecture, and its floor against its tag and the target."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cudalock.elf.facts import Contents, ElfFile
from cudalock.elf.floors import Floor, above, as_versions, floors, unplaced_needs, uses_musl
from cudalock.elf.loader import Supplier
from cudalock.elf.platforms import Platform, from_tag, oldest_policy, spelled, where_it_runs
from cudalock.findings import Finding, Severity
from cudalock.progress import counted

NO_TARGET = Finding(
    "not-checked", "note", "floors were not compared with a target: the manifest has no distro and no glibc"
)

_MOST_DETAILS = 20
_TAG_ARCH = re.compile(r"(?:linux|(?:many|musl)linux_\d+_\d+|manylinux\d+)_(\w+)")


@dataclass(frozen=True, slots=True)
class Package:
    supplier: Supplier
    contents: Contents
    tags: tuple[str, ...] = ()  # a wheel's platform tags

    @property
    def claimed_arch(self) -> str:
        """What its name says, if that names one architecture."""
        arches = {match[1] for tag in self.tags if (match := _TAG_ARCH.fullmatch(tag))}
        arches |= {self.contents.nevra.rpartition(".")[2]} - {"", "noarch", "src"}
        return arches.pop() if len(arches) == 1 else ""

    def files_for(self, arch: str) -> list[ElfFile]:
        return [file for file in self.contents.files if file.arch == arch]

    def finding(
        self, code: str, severity: Severity, text: str, hint: str = "", details: Iterable[str] = ()
    ) -> Finding:
        """`text` goes on from the package's title."""
        message = f"{self.supplier.title} {text}"
        return Finding(code, severity, message, hint, abridged(details), package=self.supplier.name)


def abridged(lines: Iterable[str]) -> tuple[str, ...]:
    listed = tuple(lines)
    if len(listed) <= _MOST_DETAILS + 1:
        return listed
    return (*listed[:_MOST_DETAILS], f"and {len(listed) - _MOST_DETAILS} more")


def platform_tags(file_name: str) -> tuple[str, ...]:
    parts = file_name.removesuffix(".whl").split("-")
    return tuple(parts[-1].lower().split(".")) if len(parts) >= 5 else ()


def damage(package: Package, severity: Severity = "error") -> Iterator[Finding]:
    """`severity` is that of a damaged member in a sound archive."""
    problems = package.contents.problems
    hint = (
        "build or fetch it again"
        if package.supplier.is_audited
        else "the publisher's own file is so: pin another version"
    )
    if "" in problems:
        yield package.finding(
            code="corrupt-file", severity="error", text=f"can't be read: {problems['']}", hint=hint
        )
    elif problems:
        text = f"has {counted(len(problems), 'file')} that can't be read"
        details = (f"{path}: {problem}" for path, problem in sorted(problems.items()))
        yield package.finding(code="corrupt-file", severity=severity, text=text, hint=hint, details=details)


def wrong_architecture(package: Package, arch: str) -> Iterator[Finding]:
    """Debuggers and profilers ship helpers for other machines, so in a locked package a few are no fault."""
    claimed = package.claimed_arch
    if claimed and claimed != arch:
        yield package.finding(
            code="wrong-architecture", severity="error", text=f"is for {claimed}, not {arch}"
        )
    elif foreign := [file for file in package.contents.files if file.arch != arch]:
        is_fatal = package.supplier.is_audited or (
            package.supplier.kind == "wheel"
            and bool(claimed)
            and (not package.files_for(arch) or any(file.is_module for file in foreign))
        )
        is_alone = package.supplier.kind == "files"
        yield package.finding(
            code="wrong-architecture",
            severity="error" if is_fatal else "note",
            text=f"is for {foreign[0].arch}, not {arch}"
            if is_alone
            else f"has {counted(len(foreign), 'file')} for another architecture than {arch}",
            details=(f"{file.path} is for {file.arch}" for file in foreign if not is_alone),
        )


def exceeds_target(
    package: Package, arch: str, target: Platform, beside: Sequence[ElfFile] = ()
) -> Iterator[Finding]:
    files = package.files_for(arch)
    if musl := [file.path for file in files if uses_musl(file)]:
        text = f"is built for musl, and {target.name} has glibc"
        yield package.finding(code="exceeds-target", severity="error", text=text, details=musl)
    if excess := above(floors(files, beside or files), target):
        hint = f"build it on {target.name}, or raise the target{_to_fit(files, arch)}"
        if not package.supplier.is_audited:
            hint = (
                f"pin an older version, or raise the target{_to_fit(files, arch)}; if you never load"
                f" those files, add `exceeds-target:{package.supplier.name}` to the stage's `allow`"
            )
        yield package.finding(
            code="exceeds-target",
            severity="error",
            text=f"needs {_names(excess)}, but {target.name} has {_ceilings(excess, target)}",
            hint=hint,
            details=_reasons(files, beside or files, target),
        )


def exceeds_tag(package: Package, arch: str, severity: Severity) -> Iterator[Finding]:
    """Of several tags, the oldest is the promise."""
    files = package.files_for(arch)
    policies = filter(None, (from_tag(tag, arch, generous=True) for tag in package.tags))
    policy = min(policies, key=lambda policy: policy.ceilings["GLIBC"], default=None)
    found = floors(files)
    if policy and (excess := above(found, policy)):
        text = f"needs {_names(excess)}, but its tag {policy.name} allows {_ceilings(excess, policy)}"
        details = _reasons(files, files, policy)
    elif policy and (details := [file.path for file in files if uses_musl(file)]):
        text = f"is built for musl, but its tag is {policy.name}"
    elif package.tags == ("any",) and files:
        text, details = "has compiled code, but its tag is `any`", [file.path for file in files]
    elif (
        any(tag.startswith("musllinux") for tag in package.tags)
        and not policy
        and "GLIBC" in as_versions(found)
    ):
        text, details = "needs glibc, but its tag is musllinux", [str(found[0])]
    else:
        return
    hint = f"build it on an older system, or change its tag{_to_fit(files, arch)}"
    yield package.finding(
        code="exceeds-tag",
        severity=severity,
        text=text,
        hint=hint if package.supplier.is_audited else "",
        details=details,
    )


def unknown_versions(package: Package, arch: str) -> Iterator[Finding]:
    if needs := unplaced_needs(package.files_for(arch)):
        yield package.finding(
            code="unknown-version",
            severity="warning",
            text="needs symbol versions that tell no floor, so it may run only where it was built",
            details=(f"{file.path} needs {need.version} of {need.library}" for file, need in needs),
        )


def runs_on(subject: str, found: Sequence[Floor], arch: str) -> Finding:
    needs = as_versions(found)
    policy = oldest_policy(needs, arch)
    fits = f"fits {policy.name}" if policy else "fits no known manylinux policy"
    details = [*map(str, found), "glibc is a minimum, not a match: any later release will do"]
    return Finding(
        "runs-on", "note", f"{subject} {fits}, and runs on {where_it_runs(needs)}", details=tuple(details)
    )


def install_path(member: str, python: str) -> str:
    """Where pip puts a wheel's member, under a stand-in for the interpreter's prefix."""
    site = f"/python/lib/python{python}/site-packages"
    if not (match := re.fullmatch(r"([^/]+)\.data/(\w+)/(.+)", member)):
        return f"{site}/{member}"
    folders = {"scripts": "/python/bin", "data": "/python", "headers": f"/python/include/{match[1]}"}
    return f"{folders.get(match[2], site)}/{match[3]}"


def path_clashes(wheels: Sequence[Package], python: str) -> Iterator[Finding]:
    """Installers overwrite in silence, so the last one wins. That is an error where the file is a binary."""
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


def _names(found: Iterable[Floor]) -> str:
    return " and ".join(floor.need.version for floor in found)


def _ceilings(found: Iterable[Floor], platform: Platform) -> str:
    return " and ".join(f"{floor.family}_{spelled(platform.ceilings[floor.family])}" for floor in found)


def _reasons(files: Sequence[ElfFile], beside: Sequence[ElfFile], platform: Platform) -> list[str]:
    found = [floor for file in files for floor in above(floors([file], beside), platform)]
    return [
        str(floor)
        for floor in sorted(found, key=lambda floor: (floor.family == "GLIBC", floor.number), reverse=True)
    ]


def _to_fit(files: Sequence[ElfFile], arch: str) -> str:
    policy = oldest_policy(as_versions(floors(files)), arch)
    return f" to {policy.name}" if policy else ""
