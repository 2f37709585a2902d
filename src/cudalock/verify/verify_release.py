"""Verifying one release: every check that was asked for, with all findings at once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cudalock.cuda.coherence import check_coherence
from cudalock.elf.platforms import runs_on_note
from cudalock.errors import CudalockError, InputError, RefusedError, UnavailableError
from cudalock.findings import Finding, has_errors
from cudalock.model.consistency import inconsistencies
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.manifest import Manifest
from cudalock.model.manifest_format import manifest_differences
from cudalock.net.settings import Settings
from cudalock.plumbing.files import shown
from cudalock.plumbing.words import counted
from cudalock.release import Release
from cudalock.verify.blocks import check_blocks


@dataclass(frozen=True, slots=True)
class VerifyOptions:
    contents: bool = False
    image: str | None = None
    stage: str | None = None
    arch: str | None = None
    dockerfiles: tuple[Path, ...] = ()  # whose marked blocks are checked


@dataclass(slots=True)
class Verification:
    findings: list[Finding] = field(default_factory=list)
    statuses: set[int] = field(default_factory=set)

    def run(self, check: Callable[[], Iterable[Finding]]) -> None:
        """An error that ends one check doesn't end the others."""
        try:
            self.add(check())
        except CudalockError as error:
            self.add_error(error)

    def add(self, findings: Iterable[Finding]) -> None:
        self.findings += (found := list(findings))
        if has_errors(found):
            self.statuses.add(RefusedError.exit_status)

    def add_error(self, error: CudalockError) -> None:
        self.findings += error.findings
        self.statuses.add(error.exit_status)

    def exit_status(self, *, strict: bool = False) -> int:
        """A definite no comes before a question that stayed open."""
        order = (InputError.exit_status, RefusedError.exit_status, UnavailableError.exit_status)
        failed = next((status for status in order if status in self.statuses), 0)
        return failed or int(has_errors(self.findings, strict=strict))


def verify_release(
    release: Release, options: VerifyOptions | None = None, settings: Settings | None = None
) -> Verification:
    result = Verification()
    result.run(
        partial(_verify, result, release, options or VerifyOptions(), settings or Settings.from_environment())
    )
    result.findings = [  # most checks see only the lock, which doesn't know its name
        replace(finding, release=release.name, hint=finding.hint.replace(" RELEASE ", f" {release.name} "))
        for finding in result.findings
    ]
    return result


def _verify(
    result: Verification, release: Release, options: VerifyOptions, settings: Settings
) -> list[Finding]:
    if release.manifest_path.exists() and not release.lock_path.exists():
        release.read_manifest()
        message = f"{shown(release.manifest_path)} has no lock"
        return [Finding("no-lock", "error", message, f"run `cudalock resolve {release.name}`")]
    lock = release.read_lock()
    stages = lock.select(options.stage, options.arch)
    manifest = release.read_manifest() if release.manifest_path.exists() else None
    result.add(_check_documents(release, lock, manifest))
    if lock.has_copied_databases:
        result.run(partial(_check_databases, release, lock, settings))
    chosen = {(stage.name, stage.arch) for selected in stages for stage in lock.lineage(selected)}
    result.add(finding for finding in check_coherence(lock) if (finding.stage, finding.arch) in chosen)
    for dockerfile in options.dockerfiles:
        result.run(partial(check_blocks, release, lock, dockerfile))
    if not settings.offline or options.contents or options.image:
        _check_files(result, release, lock, manifest or lock.manifest, options, settings)
    if settings.offline:
        result.add(
            [
                Finding(
                    "not-checked", "note", "--offline: whether the files are still upstream was not checked"
                )
            ]
        )
    return [] if options.contents and not options.image else list(filter(None, [runs_on_note(lock)]))


def _check_documents(release: Release, lock: Lock, manifest: Manifest | None) -> Iterator[Finding]:
    path, resolve = shown(release.lock_path), f"run `cudalock resolve {release.name}`"
    if manifest is None:
        message = f"{shown(release.manifest_path)} is missing, so whether the lock is current was not checked"
        yield Finding("no-manifest", "warning", message, "the lock's [input] table holds what it said")
    elif manifest != lock.manifest:
        differences = tuple(manifest_differences(lock.manifest, manifest))
        yield Finding("stale-lock", "error", f"{path} doesn't match its manifest", resolve, differences)
    if problems := inconsistencies(lock):
        yield Finding("lock-inconsistent", "error", f"{path} contradicts itself", resolve, tuple(problems))


def _check_databases(release: Release, lock: Lock, settings: Settings) -> Iterator[Finding]:
    from cudalock.images.base import changed_databases
    from cudalock.net.client import Client

    if lines := changed_databases(Client(settings, release.folder), lock):
        message = f"{shown(release.lock_path)} doesn't match its rpm database"
        yield Finding("stale-lock", "error", message, f"run `cudalock resolve {release.name}`", tuple(lines))


def _check_files(
    result: Verification,
    release: Release,
    lock: Lock,
    manifest: Manifest,
    options: VerifyOptions,
    settings: Settings,
) -> None:
    from cudalock.net.client import Client

    client = Client(settings, release.folder, manifest.tls_settings())
    stages = lock.select(options.stage, options.arch)
    if options.image:
        from cudalock.verify.image.check import check_image, image_arches

        candidates = lock.select_arches(options.stage, options.arch)
        arches = image_arches(client, options.image) if len(candidates) > 1 else ()
        for stage in [stage for stage in candidates if stage.arch in arches] or candidates[:1]:
            result.run(partial(check_image, client, lock, stage, options.image, contents=options.contents))
        message = "--image: whether the files are still upstream was not checked"
        result.add([] if settings.offline else [Finding("not-checked", "note", message)])
        return
    if not settings.offline:
        from cudalock.verify.upstream import check_upstream

        installed = list(dict.fromkeys(link for stage in stages for link in lock.lineage(stage)))
        findings, faults = check_upstream(client, lock, installed)
        result.add([*findings, *([] if options.contents or faults else [_compared_note(installed)])])
        for fault in faults:
            result.add_error(fault)
    if options.contents:
        from cudalock.verify.contents.check import check_contents

        result.run(partial(check_contents, client, lock, stages, tuple(result.findings)))


def _compared_note(stages: Iterable[LockedStage]) -> Finding:
    hashes = {
        sha
        for s in stages
        for sha in (*(rpm.sha256 for rpm in s.rpms), *(wheel.sha256 for wheel in s.wheels))
    }
    message = f"compared {counted(len(hashes), 'file')} with upstream's listed hashes and served sizes"
    return Finding(
        "not-checked", "note", message, "--contents also checks their bytes, signatures and libraries"
    )
