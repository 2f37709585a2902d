"""`audit`: the true floors of what the user built, against its own tags, a target or a stage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cudalock.elf.facts import Contents, ElfFile
from cudalock.elf.floors import Floor, as_versions, floors, highest, uses_musl
from cudalock.elf.platforms import Platform, oldest_policy, oldest_releases, spelled, target_platform
from cudalock.findings import Finding
from cudalock.lock import Lock, LockedStage
from cudalock.net.settings import Settings
from cudalock.verify import packages as checks
from cudalock.verify.built import Built, read_built
from cudalock.verify.packages import Package


@dataclass(frozen=True, slots=True)
class Audited:
    """A wheel, an RPM or a loose ELF file."""

    package: Package
    arch: str
    floors: tuple[Floor, ...]
    sha256: str = ""

    @property
    def path(self) -> str:
        return self.package.supplier.title

    @property
    def files(self) -> tuple[ElfFile, ...]:
        return self.package.contents.files

    @property
    def has_floor(self) -> bool:
        """Whether it holds code for glibc, all of which could be read."""
        return bool(self.files) and not self.package.contents.problems and not any(map(uses_musl, self.files))

    @property
    def policy(self) -> str | None:
        policy = oldest_policy(as_versions(self.floors), self.arch) if self.has_floor else None
        return policy.name if policy else None

    def as_json(self) -> dict[str, Any]:
        kind = self.package.supplier.kind
        members = [
            {"path": file.path, "arch": file.arch, "soname": file.soname, "needed": list(file.needed)}
            | {"floors": _floors_json(floors([file], self.files))}
            for file in self.files
        ]
        return {
            "path": self.path,
            "kind": "elf" if kind == "files" else kind,
            "sha256": self.sha256 or None,
            "arch": self.arch or None,
            "tags": list(self.package.tags),
            "policy": self.policy,
            "floors": _floors_json(self.floors),
            "members": members,
        }


@dataclass(frozen=True, slots=True)
class Audit:
    files: tuple[Audited, ...]
    findings: tuple[Finding, ...]
    target: str = ""

    def as_json(self) -> dict[str, Any]:
        found = _common_floors(self.files)
        return {
            "target": self.target or None,
            "floors": _floors_json(found or ()),
            "runs_on": None if found is None else oldest_releases(as_versions(found)),
            "files": [file.as_json() for file in self.files],
        }


def audit(paths: Sequence[Path], settings: Settings, target: Platform | None = None, arch: str = "") -> Audit:
    """With no target, each wheel answers to its own tag. With no `arch`, each package to its own name."""
    return _judge(read_built(paths, settings), target, arch or (target.arch if target else ""))


def audit_for_stage(
    paths: Sequence[Path], settings: Settings, lock: Lock, stage: LockedStage, folder: Path
) -> Audit:
    """Against the lock's target, and against the libraries of the stage. `folder` is the lock's."""
    from cudalock.net.client import Client
    from cudalock.verify.contents import check_against_stage, in_stage

    built = read_built(paths, settings)
    target = target_platform(lock.manifest.target, stage.arch)
    result = _judge(built, target, stage.arch)
    found = list(result.findings) if target else [*result.findings, checks.NO_TARGET]
    packages = [*(package for _, package in built.archives.values()), built.loose]
    if any(package.files_for(stage.arch) for package in packages):
        found += check_against_stage(
            Client(settings, folder, lock.manifest.tls_settings()), lock, stage, packages
        )
    return replace(result, findings=tuple(in_stage(lock, stage, found)))


def _judge(built: Built, target: Platform | None, arch: str) -> Audit:
    loose = built.loose.contents.files
    audited, findings = [], []
    for sha256, package in [
        *built.archives.values(),
        *(("", package) for package in _one_by_one(built.loose)),
    ]:
        files = package.contents.files
        beside = loose if package.supplier.kind == "files" else files
        own = package.claimed_arch if package.files_for(package.claimed_arch) else _commonest_arch(files)
        expected = arch or package.claimed_arch or _commonest_arch(beside)
        audited.append(
            Audited(
                package, own or package.claimed_arch, tuple(floors(package.files_for(own), beside)), sha256
            )
        )
        findings += [*checks.damage(package), *checks.wrong_architecture(package, expected)]
        findings += [
            *checks.exceeds_tag(package, own, "warning" if target else "error"),
            *checks.unknown_versions(package, own),
        ]
        if target:
            findings += checks.exceeds_target(package, own, target.for_arch(own), beside)
    findings += _summary(built, audited)
    return Audit(tuple(audited), tuple(findings), target.name if target else "")


def _one_by_one(loose: Package) -> Iterator[Package]:
    contents = [(file.path, Contents(files=(file,))) for file in loose.contents.files]
    contents += [
        (path, Contents(problems={"": problem})) for path, problem in loose.contents.problems.items()
    ]
    for path, content in sorted(contents, key=lambda item: item[0]):
        yield Package(replace(loose.supplier, name=Path(path).name, title=path), content)


def _commonest_arch(files: Sequence[ElfFile]) -> str:
    return next((arch for arch, _ in Counter(file.arch for file in files).most_common(1)), "")


def _common_floors(audited: Sequence[Audited]) -> list[Floor] | None:
    """None where no promise can be made."""
    compiled = [item for item in audited if item.files or item.package.contents.problems]
    if not compiled or not all(item.has_floor for item in compiled):
        return None
    return highest(floor for item in compiled for floor in item.floors)


def _summary(built: Built, audited: Sequence[Audited]) -> Iterator[Finding]:
    for path in built.passed_over:
        yield Finding("not-checked", "note", f"{path} was not checked: it is no wheel, RPM or ELF file")
    if (found := _common_floors(audited)) is not None:
        arch = _commonest_arch([file for item in audited for file in item.files])
        note = checks.runs_on("all of it", found, arch)
        yield replace(note, details=note.details[-1:]) if len(audited) == 1 else note
    elif not audited:
        hint = "name wheels, RPMs, shared libraries or programs, or a folder that has some"
        yield Finding(
            "nothing-to-audit", "error", "there is no wheel, RPM, library or program to check", hint
        )
    elif any(uses_musl(file) for item in audited for file in item.files):
        yield Finding(
            "not-checked", "note", "where it runs was not worked out: it has code for musl, not glibc"
        )


def _floors_json(found: Sequence[Floor]) -> dict[str, Any]:
    return {
        floor.family: {
            "version": spelled(floor.number),
            "name": floor.need.version,
            "file": floor.path,
            "library": floor.need.library,
            "symbol": floor.need.symbol or None,
        }
        for floor in found
    }
