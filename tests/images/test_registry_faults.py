import pytest

from cudalock.errors import UnavailableError
from cudalock.images.base import image_exists
from cudalock.model.manifest import Stage
from cudalock.net.failures import MismatchError
from support.images import DATABASE, publish_statically
from support.server import cut_off, status

IMAGE = "reg.example/a:1"


def reset(handler):
    handler.close_connection = True


def loop(handler):
    handler.reply(302, headers={"Location": handler.path})


PASSING = {"429": status(429, Retry_After=0), "500": status(500), "reset": reset, "cut-off": cut_off}
LASTING = {
    "500": status(500),
    "reset": reset,
    "loop": loop,
    "login page": status(200, b"<!DOCTYPE html><html>Log in</html>", Content_Type="text/html"),
}


@pytest.fixture
def published(server, new, monkeypatch):
    monkeypatch.setenv("CUDALOCK_MIRRORS", f"https://reg.example={server.url}")
    return publish_statically(server, "a:1", [{DATABASE: new}])["x86_64"]


@pytest.mark.parametrize("part", ["manifests", "blobs"])
@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_retried(server, published, names, fault, part):
    server.on(f"/{part}/", PASSING[fault], times=2)
    assert names(IMAGE) == ["new"]


@pytest.mark.parametrize("part", ["manifests", "blobs"])
@pytest.mark.parametrize("fault", LASTING)
def test_a_lasting_fault_names_the_url_and_is_not_a_gone_image(server, published, names, fault, part):
    server.on(f"/{part}/", LASTING[fault])
    with pytest.raises(UnavailableError, match=f"https://reg.example/v2/a/{part}/"):
        names(IMAGE, digest=published)
    server.clear_rules()
    assert names(IMAGE, digest=published) == ["new"]


def test_a_stall_times_out(server, published, names, monkeypatch):
    monkeypatch.setenv("CUDALOCK_TIMEOUT", "0.02")
    server.latency = 0.3
    with pytest.raises(UnavailableError, match="timed out"):
        names(IMAGE)


@pytest.mark.parametrize("fault", LASTING)
def test_a_fault_is_no_answer_to_whether_an_image_exists(server, published, client, fault):
    server.on("", LASTING[fault])
    with pytest.raises(UnavailableError):
        image_exists(client(), Stage("s", image=IMAGE), "x86_64", published)


@pytest.mark.parametrize("part", ["manifests", "blobs"])
def test_other_bytes_than_the_digest_are_refused(server, published, names, part):
    server.on(f"/{part}/", status(200, b'{"other": 1}'))
    with pytest.raises(MismatchError):
        names(IMAGE, digest=published)


def test_an_endless_manifest_is_refused(server, published, names):
    server.on("/manifests/", status(200, b" " * (17 << 20)))
    with pytest.raises(UnavailableError, match="is over"):
        names(IMAGE)


def test_a_repeat_asks_only_where_the_tag_points(server, published, names):
    names(IMAGE)
    server.requests.clear()
    assert names(IMAGE, digest=published) == names(IMAGE) == ["new"]
    assert server.paths() == ["/v2/a/manifests/1"]
