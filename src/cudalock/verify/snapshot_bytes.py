"""Whether a snapshot holds the locked bytes. A build that is given a snapshot looks nowhere else.

Each file is read from the snapshot itself: an intact copy in the cache or at the origin proves nothing.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cudalock.errors import UnavailableError
from cudalock.findings import Finding
from cudalock.images.documents import ImageManifest, hex_of, parse_manifest
from cudalock.images.layout import INDEX_FILE, blob_path, snapshot_image
from cudalock.model import places
from cudalock.model.artifacts import own_artifacts
from cudalock.model.lock import LockedStage
from cudalock.net.cache import file_digest
from cudalock.net.client import Client
from cudalock.net.failures import MissingError
from cudalock.net.parallel import parallel_map
from cudalock.plumbing.urls import file_name, join
from cudalock.plumbing.words import counted
from cudalock.rpm.repo.repomd import parse_repomd
from cudalock.verify.contents.packages import as_details
from cudalock.verify.subject import Subject


@dataclass(frozen=True, slots=True, order=True)
class _Saved:
    location: str
    sha256: str


def check_snapshot_bytes(subject: Subject) -> Iterator[Finding]:
    client, snapshot = subject.client, subject.settings.snapshot or ""
    if subject.settings.offline and not client.local_path(snapshot):
        yield Finding("not-checked", "note", "--offline: the snapshot's own bytes were not checked")
        return
    with client.progress.task("checking the snapshot's bytes"):
        files = sorted({*_files(subject, snapshot), *_repo_metadata(subject, snapshot)})
        hashes = dict(zip(files, parallel_map(lambda file: _sha256(client, file), files), strict=True))
        digests = {stage.digest for stage in subject.with_ancestors if stage.image}
        blobs = [blob for digest in sorted(digests) for blob in _image_blobs(client, snapshot, digest)]
        hashes |= zip(blobs, parallel_map(lambda blob: _sha256(client, blob), blobs), strict=True)
    again = f"run `cudalock snapshot {subject.release.name} DIR{' --images' if blobs else ''}` again"
    if damaged := [file for file, found in hashes.items() if found not in (None, file.sha256)]:
        message = f"the snapshot has other bytes than were locked in {counted(len(damaged), 'file')}"
        details = as_details(client.describe(file.location) for file in damaged)
        yield Finding("snapshot-damaged", "error", message, f"{again}, which replaces them", details)
    if lacking := [file_name(file.location) for file, found in hashes.items() if found is None]:
        yield lacking_finding(subject.release.name, lacking)


def lacking_finding(release: str, names: Sequence[str], how: str = "") -> Finding:
    message = f"the snapshot lacks {counted(len(names), 'locked file')}{how}"
    hint = f"check its location, or run `cudalock snapshot {release} DIR` again"
    return Finding("snapshot-incomplete", "warning", message, hint, as_details(sorted(names)))


def _files(subject: Subject, snapshot: str) -> Iterator[_Saved]:
    for stage in subject.with_ancestors:
        yield from (_Saved(a.in_snapshot(snapshot), a.sha256) for a in own_artifacts(subject.lock, stage))
        for repo in (subject.lock.repo_of(rpm, stage.arch) for rpm in stage.rpms if rpm.module):
            if repo.modulemd:
                yield _Saved(places.snapshot_modules(snapshot, repo), places.modules_sha256(repo))
        yield from _unlinked_copies(subject, snapshot, stage)


def _repo_metadata(subject: Subject, snapshot: str) -> Iterator[_Saved]:
    """The keys and repodata that dnf reads. A snapshot that was taken of another release has none."""
    client, lock = subject.client, subject.lock
    for repo in {lock.repo_of(rpm, stage.arch) for stage in subject.with_ancestors for rpm in stage.rpms}:
        url = places.snapshot_repo(snapshot, subject.release.name, repo.id, repo.arch)
        repomd = join(url, "repodata/repomd.xml")
        try:
            data = client.get(repomd).body
        except MissingError:
            continue
        for key in repo.keys:
            yield _Saved(
                places.snapshot_key(url, key.fingerprint), hashlib.sha256(key.text.encode()).hexdigest()
            )
        try:
            records = parse_repomd(data, client.describe(repomd)).values()
        except UnavailableError:
            yield _Saved(repomd, sha256="")  # no file has this hash, so it is named as damaged
        else:
            yield from (_Saved(join(url, record.href), record.checksum.value) for record in records)


def _unlinked_copies(subject: Subject, snapshot: str, stage: LockedStage) -> Iterator[_Saved]:
    """The RPMs of a local snapshot's dnf repositories that a copy has made files of their own."""
    for rpm in stage.rpms:
        location = join(places.snapshot_repo(snapshot, subject.release.name, rpm.repo, stage.arch), rpm.path)
        copy = subject.client.local_path(location)
        stored = subject.client.local_path(places.snapshot_file(snapshot, rpm.sha256, rpm.nevra.file_name))
        if copy and stored and copy.is_file() and stored.is_file() and not copy.samefile(stored):
            yield _Saved(location, rpm.sha256)


def _image_blobs(client: Client, snapshot: str, digest: str) -> list[_Saved]:
    """The image's manifest and, if that is intact, the blobs that it names. Empty if it was not saved."""
    layout = snapshot_image(snapshot, digest)
    try:
        client.size(join(layout, INDEX_FILE))
    except MissingError:
        return []
    digests = [digest]
    own = _Saved(join(layout, blob_path(digest)), hex_of(digest))
    if _sha256(client, own) == own.sha256:
        manifest = parse_manifest(client.get(own.location).body, client.describe(own.location))
        if isinstance(manifest, ImageManifest):
            digests += (blob.digest for blob in (manifest.config, *manifest.layers))
    return [_Saved(join(layout, blob_path(one)), hex_of(one)) for one in dict.fromkeys(digests)]


def _sha256(client: Client, file: _Saved) -> str | None:
    """The hash of what is there, or None if nothing is. A download stays in the cache for the next check."""
    if path := client.local_path(file.location):
        return file_digest(path) if path.is_file() else None
    try:
        return client.download([file.location]).name
    except MissingError:
        return None
