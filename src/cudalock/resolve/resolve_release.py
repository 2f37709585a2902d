"""Resolving a release: deciding whether there is work, and writing the lock."""

from dataclasses import dataclass, replace

from cudalock.cuda.coherence import check_coherence
from cudalock.errors import RefusedError
from cudalock.findings import Finding, has_errors
from cudalock.model.lock import Lock
from cudalock.model.lock_format import dump_lock, read_merged_lock
from cudalock.model.manifest import Manifest
from cudalock.model.repo_differences import repo_differences
from cudalock.net.settings import Settings
from cudalock.plumbing.files import shown, write_atomically
from cudalock.plumbing.tokens import refuse_tokens
from cudalock.release import Release
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.unchecked import exit_status, stops_the_lock
from cudalock.verify.lock_state import damage_findings, database_findings, lock_findings
from cudalock.wheels.input_checks import check_inputs


@dataclass(frozen=True, slots=True)
class Resolution:
    lock: Lock
    old: Lock | None
    findings: tuple[Finding, ...]
    is_mended: bool = False  # the old lock was damaged or had no checksums, so it is written anew

    @property
    def changed(self) -> bool:
        return self.is_mended or (self.lock is not self.old and self.lock != self.old)

    def exit_status(self) -> int:
        """Not 0 if `security` left a fix out, or found no advisories. The other fixes are in the lock."""
        return exit_status(self.findings)


def resolve_lock(
    release: Release, manifest: Manifest, old: Lock | None, options: ResolveOptions, settings: Settings
) -> Resolution:
    """The lock for a manifest, unwritten. A current lock is kept, offline, unless options free a pin."""
    if old and old.is_of_an_image:
        return _from_image(release, manifest, old, options, settings)
    damage = list(damage_findings(shown(release.lock_path), old, "")) if old else []
    is_doubted = old is not None and (bool(damage) or not old.has_checksums)
    if old and not is_doubted and not options.asks_for_change:
        kept = _kept_as_it_is(release, manifest, old, settings)
        if kept:
            return kept
    from cudalock.net.client import Client
    from cudalock.resolve.assembly import assemble

    client = Client(settings, release.folder, manifest.tls_settings())
    options = replace(options, recheck=options.recheck or is_doubted)
    lock, findings = assemble(client, release.name, manifest, old, options)
    if stops_the_lock(findings := [*findings, *check_inputs(manifest, lock, release.folder, settings)]):
        raise RefusedError.of(findings)
    message = f"{shown(release.lock_path)} was merged or edited, so it was solved again from its pins"
    findings += (replace(finding, severity="note", message=message) for finding in damage)
    return Resolution(lock, old, tuple(findings), is_mended=is_doubted)


def _from_image(
    release: Release, manifest: Manifest, first: Lock, options: ResolveOptions, settings: Settings
) -> Resolution:
    from cudalock.net.client import Client
    from cudalock.resolve.imported.assembly import assemble_imported

    client = Client(settings, release.folder, manifest.tls_settings())
    lock, findings = assemble_imported(client, release.name, manifest, first, options)
    if stops_the_lock(findings := [*findings, *check_inputs(manifest, lock, release.folder, settings)]):
        raise RefusedError.of(findings)
    return Resolution(lock, None, tuple(findings))


def _kept_as_it_is(release: Release, manifest: Manifest, lock: Lock, settings: Settings) -> Resolution | None:
    """The old lock with its findings, or None if it must be solved again."""
    if not _is_current(release, manifest, lock, settings):
        return None
    findings = [*check_coherence(lock), *lock_findings(release, lock, None)]
    if has_errors(findings):
        raise RefusedError.of(findings)
    findings += check_inputs(manifest, lock, release.folder, settings)
    if has_errors(
        findings
    ):  # another file of the same version may have a hash that a requirements file lists
        return None
    return Resolution(lock, lock, tuple(findings))


def _is_current(release: Release, manifest: Manifest, lock: Lock, settings: Settings) -> bool:
    if lock.manifest != manifest or (repo_differences(lock) and not settings.offline):
        return False
    return not any(database_findings(release, lock, settings))


def resolve_release(
    release: Release,
    options: ResolveOptions | None = None,
    settings: Settings | None = None,
    *,
    dry_run: bool = False,
) -> Resolution:
    """Bring a release's lock up to date with its manifest."""
    manifest = release.read_manifest()
    old = read_merged_lock(release.lock_path) if release.lock_path.exists() else None
    resolution = resolve_lock(
        release, manifest, old, options or ResolveOptions(), settings or Settings.from_environment()
    )
    if resolution.changed:
        text = dump_lock(resolution.lock)
        refuse_tokens(text)
        if not dry_run:
            write_atomically(release.lock_path, text)
    return resolution
