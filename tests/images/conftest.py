import pytest

from cudalock.images.base import read_base
from cudalock.model.manifest import Stage
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from cudalock.plumbing.progress import Progress
from support.images import Registry, rpm_database


class Log(Progress):
    def __init__(self):
        self.lines = []
        self.say = self.detail = self.lines.append


@pytest.fixture(autouse=True)
def _no_logins(monkeypatch, tmp_path):
    monkeypatch.delenv("REGISTRY_AUTH_FILE", raising=False)
    for name in ("DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture(scope="session")
def old():
    return rpm_database("old-1-1")


@pytest.fixture(scope="session")
def new():
    return rpm_database("new-1-1")


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def client(tmp_path, log):
    """Makes a client for `tmp_path`. Each `cache` name is another cache."""

    def make(cache="cache", **settings):
        return Client(
            Settings.from_environment(cache_dir=tmp_path / cache, progress=log, **settings), tmp_path
        )

    return make


@pytest.fixture
def read(client):
    def read(image, arch="x86_64", digest="", **settings):
        return read_base(client(**settings), Stage("s", image=image, rpms=("wanted",)), arch, digest)

    return read


@pytest.fixture
def names(read):
    return lambda *arguments, **options: [
        package.nevra.name for package in read(*arguments, **options).packages
    ]
