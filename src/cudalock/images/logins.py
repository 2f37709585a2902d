"""Registry logins, where `docker login` and `podman login` leave them."""

import base64
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cudalock.errors import InputError
from cudalock.images.documents import field, parse_json
from cudalock.images.reference import DOCKER_HUB, DOCKER_HUB_HOSTS
from cudalock.plumbing.files import home_path, read_text, shown
from cudalock.plumbing.progress import Progress

MAX_HELPER_SECONDS = 60

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_OAUTH_KEYS = ("/access-token", "/refresh-token")
_TOKEN_USER = "<token>"


@dataclass(frozen=True, slots=True, repr=False)
class Login:
    user: str
    secret: str

    @property
    def is_refresh_token(self) -> bool:
        return self.user == _TOKEN_USER


def stored_login(host: str, repository: str, progress: Progress) -> Login | None:
    """The login from the first file that has one."""
    host = _normal_key(host)
    for path in _auth_files():
        if (config := parse_json((read_text(path).strip() or "{}").encode(), dict)) is None:
            raise InputError(f"{shown(path)} is not a JSON object", hint="correct it, or log in again")
        helper = field(_by_key(config, "credHelpers"), host, str) or field(config, "credsStore", str)
        login = _from_helper(helper, host, progress) if helper else None
        if login := login or _from_file(_by_key(config, "auths"), f"{host}/{repository}", path):
            return login
    return None


def _auth_files() -> Iterator[Path]:
    def folder(variable: str, default: str) -> Path:
        return home_path(os.environ.get(variable) or default)

    paths = (
        folder("REGISTRY_AUTH_FILE", os.devnull),
        folder("DOCKER_CONFIG", "~/.docker") / "config.json",
        folder("XDG_RUNTIME_DIR", os.devnull) / "containers/auth.json",
        folder("XDG_CONFIG_HOME", "~/.config") / "containers/auth.json",
    )
    return (path for path in paths if os.access(path, os.R_OK) and path.is_file())


def _normal_key(key: str) -> str:
    """An auth file's key as `host`, or podman's `host/namespace`. The path of a URL key means nothing."""
    _, is_url, rest = key.partition("://")
    host, slash, path = (rest.partition("/")[0] if is_url else key).rstrip("/").partition("/")
    return (DOCKER_HUB if host.lower() in DOCKER_HUB_HOSTS else host.lower()) + slash + path


def _by_key(config: dict[str, Any], section: str) -> dict[str, Any]:
    """The section by host. As in Docker, the exact key beats other spellings of its host."""
    entries = field(config, section, dict)
    # A web login to Docker Hub leaves its OAuth tokens below the Hub's key. No registry may be sent those.
    keys = [key for key in entries if not key.rstrip("/").endswith(_OAUTH_KEYS) or "://" not in key]
    keys.sort(key=lambda key: (key == _DOCKER_HUB_KEY, key == _normal_key(key)))
    return {_normal_key(key): entries[key] for key in keys}


def _from_file(auths: dict[str, Any], name: str, path: Path) -> Login | None:
    while name and name not in auths:
        name = name.rpartition("/")[0]
    entry = auths.get(name)
    if token := field(entry, "identitytoken", str):
        return Login(_TOKEN_USER, token)
    try:
        user, _, password = base64.b64decode(field(entry, "auth", str)).decode().partition(":")
    except ValueError:
        raise InputError(f"{shown(path)}: the login for {name} is not base64", hint="log in again") from None
    user, password = user or field(entry, "username", str), password or field(entry, "password", str)
    return Login(user, password) if password else None


def _from_helper(helper: str, host: str, progress: Progress) -> Login | None:
    """The helper's login, or None if it fails, so public images still work. Its output may hold secrets."""
    if not re.fullmatch(r"[\w.-]+", helper):
        raise InputError(
            f"{helper!r} is not the name of a credential helper", hint="correct Docker's config.json"
        )
    program = f"docker-credential-{helper}"
    server = _DOCKER_HUB_KEY if host == DOCKER_HUB else host
    try:
        done = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=MAX_HELPER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        progress.say(f"not using {program}: {getattr(error, 'strerror', 'it timed out')}")
        return None
    answer = parse_json(done.stdout, dict)
    if done.returncode == 0 and (secret := field(answer, "Secret", str)):
        return Login(field(answer, "Username", str), secret)
    if answer is None and b"credentials not found" not in done.stdout:
        progress.say(f"not using {program}: it gave no login for {host} (exit status {done.returncode})")
    return None
