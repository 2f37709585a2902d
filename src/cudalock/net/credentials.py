"""Logins, from the environment and netrc. Each belongs to one host."""

import netrc
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cudalock.errors import InputError


class Credentials:
    def __init__(self) -> None:
        self._logins = _from_netrc() | _from_environment()

    def login(self, url: str, *, redirected: bool) -> tuple[str, str] | None:
        """netrc's `default` entry is for hosts that the user named, never for one that a server names."""
        parts = urlsplit(url)
        if parts.username is not None:
            return unquote(parts.username), unquote(parts.password or "")
        hosts = (parts.netloc.lower(), parts.hostname or "", *(() if redirected else ("default",)))
        return next((self._logins[host] for host in hosts if host in self._logins), None)


def _from_environment() -> dict[str, tuple[str, str]]:
    logins = {}
    for entry in os.environ.get("CUDALOCK_CREDENTIALS", "").split():
        host, _, login = entry.partition("=")
        user, colon, password = login.partition(":")
        if not colon:
            raise InputError("CUDALOCK_CREDENTIALS is not a list of HOST=USER:PASSWORD")
        logins[host.lower()] = (user, password)
    return logins


def _from_netrc() -> dict[str, tuple[str, str]]:
    path = Path(os.environ.get("NETRC") or "~/.netrc").expanduser()
    try:
        hosts = netrc.netrc(path).hosts
    except OSError:
        return {}
    except (netrc.NetrcParseError, UnicodeError):
        # The parser's own message quotes the word it stopped at, which may be a password.
        raise InputError(
            f"{path} is not a netrc file", hint="write `machine HOST login USER password SECRET`, as UTF-8"
        ) from None
    return {host.lower(): (user, password) for host, (user, _, password) in hosts.items()}
