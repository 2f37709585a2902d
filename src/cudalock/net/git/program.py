"""Running git in a scratch repository. It reads none of this machine's settings, and runs no hook."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from cudalock.errors import UnavailableError
from cudalock.findings import redact, without_login
from cudalock.net.client import Client
from cudalock.net.failures import MissingError, PassingFault
from cudalock.plumbing.urls import absolute, is_remote
from cudalock.plumbing.words import human_size

MAX_LISTING_BYTES = 256 << 20

_KEPT_VARIABLES = re.compile(r"PATH|TMPDIR|GIT_EXEC_PATH|(DY)?LD_LIBRARY_PATH|(?i:(https?|all|no)_proxy)")
_CONFIG = {
    "gc.auto": "0",
    "maintenance.auto": "false",
    "fetch.unpackLimit": "1",
    "protocol.version": "2",
    "index.version": "2",
    "tar.umask": "022",
}
# With these, `git archive` gives the files as a checkout has them.
_ATTRIBUTES = "* -export-ignore -export-subst -filter\n"
_LOGIN_HELPER = r"""!f() { printf 'username=%s\npassword=%s\n' "$LOGIN_USER" "$LOGIN_PASSWORD"; }; f"""

_NO_REPOSITORY = re.compile(r"repository .*not found|not appear to be a git repo|is this a git repo", re.I)
_NO_LOGIN = re.compile(r"could not read Username|Authentication failed|returned error: 40[13]")
_NO_TRUST = re.compile(r"certificate|dubious ownership|not supported or disabled|is disabled", re.I)
_PASSING = re.compile(r"unable to access|RPC failed|early EOF|unexpected disconnect|error reading section")


class Refusal(Exception):
    """The server was reached, and didn't give what was asked for."""


class Repository:
    """An empty repository in `folder`, to fetch from `url` into."""

    def __init__(self, client: Client, url: str, folder: Path, *, is_submodule: bool = False) -> None:
        self.client, self.url, self.folder = client, url, folder
        self._is_submodule = is_submodule
        if not shutil.which("git"):
            raise UnavailableError(f"reading {self} needs git", hint="install git 2.31 or later")
        for name in ("objects", "refs", "info"):
            (folder / name).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        (folder / "config").write_text("[core]\nbare = true\n")
        (folder / "info/attributes").write_text(_ATTRIBUTES)

    def __str__(self) -> str:
        return self.client.describe(self.url)

    def _environment(self, config: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}
        pairs = {**_CONFIG, **config}
        for number, (key, value) in enumerate(pairs.items()):
            kept |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        kept |= dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS"), "1")
        kept |= dict.fromkeys(("HOME", "GIT_DIR"), str(self.folder))
        return kept | {
            "GIT_CONFIG_COUNT": str(len(pairs)),
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
            **variables,
        }

    @contextmanager
    def stream(self, *arguments: str, given: bytes = b"") -> Iterator[IO[bytes]]:
        """The output of a command that needs no network. Raises Refusal if it fails."""
        with self._running(arguments, self._environment({}, {}), given) as output:
            yield output

    @contextmanager
    def _running(
        self, arguments: tuple[str, ...], env: Mapping[str, str], given: bytes
    ) -> Iterator[IO[bytes]]:
        with (
            tempfile.TemporaryFile(dir=self.folder) as stdin,
            tempfile.TemporaryFile(dir=self.folder) as stderr,
        ):
            stdin.write(given)
            stdin.seek(0)
            with subprocess.Popen(
                ["git", *arguments],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=env,
                cwd=self.folder,
            ) as process:
                assert process.stdout
                try:
                    yield process.stdout
                    process.stdout.read()
                except BaseException:
                    process.kill()
                    raise
            if process.returncode:
                stderr.seek(0)
                lines = stderr.read(1 << 16).decode(errors="replace").splitlines()
                raise Refusal(
                    redact("; ".join(line.strip() for line in lines if line.isprintable() and line))
                )

    def _bounded(self, output: IO[bytes]) -> str:
        data = output.read(MAX_LISTING_BYTES + 1)
        if len(data) > MAX_LISTING_BYTES:
            message = f"a listing of {self} is over {human_size(MAX_LISTING_BYTES)}"
            raise UnavailableError(message, code="too-large")
        return data.decode(errors="surrogateescape")

    def run(self, *arguments: str, given: bytes = b"") -> str:
        with self.stream(*arguments, given=given) as output:
            return self._bounded(output)

    def answer(self, *arguments: str) -> str:
        """The output of a command that fails where it has no answer."""
        try:
            return self.run(*arguments).strip()
        except Refusal:
            return ""

    def ask(self, *command: str, about: tuple[str, ...] = ()) -> str:
        """The output of `git COMMAND URL ABOUT`, with the mirrors, logins, TLS settings and retries."""
        location = absolute(self.url, self.client.folder)
        target = self.client.settings.mirrors.to_ask(location)
        if is_remote(target) and self.client.settings.offline:
            raise UnavailableError(
                f"{self} is not in the cache", hint="run without --offline", code="offline"
            )
        env = self._environment(*self._access(target))

        def attempt() -> str:
            self.client.progress.detail(f"git {command[0]} {redact(target)}")
            try:
                with self._running((*command, "--", without_login(target), *about), env, b"") as output:
                    return self._bounded(output)
            except Refusal as refusal:
                raise self._explained(refusal) from None

        return self.client.transport.retrying(location, attempt)

    def _access(self, target: str) -> tuple[dict[str, str], dict[str, str]]:
        """The configuration and the variables for one server."""
        parts = urlsplit(without_login(target))
        variables = {"GIT_ALLOW_PROTOCOL": "http:https" if parts.scheme == "http" else parts.scheme}
        if not is_remote(target):
            return {}, variables
        access = self.client.transport.access(target, redirected=self._is_submodule)
        config = {
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": str(max(1, round(access.timeout or 86_400))),
        }
        if access.login:  # a header would follow a redirect to another host, and a helper doesn't
            config[f"credential.{parts.scheme}://{parts.netloc}.helper"] = _LOGIN_HELPER
            variables["LOGIN_USER"], variables["LOGIN_PASSWORD"] = access.login
        if isinstance(access.trusted, str):
            config["http.sslCAInfo"] = str(Path(access.trusted).absolute())
        elif not access.trusted:
            config["http.sslVerify"] = "false"
        files = (access.certificate,) if isinstance(access.certificate, str) else access.certificate or ()
        config |= dict(zip(("http.sslCert", "http.sslKey"), map(os.path.abspath, files), strict=False))
        return config, variables

    def _explained(self, refusal: Refusal) -> Exception:
        reason = str(refusal)
        if _NO_REPOSITORY.search(reason):
            return MissingError(f"{self} is no git repository", hint="check the URL", code="network")
        if _NO_LOGIN.search(reason):
            hint = "check the URL; if it needs a login, give one in ~/.netrc or CUDALOCK_CREDENTIALS"
            return UnavailableError(f"cannot fetch {self}: it asks for a login", hint=hint, code="network")
        if _NO_TRUST.search(reason):
            hint = "name the CA in SSL_CERT_FILE or sslcacert" if "certificate" in reason else ""
            return UnavailableError(f"cannot fetch {self}: {reason}", hint=hint, code="network")
        return PassingFault(reason.rpartition("': ")[2]) if _PASSING.search(reason) else refusal
