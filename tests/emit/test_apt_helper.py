"""On a base with no curl and no certificates, apt's helper downloads with the same care."""

import base64
import shutil

import pytest

from support.debs import AptRepo, deb
from support.server import cut_off, status
from support.tls import self_signed

both_apts = pytest.mark.parametrize("debian", [12, 13], indirect=True)
BOTH = {"a=1", "b=1"}


@pytest.fixture
def locked(debian, apt_repo):
    apt_repo.add("a=1", "b=1")
    debian.lock('debs = ["a", "b"]')


@both_apts
def test_faults_are_told_apart_and_install_nothing(locked, debian, server):
    faults = {
        "404  Not Found": (status(404), 3),
        "503  Service Unavailable": (status(503), 3),
        "a web page came": (status(200, b"<!DOCTYPE html>Log in"), 3),
        "it has other bytes": (status(200, deb("b=2").build()), 1),
        "much larger": (status(200, bytes(3_000_000)), 1),
    }
    for words, (fault, code) in faults.items():
        server.clear_rules()
        server.on("b_1", fault)
        assert words in debian.install(status=code).stderr
    assert not BOTH & debian.debs()


def test_passing_faults_are_retried_and_downloads_are_kept(locked, debian, server):
    server.on("a_1", status(429), times=3)
    server.on("b_1", cut_off, times=1)
    debian.install(CUDALOCK_DOWNLOADS="/kept")
    assert [request.path[-13:] for request in server.requests if "Range" in request.headers] == [
        "b_1_amd64.deb"
    ]
    debian.run("dpkg", "--purge", "a", "b")
    server.stop()
    assert "took 2 files from the download cache" in debian.install(CUDALOCK_DOWNLOADS="/kept").stderr
    assert debian.debs() >= BOTH


def test_a_folder_is_a_mirror(locked, debian, apt_repo, server):
    shutil.copytree(apt_repo.folder, debian.path / "copy%41")
    server.stop()
    debian.install(CUDALOCK_MIRRORS=f"{apt_repo.url}=/copy%41")
    assert debian.debs() >= BOTH


@both_apts
def test_logs_in_with_netrc_and_prints_no_secret(locked, debian, server):
    login = "Basic " + base64.b64encode(b"me:s3cret").decode()
    server.on("", lambda h: h.serve_file() if h.headers.get("Authorization") == login else h.reply(401))
    wrong = server.url.replace("//", "//me:wr0ng@")
    done = debian.install(status=3, CUDALOCK_MIRRORS=f"{server.url}={wrong}")
    assert "401" in done.stderr
    assert "wr0ng" not in done.stdout + done.stderr
    debian.add({"netrc": b"machine 127.0.0.1 login me password s3cret"})
    debian.install(NETRC="/netrc")
    assert debian.debs() >= BOTH


@both_apts
def test_without_certificates_a_hash_vouches_for_a_file_and_no_login_is_sent(
    debian, project, serve, tmp_path, monkeypatch
):
    tls, authority = self_signed(tmp_path)
    secure = serve(tls=tls)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority))
    debian.lock('debs = ["a"]', AptRepo(secure, "other").add("a=1").toml("other"))
    debian.add({"netrc": b"machine 127.0.0.1 login me password s3cret", "ca": authority.read_bytes()})
    secure.requests.clear()
    assert "the secret `ca`" in debian.install(status=3, NETRC="/netrc").stderr
    assert not secure.requests
    debian.install(NETRC="/netrc", CUDALOCK_CA="/ca")
    assert secure.requests.pop().headers["Authorization"]
    debian.run("dpkg", "--purge", "a")
    debian.add({"etc/apt/auth.conf.d/own.conf": b"machine 127.0.0.1 login me password s3cret"})
    assert "only its sha256 vouches" in debian.install().stderr
    assert "Authorization" not in secure.requests.pop().headers
    assert "a=1" in debian.debs()


def test_a_stages_files_come_the_same_way(debian, server):
    (server.root / "model+1.bin").write_text("weights")
    debian.lock('files = ["model"]', f'[files.model]\nurl = "{server.url}/model+1.bin?v=%2F"\nto = "/opt/"')
    debian.install()
    assert (debian.path / "opt/model+1.bin").read_text() == "weights"


@pytest.fixture
def secure(debian, serve, tmp_path, monkeypatch):
    """The HTTPS server of the lock's one deb. The base doesn't know its authority, which is in /ca."""
    tls, authority = self_signed(tmp_path)
    secure = serve(tls=tls)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority))
    debian.lock('debs = ["a"]', AptRepo(secure, "other").add("a=1").toml("other"))
    debian.add({"ca": authority.read_bytes(), "key": (tmp_path / "key.pem").read_bytes()})
    debian.add({"netrc": b"machine 127.0.0.1 login me password s3cret"})
    secure.requests.clear()
    return secure


@both_apts
@pytest.mark.parametrize(
    ("variables", "setting"),
    [
        ({"https_proxy": "PROXY", "no_proxy": ""}, ""),
        ({}, 'Acquire::https::Proxy "PROXY";'),
        ({}, 'Acquire::http::Proxy::127.0.0.1 "PROXY";'),
        ({}, 'Acquire::https::127.0.0.1 { SslCert "/ca"; SslKey "/key"; };'),
        ({"NETRC": "/netrc"}, 'Acquire::https::Verify-Peer "false";'),
        ({"NETRC": "/netrc"}, 'Acquire::https::127.0.0.1::Verify-Peer "false";'),
    ],
)
def test_no_credential_goes_to_a_server_that_was_not_checked(debian, secure, variables, setting):
    proxy = secure.url.replace("//", "//me:s3cret@")
    debian.add({"etc/apt/apt.conf.d/own": setting.replace("PROXY", proxy).encode()})
    variables = {name: value.replace("PROXY", proxy) for name, value in variables.items()}
    done = debian.install(status=None, **variables)
    assert [request.headers for request in secure.requests] == []
    assert (done.returncode, "the secret `ca`" in done.stderr) == (3, True)
    assert "s3cret" not in done.stdout + done.stderr
