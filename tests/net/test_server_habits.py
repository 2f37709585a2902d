"""Mirrors that serve several things, passwords as people paste them, and PyTorch's object store."""

import pytest

from support.manifests import PYTHON, stage, target
from support.repos import Index, wheel
from support.server import status

HOSTS = ("https://download.pytorch.org", "https://download-r2.pytorch.org")


@pytest.mark.parametrize("option", ["--mirror=https://a.invalid={}", "--snapshot={}"])
@pytest.mark.parametrize(
    "login", ["me:hush?hush", "me:hush[hush", "me:hush#hush", "me:1?hush", "hush?me:hush"]
)
def test_an_unescaped_password_is_refused_and_not_shown(project, server, option, login):
    project.manifest('[repos.a]\nbaseurl = "https://a.invalid/r"\ngpgcheck = false', stage(rpms="a"))
    result = project.resolve("-v", option.format(server.url.replace("//", f"//{login}@")), status=2)
    assert "percent-encode" in result.err
    assert "hush" not in result.out + result.err


@pytest.mark.parametrize("mirrored", ["", "/simple"])
def test_a_url_of_the_manifest_is_never_mapped_back(project, server, index, mirrored):
    index.add(wheel("w", "1"))
    project.manifest(target(PYTHON), index.toml(), stage(wheels="w"))
    project.resolve(f"--mirror=https://quay.io={server.url}{mirrored}")
    assert project.stage().wheels[0].url.startswith(index.url)


def test_a_link_goes_back_to_its_own_origin_where_two_share_a_mirror(project, server, index):
    index.add(wheel("w", "1"))
    project.manifest(
        target(PYTHON), '[indexes.default]\nurl = "https://py.invalid/simple"', stage(wheels="w")
    )
    project.resolve(*(f"--mirror=https://{host}={server.url}" for host in ("quay.io", "py.invalid")))
    assert project.stage().wheels[0].url.startswith("https://py.invalid/simple/")


def test_a_wheel_that_pytorch_removed_is_sought_on_its_other_host_and_then_gone(project, serve, tmp_path):
    servers = serve(), serve()
    indexes = [Index(server, "whl").add(removed := wheel("w", "1")) for server in servers]
    mirrors = [f"--mirror={host}={server.url}" for host, server in zip(HOSTS, servers, strict=True)]
    project.manifest(target(PYTHON), f'[indexes.default]\nurl = "{HOSTS[0]}/whl"', stage(wheels="w"))
    project.resolve(*mirrors)
    indexes[0].remove(removed)
    servers[0].on(r"\.whl$", status(403))
    assert project.run("verify", "--json", *mirrors).codes("warning") == ["archived-only"]
    project.run("snapshot", "r", "saved", "--cache-dir", tmp_path / "other", *mirrors)
    servers[1].on(r"\.whl$", status(403))
    assert project.run("verify", "--json", "--contents", *mirrors, status=1).codes("error") == ["gone"]


def test_a_403_from_any_other_host_leaves_the_question_open(project, server, index):
    index.add(wheel("w", "1"))
    project.manifest(target(PYTHON), index.toml(), stage(wheels="w")).resolve()
    server.on(r"\.whl$", status(403))
    project.run("verify", status=3)
