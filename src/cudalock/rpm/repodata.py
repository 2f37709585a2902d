"""Fetching one publication of a repository's metadata, each file checked against repomd.xml."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import CudalockError, RefusedError, UnavailableError
from cudalock.lock import LockedKey
from cudalock.manifest import Repo
from cudalock.net.client import Client, looks_like_html, most_telling, web_page_error
from cudalock.net.compression import decompressed_chunks
from cudalock.net.failures import MismatchError, MissingError, PassingFault
from cudalock.rpm.keys import signature_problem
from cudalock.rpm.repomd import REPOMD, MirrorList, Record, bad_metadata, parse_mirror_list, parse_repomd
from cudalock.urls import join

MAX_REPOMD_BYTES = 4 << 20
MAX_DOCUMENT_BYTES = 512 << 20  # modules, groups and advisories, which are held in memory
MAX_MIRRORS = 8
PUBLICATION_ATTEMPTS = 3

_AFRESH = {"Cache-Control": "no-cache"}


class TornPublicationError(UnavailableError):
    """repomd.xml and a file that it names belong to different publications."""

    default_code = "bad-metadata"


@dataclass(frozen=True, slots=True)
class RepoData:
    client: Client
    repo: Repo
    baseurl: str  # where this publication was found
    repomd: bytes
    records: Mapping[str, Record]

    def name(self, kind: str) -> str:
        return self.client.describe(join(self.baseurl, self.records[kind].href))

    def file(self, kind: str) -> Path:
        """A metadata file as published, in the cache."""
        record = self.records[kind]
        try:
            return self.client.download([join(self.baseurl, record.href)], record.checksum, record.size)
        except (MissingError, MismatchError) as error:
            problem = "is gone" if isinstance(error, MissingError) else "has another checksum"
            raise TornPublicationError(
                f"the repomd.xml of {self.repo.id} names {self.name(kind)}, which {problem}",
                hint="the repository is probably being published; try again in a few minutes",
            ) from None

    def document(self, kind: str) -> bytes:
        """A metadata file's content, decompressed."""
        return b"".join(decompressed_chunks(self.file(kind), self.name(kind), MAX_DOCUMENT_BYTES))

    def cache_key(self, *kinds: str) -> str:
        return " ".join(":".join(self.records[kind].checksum) for kind in kinds)


def fetch_repodata(
    client: Client, repo: Repo, kinds: Sequence[str] = ("primary",), keys: Sequence[LockedKey] = ()
) -> RepoData:
    """The current publication, with those of its files of `kinds` in the cache."""
    return fetch_and_read(client, repo, lambda data: [data.file(k) for k in kinds if k in data.records], keys)


def fetch_and_read(
    client: Client, repo: Repo, prepare: Callable[[RepoData], object], keys: Sequence[LockedKey]
) -> RepoData:
    """The current publication. `prepare` reads the files that are needed, so a torn one can be retried.

    The base URL comes first, and mirrors only if it fails. `keys` serve `repo_gpgcheck`.
    """
    failures: list[CudalockError] = []
    for baseurl, mirror_list in _places(client, repo, failures):
        try:
            return _consistent_publication(client, repo, baseurl, mirror_list, prepare, keys)
        except UnavailableError as error:
            failures.append(error)
    raise most_telling(failures)


def _places(client: Client, repo: Repo, failures: list[CudalockError]) -> Iterator[tuple[str, MirrorList]]:
    yield repo.baseurl, MirrorList(())
    for url in filter(None, (repo.metalink, repo.mirrorlist)):
        try:
            page = client.get(url, limit=MAX_REPOMD_BYTES, remember=True)
            mirror_list = parse_mirror_list(page.body, client.describe(url))
        except UnavailableError as error:
            failures.append(error)
        else:
            yield from ((baseurl, mirror_list) for baseurl in mirror_list.baseurls[:MAX_MIRRORS])


def _consistent_publication(
    client: Client,
    repo: Repo,
    baseurl: str,
    mirror_list: MirrorList,
    prepare: Callable[[RepoData], object],
    keys: Sequence[LockedKey],
) -> RepoData:
    url = join(baseurl, REPOMD)
    attempts = 0

    def attempt() -> RepoData:
        nonlocal attempts
        attempts += 1
        try:
            repomd = client.get(url, _AFRESH, limit=MAX_REPOMD_BYTES, remember=True).body
            data = RepoData(client, repo, baseurl, repomd, parse_repomd(repomd, client.describe(url)))
            if not mirror_list.accepts(repomd):
                raise bad_metadata(client.describe(url), "is not the one that the metalink names")
            if repo.repo_gpgcheck:
                _check_signature(client, repo, url, repomd, keys)
            prepare(data)
        except (TornPublicationError, RefusedError) as error:  # a signature may lag behind its repomd.xml
            if attempts >= min(PUBLICATION_ATTEMPTS, client.transport.retries + 1):
                raise
            raise PassingFault(str(error)) from None
        return data

    return client.transport.retrying(url, attempt)


def _check_signature(client: Client, repo: Repo, url: str, repomd: bytes, keys: Sequence[LockedKey]) -> None:
    try:
        signature = client.get(url + ".asc", _AFRESH, limit=MAX_REPOMD_BYTES, remember=True).body
    except MissingError:
        problem: str | None = "there is no repomd.xml.asc"
    else:
        if looks_like_html(signature):
            raise web_page_error(client.describe(url + ".asc"))
        problem = signature_problem(repomd, signature, keys)
    if problem:
        raise RefusedError(
            f"the metadata of {repo.id} is not signed by its key",
            details=[f"{client.describe(url)}: {problem}"],
            hint=f"check gpgkey under [repos.{repo.id}]; set repo_gpgcheck = false if it signs only packages",
            code="metadata-signature",
        )
