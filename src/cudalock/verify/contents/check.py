"""`verify --contents`: the locked files' own bytes, stage by stage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cudalock.cuda.fleet import Fleet
from cudalock.cuda.naming import classify
from cudalock.elf.floors import floors, highest
from cudalock.elf.platforms import target_platform
from cudalock.findings import Finding, apply_allow
from cudalock.model.artifacts import (
    Artifact,
    installed_artifacts,
)
from cudalock.model.lock import Lock, LockedStage
from cudalock.net.client import Client
from cudalock.plumbing.words import counted, human_size
from cudalock.verify.contents import package_checks as checks
from cudalock.verify.contents.base_image import base_packages, read_base_image
from cudalock.verify.contents.clashes import path_clashes, rpm_clashes
from cudalock.verify.contents.gpu_checks import check_gpu_code
from cudalock.verify.contents.gpu_table import gpu_table
from cudalock.verify.contents.links import LinkCheck
from cudalock.verify.contents.locked_files import Opened, open_files, signature_findings
from cudalock.verify.contents.packages import Package
from cudalock.verify.contents.refusals import loader_refusals
from cudalock.verify.contents.runs import unused_must_load
from cudalock.verify.contents.stage_image import StageImage
from cudalock.verify.subject import Subject

NO_LINK_CHECK = Finding(
    "not-checked", "note", "links were not checked: some of the stage's files can't be read"
)


def check_contents(subject: Subject) -> list[Finding]:
    """Check each stage's files. Raises UnavailableError if the network or the disk fails."""
    client, lock, stages = subject.client, subject.lock, subject.stages
    opened = open_files(subject, [file for stage in stages for file in installed_artifacts(lock, stage)])
    for file, item in opened.items():
        if not item.package and file.file_name in subject.lost_files:  # `upstream` has reported it
            opened[file] = Opened(None)
    findings: list[Finding] = []
    seen: set[tuple[Artifact, str]] = set()
    said: set[Finding] = set()
    for stage in stages:
        files = installed_artifacts(lock, stage)
        new = [file for file in files if (file, stage.arch) not in seen]
        seen.update((file, stage.arch) for file in new)
        # Each stage has its own `allow` list, so a file that one stage allows may fail in the next.
        own = [finding for file in files for finding in _file_findings(lock, stage, file, opened[file])]
        findings += (f for f in in_stage(lock, stage, own) if replace(f, stage="") not in said)
        said.update(replace(finding, stage="") for finding in findings)
        rest = [*signature_findings(new, opened), *_stage_findings(subject, stage, files, opened)]
        findings += in_stage(lock, stage, rest)
    return [*findings, *_sources(client, opened)]


def check_against_stage(subject: Subject, stage: LockedStage, built: Sequence[Package]) -> list[Finding]:
    """Findings on whether the user's packages load in the stage. Each replaces a locked one of its name."""
    client, lock = subject.client, subject.lock
    names = {(package.supplier.kind, package.supplier.name) for package in built}
    files = [file for file in installed_artifacts(lock, stage) if (file.kind, file.name) not in names]
    opened = open_files(subject, files)
    found = [finding for file in files for finding in opened[file].findings]
    locked = [item.package for file in files if (item := opened[file]).package]
    if not _all_readable(files, opened):
        return [*found, *(f for package in locked for f in checks.damage(package)), NO_LINK_CHECK]
    image = StageImage(lock, stage, [*locked, *built], read_base_image(client, lock, stage))
    wheels = [package for package in (*locked, *built) if package.supplier.kind == "wheel"]
    clashes = path_clashes(wheels, lock.manifest.target.python)
    found += (clash for clash in clashes if ("wheel", clash.package) in names)
    return found + LinkCheck(image, [package.supplier for package in built]).findings()


def in_stage(lock: Lock, stage: LockedStage, findings: Sequence[Finding]) -> list[Finding]:
    """The findings, marked with the stage and with its `allow` list applied."""
    allowed = lock.manifest.allowed(stage.name, stage.arch)
    judged = (f if _is_about_bytes(f) else apply_allow([f], allowed)[0] for f in findings)
    return [replace(finding, stage=stage.name, arch=stage.arch) for finding in judged]


def _is_about_bytes(finding: Finding) -> bool:
    """Whether the finding says that the bytes aren't the locked and signed ones. No stage may allow that."""
    is_unreadable = finding.code == "corrupt-file" and not finding.details  # details mean damaged members
    return is_unreadable or finding.code in ("hash-mismatch", "gone", "bad-signature")


def _sources(client: Client, opened: Mapping[Artifact, Opened]) -> Iterator[Finding]:
    """Notes on files read from the cache or a snapshot, whose origins may serve other bytes by now."""
    if client.settings.offline:
        return
    if cached := sum(item.was_cached for item in opened.values()):
        yield Finding(
            "from-cache",
            "note",
            f"checked {cached} of {counted(len(opened), 'file')} from the cache, without downloading",
            'to download every file again, add --cache-dir "$(mktemp -d)"',
            ("an origin that now serves other bytes of the same size would go unnoticed",),
        )
    if client.settings.snapshot:
        message = "files that the snapshot has were not downloaded from their origins"
        yield Finding("not-checked", "note", message)


def _has_floor(file: Artifact) -> bool:
    """Whether to check the file's floor. A distribution's RPMs need no check: dnf enforces their glibc."""
    return not (file.nevra and file.repo) or file.repo.id == "cuda" or classify(file.nevra) is not None


def _file_findings(lock: Lock, stage: LockedStage, file: Artifact, opened: Opened) -> Iterator[Finding]:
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
    subject: Subject,
    stage: LockedStage,
    files: Sequence[Artifact],
    opened: Mapping[Artifact, Opened],
) -> Iterator[Finding]:
    client, lock = subject.client, subject.lock
    packages = {file: package for file in files if (package := opened[file].package)}
    wheels = [package for file, package in packages.items() if file.kind == "wheel"]
    with_floor = [package for file, package in packages.items() if _has_floor(file)]
    rated = [package for package in with_floor if package.files_for(stage.arch)]
    target = target_platform(lock.manifest.target, stage.arch)
    size = human_size(sum(package.contents.size for package in packages.values()))
    done = [f"size and sha256 of {counted(len(packages), 'file')} ({size})"]
    sound = [file for file, package in packages.items() if "" not in package.contents.problems]
    if signed := [file for file in sound if file.repo and file.repo.gpgcheck]:
        done.append(counted(len(signed), "RPM signature"))
    if rated:
        found = highest(floor for package in rated for floor in floors(package.rated_files(stage.arch)))
        extent = "" if _all_readable(files, opened) else " that could be read"
        code = [file for package in rated for file in package.files_for(stage.arch)]
        yield checks.runs_on(f"the code in the wheels and NVIDIA RPMs{extent}", found, stage.arch, code)
        if target:
            done.append(f"the floors of {counted(len(code), 'ELF file')}, against {target.name}")
        else:
            yield checks.NO_TARGET
    yield from path_clashes(wheels, lock.manifest.target.python)
    if rpms := [package for file, package in packages.items() if file.kind == "rpm"]:
        yield from rpm_clashes(rpms, base_packages(client, lock, stage).kept)
    loadable, required = None, set()
    compiled = [wheel.supplier for wheel in wheels if wheel.files_for(stage.arch)]
    if not _all_readable(files, opened):
        yield NO_LINK_CHECK
    elif compiled or any(lock.settings(member).must_load for member in lock.lineage(stage)):
        image = StageImage(lock, stage, list(packages.values()), read_base_image(client, lock, stage))
        links = LinkCheck(image, compiled)
        yield from (*links.findings(), *unused_must_load(image, lock.settings(stage).must_load))
        loadable, required = links.runs.loadable(), links.required()
        done.append(f"the libraries and symbols needed by {counted(len(compiled), 'compiled wheel')}")
    else:
        done.append("no link check, since the stage has no wheel with compiled code")
    for package in rated:
        yield from loader_refusals(package, stage.arch, target, required) if target else ()
    table = gpu_table(list(packages.values()), Fleet.of(lock, stage), stage.arch, loadable)
    subject.gpu_tables.append(table := replace(table, stage=stage.name))
    yield from check_gpu_code(table)
    yield Finding("contents-checked", "note", "the contents were checked", details=tuple(done))


def _all_readable(files: Sequence[Artifact], opened: Mapping[Artifact, Opened]) -> bool:
    packages = (opened[file].package for file in files)
    return all(package and "" not in package.contents.problems for package in packages)
