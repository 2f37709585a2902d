"""Whatever Python had before, it ends with the locked bytes, or the script fails. Real pip and uv judge."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import uv

from support.builders import BASE_FILES
from support.installing import PYTHON, TARGET, new_python, wheels_in
from support.judges import JUDGES, lacking, run
from support.manifests import stage
from support.repos import wheel
from support.sdists import publish

LOCKED = wheel("ort", "1.0", files={"ort/__init__.py": b"BUILD = 'gpu'", "space/ort.py": b""})
OTHER = wheel("ort", "1.0", files={"ort/__init__.py": b"BUILD = 'cpu'", "ort/stale.py": b""})


class Venv:
    def __init__(self, folder, root, tool):
        self.python, self.root = new_python(folder), root
        self.site = folder / f"lib/python{PYTHON}/site-packages"
        if tool == "uv":
            (self.site / "pip").unlink()

    def add(self, one):
        """Install a wheel as the maker of a base image would."""
        (path := self.python.with_name(one.file_name)).write_bytes(one.build())
        options = ("--no-index", "--no-deps", "--no-cache", "--reinstall", "--python", self.python)
        run(uv.find_uv_bin(), "pip", "install", *options, path)

    def write(self, files):
        for name, text in files.items():
            (self.site / name).parent.mkdir(parents=True, exist_ok=True)
            (self.site / name).write_text(text)

    def install(self, *arguments, **options):
        path = f"{Path(uv.find_uv_bin()).parent}:{os.environ['PATH']}"
        return self.root.install(*arguments, CUDALOCK_PYTHON=self.python, PATH=path, **options)

    def build(self):
        return run(self.python, "-c", "import ort; print(ort.BUILD)").stdout.strip()


@pytest.fixture
def venv(request, root, tmp_path):
    return Venv(tmp_path / "venv", root, getattr(request, "param", "pip"))


@pytest.fixture
def locked(project, index):
    project.manifest(TARGET, index.add(LOCKED).toml(), stage(wheels="ort")).resolve()


with_both_tools = pytest.mark.parametrize("venv", ["pip", "uv"], indirect=True)


@with_both_tools
def test_another_build_of_the_locked_version_is_replaced(locked, venv):
    for _ in range(2):  # the second time, over what the script itself installed
        venv.add(OTHER)
        assert "doesn't match the locked file" in venv.install().stderr
        assert venv.build() == "gpu"
        assert not (venv.site / "ort/stale.py").exists()


@pytest.mark.parametrize("is_cache_deleted", [False, True])
def test_a_copy_that_has_the_locked_bytes_stays_in_place(project, index, venv, server, is_cache_deleted):
    bytecode = f"ort/__pycache__/__init__.{sys.implementation.cache_tag}.pyc"
    packed = wheel("ort", "1.0", files={"ort/__init__.py": b"", bytecode: b"as in NumPy's wheels"})
    project.manifest(TARGET, index.add(packed).toml(), stage(wheels="ort")).resolve()
    venv.add(packed)
    run(venv.python, "-m", "compileall", venv.site / "ort")
    if is_cache_deleted:
        shutil.rmtree(venv.site / "ort/__pycache__")
    before = (venv.site / "ort/__init__.py").stat()
    venv.install()
    assert (venv.site / "ort/__init__.py").stat().st_mtime_ns == before.st_mtime_ns
    server.stop()
    venv.install()


def test_bytecode_without_a_source_must_be_the_locked_one(project, index, venv):
    packed = wheel("ort", "1.0", files={"ort/__init__.py": b"", "ort/closed.pyc": b"locked"})
    project.manifest(TARGET, index.add(packed).toml(), stage(wheels="ort")).resolve()
    venv.add(packed)
    for _ in range(2):  # the second time, in what the script itself installed
        venv.write({"ort/closed.pyc": "another build"})
        venv.install()
        assert (venv.site / "ort/closed.pyc").read_text() == "locked"


@with_both_tools
@pytest.mark.parametrize(
    "metadata",
    [
        {"ort-84.0-py3.10.egg-info/PKG-INFO": "Name: ort\nVersion: 84.0"},
        {"ort-84.0-py3.10.egg-info": "Name: ort\nVersion: 84.0"},
        {"ort-84.0.dist-info/METADATA": "Name: ort\nVersion: 84.0"},
    ],
)
def test_a_copy_without_a_list_of_its_files_goes_with_its_metadata(locked, venv, metadata):
    venv.write(metadata | {"ort/__init__.py": "BUILD = 'old'", "ort/stale/module.py": ""})
    venv.install()
    assert venv.build() == "gpu"
    assert [path.name for path in venv.site.glob("ort-*")] == ["ort-1.0.dist-info"]
    assert not (venv.site / "ort/stale").exists()


def test_a_removal_leaves_the_source_tree_that_a_link_leads_to(locked, venv, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "__init__.py").write_text("BUILD = 'mine'")
    (venv.site / "ort").symlink_to(source)
    venv.write({"ort-84.0.dist-info/METADATA": "Name: ort\nVersion: 84.0"})
    venv.install()
    assert (venv.build(), (source / "__init__.py").read_text()) == ("gpu", "BUILD = 'mine'")


def test_a_removal_keeps_the_files_that_another_project_has_too(locked, venv):
    shared = {"shared/__init__.py": b""}
    venv.add(wheel("ort", "0.9", files=shared))
    venv.add(wheel("neighbour", "1", files=shared))
    venv.install()
    assert (venv.site / "shared/__init__.py").exists()


def test_files_that_were_lost_or_overwritten_come_back(locked, venv):
    venv.install()
    (venv.site / "space/ort.py").unlink()
    venv.install()
    assert (venv.site / "space/ort.py").exists()
    venv.add(wheel("ort-cpu", "1.0", files={"ort/__init__.py": b"BUILD = 'another'"}))
    venv.install()
    assert venv.build() == "gpu"


def test_locked_wheels_that_share_a_file_are_installed_once(project, index, venv, server):
    index.add(LOCKED, wheel("twin", "1", files={"ort/__init__.py": b"BUILD = 'twin'"}))
    project.manifest(TARGET, index.toml(), stage(wheels=["ort", "twin"])).resolve()
    venv.install()
    server.stop()
    venv.install()


def test_a_copy_earlier_on_the_path_fails_and_is_left_alone(locked, venv, tmp_path):
    venv.write({"../own/ort-1.0.dist-info/METADATA": "Name: ort\nVersion: 1.0", "../own/ort.py": ""})
    done = venv.install(status=1, PYTHONPATH=venv.site.with_name("own"))
    assert "own/ort-1.0.dist-info" in done.stderr
    assert (venv.site / "../own/ort.py").exists()


def test_a_module_without_metadata_that_comes_first_fails_too(locked, venv):
    own = venv.site.with_name("own")
    venv.write({"../own/ort/notes.txt": ""})
    venv.install(PYTHONPATH=own)  # a plain folder hides nothing
    venv.write({"../own/ort/__init__.py": ""})
    assert "own/ort/__init__.py" in venv.install(status=1, PYTHONPATH=own).stderr


def test_a_backport_may_stand_behind_the_standard_library(project, index, venv):
    backport = wheel("dataclasses", "0.6", files={"dataclasses.py": b""})
    project.manifest(TARGET, index.add(backport).toml(), stage(wheels="dataclasses")).resolve()
    assert "as locked" in venv.install().stderr


def test_an_old_version_goes_below_an_install_root_too(project, index, root):
    index.add(wheel("ort", "0.9", files={"old.py": b""}), LOCKED)
    stages = stage("base", wheels="ort==0.9"), stage("child", parent="base", wheels="ort==1.0")
    project.manifest(TARGET, index.toml(), *stages).resolve()
    for name in ("base", "child"):
        root.install("--stage", name, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert (wheels_in(root.path), list(root.path.rglob("old.*"))) == (["ort-1.0"], [])


@pytest.mark.parametrize("interpreter", ["/opt/venv/bin/python", ""])
def test_the_host_puts_no_wheel_where_the_roots_own_python_would_miss_it(project, index, root, interpreter):
    if not interpreter:  # a root with Debian's Python, and a host whose Python is a venv's
        root.path.mkdir()
        run("tar", "-xf", BASE_FILES if BASE_FILES.exists() else lacking("the base image"), "-C", root.path)
    keys = {"interpreter": interpreter} if interpreter else {}
    project.manifest(TARGET, index.add(LOCKED).toml(), stage(wheels="ort", **keys)).resolve()
    done = root.install(status=2, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin")
    assert "would not find them" in done.stderr
    assert not list(root.path.rglob("ort-*"))


@pytest.mark.parametrize("own", [[], ["dep"]])
def test_a_child_needs_its_parents_wheels(project, index, venv, own):
    index.add(LOCKED, wheel("dep", "1.0"))
    stages = stage("base", wheels="ort"), stage("child", parent="base", wheels=own)
    project.manifest(TARGET, index.toml(), *stages).resolve()
    assert "ort 1.0, where it has none" in venv.install("--stage", "child", status=1).stderr
    venv.add(wheel("ort", "2.0"))
    assert "ort 1.0, where it has 2.0" in venv.install("--stage", "child", status=1).stderr
    assert wheels_in(venv.site) == ["ort-2.0"]
    venv.install("--stage", "child", "--only", "rpms")
    venv.add(OTHER)
    venv.install("--stage", "child")
    assert venv.build() == "gpu"


def test_the_oldest_python_installs_replaces_builds_and_holds(project, index, root, tmp_path):
    oldest = JUDGES / "python3.6/bin/python"
    run(oldest if oldest.exists() else lacking("Python 3.6"), "-m", "venv", tmp_path / "old")
    python, built = tmp_path / "old/bin/python", wheel("lib", "1", files={"lib.py": b""})
    forge = (
        "def build_wheel(folder, *_, **__):\n"
        f"    open(folder + '/{built.file_name}', 'wb').write({built.build()!r})\n"
        f"    return '{built.file_name}'\n"
    )
    index.add(LOCKED, wheel("forge", "1", files={"forge.py": forge.encode()}), wheel("setuptools", "1"))
    index.add(*(wheel(name, "1", files={f"{name}.py": b"#" * 2_000_000}) for name in "ab"))
    publish(index, "lib", "1")
    main = stage(wheels=["ort", "a", "b", "lib", "setuptools"], sdists="lib", hold=True)
    project.manifest(TARGET.replace(PYTHON, "3.6"), index.toml(), main).resolve()
    # The venv's own pip, 18, installs the wheels, but is too old to build.
    assert "did not build" in root.install(CUDALOCK_PYTHON=python, status=1).stderr
    pip = "lib/python3.6/site-packages/pip"
    shutil.rmtree(tmp_path / "old" / pip)
    shutil.copytree(JUDGES / "python3.6" / pip, tmp_path / "old" / pip)
    root.install(CUDALOCK_PYTHON=python)
    run(python, "-c", "import ort, a, b, lib")
    assert [name for name in wheels_in(tmp_path / "old") if "setuptools" in name] == ["setuptools-1"]
    assert "constraint" in (tmp_path / "old/pip.conf").read_text()
    assert not re.search("downloading|building", root.install(CUDALOCK_PYTHON=python).stderr)
