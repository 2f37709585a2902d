"""The checks that download nothing: the lock against its manifest, itself and CUDA's rules."""

from collections.abc import Iterator

from cudalock.cuda.coherence import check_coherence
from cudalock.elf.platforms import runs_on_note
from cudalock.findings import Finding
from cudalock.model.consistency import inconsistencies
from cudalock.model.manifest_format import manifest_differences
from cudalock.plumbing.files import shown
from cudalock.verify.subject import Subject
from cudalock.wheels.input_checks import check_inputs


def check_documents(subject: Subject) -> Iterator[Finding]:
    release, lock, manifest = subject.release, subject.lock, subject.manifest
    path, resolve = shown(release.lock_path), f"run `cudalock resolve {release.name}`"
    if manifest is None:
        message = f"{shown(release.manifest_path)} is missing, so whether the lock is current was not checked"
        yield Finding("no-manifest", "warning", message, "the lock's [input] table is a copy of it")
    elif manifest != lock.manifest:
        differences = tuple(manifest_differences(lock.manifest, manifest))
        yield Finding("stale-lock", "error", f"{path} doesn't match its manifest", resolve, differences)
    if problems := inconsistencies(lock):
        yield Finding("lock-inconsistent", "error", f"{path} contradicts itself", resolve, tuple(problems))
    yield from check_inputs(manifest, lock, release.folder) if manifest == lock.manifest and manifest else ()


def check_databases(subject: Subject) -> Iterator[Finding]:
    from cudalock.images.base import changed_databases

    if lines := changed_databases(subject.client, subject.lock):
        message = f"{shown(subject.release.lock_path)} doesn't match its rpm database"
        hint = f"run `cudalock resolve {subject.release.name}`"
        yield Finding("stale-lock", "error", message, hint, tuple(lines))


def check_cuda(subject: Subject) -> list[Finding]:
    chosen = {(stage.name, stage.arch) for stage in subject.with_ancestors}
    return [finding for finding in check_coherence(subject.lock) if (finding.stage, finding.arch) in chosen]


def say_what_is_covered(subject: Subject) -> Iterator[Finding]:
    if subject.settings.offline or subject.options.image:
        option = "--offline" if subject.settings.offline else "--image"
        yield Finding(
            "not-checked", "note", f"{option}: whether the files are still upstream was not checked"
        )
    # --contents says where the code runs by reading it. Otherwise only the target's glibc can tell.
    if (subject.options.image or not subject.options.contents) and (note := runs_on_note(subject.lock)):
        yield note
