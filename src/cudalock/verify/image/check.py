"""`verify --image`: does a built image have exactly the packages that a stage locks?"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cudalock.errors import InputError
from cudalock.findings import Finding, has_errors
from cudalock.images.image import Image, current_image, offered_arches
from cudalock.images.named import named_source
from cudalock.images.packages import installed_rpms
from cudalock.images.reader import open_image
from cudalock.model.artifacts import package_artifact
from cudalock.model.debs import DebId
from cudalock.model.lock import Lock, LockedRpm, LockedStage
from cudalock.model.nevra import Nevra
from cudalock.net.artifacts import fetch_artifact
from cudalock.net.client import Client
from cudalock.net.parallel import parallel_map
from cudalock.plumbing.words import counted
from cudalock.rpm.file.header import HeaderError, read_file_headers
from cudalock.rpm.file.rpmdb import DatabaseEntry, header_sha256
from cudalock.verify.image.alternatives import check_alternatives
from cudalock.verify.image.debs import compare_deb_files, installed_debs
from cudalock.verify.image.extras import extra_findings
from cudalock.verify.image.files import check_files
from cudalock.verify.image.labels import label_findings, labelled_stage
from cudalock.verify.image.wheels import check_wheels
from cudalock.verify.subject import Outcome, Subject, outcomes_of

_REBUILD = "rebuild the image from this lock; `hold = true` keeps later install lines from moving a package"


def check_images(subject: Subject) -> Iterator[Outcome]:
    """Compare each architecture that both the image and the stage have."""
    client, lock, options = subject.client, subject.lock, subject.options
    with named_source(client, options.image or "") as source:
        offered = offered_arches(client, source)

        def with_offered(stages: Sequence[LockedStage]) -> Sequence[LockedStage]:
            return [stage for stage in stages if stage.arch in offered] or stages[:1]

        def check(stage: LockedStage) -> list[Finding]:
            image = current_image(client, source, stage.arch)
            return check_image(client, subject.release.name, lock, stage, image, contents=options.contents)

        name = options.stage
        if not name and len(lock.manifest.stages) > 1:
            name = labelled_stage(lock, current_image(client, source, with_offered(subject.stages)[0].arch))
        for stage in with_offered(lock.select_arches(name, options.arch)):
            yield from outcomes_of(check, stage)


def check_image(
    client: Client, release: str, lock: Lock, stage: LockedStage, image: Image, *, contents: bool
) -> list[Finding]:
    """The differences between an image and a stage."""
    with open_image(client, image) as files:
        entries = installed_rpms(files) or []
        present: Mapping[Nevra, Sequence[str]] = {one.package.nevra: one.package.files for one in entries}
        if _has_debs(lock, stage):
            present = installed_debs(files)
        findings = list(_compare_packages(lock, stage, set(present)))
        if contents:
            findings += _compare_headers(client, lock, stage, entries)
            debs = (deb for deb in lock.installed_debs(stage) if deb.nevra in present)
            locked = [package_artifact(lock.repo_of(deb, stage.arch), deb) for deb in debs]
            findings += compare_deb_files(client, files, locked, present)
            findings += check_alternatives(files, present)
        owned = {path.lstrip("/") for paths in present.values() for path in paths}
        findings += check_wheels(client, lock, stage, files, owned, contents=contents)
        findings += check_files(client, lock, stage, files)
    differs = has_errors(lock.manifest.judged(findings, stage.name, stage.arch))
    labelled = label_findings(client, release, lock, stage, image, has_differences=differs)
    summary = _summary(lock, stage, f"{image.name} ({image.manifest.digest})", contents=contents)
    return lock.manifest.judged([*labelled, *findings, summary], stage.name, stage.arch)


def _has_debs(lock: Lock, stage: LockedStage) -> bool:
    """A release with wheels alone, and no distribution, may have bases of either kind."""
    return lock.manifest.has_debs or any(isinstance(one, DebId) for one in lock.lineage(stage)[0].base)


def _compare_packages(lock: Lock, stage: LockedStage, present: set[Nevra]) -> Iterator[Finding]:
    expected = lock.installed_nevras(stage)
    code, noun = ("image-deb", "deb") if _has_debs(lock, stage) else ("image-rpm", "RPM")
    if expected and not present:
        message = f"the image has no {noun}s, and the lock has {len(expected)}"
        yield Finding(f"{code}-missing", "error", message, "check --image and --stage")
        return
    locked = {one.nevra for one in lock.installed_packages(stage)}
    others: dict[str, list[Nevra]] = defaultdict(list)
    for nevra in sorted(present - expected):
        others[nevra.name].append(nevra)
    for nevra in sorted(expected - present):
        whose = "the lock" if nevra in locked else "the locked base image"
        if not (rivals := others[nevra.name]):
            message = f"the image lacks {nevra}, which {whose} has"
            yield Finding(f"{code}-missing", "error", message, _REBUILD, package=nevra.name)
            continue
        rivals.remove(rival := min(rivals, key=lambda other: other.arch != nevra.arch))
        message = f"the image has {rival}, and {whose} has {nevra}"
        yield Finding(f"{code}-differs", "error", message, _REBUILD, package=nevra.name)
    extra = sorted(nevra for rivals in others.values() for nevra in rivals)
    yield from extra_findings(lock, stage, f"{code}-extra", noun, {str(one): one.name for one in extra})


def _compare_headers(
    client: Client, lock: Lock, stage: LockedStage, entries: Sequence[DatabaseEntry]
) -> Iterator[Finding]:
    def locked_digest(rpm: LockedRpm) -> str:
        with fetch_artifact(client, package_artifact(lock.repo_of(rpm, stage.arch), rpm)).open("rb") as file:
            try:
                return header_sha256(read_file_headers(file).main)
            except HeaderError as error:
                raise InputError(f"cannot read the locked file of {rpm.nevra}: {error}") from None

    installed = {entry.package.nevra: entry.header_sha256 for entry in entries}
    rpms = [rpm for rpm in lock.installed_rpms(stage) if rpm.nevra in installed]
    for rpm, expected in zip(rpms, parallel_map(locked_digest, rpms), strict=True):
        if installed[rpm.nevra] != expected:
            yield Finding(
                "image-rpm-contents",
                "error",
                f"the image's {rpm.nevra} is another build than the locked file",
                "rebuild the image with the script from `cudalock emit`, which checks each file",
                (f"locked header sha256 {expected}", f"installed header sha256 {installed[rpm.nevra]}"),
                package=rpm.name,
            )


def _summary(lock: Lock, stage: LockedStage, image: str, *, contents: bool) -> Finding:
    rpms, wheels = len(lock.installed_nevras(stage)), len(lock.installed_wheels(stage))
    noun, part = ("deb", "debs' files") if _has_debs(lock, stage) else ("RPM", "RPM headers")
    message = f"compared the versions of {counted(rpms, noun)} and {counted(wheels, 'wheel')} with {image}"
    if not contents:
        hint = f"only versions were compared; --contents also compares {part} and wheels' files"
        return Finding("image-compared", "note", message, hint)
    if noun == "deb":
        compared = "also compared: the files of the locked debs and wheels, and the links of alternatives"
        skipped = "not compared: debs' configuration files, and the files of the base image's debs"
        return Finding("image-compared", "note", message, details=(compared, skipped))
    details = (
        "also compared: the header digests of the locked RPMs, and the files of the locked wheels",
        "not compared: the headers of the base image's RPMs, and the files that RPMs installed",
    )
    return Finding("image-compared", "note", message, "`rpm -Va` in the image checks RPMs' files", details)
