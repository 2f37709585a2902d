"""One HTTP request: mirrors, redirects, logins, TLS, timeouts and bounded retries."""

import base64
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

from cudalock.errors import InputError, UnavailableError
from cudalock.findings import redact, without_login
from cudalock.model.manifest import Tls
from cudalock.model.places import forbids_what_it_lacks
from cudalock.net.credentials import Credentials
from cudalock.net.failures import MissingError, PassingFault, StatusError
from cudalock.net.settings import Settings
from cudalock.plumbing.urls import UNESCAPED_LOGIN_HINT, has_unescaped_login, is_remote

if TYPE_CHECKING:
    import requests

T = TypeVar("T")

CONNECTIONS = 16
MAX_REDIRECTS = 10
MAX_RESUMES = 100
MAX_WAIT_SECONDS = 60
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_CHUNK = 1 << 18


def _number(variable: str, default: float) -> float:
    try:
        value = float(os.environ.get(variable) or default)
    except ValueError:
        value = -1
    if not 0 <= value < 1e6:
        raise InputError(f"{variable} must be a number, 0 or more")
    return value


def _site(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


def basic_authorization(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()


class Access(NamedTuple):
    """What another program needs to reach a server as we do."""

    login: tuple[str, str] | None
    trusted: bool | str
    certificate: str | tuple[str, str] | None
    timeout: float | None


class Transport:
    def __init__(self, settings: Settings, folder: Path, tls: Iterable[tuple[str, Tls]]) -> None:
        if settings.snapshot and not settings.offline and has_unescaped_login(settings.snapshot):
            message = "the user or password in the snapshot's location has characters that a URL can't"
            raise InputError(message, hint=UNESCAPED_LOGIN_HINT)
        self._settings, self._folder = settings, folder
        self._tls = {_site(settings.mirrors.apply(url)): entry for url, entry in tls if is_remote(url)}
        self.retries = int(_number("CUDALOCK_RETRIES", 4))
        self._delay = _number("CUDALOCK_RETRY_DELAY", 0.5)
        self._timeout = _number("CUDALOCK_TIMEOUT", 30) or None
        self._credentials = Credentials()
        self._options: dict[tuple[str, str], Any] = {}
        self._starting = threading.Lock()
        self._session: requests.Session | None = None

    def describe(self, url: str) -> str:
        """How a message names `url`. A query is left out where it may be a signature."""
        actual = self._settings.mirrors.apply(url)
        text = url if actual == url else f"{url} (at {actual.partition('?')[0]})"
        return redact(text)

    def access(self, target: str, *, redirected: bool) -> Access:
        tls = self._tls.get(_site(target), Tls())
        login = self._credentials.login(target, redirected=redirected)
        return Access(login, self._trusted(tls), self._client_certificate(tls), self._timeout)

    def retrying(self, url: str, attempt: Callable[[], T]) -> T:
        """The result of `attempt`, retried on PassingFault. An attempt that gained bytes isn't counted."""
        failures = resumes = 0
        while True:
            try:
                return attempt()
            except PassingFault as fault:
                if fault.progressed and resumes < MAX_RESUMES:
                    resumes += 1
                else:
                    failures += 1
                if failures > self.retries:
                    raise UnavailableError(
                        f"cannot fetch {self.describe(url)}: {fault}",
                        hint="try again; behind a company network, set https_proxy or --mirror FROM=TO",
                        details=[f"tried {failures + resumes} times"] if failures + resumes > 1 else [],
                        code="network",
                    ) from None
                self._settings.progress.detail(f"retrying {self.describe(url)}: {fault}")
                backoff = self._delay * 2 ** (failures - 1) if failures else 0
                time.sleep(min(max(backoff, fault.retry_after), MAX_WAIT_SECONDS))

    @contextmanager
    def open(
        self, url: str, headers: Mapping[str, str], method: str = "GET", body: bytes | None = None
    ) -> Iterator["requests.Response"]:
        """The 2xx response to one request, after any redirects. Call it inside `retrying`."""
        if self._settings.offline:
            raise UnavailableError(
                f"{self.describe(url)} is not in the cache", hint="run without --offline", code="offline"
            )
        start = current = self._settings.mirrors.to_ask(url)
        login = self._credentials.login(start, redirected=False)
        own = ({"Authorization": basic_authorization(*login)} if login else {}) | dict(headers)
        for _ in range(MAX_REDIRECTS + 1):
            sent = own if _site(current) == _site(start) else self._for_other_site(current, own)
            with self._send(method, current, sent, body, url) as response:
                if method == "HEAD":  # an answer that is closed unread takes its connection with it
                    response.raw.drain_conn()
                if not response.is_redirect:
                    self._check_status(response, url)
                    yield response
                    return
                current = self._redirect(current, response.headers["Location"], url)
                if body is not None and _site(current) != _site(start):
                    raise self._refused(url, "it redirects a form to another host")
        raise self._refused(url, "it redirects in a loop")

    def chunks(self, response: "requests.Response", *, decode: bool) -> Iterator[bytes]:
        from urllib3.exceptions import HTTPError

        try:
            while chunk := response.raw.read1(_CHUNK, decode_content=decode):
                yield chunk
        except (HTTPError, OSError) as error:
            raise PassingFault(_reason(error)) from None
        if response.raw.length_remaining:
            raise PassingFault("the answer was cut off")

    def _for_other_site(self, url: str, headers: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in headers.items() if name != "Authorization"}
        login = self._credentials.login(url, redirected=True)
        return kept | ({"Authorization": basic_authorization(*login)} if login else {})

    def _redirect(self, current: str, location: str, url: str) -> str:
        try:
            target = urljoin(without_login(current), location)
            urlsplit(target).port  # noqa: B018 - raises on a bad port
        except ValueError:
            raise self._refused(url, "it redirects to something that is not a URL") from None
        if not is_remote(target) or (current.startswith("https:") and target.startswith("http:")):
            raise self._refused(url, f"it redirects to {target.partition('?')[0]}, which is less secure")
        return self._settings.mirrors.apply(target)

    def _refused(self, url: str, reason: str, hint: str = "") -> UnavailableError:
        return UnavailableError(f"cannot fetch {self.describe(url)}: {reason}", hint=hint, code="network")

    def _send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None, url: str
    ) -> "requests.Response":
        import requests

        self._settings.progress.detail(f"{method} {redact(target).partition('?')[0]}")
        tls = self._tls.get(_site(target), Tls())
        session = self._shared_session()
        try:
            request = requests.Request(
                method, without_login(target), {**session.headers, **headers}, data=body
            )
            prepared = request.prepare()
            if (options := self._options.get(_site(target))) is None:  # reading the environment is slow
                trust = self._trusted(tls), self._client_certificate(tls)
                options = self._options[_site(target)] = session.merge_environment_settings(
                    prepared.url, {}, True, *trust
                )
            # Send through the adapter: the session would read a redirect's body and add netrc's logins.
            return session.get_adapter(target).send(prepared, timeout=self._timeout, **options)
        except requests.exceptions.SSLError as error:
            if "EOF" in str(error):
                raise PassingFault("the connection was closed") from None
            hint = "name the CA in SSL_CERT_FILE or sslcacert, and a client certificate in sslclientcert"
            raise self._refused(url, f"TLS failed: {_reason(error)}", hint) from None
        except (requests.ConnectionError, requests.Timeout) as error:
            raise PassingFault(_reason(error)) from None
        except (requests.RequestException, ValueError) as error:
            raise self._refused(url, f"the URL or the proxy is not valid ({type(error).__name__})") from None
        except OSError as error:
            raise InputError(str(error), hint="check the TLS settings") from None

    def _trusted(self, tls: Tls) -> bool | str:
        if not tls.sslverify:
            return False
        if tls.sslcacert:
            return str(self._folder / tls.sslcacert)
        import ssl

        system = ssl.get_default_verify_paths().cafile  # this honours SSL_CERT_FILE
        return os.environ.get("REQUESTS_CA_BUNDLE") or system or True

    def _client_certificate(self, tls: Tls) -> str | tuple[str, str] | None:
        if not tls.sslclientcert:
            return os.environ.get("SSL_CLIENT_CERT") or None
        certificate = str(self._folder / tls.sslclientcert)
        return (certificate, str(self._folder / tls.sslclientkey)) if tls.sslclientkey else certificate

    def _shared_session(self) -> "requests.Session":
        import requests

        from cudalock.net.adapter import SharingAdapter

        with self._starting:
            if self._session is None:
                self._session = requests.Session()
                self._session.headers.update({"User-Agent": "cudalock", "Accept-Encoding": "identity"})
                for scheme in ("http://", "https://"):
                    # Threads wait for a connection, since each new one costs a TLS handshake.
                    adapter = SharingAdapter(pool_maxsize=CONNECTIONS, pool_block=True)
                    self._session.mount(scheme, adapter)
            return self._session

    def _check_status(self, response: "requests.Response", url: str) -> None:
        status = response.status_code
        if 200 <= status < 300:
            return
        if status in _PASSING_STATUSES:
            raise PassingFault(
                f"HTTP {status}", retry_after=_seconds(response.headers.get("Retry-After", ""))
            )
        is_absent = status in (404, 410) or (status == 403 and forbids_what_it_lacks(url))
        kind = MissingError if is_absent else StatusError
        login = "if it needs a login, give one in ~/.netrc or CUDALOCK_CREDENTIALS"
        error = kind(
            f"cannot fetch {self.describe(url)}: HTTP {status}",
            hint=login if status in (401, 403) else "check the URL",
            code="network",
        )
        error.status, error.url, error.headers = status, response.url, response.headers
        raise error


def _seconds(retry_after: str) -> float:
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    try:
        return Retry().parse_retry_after(retry_after)
    except InvalidHeader:
        return 0


def _reason(error: BaseException) -> str:
    """The error's innermost cause, in a few words. The outer errors quote URLs and proxies."""
    proxy = "the proxy failed: " if "Proxy" in type(error).__name__ else ""
    while True:
        inner = error.__cause__ or getattr(error, "reason", None)
        inner = inner or next((arg for arg in error.args if isinstance(arg, BaseException)), None)
        if not isinstance(inner, BaseException):
            break
        error = inner
    if isinstance(error, TimeoutError) or "Timeout" in type(error).__name__:
        return proxy + "it timed out"
    if "IncompleteRead" in type(error).__name__:
        return "the answer was cut off"
    return proxy + str(getattr(error, "strerror", None) or error)
