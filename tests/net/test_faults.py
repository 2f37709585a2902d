"""A passing fault is retried within a bound. A lasting one exits 3 and names the URL, and nothing worse."""

import gzip
import hashlib
import socket
import struct
import time

import pytest

from cudalock.errors import UnavailableError
from cudalock.net import transport
from cudalock.net.client import Checksum, Client
from cudalock.net.settings import Settings
from support.manifests import PYTHON, stage, target
from support.repos import wheel
from support.server import cut_off, status

LOGIN_PAGE = b"<!DOCTYPE html><html><body>Sign in<form><input type=password></form></body></html>"


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True
    handler.rfile.close()
    handler.connection.close()


def stall(handler):
    handler.connection.recv(1)  # until the client gives up
    handler.close_connection = True


def cut_off_with_no_length(handler):
    data = handler.file().read_bytes()
    handler.reply(200, data[: len(data) * 2 // 3], {"Content-Length": None, "Connection": "close"})


PASSING = {
    "429": status(429, Retry_After="0"),
    "500": status(500),
    "reset": reset,
    "stall": stall,
    "cut-off": cut_off,
    "cut-off, no length": cut_off_with_no_length,
}
LASTING = PASSING | {
    "loop": lambda handler: handler.reply(302, headers={"Location": handler.path}),
    "login": status(200, LOGIN_PAGE, Content_Type="text/html"),
    "401": status(401),
}
NOT_THE_FILE = {
    "after a comment": status(200, b"<!-- Acme -->\n" + LOGIN_PAGE),
    "names the path": status(200, b"<html>Sign in to reach /simple/w/ <a href='/sso'>here</a></html>"),
    "only a link": status(200, b"<html><a href='/sso'>Sign in</a></html>"),
    "refresh": status(200, b"<html><meta http-equiv='Refresh' content='0; url=/sso'></html>"),
    "no markup": status(200, b"Please log in", Content_Type="text/html"),
    "json": status(200, b'{"error": "login required"}', Content_Type="application/json"),
    "empty": status(200),
    "204": status(204),
}
RESOLVE_READS = ("repomd.xml", "primary.xml.gz", "RPM-GPG-KEY", "simple/w/")


@pytest.fixture
def release(project, repo, index):
    repo.add("a-1-1")
    index.add(wheel("w", "1"))
    return project.manifest(target(PYTHON), repo.toml(), index.toml(), stage(rpms="a", wheels="w"))


@pytest.fixture(params=list(LASTING))
def fault(request, monkeypatch):
    if request.param == "stall":
        monkeypatch.setenv("CUDALOCK_TIMEOUT", "0.5")
    return request.param


@pytest.mark.parametrize("fault", PASSING, indirect=True)
def test_passing_faults_are_retried(release, server, fault, tmp_path):
    for path in (*RESOLVE_READS, r"\.metadata$"):
        server.on(f"{path}$", PASSING[fault], times=1)
    release.resolve()
    for path in (r"\.rpm$", r"\.whl$"):
        server.on(path, PASSING[fault], times=1)
    release.run("snapshot", "r", tmp_path / "saved")
    assert len(server.paths(r"\.rpm$")) == 2


@pytest.mark.parametrize("path", RESOLVE_READS)
def test_a_lasting_fault_while_resolving(release, server, monkeypatch, fault, path):
    monkeypatch.setenv("CUDALOCK_RETRIES", "0" if fault == "stall" else "2")
    server.on(f"{path}$", LASTING[fault])
    (finding,) = release.resolve("--json", status=3).json["findings"]
    assert finding["code"] == "network"
    assert server.url in finding["message"]
    assert path in finding["message"]
    assert len(server.paths(f"{path}$")) <= transport.MAX_REDIRECTS + 1
    assert not release.lock_path().exists()


def test_a_lasting_fault_on_a_locked_file_is_neither_gone_nor_tampered_with(
    release, server, monkeypatch, fault, tmp_path
):
    release.resolve()
    monkeypatch.setenv("CUDALOCK_RETRIES", "0")
    server.on(r"\.(rpm|whl)$", LASTING[fault])
    for command in (("verify", "--contents"), ("snapshot", "r", tmp_path / "saved")):
        result = release.run(*command, "--json", status=3)
        assert set(result.codes("error")) - {"snapshot-incomplete"} == {"network"}
        assert "a-1-1.x86_64.rpm" in result.out


@pytest.mark.parametrize("answer", NOT_THE_FILE)
def test_a_success_without_the_file_is_a_fault_and_spoils_no_offline_copy(release, server, answer, tmp_path):
    release.resolve()
    for path in ("repomd.xml", "RPM-GPG-KEY", "simple/w/"):
        server.on(f"{path}$", NOT_THE_FILE[answer])
        for command in (("resolve", "r", "--upgrade"), ("verify",)):
            assert path in release.run(*command, status=3).err
        server.clear_rules()
        assert not release.resolve("--upgrade", "--offline", "--json").json["changed"]
    server.on(r"\.(rpm|whl)$", NOT_THE_FILE[answer])
    assert "a-1-1.x86_64.rpm" in release.run("snapshot", "r", tmp_path / "saved", status=3).err


@pytest.mark.parametrize(
    "page",
    [
        b"<html><title>Links for w</title><body><h1>Links for w</h1></body></html>",
        b"<h1>Index of /simple/w</h1><a href='../'>../</a>",
        b"<!DOCTYPE html><html><body></body></html>",
        b'{"files": []}',
    ],
)
def test_an_indexs_own_empty_page_is_an_answer(release, server, page):
    server.on("simple/w/$", status(200, page))
    assert release.resolve("--json", status=1).codes() == ["unsolvable"]


def test_a_file_of_unknown_size_with_no_stated_length_is_not_called_tampered_with(server, tmp_path):
    (server.root / "file").write_bytes(DATA)
    server.on("file", cut_off_with_no_length)
    with pytest.raises(UnavailableError, match="cut off"):
        Client(Settings(tmp_path / "cache")).download([f"{server.url}/file"], CHECKSUM)


def test_gzip_as_a_content_encoding(release, server):
    def labelled(handler):
        handler.reply(200, handler.file().read_bytes(), {"Content-Encoding": "gzip"})

    def encoded(handler):
        handler.reply(200, gzip.compress(handler.file().read_bytes()), {"Content-Encoding": "gzip"})

    server.on(r"primary.xml.gz$", labelled)
    server.on(r"repomd.xml$|\.rpm$|simple/w/$", encoded)
    release.resolve()
    release.run("verify", "--contents")


DATA = hashlib.shake_128(b"").digest(400_000)
CHECKSUM = Checksum("sha256", hashlib.sha256(DATA).hexdigest())


@pytest.fixture
def download(server, tmp_path):
    (server.root / "file").write_bytes(DATA)
    return lambda: Client(Settings(tmp_path / "cache")).download([f"{server.url}/file"], CHECKSUM, len(DATA))


def test_a_download_resumes_in_the_same_run_and_in_the_next(server, download):
    server.on("file", cut_off, times=1)
    server.on("file", status(503), times=5)
    with pytest.raises(UnavailableError):
        download()
    assert download().read_bytes() == DATA
    assert server.requests[-1].headers["Range"] == "bytes=200000-"


@pytest.mark.parametrize(
    "answer",
    [
        lambda handler: handler.serve_file(ranges=False),
        status(416),
        status(206, DATA[5:], Content_Range=f"bytes 5-{len(DATA) - 1}/{len(DATA)}"),
        status(206, bytes(200_000), Content_Range=f"bytes 200000-{len(DATA) - 1}/{len(DATA)}"),
    ],
    ids=["ignored", "refused", "another range", "another file"],
)
def test_a_server_that_mishandles_a_range_still_gives_the_file(server, download, answer):
    server.on("file", cut_off, times=1)
    server.on("file", answer, times=1)
    assert download().read_bytes() == DATA


def test_a_body_with_no_length_that_ends_early_is_resumed(server, download):
    server.on("file", status(200, DATA[:1000], Content_Length=None, Connection="close"), times=1)
    assert download().read_bytes() == DATA


def test_retry_after_is_obeyed_up_to_a_bound(server, download, monkeypatch):
    waits, sleep = [], time.sleep
    monkeypatch.setattr(
        time, "sleep", lambda seconds: waits.append(seconds) if seconds >= 1 else sleep(seconds)
    )
    server.on("file", status(429, Retry_After="7"), times=1)
    server.on("file", status(503, Retry_After="Fri, 31 Dec 2999 23:59:59 GMT"), times=1)
    download()
    assert waits == [7, transport.MAX_WAIT_SECONDS]


def test_a_body_far_longer_than_the_file_is_cut_short(server, download):
    server.on("file", status(200, bytes(4 << 20)))
    with pytest.raises(UnavailableError, match="is over"):
        download()
