"""Whether a lock is stale or damaged, as every command that acts on one reports it. No network is used."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudalock.errors import CudalockError
from cudalock.findings import Finding
from cudalock.model.consistency import inconsistencies
from cudalock.model.lock import Lock
from cudalock.model.manifest import Manifest
from cudalock.model.manifest_format import manifest_differences
from cudalock.model.repo_differences import repo_differences
from cudalock.net.settings import Settings
from cudalock.plumbing.files import shown
from cudalock.plumbing.words import abridged
from cudalock.release import Release

MAX_LINES = 20


def lock_findings(release: Release, lock: Lock, manifest: Manifest | None) -> Iterator[Finding]:
    """How the lock differs from its manifest, from itself and from its preset."""
    path, resolve = shown(release.lock_path), _resolve_hint(release)
    if manifest and manifest != lock.manifest:
        differences = tuple(manifest_differences(lock.manifest, manifest))
        hint = resolve
        if unchecked := _unchecked_repos(lock, manifest):
            hint += f"; until then, no signature is checked on the RPMs from {', '.join(unchecked)}"
        yield Finding("stale-lock", "error", f"{path} doesn't match its manifest", hint, differences)
    yield from damage_findings(path, lock, resolve)
    if corrections := tuple(str(one) for one in repo_differences(lock) if one.is_from_preset):
        message = f"the preset {lock.manifest.target.distro} has changed since {path} was written"
        hint = f"the lock still installs from what it records; to follow the preset, {resolve}"
        yield Finding("preset-changed", "warning", message, hint, corrections)


def _unchecked_repos(lock: Lock, manifest: Manifest) -> list[str]:
    """The repositories that have signature checks in the manifest alone, as after an import from Konflux."""
    wanted = {repo.id for arch in manifest.target.arch for repo in manifest.repos_for(arch) if repo.gpgcheck}
    return sorted(wanted & {repo.id for repo in lock.repos if not repo.gpgcheck})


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


def lock_warnings(release: Release, lock: Lock, settings: Settings) -> list[Finding]:
    """The same findings as warnings, for a command that can go on with the lock as it is."""
    found: list[Finding] = []
    manifest = None
    try:
        if release.manifest_path.exists():  # a lock may be handed on alone
            manifest = release.read_manifest()
            found += database_findings(release, lock, settings)
    except CudalockError as error:
        message = f"whether {shown(release.lock_path)} is current could not be checked"
        found.append(Finding("stale-lock", "warning", message, error.findings[0].hint, (str(error),)))
    found += lock_findings(release, lock, manifest)
    return [replace(finding, severity="warning") for finding in found]


def unchecked_merge_note(release: Release, hint: str, reasons: Sequence[str] = ()) -> Finding:
    message = f"{shown(release.lock_path)} has no checksums, so a bad merge could not be ruled out"
    return Finding("not-checked", "note", message, hint, abridged(list(dict.fromkeys(reasons)), MAX_LINES))


def _resolve_hint(release: Release) -> str:
    return f"run `cudalock resolve {release.name}`"
