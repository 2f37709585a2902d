"""Tokens in a URL's path. A manifest and a lock have `***` there, and a mirror pair gives the token."""

import re

from cudalock.errors import InputError
from cudalock.findings import TOKEN_MARK, with_masked_path, without_login

_URL = re.compile(r"https?://[^\s\"'#]+", re.IGNORECASE)


def lacks_token(url: str) -> bool:
    return f"/{TOKEN_MARK}" in url


def pair_for(url: str) -> str:
    """The setting that gives the token of a URL with `***`, as a hint shows it."""
    start = url.partition(TOKEN_MARK)[0]
    return f"CUDALOCK_MIRRORS='{start}{TOKEN_MARK}={start}TOKEN'"


def tokens_in_pair(origin: str, mirror: str) -> tuple[str, ...]:
    """What a mirror has in place of each `***` of its origin, if the two differ in nothing else."""
    pattern = re.escape(origin).replace(re.escape(TOKEN_MARK), "([^/]+)")
    match = re.fullmatch(pattern, without_login(mirror))
    return match.groups() if match else ()


def refuse_tokens(lock_text: str) -> None:
    """Raise InputError if a URL of a new lock has a token that the user gave, or one of a known shape."""
    for url in _URL.findall(lock_text):
        masked = with_masked_path(url)
        if masked != url:
            raise InputError(
                f"{masked} has a token where this shows {TOKEN_MARK}, and a lock can't hold that",
                hint=f"write {TOKEN_MARK} there if the manifest has this URL, and set {pair_for(masked)}",
            )
