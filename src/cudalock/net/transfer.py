"""Completing one partial download from one URL."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cudalock.net.answers import content_range, is_a_message, is_framed, too_large_error, web_page_error
from cudalock.net.cache import Cache
from cudalock.net.failures import PassingFault, StatusError
from cudalock.net.transport import Transport
from cudalock.plumbing.urls import file_name

MAX_FILE_BYTES = 64 << 30


class Received(NamedTuple):
    resumed: bool = False
    is_whole: bool = True  # known from the length that HTTP gave, or from the listed size


@dataclass(slots=True)
class Transfer:
    transport: Transport
    cache: Cache
    url: str
    partial: Path
    size: int | None
    headers: Mapping[str, str]
    advance: Callable[[int], None]
    _furthest: int = 0

    def complete(self) -> Received:
        return self.transport.retrying(self.url, self._attempt)

    def _attempt(self) -> Received:
        try:
            return self._append()
        except PassingFault as fault:
            have = self._have()
            fault.progressed, self._furthest = have > self._furthest, max(have, self._furthest)
            raise

    def _have(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _append(self) -> Received:
        have = self._have()
        wanted = {"Range": f"bytes={have}-"} if have else {}
        try:
            with self.transport.open(self.url, {**self.headers, **wanted}) as response:
                span = content_range(response.headers)
                if response.status_code != 206:
                    have = 0
                elif not span or int(span[1]) != have:
                    self.partial.unlink(missing_ok=True)
                    raise PassingFault("the server sent another range than was asked for")
                with self.partial.open("ab" if have else "wb") as file:
                    for chunk in self.transport.chunks(response, decode=False):
                        file.write(chunk)
                        self.advance(len(chunk))
                        self._check_limit(file.tell())
                self._check_body(response.headers)
                return Received(have > 0, self.size is not None or is_framed(response.headers))
        except StatusError as error:
            if not have or error.status not in (416, 501):
                raise
            self.partial.unlink()
            return self._append()

    def _check_limit(self, received: int) -> None:
        # Allow more than the listed size: a re-signed file is longer, and we want to report its hash.
        limit = MAX_FILE_BYTES if self.size is None else 2 * self.size + (1 << 20)
        if received > limit:
            self.partial.unlink()
            raise too_large_error(self.transport.describe(self.url), limit)

    def _check_body(self, headers: Mapping[str, str]) -> None:
        received, size = self._have(), self.size
        if not received and size != 0:
            raise PassingFault("the answer is empty")
        if headers.get("Content-Encoding") in ("gzip", "x-gzip"):
            if received != size:  # else it is a .gz file, which some servers label as an encoding
                self._decode_in_place()
        elif size not in (None, received) and not content_range(headers) and is_a_message(headers, self.url):
            self.partial.unlink()
            raise web_page_error(self.transport.describe(self.url))
        elif received < _promised(headers, size):
            raise PassingFault("the answer was cut off")

    def _decode_in_place(self) -> None:
        import gzip

        with self.cache.scratch() as folder:
            try:
                with gzip.open(self.partial) as source, (folder / "decoded").open("w+b") as decoded:
                    while chunk := source.read(1 << 20):
                        decoded.write(chunk)
                        self._check_limit(decoded.tell())
                    decoded.seek(0)
                    if file_name(self.url).endswith(".gz") and decoded.read(2) != b"\x1f\x8b":
                        return
            except (gzip.BadGzipFile, EOFError, zlib.error):
                self.partial.unlink()
                raise PassingFault("the answer's gzip encoding is damaged") from None
            (folder / "decoded").replace(self.partial)


def _promised(headers: Mapping[str, str], size: int | None) -> int:
    """The size that the download must reach, or 0 where HTTP itself would notice a cut-off."""
    if span := content_range(headers):
        return int(span[3])
    return 0 if is_framed(headers) else size or 0
