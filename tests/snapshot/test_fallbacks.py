"""cudalock's own downloads find a file after its origin has dropped it."""

import struct

import pytest

from cudalock.model.artifacts import (
    wheel_artifact,
)
from cudalock.model.lock import LockedWheel
from cudalock.net.artifacts import fetch_artifact
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from support.installing import Root
from support.repos import rpm, signing_key
from support.server import status

PACKAGE = rpm("lib-1.5-2.el9.noarch", source="source", files={"/opt/lib": b"x" * 1000})


def signature_header(data):
    entries, size = struct.unpack_from(">II", data, 104)
    return data[96 : 112 + 16 * entries + size + -size % 8]


@pytest.fixture
def koji(project, repo, serve):
    """A stand-in Koji that has nothing yet, and a locked package that the repository has replaced."""
    server = serve()
    project.manifest(
        repo.add(PACKAGE).toml(more=f'koji = "{server.url}"'), '[stages.s]\nrpms = ["lib"]'
    ).resolve()
    server.signed = repo.file(PACKAGE.nevra).read_bytes()
    repo.remove(PACKAGE.nevra).add("lib-1.6-1.el9.noarch")

    def put(folder, data, suffix=""):
        key = repo.key.fingerprint[-8:].lower()
        path = server.root / "source/1.5/2.el9" / folder.format(key=key) / (PACKAGE.file_name + suffix)
        path.parent.mkdir(parents=True)
        path.write_bytes(data)

    server.put = put
    return server


def saved(project):
    project.run("snapshot", "r", "saved")
    (path,) = project.folder.glob("saved/files/*/*")
    return path.read_bytes()


def test_takes_kojis_signed_copy(koji, project):
    koji.put("data/signed/{key}/noarch", koji.signed)
    assert saved(project) == koji.signed


def test_rebuilds_the_signed_file_from_the_unsigned_one_and_its_signature(koji, project):
    koji.put("noarch", PACKAGE.build(None))
    koji.put("data/sigcache/{key}/noarch", signature_header(koji.signed), ".sig")
    assert saved(project) == koji.signed


@pytest.mark.parametrize(
    "unsigned", [PACKAGE.build(None), b"\xed", b"\xff" * 200], ids=["whole", "one byte", "noise"]
)
def test_refuses_parts_that_make_another_file(koji, project, unsigned):
    koji.put("noarch", unsigned)
    koji.put("data/sigcache/{key}/noarch", signature_header(PACKAGE.build(signing_key("other"))), ".sig")
    assert "hash-mismatch" in project.run("snapshot", "r", "saved", "--json", status=1).codes()


def test_says_where_it_looked_when_koji_has_nothing(koji, project, repo):
    said = project.run("snapshot", "r", "saved", status=3).err
    assert all(place in said for place in (repo.url, "/data/signed/", "/data/sigcache/"))


def test_the_script_points_to_a_snapshot_and_then_to_its_age(koji, project, tmp_path):
    root = Root(project, tmp_path)
    assert "`cudalock snapshot` rebuilds them" in root.install(status=3).stderr
    assert "since the lock last changed" in root.install(status=3, CUDALOCK_SNAPSHOT=tmp_path).stderr


def test_a_wheel_comes_from_pytorchs_other_host_when_one_is_down(serve, tmp_path):
    down, up = serve(), serve()
    down.on("", status(503))
    (up.root / "t-1-py3-none-any.whl").write_bytes(b"")
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    wheel = LockedWheel("t", "1", "https://download-r2.pytorch.org/whl/t-1-py3-none-any.whl", empty, 0)
    mirrors = [
        f"https://download-r2.pytorch.org/whl={down.url}",
        f"https://download.pytorch.org/whl={up.url}",
    ]
    assert (
        fetch_artifact(Client(Settings.from_environment(mirrors=mirrors)), wheel_artifact(wheel)).name
        == empty
    )
    assert down.requests
