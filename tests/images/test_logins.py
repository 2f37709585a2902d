import base64
import json
import os
from urllib.parse import parse_qs, urlsplit

import pytest

from cudalock.errors import InputError, UnavailableError
from cudalock.images.logins import Login, stored_login
from cudalock.plumbing.progress import Progress
from support.images import DATABASE, Registry, publish_statically
from support.judges import program, run
from support.server import status

SECRET = "pl4nted-secret"
SECRET_BCRYPT = "$2b$04$4Qp65GaidSyUCzmmtaSld.pEnBsfybYoImGkRsoEXU.w4sQop51c."
AUTH = base64.b64encode(f"me:{SECRET}".encode()).decode()


class Gate:
    """Puts a stand-in token service in front of a static registry. Each token is good for `uses` requests."""

    def __init__(self, server, service):
        self.server, self.realm, self.host = (
            server,
            f"{service.url}/token",
            server.url.removeprefix("http://"),
        )
        self.image, self.private, self.uses, self.tokens, self.asked = (
            f"{self.host}/team/a:1",
            False,
            99,
            {},
            [],
        )
        service.on("/token", self._issue)
        server.on("/v2/", self._guard)

    def _issue(self, handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0))).decode()
        self.asked.append(form := parse_qs(body or urlsplit(handler.path).query))
        known = handler.headers.get("Authorization") == f"Basic {AUTH}" or form.get("refresh_token") == [
            SECRET
        ]
        if self.private and not known:
            return handler.reply(401)
        self.tokens[token := f"t0ken{len(self.asked)}"] = self.uses
        return handler.reply(200, json.dumps({"access_token" if body else "token": token}).encode())

    def _guard(self, handler):
        token = handler.headers.get("Authorization", "").removeprefix("Bearer ")
        if not self.tokens.get(token):
            return handler.reply(
                401, headers={"WWW-Authenticate": f'Bearer realm="{self.realm}",service="s"'}
            )
        self.tokens[token] -= 1
        return handler.serve_file()


@pytest.fixture
def gate(server, serve, new):
    publish_statically(server, "team/a:1", [{DATABASE: new}])
    return Gate(server, serve())


@pytest.fixture
def docker_config(tmp_path):
    def write(encoding="utf-8", **config):
        (tmp_path / "DOCKER_CONFIG").mkdir(exist_ok=True)
        (tmp_path / "DOCKER_CONFIG/config.json").write_text(json.dumps(config), encoding)

    return write


@pytest.fixture
def credential_helper(tmp_path, monkeypatch):
    def write(script):
        (path := tmp_path / "docker-credential-test").write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return write


def test_an_anonymous_token_is_asked_for_once(gate, names):
    assert names(gate.image) == ["new"]
    assert gate.asked == [{"scope": ["repository:team/a:pull"], "service": ["s"]}]


def test_an_expired_token_is_renewed(gate, names):
    gate.uses = 1
    assert names(gate.image) == ["new"]
    assert len(gate.asked) == 3


@pytest.mark.parametrize(
    ("key", "entry"),
    [
        ("{}", {"auth": AUTH}),
        ("https://{}/v1/", {"username": "me", "password": SECRET}),
        ("{}/team", {"auth": AUTH}),
        ("{}", {"identitytoken": SECRET}),
    ],
)
def test_a_login_in_dockers_file_opens_a_private_image(gate, names, docker_config, log, key, entry):
    gate.private = True
    with pytest.raises(UnavailableError, match="without a login"):
        names(gate.image)
    docker_config("utf-16", auths={key.format(gate.host): entry})
    assert names(gate.image) == ["new"]
    assert not [line for line in log.lines if SECRET in line or AUTH in line or "t0ken" in line]


def test_a_credential_helper_is_asked_for_the_host(gate, names, docker_config, credential_helper):
    gate.private = True
    answer = json.dumps({"Username": "me", "Secret": SECRET})
    credential_helper(f"[ \"$1 $(cat)\" = 'get {gate.host}' ] && echo '{answer}'")
    docker_config(credsStore="absent", credHelpers={gate.host: "test"})
    assert names(gate.image) == ["new"]


@pytest.mark.parametrize("helper", ["test", "absent"])
def test_a_broken_helper_is_reported_and_a_public_image_still_opens(
    gate, names, docker_config, credential_helper, log, helper
):
    credential_helper(f"echo {SECRET}; echo {SECRET} >&2; exit 1")
    docker_config(credsStore=helper)
    assert names(gate.image) == ["new"]
    assert f"not using docker-credential-{helper}" in str(log.lines)
    assert SECRET not in str(log.lines)


def test_docker_hubs_login_is_found_under_its_old_name(docker_config, log):
    docker_config(auths={"https://index.docker.io/v1/": {"auth": AUTH}, "quay.io/other": {"auth": AUTH}})
    assert stored_login("registry-1.docker.io", "nvidia/cuda", log) == Login("me", SECRET)
    assert stored_login("quay.io", "pypa/a", log) is None


@pytest.mark.parametrize(
    "text", [f'{{"auths": {SECRET}', f'{{"auths": {{"a.io": {{"auth": "é{SECRET}"}}}}}}']
)
def test_a_damaged_auth_file_is_named_but_not_quoted(tmp_path, monkeypatch, log, text):
    (tmp_path / "auth.json").write_text(text, "utf-8")
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    with pytest.raises(InputError, match=r"auth\.json") as caught:
        stored_login("a.io", "b", log)
    assert SECRET not in str(caught.value.findings)


def test_a_mirror_never_gets_the_origins_login(gate, names, docker_config):
    gate.private = True
    docker_config(auths={"reg.example": {"auth": AUTH}})
    with pytest.raises(UnavailableError, match="without a login"):
        names("reg.example/team/a:1", mirrors=[f"https://reg.example={gate.server.url}"])
    assert names("reg.example/team/a:1", mirrors=[f"https://reg.example=http://me:{SECRET}@{gate.host}"])


def test_no_login_follows_a_redirect_or_answers_its_challenge(server, serve, new, names, docker_config):
    publish_statically(server, "a:1", [{DATABASE: new}])
    host, storage = server.url.removeprefix("http://"), serve(server.root)
    docker_config(auths={host: {"auth": AUTH}})
    server.on("", status(401, WWW_Authenticate='Basic realm="r"'), times=1)
    server.on("/blobs/", lambda handler: handler.reply(307, headers={"Location": storage.url + handler.path}))
    assert names(f"{host}/a:1") == ["new"]
    storage.on("", status(401, WWW_Authenticate=f'Bearer realm="{storage.url}/token"'))
    with pytest.raises(UnavailableError, match="HTTP 401"):
        names(f"{host}/a:1", cache="empty")
    assert server.requests[1].headers["Authorization"] == f"Basic {AUTH}"
    assert not storage.paths("/token")
    assert not [request for request in storage.requests if "Authorization" in request.headers]


def test_a_token_service_that_fails_is_a_fault_not_a_missing_image(gate, names, tmp_path):
    (tmp_path / "token").write_text('{"token": "local"}')
    for realm in (f"{gate.server.url}/absent", (tmp_path / "token").as_uri()):
        gate.realm = realm
        with pytest.raises(UnavailableError) as caught:
            names(gate.image)
        assert caught.value.findings[0].code == "network"


def test_a_real_registry_with_tls_and_a_password(tmp_path, new, names, docker_config, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ("-subj", "/CN=stand-in", "-addext", "subjectAltName=IP:127.0.0.1")
    kind = ("-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
    run(program("openssl"), "req", *kind, *subject, "-keyout", key, "-out", certificate)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    (tmp_path / "htpasswd").write_text(f"me:{SECRET_BCRYPT}\n")
    auth = {"htpasswd": {"realm": "r", "path": str(tmp_path / "htpasswd")}}
    with Registry(
        tmp_path / "registry", {"certificate": str(certificate), "key": str(key)}, auth=auth
    ) as registry:
        registry.push("a:1", [{DATABASE: new}], "--dest-creds", f"me:{SECRET}")
        docker_config(auths={registry.host: {"username": "me", "password": f"{SECRET}?"}})
        with pytest.raises(UnavailableError, match="with the login that was found") as caught:
            names(f"{registry.host}/a:1")
        assert SECRET not in str(caught.value.findings)
        docker_config(auths={registry.host: {"auth": AUTH}})
        assert names(f"{registry.host}/a:1") == ["new"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_tokens_of_a_web_login_are_not_taken_for_the_password(tmp_path, monkeypatch, order):
    hub, other = "https://index.docker.io/v1/", {"auth": base64.b64encode(b"me:other").decode()}
    keys = [hub, "docker.io", f"{hub}access-token", f"{hub}refresh-token"][::order]
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    def login(keys):
        auths = {key: {"auth": AUTH} if key == hub else other for key in keys}
        (tmp_path / "config.json").write_text(json.dumps({"auths": auths}))
        return stored_login("docker.io", "library/a", Progress())

    assert login(keys) == Login("me", SECRET)
    assert login([key for key in keys if key.endswith("token")]) is None
