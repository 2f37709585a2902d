"""Resolving a release: deciding whether there is work, and writing the lock."""

from dataclasses import dataclass

from cudalock.cuda.coherence import check_coherence
from cudalock.errors import RefusedError
from cudalock.findings import Finding, has_errors
from cudalock.model.consistency import inconsistencies
from cudalock.model.lock import Lock
from cudalock.model.lock_format import dump_lock
from cudalock.model.manifest import Manifest
from cudalock.net.settings import Settings
from cudalock.plumbing.files import write_atomically
from cudalock.release import Release
from cudalock.resolve.options import ResolveOptions
from cudalock.wheels.input_checks import check_inputs


@dataclass(frozen=True, slots=True)
class Resolution:
    lock: Lock
    old: Lock | None
    findings: tuple[Finding, ...]

    @property
    def changed(self) -> bool:
        return self.lock is not self.old and self.lock != self.old


def resolve_lock(
    release: Release, manifest: Manifest, old: Lock | None, options: ResolveOptions, settings: Settings
) -> Resolution:
    """The lock for a manifest, unwritten. A current lock is kept, offline, unless options free a pin."""
    if old and not options.asks_for_change and _is_current(release, manifest, old, settings):
        if has_errors(findings := check_coherence(old)):
            raise RefusedError.of(findings)
        # Another file of the same version may have a hash that a requirements file lists.
        if not has_errors(findings := [*findings, *check_inputs(manifest, old, release.folder)]):
            return Resolution(old, old, tuple(findings))
    from cudalock.net.client import Client
    from cudalock.resolve.assembly import assemble

    client = Client(settings, release.folder, manifest.tls_settings())
    lock, findings = assemble(client, release.name, manifest, old, options)
    if has_errors(findings := [*findings, *check_inputs(manifest, lock, release.folder)]):
        raise RefusedError.of(findings)
    return Resolution(lock, old, tuple(findings))


def _is_current(release: Release, manifest: Manifest, lock: Lock, settings: Settings) -> bool:
    if lock.manifest != manifest or inconsistencies(lock):
        return False
    if not lock.has_copied_databases:
        return True
    from cudalock.images.base import changed_databases
    from cudalock.net.client import Client

    return not changed_databases(Client(settings, release.folder), lock)


def resolve_release(
    release: Release,
    options: ResolveOptions | None = None,
    settings: Settings | None = None,
    *,
    dry_run: bool = False,
) -> Resolution:
    """Bring a release's lock up to date with its manifest."""
    manifest = release.read_manifest()
    old = release.read_lock() if release.lock_path.exists() else None
    resolution = resolve_lock(
        release, manifest, old, options or ResolveOptions(), settings or Settings.from_environment()
    )
    if resolution.changed and not dry_run:
        write_atomically(release.lock_path, dump_lock(resolution.lock))
    return resolution
