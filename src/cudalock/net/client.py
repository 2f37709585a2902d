"""Fetching pages and files, from URLs and paths alike."""

import json
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from cudalock.errors import CudalockError, UnavailableError
from cudalock.files import shown
from cudalock.findings import redact
from cudalock.manifest import Tls
from cudalock.net.cache import Cache, file_digest
from cudalock.net.failures import MismatchError, MissingError, PassingFault, StatusError
from cudalock.net.settings import Settings
from cudalock.net.transport import Transport
from cudalock.progress import human_size
from cudalock.urls import absolute, file_name, is_remote, to_path

T = TypeVar("T")

MAX_PAGE_BYTES = 128 << 20
MAX_FILE_BYTES = 64 << 30

_HTML = re.compile(
    rb"\s*(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*<(!doctype html|html|head|body|meta|script|title)\b",
    re.IGNORECASE | re.DOTALL,
)
_CUT_OFF_OR_WRONG = "the answer has no stated length, and was cut off or is not the file"
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")


class Checksum(NamedTuple):
    algorithm: str  # hashlib's name
    value: str


@dataclass(frozen=True, slots=True)
class Page:
    url: str  # where it was found, after mirrors and redirects
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    is_framed: bool = True  # or else HTTP couldn't tell if it was cut off


class _Transfer(NamedTuple):
    resumed: bool = False
    is_whole: bool = True  # by HTTP's framing or by its listed size


def looks_like_html(data: bytes) -> bool:
    return _HTML.match(data.removeprefix(b"\xef\xbb\xbf")) is not None


class Client:
    """Safe to share between threads. Relative locations start from `folder`."""

    def __init__(
        self, settings: Settings, folder: Path = Path(), tls: Iterable[tuple[str, Tls]] = ()
    ) -> None:
        self.settings, self.folder, self.progress = settings, folder, settings.progress
        self.cache = Cache(settings.cache_dir)
        self.transport = Transport(settings, folder, tls)

    def describe(self, location: str) -> str:
        path = self.local_path(location)
        return shown(path) if path else self.transport.describe(location)

    def local_path(self, location: str) -> Path | None:
        """The file that `location` names, unless it is fetched over the network."""
        url = self.settings.mirrors.apply(absolute(location, self.folder))
        return None if is_remote(url) else to_path(url)

    def get(
        self, location: str, headers: Mapping[str, str] | None = None, *, limit: int = MAX_PAGE_BYTES
    ) -> Page:
        """A small file, always fetched afresh."""
        return self.read(location, lambda page: page, headers, limit=limit)

    def read(
        self,
        location: str,
        parse: Callable[[Page], T],
        headers: Mapping[str, str] | None = None,
        *,
        limit: int = MAX_PAGE_BYTES,
        remember: bool = False,
    ) -> T:
        """Get a small file and parse it. With `remember`, one that parses is kept for `--offline`."""
        if path := self.local_path(location):
            with self._local(path).open("rb") as file:
                return parse(Page(path.as_uri(), self._bounded([file.read(limit + 1)], limit, location)))
        key = redact(location)
        if self.settings.offline and (kept := self.cache.named("page", key)):
            head, _, body = kept.read_bytes().partition(b"\n")
            url, content_type = json.loads(head)
            return parse(Page(url, body, {"content-type": content_type}))

        def attempt() -> tuple[Page, T]:
            with self.transport.open(location, {"Accept-Encoding": "gzip", **(headers or {})}) as response:
                body = self._bounded(self.transport.chunks(response, decode=True), limit, location)
            received = {name.lower(): value for name, value in response.headers.items()}
            page = Page(response.url, body, received, _is_framed(response.headers))
            try:
                return page, parse(page)
            except UnavailableError:
                if page.is_framed:
                    raise
                raise PassingFault(_CUT_OFF_OR_WRONG) from None

        page, parsed = self.transport.retrying(location, attempt)
        if remember:
            head = json.dumps([page.url.partition("?")[0], page.headers.get("content-type", "")]).encode()
            self.cache.name("page", key, head + b"\n" + page.body)
        return parsed

    def size(self, location: str) -> int | None:
        """A file's size, if the server tells it. Raises MissingError where there is no file."""
        if path := self.local_path(location):
            return self._local(path).stat().st_size

        def attempt(method: str, headers: Mapping[str, str]) -> int | None:
            with self.transport.open(location, headers, method) as response:
                if _is_a_message(response.headers, location):
                    raise self._web_page(location)
                if span := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "")):
                    return int(span[3])
                length = response.headers.get("Content-Length", "")
                if length == "0" or response.status_code == 204:
                    if method == "HEAD":  # some servers give every HEAD that length
                        return 0
                    raise PassingFault("the answer is empty")
                return (
                    int(length) if length.isdecimal() and "Content-Encoding" not in response.headers else None
                )

        try:
            if (size := self.transport.retrying(location, lambda: attempt("HEAD", {}))) != 0:
                return size
        except MissingError:
            raise
        except StatusError:  # object stores sign a URL for GET alone
            pass
        return self.transport.retrying(location, lambda: attempt("GET", {"Range": "bytes=0-0"}))

    def read_range(self, location: str, start: int, stop: int) -> bytes | None:
        """Those bytes of a remote file, or None where the server doesn't serve ranges."""

        def attempt() -> bytes | None:
            with self.transport.open(location, {"Range": f"bytes={start}-{stop - 1}"}) as response:
                span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                if (
                    response.status_code != 206
                    or not span
                    or (int(span[1]), int(span[2]) + 1) != (start, stop)
                ):
                    return None
                data = self._bounded(self.transport.chunks(response, decode=False), stop - start, location)
                if len(data) < stop - start:
                    raise PassingFault("the answer was cut off")
                return data

        try:
            return self.transport.retrying(location, attempt)
        except StatusError as error:
            if error.status in (400, 416, 501):
                return None
            raise

    def cached(self, checksum: Checksum) -> Path | None:
        if checksum.algorithm == "sha256":
            return self.cache.get(checksum.value)
        return self.cache.named("checksum", ":".join(checksum))

    def download(
        self,
        places: Sequence[str],
        checksum: Checksum | None = None,
        size: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Path:
        """A file in the cache, named by its sha256, from the first place that has the right bytes.

        MissingError means that every place said so, and MismatchError that none had a fault.
        """
        if checksum and (path := self.cached(checksum)):
            return path
        failures: list[CudalockError] = []
        with self.cache.resumable(":".join(checksum) if checksum else places[0]) as partial:
            if checksum and (path := self.cached(checksum)):  # another run got there first
                return path
            for place in places:
                try:
                    return self._download(place, partial, checksum, size, headers or {})
                except (UnavailableError, MismatchError) as error:
                    failures.append(error)
        raise most_telling(failures)

    def _download(
        self,
        place: str,
        partial: Path,
        checksum: Checksum | None,
        size: int | None,
        headers: Mapping[str, str],
    ) -> Path:
        if not checksum:
            partial.unlink(missing_ok=True)  # nothing could prove that old bytes belong to this file
        transfer = self._transfer(place, partial, size, headers)
        actual = file_digest(partial, checksum.algorithm if checksum else "sha256")
        if checksum and actual != checksum.value and (transfer.resumed or not transfer.is_whole):
            partial.unlink()
            transfer = self._transfer(place, partial, size, headers)
            actual = file_digest(partial, checksum.algorithm)
        if checksum and actual == checksum.value:
            if checksum.algorithm == "sha256":
                return self.cache.adopt(partial, actual)
            return self.cache.name("checksum", ":".join(checksum), self.cache.adopt(partial))
        with partial.open("rb") as file:
            is_page = looks_like_html(file.read(1024))
        if not checksum and not is_page:
            return self.cache.adopt(partial, actual)
        partial.unlink()
        if is_page or not checksum:
            raise self._web_page(place)
        if not transfer.is_whole:
            raise UnavailableError(
                f"cannot fetch {self.describe(place)}: {_CUT_OFF_OR_WRONG}", code="network"
            )
        error = MismatchError(
            f"{self.describe(place)} is not the expected file",
            details=[
                f"expected {checksum.algorithm} {checksum.value}",
                f"received {checksum.algorithm} {actual}",
            ],
        )
        error.actual = actual
        raise error

    def _transfer(self, place: str, partial: Path, size: int | None, headers: Mapping[str, str]) -> _Transfer:
        """Complete `partial`."""
        if path := self.local_path(place):
            shutil.copyfile(self._local(path), partial)
            return _Transfer()
        furthest = 0

        def attempt(advance: Callable[[int], None]) -> _Transfer:
            nonlocal furthest
            try:
                return self._append(place, partial, size, headers, advance)
            except PassingFault as fault:
                have = partial.stat().st_size if partial.exists() else 0
                fault.progressed, furthest = have > furthest, max(have, furthest)
                raise

        with self.progress.task(f"downloading {file_name(place)}", size) as advance:
            return self.transport.retrying(place, lambda: attempt(advance))

    def _append(
        self,
        place: str,
        partial: Path,
        size: int | None,
        headers: Mapping[str, str],
        advance: Callable[[int], None],
    ) -> _Transfer:
        have = partial.stat().st_size if partial.exists() else 0
        wanted = {"Range": f"bytes={have}-"} if have else {}
        try:
            with self.transport.open(place, {**headers, **wanted}) as response:
                span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                if response.status_code != 206:
                    have = 0
                elif not span or int(span[1]) != have:
                    partial.unlink(missing_ok=True)
                    raise PassingFault("the server sent another range than was asked for")
                # A re-signed file is a little longer, and its hash is worth telling.
                limit = MAX_FILE_BYTES if size is None else 2 * size + (1 << 20)
                with partial.open("ab" if have else "wb") as file:
                    for chunk in self.transport.chunks(response, decode=False):
                        file.write(chunk)
                        advance(len(chunk))
                        if file.tell() > limit:
                            partial.unlink()
                            raise self._too_large(place, limit)
                    received = file.tell()
                if not received and size != 0:
                    raise PassingFault("the answer is empty")
                if response.headers.get("Content-Encoding") in ("gzip", "x-gzip"):
                    if received != size:  # else it is a .gz file, which some servers label as an encoding
                        self._decode_in_place(partial, place, limit)
                elif size not in (None, received) and not span and _is_a_message(response.headers, place):
                    partial.unlink()
                    raise self._web_page(place)
                elif received < _promised(response.headers, size):
                    raise PassingFault("the answer was cut off")
                return _Transfer(have > 0, size is not None or _is_framed(response.headers))
        except StatusError as error:
            if not have or error.status not in (416, 501):
                raise
            partial.unlink()
            return self._append(place, partial, size, headers, advance)

    def _decode_in_place(self, partial: Path, place: str, limit: int) -> None:
        import gzip

        with self.cache.scratch() as folder:
            try:
                with gzip.open(partial) as source, (folder / "decoded").open("w+b") as decoded:
                    while chunk := source.read(1 << 20):
                        decoded.write(chunk)
                        if decoded.tell() > limit:
                            raise self._too_large(place, limit)
                    decoded.seek(0)
                    if file_name(place).endswith(".gz") and decoded.read(2) != b"\x1f\x8b":
                        return
            except (gzip.BadGzipFile, EOFError, zlib.error):
                partial.unlink()
                raise PassingFault("the answer's gzip encoding is damaged") from None
            (folder / "decoded").replace(partial)

    def _local(self, path: Path) -> Path:
        if not path.is_file():
            raise MissingError(f"{shown(path)} does not exist", hint="check the path")
        return path

    def _bounded(self, chunks: Iterable[bytes], limit: int, location: str) -> bytes:
        data = bytearray()
        for chunk in chunks:
            data += chunk
            if len(data) > limit:
                raise self._too_large(location, limit)
        return bytes(data)

    def _too_large(self, location: str, limit: int) -> UnavailableError:
        return UnavailableError(f"{self.describe(location)} is over {human_size(limit)}", code="too-large")

    def _web_page(self, location: str) -> UnavailableError:
        return web_page_error(self.describe(location))


def _promised(headers: Mapping[str, str], size: int | None) -> int:
    """The size that a file must reach, where HTTP's own framing can't tell that it was cut off."""
    if span := _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "")):
        return int(span[3])
    return 0 if _is_framed(headers) else size or 0


def _is_framed(headers: Mapping[str, str]) -> bool:
    return "Content-Length" in headers or "Transfer-Encoding" in headers


def _is_a_message(headers: Mapping[str, str], location: str) -> bool:
    """Whether a server or a proxy says something, such as "log in", in place of sending the file."""
    kind = headers.get("Content-Type", "")
    is_json = kind.startswith("application/json") and not location.endswith(".json")
    return is_json or kind.startswith("text/html")


def web_page_error(described: str) -> UnavailableError:
    return UnavailableError(
        f"{described} answered with a web page in place of the file",
        hint="a proxy or the server may want a login: give one in ~/.netrc or CUDALOCK_CREDENTIALS",
        code="network",
    )


def most_telling(failures: Sequence[CudalockError]) -> CudalockError:
    """One error for all the places that were tried. A fault comes first, since it leaves the answer open."""
    chosen = min(
        failures, key=lambda error: (isinstance(error, MissingError), isinstance(error, MismatchError))
    )
    if others := [str(error) for error in failures if error is not chosen]:
        finding = chosen.findings[0]
        chosen.findings = (replace(finding, details=(*finding.details, *others)),)
    return chosen
