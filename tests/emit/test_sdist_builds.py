"""The script builds sdists from locked wheels alone. Real pip, uv and BuildKit judge."""

import os
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import uv

from support.builders import BuildKit
from support.installing import TARGET, new_python, wheels_in
from support.judges import run
from support.manifests import stage
from support.repos import wheel
from support.sdists import backend, build_from_snapshot, publish


@pytest.fixture
def python(tmp_path):
    python = new_python(tmp_path / "venv")
    (site,) = python.parents[1].glob("lib/*/site-packages")
    (site / "README").touch()  # or pip, removing the last project, takes the folder and its own link along
    return python


@pytest.fixture
def install(project, tmp_path, python):
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def run_script(*arguments, status=0, **variables):
        project.run("emit", "script", "r", "-o", "install.sh", *arguments)
        env = {"CUDALOCK_PYTHON": str(python), "TMPDIR": str(scratch), **variables}
        done = run("sh", project.folder / "install.sh", status=status, env=env)
        assert not list(scratch.iterdir())
        return done

    return run_script


def value_of(python, module):
    return run(python, "-c", f"import {module}; print({module}.VALUE)").stdout.strip()


def torch(version):
    return wheel("torch", version, files={"torch.py": f"VERSION = {version!r}".encode()})


def test_a_build_sees_its_tools_and_settings_but_no_stage_or_network(project, server, index, python, install):
    build = f"""
import importlib.util, os, urllib.request
try:
    urllib.request.urlopen("{server.url}/from-the-build")
except OSError as error:
    reason = error.reason
seen = [name for name in ("tool", "torch") if importlib.util.find_spec(name)]
module = "VALUE = %r" % f"{{seen}} {{reason}} {{os.environ['FLAGS']}} {{os.environ['SOURCE_DATE_EPOCH']}}"
"""
    index.add(backend(), torch("2.8"), wheel("tool", "1", files={"tool.py": b"", "pip/of_the_tool.py": b""}))
    publish(index, "lib", "1", suffix=".zip", dependencies=["torch"], build_requires=["tool"], build=build)
    settings = "[builds.lib]\nenvironment = ['FLAGS=$(id) `id` \"a  b\" \\n']"
    project.manifest(TARGET, index.toml(), stage(wheels="lib", sdists="lib"), settings).resolve()
    install(SOURCE_DATE_EPOCH="1700000000")
    assert value_of(python, "lib") == (
        "['tool'] [Errno 101] Network is unreachable $(id) `id` \"a  b\" \\n 1700000000"
    )
    assert (server.paths("from-the-build"), wheels_in(python.parents[1])) == ([], ["lib-1", "torch-2.8"])
    assert not list(python.parents[1].glob("lib/*/site-packages/pip/of_the_tool.py"))
    server.stop()
    assert "building" not in install().stderr


@pytest.mark.slow
def test_a_child_that_changes_torch_builds_again_against_its_own(project, index, python, install):
    build = "import torch\nmodule = f'VALUE = {torch.VERSION!r}'\nversion += '+torch' + torch.VERSION"
    index.add(backend(), torch("2.8"), torch("2.9"))
    publish(index, "attn", "1", dependencies=["torch"], build_requires=["torch"], build=build)
    project.manifest(
        TARGET,
        index.toml(),
        stage("base", wheels=["attn", "torch==2.8"], sdists="attn"),
        stage("child", parent="base", wheels="torch==2.9"),
    ).resolve()
    install("--stage", "base")
    assert value_of(python, "attn") == "2.8"
    install("--stage", "child")
    assert value_of(python, "attn") == "2.9"
    assert wheels_in(python.parents[1]) == ["attn-1+torch2.9", "torch-2.9"]


@pytest.mark.parametrize(
    ("build", "words"), [("import absent", "`build-requires` of [builds.lib]"), ("version = '2'", "as lib 1")]
)
def test_with_uv_a_failed_build_installs_nothing_and_a_sound_one_does(
    project, index, python, install, build, words
):
    (pip,) = python.parents[1].glob("lib/*/site-packages/pip")
    pip.unlink()
    index.add(backend())
    publish(index, "lib", "1", build=build)
    publish(index, "good", "1")
    project.manifest(TARGET, index.toml(), stage(wheels=["good", "lib"], sdists="*")).resolve()
    path = f"{Path(uv.find_uv_bin()).parent}:{os.environ['PATH']}"
    assert words in install(status=1, PATH=path).stderr
    assert wheels_in(python.parents[1]) == ["good-1"]


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.slow
def test_a_build_that_needs_more_than_the_lock_has_fails_until_the_manifest_decides(
    project, index, python, install, tool
):
    path = f"{Path(uv.find_uv_bin()).parent}:{os.environ['PATH']}"
    if tool == "uv":
        next(python.parents[1].glob("lib/*/site-packages/pip")).unlink()
    index.add(backend(), wheel("dep", "1"))
    publish(index, "lib", "1", dependencies=["dep>=2"], build="requires = ['dep>=2', 'surprise']")
    manifest = (TARGET, index.toml(), stage(wheels="lib", sdists="lib", overrides="dep==1"))
    project.manifest(*manifest).resolve()
    for _ in range(2):
        error = install(status=1, PATH=path).stderr.partition("as built, lib needs")[2]
        assert "surprise" in error
        assert "dep>=2" not in error
    project.manifest(*manifest, "[builds.lib]\ndependencies = []").resolve()
    install(PATH=path)


@pytest.mark.slow
def test_without_seccomp_a_build_runs_only_if_allowed(project, index, python, install):
    # As under QEMU, whose prctl refuses a filter.
    next(python.parents[1].glob("lib/*/site-packages")).joinpath("no_filter.pth").write_text(
        "import ctypes; ctypes.CDLL.prctl = lambda *_: -1\n"
    )
    publish(index.add(backend()), "lib", "1")
    project.manifest(TARGET, index.toml(), stage(wheels="lib", sdists="lib")).resolve()
    (line,) = re.findall("`(allow = .*)`", install(status=3).stderr)
    assert wheels_in(python.parents[1]) == []
    project.manifest(TARGET, index.toml(), stage(wheels="lib", sdists="lib"), line).resolve()
    install()
    assert wheels_in(python.parents[1]) == ["lib-1"]


def renamed(built, local):
    """A wheel as flash-attn publishes it, with the local version in its file's name alone."""
    file_name = replace(built, version=f"{built.version}+{local}").file_name
    return SimpleNamespace(name=built.name, file_name=file_name, metadata=built.metadata, build=built.build)


@pytest.mark.slow
def test_a_wheel_whose_metadata_lacks_its_local_version_installs(project, index, python, install):
    for local in ("one", "two"):
        index.add(renamed(wheel("attn", "2.8.3", files={"attn.py": f"VALUE = {local!r}".encode()}), local))
    stages = stage("base", wheels="attn==2.8.3+one"), stage("child", parent="base", wheels="attn==2.8.3+two")
    project.manifest(TARGET, index.toml(), *stages).resolve()
    for name, local in (("base", "one"), ("child", "two")):
        install("--stage", name)
        assert value_of(python, "attn") == local
    assert "downloading" not in install("--stage", "child").stderr
    index.add(wheel("attn", "2.8.3", files={"attn.py": b"VALUE = 'plain'"}))
    project.manifest(
        TARGET, index.toml(), stage(wheels=f"attn @ {index.url}/files/attn-2.8.3-py3-none-any.whl")
    )
    project.resolve()
    install()
    assert value_of(python, "attn") == "plain"


@pytest.mark.pypi
@pytest.mark.parametrize("builder", [BuildKit], indirect=True)
def test_hydra_locks_with_one_line_and_imports_in_an_image_from_a_snapshot(builder, project, server, serve):
    keys = {"image": builder.publish_base(server), "interpreter": "/opt/venv/bin/python"}
    main = stage(wheels="hydra-core", sdists="antlr4-python3-runtime", **keys)
    project.manifest('[target]\npython = "3.11"\nglibc = "2.28"', main).resolve()
    assert tuple(map(int, project.wheels()["hydra-core"].split(".")[:2])) >= (1, 3)
    image = build_from_snapshot(builder, project, server, serve)
    code = "import hydra, omegaconf; print(omegaconf.OmegaConf.create({'a': 7, 'b': '${a}'}).b)"
    assert builder.run("app", keys["interpreter"], "-c", code).stdout == "7\n"
    verified = project.run("verify", "r", "--image", image, "--contents", "--offline", "--strict", "--json")
    assert "image-wheel-extra" not in verified.codes()
    assert verified.finding("sdist-unseen")["details"] == ["antlr4-python3-runtime"]


@pytest.mark.parametrize("builder", [BuildKit], indirect=True)
def test_verify_knows_an_images_builds_from_others_of_their_versions(builder, project, server, index, serve):
    index.add(backend(), renamed(wheel("attn", "2.8.3", files={"attn.py": b""}), "cu12"))
    publish(index, "lib", "1", build="version += '+cu128'")
    keys = {"image": builder.publish_base(server), "interpreter": "/opt/venv/bin/python"}
    manifest = (
        '[target]\npython = "3.11"\nglibc = "2.28"',
        index.toml(),
        stage(wheels=["attn", "lib"], sdists="lib", **keys),
    )
    project.manifest(*manifest).resolve()
    project.manifest(*manifest, '[builds.lib]\nenvironment = ["A=1"]', release="other").resolve(
        release="other"
    )
    arguments = ("--image", build_from_snapshot(builder, project, server, serve), "--offline", "--json")
    project.run("verify", "r", *arguments, "--contents", "--strict")
    assert (
        project.run("verify", "other", *arguments, status=1).finding("image-wheel-differs")["package"]
        == "lib"
    )
