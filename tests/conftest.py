import gc
import ipaddress
import os
import socket
from contextlib import ExitStack, closing
from functools import cache

import pytest
from hypothesis import settings

from cudalock.findings import Finding
from support.builders import Buildah, BuildKit
from support.debian_mirror import MirrorRelay
from support.debs import AptRepo
from support.manual import documented_codes
from support.project import Project
from support.repos import Index, Repo
from support.server import Server, status

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def pytest_configure():
    gc.set_threshold(200_000)  # as the command sets it


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk through all the tests


def pytest_make_parametrize_id(val, argname):
    """Archives hold the time at which they were made, and parallel workers must agree on every id."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CUDALOCK_")]:
            if not name.startswith("CUDALOCK_TEST_"):
                patch.delenv(name)
        patch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CUDALOCK_RETRY_DELAY", "0")
        patch.setenv("NETRC", os.devnull)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # each spawned command would compile anew
        yield


@pytest.fixture(scope="session", autouse=True)
def _only_documented_findings():
    codes, finish = documented_codes(), Finding.__post_init__

    def checked(finding):
        assert finding.code in codes, f"docs/findings.md lacks `{finding.code}`"
        finish(finding)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Finding, "__post_init__", checked)
        yield


@pytest.fixture(scope="session", autouse=True)
def trap(tmp_path_factory):
    """The proxy of every program that the tests start. It forwards nothing, and records who asked."""
    server = Server(tmp_path_factory.mktemp("trap"))
    server.on("", status(403))
    server.lookup = lookup = socket.getaddrinfo
    server.real_proxies = {name: os.environ.get(name) for name in _PROXY_VARIABLES}

    def loopback_only(host, *arguments, **options):
        if not _is_loopback(host):
            server.requests.append(host)
            raise OSError(f"a test tried to reach {host}")
        return lookup(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", loopback_only)
        for name in _PROXY_VARIABLES:
            patch.setenv(name, server.url)
            patch.delenv(name.upper(), raising=False)
        patch.setenv("no_proxy", "127.0.0.1,127.0.0.2,localhost")
        patch.delenv("NO_PROXY", raising=False)
        yield server
    server.stop()


def _is_loopback(host):
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@pytest.fixture(autouse=True)
def _loopback_only(request, trap, monkeypatch, tmp_path):
    """Fail any test that reaches past loopback, unless it is marked `pypi` or `debian`."""
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "cache"))
    if request.node.get_closest_marker("pypi") or request.node.get_closest_marker("debian"):
        monkeypatch.setattr(socket, "getaddrinfo", trap.lookup)
        for name, value in trap.real_proxies.items():
            monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    yield
    strays, trap.requests = trap.requests, []
    assert not strays, f"connections beyond loopback: {strays}"


@pytest.fixture
def serve(tmp_path):
    """Start a server for a folder, by default a new one."""
    started = []

    def start(root=None, **options):
        started.append(Server(root or tmp_path / f"www{len(started)}", **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def repo(server):
    return Repo(server, "repo")


@pytest.fixture
def apt_repo(server):
    return AptRepo(server, "ubuntu", suites=("noble", "noble-updates", "noble-security"))


@pytest.fixture
def debian_mirror(request, _loopback_only, serve):
    assert request.node.get_closest_marker("debian"), "mark this test `debian`"
    return MirrorRelay(serve())


@pytest.fixture
def index(server):
    return Index(server, "simple")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def _started_builder(tmp_path_factory):
    """Each builder starts once, when a test first needs it."""
    with ExitStack() as started:
        yield cache(lambda kind: started.enter_context(closing(kind(tmp_path_factory.mktemp(kind.name)))))


@pytest.fixture(params=[Buildah, BuildKit], ids=lambda kind: kind.name)
def builder(request, _started_builder):
    """Runs the test under each builder. For just one: `parametrize("builder", [BuildKit], indirect=True)`."""
    started = _started_builder(request.param)
    yield started
    started.island.dismiss_all()
