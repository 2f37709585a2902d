"""`verify --contents`: the locked files' own bytes, stage by stage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cudalock.cuda.naming import classify
from cudalock.elf.floors import floors, highest
from cudalock.elf.platforms import target_platform
from cudalock.findings import Finding, apply_allow
from cudalock.lock import Lock, LockedRpm, LockedStage
from cudalock.net.client import Client
from cudalock.progress import counted, human_size
from cudalock.verify import packages as checks
from cudalock.verify.links import check_links
from cudalock.verify.locked_files import LockedFile, Opened, files_of, open_files, signature_findings
from cudalock.verify.packages import Package
from cudalock.verify.stage_image import StageImage, base_packages

# No `allow` entry may excuse other bytes than the locked and signed ones.
_NEVER_ALLOWED = ("hash-mismatch:", "gone:", "bad-signature:")


def check_contents(client: Client, lock: Lock, stages: Sequence[LockedStage]) -> list[Finding]:
    """Raises UnavailableError where the network or the disk leaves the answer open."""
    opened = open_files(client, [file for stage in stages for file in files_of(lock, stage)])
    findings: list[Finding] = []
    seen: set[tuple[LockedFile, str]] = set()
    for stage in stages:
        files = files_of(lock, stage)
        new = [file for file in files if (file, stage.arch) not in seen]
        seen.update((file, stage.arch) for file in new)
        found = [*signature_findings(new, opened)]
        for file in new:
            found += _file_findings(lock, stage, file, opened[file])
        found += _stage_findings(client, lock, stage, files, opened)
        findings += in_stage(lock, stage, found)
    return findings


def check_against_stage(
    client: Client, lock: Lock, stage: LockedStage, built: Sequence[Package]
) -> list[Finding]:
    """Whether what the user built would load in the stage, where it replaces any locked namesake."""
    names = {(package.supplier.kind, package.supplier.name) for package in built}
    files = [file for file in files_of(lock, stage) if (file.form, file.entry.name) not in names]
    opened = open_files(client, files)
    found = [finding for file in files for finding in opened[file].findings]
    locked = [item.package for file in files if (item := opened[file]).package]
    if not _all_readable(files, opened):
        return [*found, *(f for package in locked for f in checks.damage(package)), _no_link_check()]
    image = StageImage(lock, stage, [*locked, *built], base_packages(client, lock, stage))
    wheels = [package for package in (*locked, *built) if package.supplier.kind == "wheel"]
    clashes = checks.path_clashes(wheels, lock.manifest.target.python)
    found += (clash for clash in clashes if ("wheel", clash.package) in names)
    return found + check_links(image, [package.supplier for package in built])


def in_stage(lock: Lock, stage: LockedStage, findings: Sequence[Finding]) -> list[Finding]:
    """With the stage's `allow` list applied."""
    allowed = [
        entry
        for entry in lock.manifest.allowed(stage.name, stage.arch)
        if not entry.startswith(_NEVER_ALLOWED)
    ]
    return [replace(finding, stage=stage.name, arch=stage.arch) for finding in apply_allow(findings, allowed)]


def _has_floor(file: LockedFile) -> bool:
    """A distribution builds its own RPMs against its own glibc, and dnf holds them to it."""
    entry = file.entry
    return not isinstance(entry, LockedRpm) or entry.repo == "cuda" or classify(entry.nevra) is not None


def _file_findings(lock: Lock, stage: LockedStage, file: LockedFile, opened: Opened) -> Iterator[Finding]:
    yield from opened.findings
    if not (package := opened.package):
        return
    yield from checks.damage(package, "error" if _has_floor(file) else "warning")
    if _has_floor(file):
        yield from checks.wrong_architecture(package, stage.arch)
        yield from checks.exceeds_tag(package, stage.arch, "warning")
        yield from checks.unknown_versions(package, stage.arch)
        if target := target_platform(lock.manifest.target, stage.arch):
            yield from checks.exceeds_target(package, stage.arch, target)


def _stage_findings(
    client: Client,
    lock: Lock,
    stage: LockedStage,
    files: Sequence[LockedFile],
    opened: Mapping[LockedFile, Opened],
) -> Iterator[Finding]:
    packages = {file: package for file in files if (package := opened[file].package)}
    wheels = [package for file, package in packages.items() if file.form == "wheel"]
    rated = [
        package for file, package in packages.items() if _has_floor(file) and package.files_for(stage.arch)
    ]
    target = target_platform(lock.manifest.target, stage.arch)
    size = human_size(sum(package.contents.size for package in packages.values()))
    signed = sum(bool(file.repo and file.repo.gpgcheck) for file in packages)
    done = [f"size and sha256 of {counted(len(packages), 'file')} ({size})", counted(signed, "RPM signature")]
    if rated:
        found = highest(floor for package in rated for floor in floors(package.files_for(stage.arch)))
        extent = "" if _all_readable(files, opened) else " that could be read"
        yield checks.runs_on(
            f"the code in the wheels and NVIDIA RPMs{extent}",
            found,
            stage.arch,
        )
        if target:
            count = sum(len(package.files_for(stage.arch)) for package in rated)
            done.append(f"the floors of {counted(count, 'ELF file')}, against {target.name}")
        else:
            yield checks.NO_TARGET
    yield from checks.path_clashes(wheels, lock.manifest.target.python)
    if not _all_readable(files, opened):
        yield _no_link_check()
    elif compiled := [wheel.supplier for wheel in wheels if wheel.files_for(stage.arch)]:
        yield from check_links(
            StageImage(lock, stage, list(packages.values()), base_packages(client, lock, stage)), compiled
        )
        done.append(f"the libraries and symbols needed by {counted(len(compiled), 'compiled wheel')}")
    else:
        done.append("no links, since the stage has no wheel with compiled code")
    yield Finding("contents-checked", "note", "the contents were checked", details=tuple(done))


def _all_readable(files: Sequence[LockedFile], opened: Mapping[LockedFile, Opened]) -> bool:
    packages = (opened[file].package for file in files)
    return all(package and "" not in package.contents.problems for package in packages)


def _no_link_check() -> Finding:
    return Finding("not-checked", "note", "links were not checked: some of the stage's files can't be read")
