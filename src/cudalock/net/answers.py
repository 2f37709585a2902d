"""Telling what a server has really sent, whatever its status says."""

import re
from collections.abc import Mapping

from cudalock.errors import UnavailableError
from cudalock.plumbing.words import human_size

_HTML = re.compile(
    rb"\s*(<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*<(!doctype html|html|head|body|meta|script|title)\b",
    re.IGNORECASE | re.DOTALL,
)


def looks_like_html(data: bytes) -> bool:
    return _HTML.match(data.removeprefix(b"\xef\xbb\xbf")) is not None


def content_range(headers: Mapping[str, str]) -> re.Match[str] | None:
    """The parsed Content-Range header. Its groups are the first byte, the last byte and the file's size."""
    return re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("Content-Range", ""))


def is_framed(headers: Mapping[str, str]) -> bool:
    return "Content-Length" in headers or "Transfer-Encoding" in headers


def is_a_message(headers: Mapping[str, str], location: str) -> bool:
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


def refuse_web_page(data: bytes, described: str) -> None:
    if looks_like_html(data):
        raise web_page_error(described)


def too_large_error(described: str, limit: int) -> UnavailableError:
    return UnavailableError(f"{described} is over {human_size(limit)}", code="too-large")
