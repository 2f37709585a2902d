"""A snapshot is a plain tree that dnf, pip and the script install from once the origins are gone."""

import shutil

import pytest

from support.installing import TARGET, Root, new_python, wheels_in
from support.judges import run
from support.repos import default_yaml, module_yaml, rpm, wheel
from support.server import status

MODULAR = "node-18-1.module+el9"
STAGE = '[stages.s]\nrpms = ["lib++", "node"]\nwheels = ["app"]'
RPMS, WHEELS = ["lib++-2:1-1", MODULAR], ["app-2.0+cu132", "dep-1.0"]


@pytest.fixture
def locked(project, repo, index):
    modules = module_yaml("node", "18", ["node-0:18-1.module+el9.x86_64"]) + default_yaml("node", "18")
    repo.add(*RPMS).publish(modules=modules)
    index.add(wheel("app", "2.0+cu132", requires=["dep"], requires_python=">=3.8"), wheel("dep", "1.0"))
    return project.manifest(TARGET, repo.toml(), index.toml(), STAGE).resolve()


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_plain_dnf_and_pip_install_from_a_copy_with_the_origins_stopped(
    locked, project, server, serve, tmp_path
):
    project.run("snapshot", "r", "saved")
    server.stop()
    web = serve(shutil.copytree(project.folder / "saved", tmp_path / "copy"))
    by_file, by_line = Root(project, tmp_path / "file"), Root(project, tmp_path / "line")
    by_file.add_repo_file(project.run("emit", "repo", "r", "--snapshot", web.url).out)
    by_file.dnf("module", "enable", "node:18")
    by_file.dnf("install", "lib++", "node")
    by_line.run_line(project.run("emit", "dnf", "r", "--snapshot", web.url).out)
    assert by_file.rpms() == by_line.rpms() == RPMS
    simple = f"{web.url}/releases/r/simple"
    ways = {"index": ("--index-url", simple), "links": ("--no-index", "-f", f"{simple}/_all/links.html")}
    for name, options in ways.items():
        pip = (new_python(tmp_path / name), "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
        run(*pip, "install", *options, "app")
        assert wheels_in(tmp_path / name) == WHEELS


def test_the_script_installs_from_a_folder_alone(locked, project, server, tmp_path):
    folder = tmp_path / "my snapshots 100% #é"
    project.run("snapshot", "r", folder)
    server.requests.clear()
    root = Root(project, tmp_path)
    root.install(CUDALOCK_SNAPSHOT=f"{folder}/", CUDALOCK_PYTHON=new_python(tmp_path / "venv"))
    assert (root.rpms(), wheels_in(tmp_path / "venv")) == (RPMS, WHEELS)
    assert not server.requests


def test_gives_the_same_bytes_from_the_origins_and_from_another_snapshot(locked, project, server):
    project.run("snapshot", "r", "first")
    server.stop()
    project.spawn(
        "snapshot", "r", "second", "--snapshot", "first", "--cache-dir", "empty", env={"TZ": "Asia/Tokyo"}
    )
    assert contents(project.folder / "first") == contents(project.folder / "second")


def test_keeps_what_it_got_and_resumes_and_mends(locked, project, server):
    saved = project.folder / "saved"
    server.on(r"node-.*rpm", status(500))
    assert "snapshot-incomplete" in project.run("snapshot", "r", saved, "--json", status=3).codes()
    assert [path.name for path in saved.iterdir()] == ["files"]
    server.clear_rules()
    server.requests.clear()
    assert project.run("snapshot", "r", saved, "--json", "--cache-dir", "empty").json["added"] == 1
    assert len(server.requests) == 1
    whole = contents(saved)
    next(saved.glob("releases/r/rpm/*/*/lib*.rpm")).write_bytes(b"damaged")
    (saved / ".cudalock-partial").mkdir()
    (saved / ".cudalock-partial/left-by-a-kill").touch()
    project.run("snapshot", "r", saved)
    assert contents(saved) == whole


def test_refuses_a_republished_file(locked, project, repo):
    repo.add(rpm(RPMS[0], files={"/opt/surprise": b""}))
    assert "hash-mismatch" in project.run("snapshot", "r", "saved", "--json", status=1).codes()
    assert not list(project.folder.glob("saved/**/lib*"))


def test_releases_share_files_and_a_relock_keeps_the_old_ones(locked, project, repo):
    saved = project.folder / "saved"
    project.manifest(repo.toml(), '[stages.s]\nrpms = ["lib++"]', release="next").resolve(release="next")
    project.run("snapshot", "r", saved)
    assert project.run("snapshot", "next", saved, "--json").json["added"] == 0
    assert [path.stat().st_nlink for path in saved.rglob("lib++*")] == [3, 3, 3]
    repo.add("lib++-2:2-1")
    project.resolve("--upgrade", release="next")
    project.run("snapshot", "next", saved)
    assert [path.name for path in saved.glob("releases/next/**/*.rpm")] == ["lib++-2-1.x86_64.rpm"]
    assert len(list(saved.glob("files/*/lib++*"))) == 2


def test_a_relock_with_a_snapshot_moves_only_the_named_package(project, repo):
    repo.add("dropped-1-1", "other-1-1")
    project.manifest(repo.toml(), '[stages.s]\nrpms = ["dropped", "other"]').resolve()
    project.run("snapshot", "r", "saved")
    kept = project.stage().rpms[0]
    repo.remove("dropped-1-1").add("dropped-2-1", "other-2-1")
    project.resolve("--upgrade-package", "other", "--snapshot", "saved")
    assert project.rpms() == ["dropped-1-1", "other-2-1"]
    assert project.stage().rpms[0] == kept


def test_the_demo_is_saved_and_installs_from_its_own_folder_and_from_the_snapshot(project, tmp_path):
    project.resolve(release="demo")
    project.run("snapshot", "demo", "saved")
    stage = next(stage for stage in project.lock("demo").stages if not stage.parent and stage.rpms)
    arguments = ("--stage", stage.name, "--only", "rpms")
    for name, snapshot in {"own": "", "saved": project.folder / "saved"}.items():
        root = Root(project, tmp_path / name)
        root.install(*arguments, release="demo", CUDALOCK_SNAPSHOT=snapshot)
        assert root.rpms() == sorted(project.rpms(stage.name, "x86_64", "demo"))
