"""A token in a URL's path is `***` in the manifest, and comes from a mirror pair."""

import pytest

from support.deb_locks import DebProject
from support.debs import AptRepo
from support.installing import TARGET
from support.repos import Index, wheel
from support.server import status

TOKEN = "HUSH0123456789ab"


def written(project):
    files = (path for path in project.folder.rglob("*") if path.is_file())
    return b"".join(str(path).encode() + path.read_bytes() for path in files).decode(errors="replace")


@pytest.fixture
def own(project, server, index):
    own = Index(server, f"t/{TOKEN}/simple").add(wheel("app", "1.0"))
    (server.root / f"t/{TOKEN}/model.bin").write_text("weights")
    model = f'[files.model]\nurl = "{server.url}/t/***/model.bin"\nto = "/opt/"'
    stage = '[stages.s]\nwheels = ["app"]\nfiles = ["model"]'
    project.manifest(TARGET, index.toml(), own.toml("own", ["app"]).replace(TOKEN, "***"), model, stage)
    return own


@pytest.fixture
def pair(server):
    return f"{server.url}/t/***={server.url}/t/{TOKEN}"


def test_it_reaches_no_file_and_no_message(project, own, server, pair, monkeypatch):
    monkeypatch.setenv("CUDALOCK_MIRRORS", pair)
    results = [project.resolve("--verbose"), project.run("verify", "--verbose")]
    results += (project.run("emit", form, "r") for form in ("dockerfile", "cyclonedx", "pylock", "urls"))
    results.append(project.run("snapshot", "r", project.folder / "copy", "--verbose"))
    server.on("/t/", status(403))
    results += (project.resolve("--upgrade", "--json", status=3), project.run("verify", status=None))
    assert "/t/***/simple/" in project.lock_path().read_text()
    assert TOKEN not in written(project) + "".join(one.out + one.err for one in results)


def test_without_the_pair_nothing_is_asked_and_the_error_gives_it(project, own, server):
    assert f"{server.url}/t/***={server.url}/t/TOKEN" in project.resolve(status=3).err
    assert server.paths("^/t/") == []


def test_a_link_that_the_pair_does_not_cover_is_not_locked(project, own, server):
    (server.root / "cdn").symlink_to("t")
    page = own.folder / "app/index.html"
    link = f"{server.url}/cdn/{TOKEN}/simple/files/app-1.0-py3-none-any.whl"
    page.write_text(f'<html><a href="{link}">app-1.0-py3-none-any.whl</a></html>')
    pairs = [f"--mirror={server.url}/{start}/***={server.url}/{start}/{TOKEN}" for start in ("t", "cdn")]
    refused = project.resolve(pairs[0], status=2)
    assert "/cdn/***/simple" in refused.err
    assert TOKEN not in refused.err + written(project)
    project.resolve(*pairs)
    assert TOKEN not in written(project)


@pytest.mark.parametrize(
    "start",
    [
        "https://dl.cloudsmith.io/HUSHtyped",
        "https://conda.anaconda.org/t/HUSHtyped",
        "https://corp.example/t/hu-01234567-89ab-cdef-0123-456789abcdef",
    ],
)
def test_a_typed_token_of_a_known_shape_is_refused(project, index, server, start):
    index.add(wheel("app", "1.0"))
    project.manifest(TARGET, f'[indexes.default]\nurl = "{start}/simple"\n[stages.s]\nwheels = ["app"]')
    refused = project.resolve(f"--mirror={start}={server.url}", status=2)
    assert ("CUDALOCK_MIRRORS" in refused.err, project.lock_path().exists()) == (True, False)
    assert start not in refused.err


def test_a_token_in_a_base_images_source_stays_out_of_the_lock(project, server):
    repo = AptRepo(server, "corp").add("app=1")
    debs = DebProject(project, repo)
    debs.base(files=repo.sources(url="https://dl.cloudsmith.io/HUSHbase/corp"))
    debs.lock("app", *(f"--mirror=https://dl.cloudsmith.io{path}={server.url}" for path in ("", "/***")))
    assert "https://dl.cloudsmith.io/***/corp" in project.lock_path().read_text()
    assert "HUSH" not in project.lock_path().read_text()
