"""`--mirror FROM=TO`: URL prefixes that are fetched from somewhere else."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cudalock.errors import InputError, UnavailableError
from cudalock.findings import hide_token, redact, without_login
from cudalock.plumbing.tokens import lacks_token, pair_for, tokens_in_pair
from cudalock.plumbing.urls import (
    UNESCAPED_LOGIN_HINT,
    absolute,
    has_unescaped_login,
    is_remote,
    is_url,
    problem_with,
)


@dataclass(frozen=True, slots=True)
class Mirrors:
    pairs: tuple[tuple[str, str], ...] = ()

    def __repr__(self) -> str:
        return redact(f"Mirrors({self.pairs})")

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        pairs = {}
        for text in texts:
            origin, _, mirror = text.partition("=")
            if not is_url(origin) or problem_with(origin) or problem_with(without_login(mirror)):
                raise InputError(
                    "a mirror is not FROM=TO, with a URL before the sign and a URL or folder after it",
                    hint="write it like https://developer.download.nvidia.com=https://mirror.example/nvidia",
                )
            if has_unescaped_login(mirror):
                message = f"the user or password in the mirror of {origin} has characters that a URL can't"
                raise InputError(message, hint=UNESCAPED_LOGIN_HINT)
            pairs[origin.rstrip("/")] = absolute(mirror, Path()).rstrip("/")
        for pair in pairs.items():
            for token in tokens_in_pair(*pair):
                hide_token(token)
        return cls(tuple(pairs.items()))

    def to_ask(self, url: str) -> str:
        """As `apply`, for a request. Without its token, a server would only say that it has no such file."""
        target = self.apply(url)
        if is_remote(target) and lacks_token(target):
            raise UnavailableError(f"{url} needs its token; set {pair_for(url)}", code="network")
        return target

    def apply(self, url: str) -> str:
        """The URL to fetch in place of `url`: its mirror, or else `url` itself."""
        return _swap_prefix(url, self.pairs)

    def canonical(self, url: str, source: str) -> str:
        """The URL that a lock records for a link that was found under `source`, a URL of the manifest.

        A link into a mirror is mapped back, unless the manifest itself names a place in that mirror.
        """
        public = without_login(url) if is_remote(url) else url
        pairs = [(without_login(mirror), origin) for origin, mirror in self.pairs]
        if self.apply(source) == source:
            pairs = [pair for pair in pairs if _swap_prefix(source, [pair]) == source]
        # Where two origins share a mirror, the one that `source` was fetched through comes first.
        pairs.sort(key=lambda pair: _swap_prefix(source, [pair[::-1]]) == source)
        return _swap_prefix(public, pairs)


def _swap_prefix(url: str, pairs: Iterable[tuple[str, str]]) -> str:
    # A prefix ends at a path boundary, so that host.example doesn't cover host.example.org.
    for old, new in sorted(pairs, key=lambda pair: -len(pair[0])):
        if url.startswith(old) and url[len(old) : len(old) + 1] in ("", "/", "?"):
            return new + url[len(old) :]
    return url
