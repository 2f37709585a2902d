"""What an upgrade would move, what it would leave behind, and which advisories it would fix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cudalock.errors import RefusedError
from cudalock.findings import Finding
from cudalock.model.lock import Lock
from cudalock.model.manifest import Manifest, Repo
from cudalock.model.severity import urgency
from cudalock.net.client import Client
from cudalock.net.keys import fetch_keys, trusted_keys
from cudalock.net.parallel import parallel_map
from cudalock.net.settings import Settings
from cudalock.release import Release
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.resolve_release import Resolution, resolve_lock
from cudalock.resolve.unchecked import nothing_checked, silent_repos
from cudalock.review.advisories import OpenAdvisory, Secured, gate, open_advisories
from cudalock.review.diff import LockDiff, diff_locks
from cudalock.review.held_back import HeldBack, held_back_rpms, held_back_wheels
from cudalock.review.outdated_debs import deb_news
from cudalock.rpm.repo.repodata import RepoData, fetch_repodata
from cudalock.rpm.repo.updateinfo import security_advisories
from cudalock.rpm.solve.catalog import Catalog
from cudalock.verify.lock_state import lock_warnings


@dataclass(frozen=True, slots=True)
class Outdated:
    moves: LockDiff
    held_back: tuple[HeldBack, ...]
    advisories: tuple[OpenAdvisory, ...]  # the most severe first
    findings: tuple[Finding, ...]
    security_fails: bool


def find_outdated(release: Release, settings: Settings, fail_on: str = "") -> Outdated:
    """The result of trying an upgrade. It writes nothing but the cache. `fail_on` is a severity."""
    manifest, lock = release.read_manifest(), release.read_lock()
    findings = lock_warnings(release, lock, settings)
    if settings.offline:
        findings.append(
            Finding("from-cache", "note", "offline, so this is as of the last run with a network")
        )
    upgraded: Lock | None = None
    try:
        resolution = _upgraded(release, manifest, lock, settings)
    except RefusedError as refusal:
        message = "an upgrade would fail, so only the advisories were checked"
        failures = [*refusal.findings, Finding("upgrade-fails", "error", message)]
        # The gate's status is about advisories alone.
        findings += (
            replace(f, severity="warning") if fail_on and f.severity == "error" else f for f in failures
        )
    else:
        upgraded = resolution.lock
        findings += (f for f in resolution.findings if f.severity != "note" and f.code != "short-lived")
    client = Client(settings, release.folder, manifest.tls_settings())
    held_back: list[HeldBack] = []
    advisories: list[OpenAdvisory] = []
    unchecked: list[Finding] = []
    for arch in (arch for arch in lock.manifest.target.arch if arch in manifest.target.arch):
        names = {nevra.name for stage in lock.select(arch=arch) for nevra in lock.installed_nevras(stage)}
        if manifest.has_debs and names:
            news = deb_news(client, manifest, lock, upgraded, arch)
            held_back += news.held_back
            advisories += news.advisories
            unchecked += dict.fromkeys(news.unchecked)
            continue
        with client.progress.task(f"reading the advisories for {arch}"):
            wanted = manifest.repos_for(arch) if names else ()
            repos = parallel_map(partial(_fetch, client, lock, arch), wanted)
            known = security_advisories(repos)
        if repos:
            catalog = Catalog(arch, repos)
            advisories += open_advisories(lock, catalog, known)
            unchecked += silent_repos(manifest, catalog, names)
            held_back += held_back_rpms(upgraded, catalog) if upgraded else ()
        elif names:
            unchecked.append(nothing_checked(manifest, has_rpms=True))
    if fail_on and not any(map(lock.installed_nevras, lock.stages)):
        unchecked.append(nothing_checked(manifest, has_rpms=False))
    findings += (one if fail_on else replace(one, severity="note", hint="") for one in unchecked)
    held_back += held_back_wheels(client, upgraded) if upgraded else ()
    if any(stage.wheels for stage in lock.stages):
        hint = "give `cudalock emit cyclonedx` to a scanner"
        findings.append(Finding("no-advisories", "note", "wheels were not checked for advisories", hint))
    is_fixable = any(one.fixable for one in advisories)
    secured = _secured(release, manifest, lock, settings) if is_fixable else Secured()
    ordered = _with_remedies(advisories, upgraded, secured.lock)
    # A security pocket rates nothing, so each fix may be grave.
    level = "any" if manifest.has_debs else fail_on
    findings += gate(release.name, secured, lock, ordered, level) if fail_on else ()
    moves = diff_locks(lock, upgraded or lock)
    return Outdated(moves, tuple(held_back), tuple(ordered), tuple(findings), secured.is_refused)


def _upgraded(release: Release, manifest: Manifest, lock: Lock, settings: Settings) -> Resolution:
    """A URL that serves other bytes now is a move with a warning, so that it hides no other move."""
    by_url = {file.name for stage in lock.stages for file in stage.files}
    by_url |= {repo.nevra.name for repo in lock.repos if repo.nevra}
    named: dict[str, Finding] = {}
    while True:
        options = ResolveOptions(upgrade=True, upgrade_packages=tuple(named))
        try:
            resolution = resolve_lock(release, manifest, lock, options, settings)
        except RefusedError as refusal:
            republished = (one for one in refusal.findings if one.code == "republished")
            new = {one.package: one for one in republished if one.package in by_url.difference(named)}
            if not new:
                raise
            named |= new
        else:
            warnings = (replace(one, severity="warning") for one in named.values())
            return replace(resolution, findings=(*resolution.findings, *warnings))


def _secured(release: Release, manifest: Manifest, lock: Lock, settings: Settings) -> Secured:
    for flags, replaces in (("--security", False), ("--security --replace-missing", True)):
        options = ResolveOptions(security="any", replace_missing=replaces)
        try:
            resolution = resolve_lock(release, manifest, lock, options, settings)
        except RefusedError as refusal:
            errors = [one for one in refusal.findings if one.severity == "error"]
        else:
            return Secured(resolution.lock, flags, resolution.findings)
    # An open advisory alone stops no lock, so it goes last.
    return Secured(findings=sorted(errors, key=lambda one: one.code == "open-advisory"))


def _fetch(client: Client, lock: Lock, arch: str, repo: Repo) -> RepoData:
    locked = lock.find_repo(repo.id, arch)
    keys = locked.keys if locked else ()
    if repo.repo_gpgcheck and (repo.fingerprints or not keys):
        keys = trusted_keys(repo, fetch_keys(client, repo.gpgkey))
    return fetch_repodata(client, repo, ("updateinfo",), keys)


def _with_remedies(
    advisories: Sequence[OpenAdvisory], upgraded: Lock | None, secured: Lock | None
) -> list[OpenAdvisory]:
    """The advisories with what would fix each, the most severe first."""
    ordered = sorted(dict.fromkeys(advisories), key=lambda one: (urgency(one.severity), one.id, one.package))
    return [
        replace(one, fixed_by_upgrade=one.is_fixed_in(upgraded), fixed_by_security=one.is_fixed_in(secured))
        for one in ordered
    ]
