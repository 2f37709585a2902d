"""Whether a lock is stale or damaged, as every command that acts on one reports it. No network is used."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudalock.errors import CudalockError, RefusedError, UnavailableError
from cudalock.findings import Finding, has_errors
from cudalock.model.consistency import inconsistencies
from cudalock.model.lock import Lock
from cudalock.model.manifest import Manifest, Stage
from cudalock.model.manifest_differences import manifest_differences
from cudalock.model.repo_differences import repo_differences
from cudalock.net.settings import Settings
from cudalock.plumbing.files import shown
from cudalock.plumbing.words import abridged
from cudalock.release import Release
from cudalock.wheels.input_checks import check_inputs

MAX_LINES = 20


def lock_findings(release: Release, lock: Lock, manifest: Manifest | None) -> Iterator[Finding]:
    """How the lock differs from its manifest, from itself and from its preset."""
    path, resolve = shown(release.lock_path), _resolve_hint(release)
    if manifest and manifest != lock.manifest:
        differences = tuple(manifest_differences(lock.manifest, manifest))
        yield Finding("stale-lock", "error", f"{path} doesn't match its manifest", resolve, differences)
    elif lock.is_of_an_image or _is_only_imported(lock):
        yield Finding("stale-lock", "error", f"{path} has only imported pins, and no signing keys", resolve)
    yield from damage_findings(path, lock, resolve)
    if corrections := tuple(str(one) for one in repo_differences(lock) if one.is_from_preset):
        message = f"the preset {lock.manifest.target.distro} has changed since {path} was written"
        hint = f"the lock still installs from what it records; to follow the preset, {resolve}"
        yield Finding("preset-changed", "warning", message, hint, corrections)


def _is_only_imported(lock: Lock) -> bool:
    """Whether `init` took the lock from Konflux's. Nothing asks for its RPMs yet, and it has no keys."""
    rpms = [rpm for stage in lock.stages for rpm in stage.rpms]
    asks_nothing = all(stage == Stage(name) for name, stage in lock.manifest.stages.items())
    return bool(rpms) and asks_nothing


def damage_findings(label: str, lock: Lock, hint: str) -> Iterator[Finding]:
    if problems := inconsistencies(lock):
        details = abridged(problems, MAX_LINES)
        yield Finding("lock-inconsistent", "error", f"{label} contradicts itself", hint, details)


def database_findings(release: Release, lock: Lock, settings: Settings) -> Iterator[Finding]:
    if not lock.has_copied_databases:
        return
    from cudalock.images.base import changed_databases
    from cudalock.net.client import Client

    if lines := changed_databases(Client(settings, release.folder), lock):
        message = f"{shown(release.lock_path)} doesn't match its rpm database"
        yield Finding("stale-lock", "error", message, _resolve_hint(release), tuple(lines))


def lock_to_emit(release: Release, settings: Settings) -> tuple[Lock, list[Finding]]:
    """The lock and its warnings. A stale or edited one is refused: what comes of it would look current."""
    lock, manifest = release.read_lock(), _manifest_of(release)
    found = _state(release, lock, manifest, settings)
    if manifest and not has_errors(found):
        found += _against_requirements_files(manifest, lock, release.folder, settings)
    if has_errors(found):
        raise RefusedError.of(found)
    return lock, found


def _against_requirements_files(
    manifest: Manifest, lock: Lock, folder: Path, settings: Settings
) -> list[Finding]:
    """The errors of hashes and indexes that the files have gained, which a lock's `[input]` doesn't hold."""
    try:
        found = check_inputs(manifest, lock, folder, replace(settings, offline=True))
    except UnavailableError as error:  # a hash other than sha256 takes the file itself
        message = "the hashes in the requirements files were not checked; `verify` checks them"
        return [Finding("not-checked", "note", message, details=(str(error),))]
    return [finding for finding in found if finding.severity == "error"]


def lock_warnings(release: Release, lock: Lock, settings: Settings) -> list[Finding]:
    """The same findings as warnings, for a command whose answer is about the lock as it is."""
    try:
        found = _state(release, lock, _manifest_of(release), settings)
    except CudalockError as error:
        message = f"whether {shown(release.lock_path)} is current could not be checked"
        unchecked = Finding("stale-lock", "warning", message, error.findings[0].hint, (str(error),))
        found = [unchecked, *lock_findings(release, lock, None)]
    return [replace(finding, severity="warning") for finding in found]


def _manifest_of(release: Release) -> Manifest | None:
    """None where a lock was handed on alone."""
    return release.read_manifest() if release.manifest_path.exists() else None


def _state(release: Release, lock: Lock, manifest: Manifest | None, settings: Settings) -> list[Finding]:
    if manifest is None:
        return list(lock_findings(release, lock, None))
    return [*database_findings(release, lock, settings), *lock_findings(release, lock, manifest)]


def _resolve_hint(release: Release) -> str:
    return f"run `cudalock resolve {release.name}`"
