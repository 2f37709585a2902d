"""What releases wrote keeps working: their manifests, locks, snapshots and blocks."""

import re
import shutil
import tomllib

import pytest

from cudalock.model.lock_format import dump_lock
from support.installing import PYTHON, Root, new_python, wheels_in
from support.judges import CHECKOUT


@pytest.fixture
def stored(project):
    shutil.copytree(CHECKOUT / "tests/stored/release-0.2", project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture
def third(project):
    """Two locks of version 3: one with a download and a git checkout, and one with debs."""
    shutil.copytree(CHECKOUT / "tests/stored/release-0.3", project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture
def kept(project):
    """A lock of version 3 that keeps Python packages of its base."""
    shutil.copytree(CHECKOUT / "tests/stored/release-0.3-kept", project.folder, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize(
    ("files", "release"), [("stored", "stored"), ("third", "stored"), ("third", "debs"), ("kept", "kept")]
)
def test_the_lock_is_read_whole_and_matches_its_manifest(request, files, release):
    project = request.getfixturevalue(files)
    document = tomllib.loads(project.lock_path(release).read_text())
    assert tomllib.loads(dump_lock(project.lock(release))) == document
    assert not project.resolve("--json", release=release).json["changed"]


def test_the_third_releases_blocks_and_snapshot_pass(third):
    assert all("lock-version = 3" in path.read_text() for path in third.locks.glob("*.lock.toml"))
    third.run("verify", "--offline", "--strict", "--snapshot", "snapshot")
    (plan,) = third.folder.glob("cudalock/debs.tools-*/plan.txt")
    plan.write_text(plan.read_text().replace("tool", "fool"))
    assert "stale-script" in third.run("verify", "debs", "--offline", "--json", status=1).codes()


@pytest.mark.skipif(PYTHON != "3.11", reason="the stored lock is for Python 3.11")
def test_the_third_releases_steps_install_from_the_snapshot(third, tmp_path):
    root, python = Root(third, tmp_path), new_python(tmp_path / "venv")
    root.variables |= {"CUDALOCK_SNAPSHOT": third.folder / "snapshot", "CUDALOCK_PYTHON": python}
    for step in re.findall(
        "source=([^,]+),target=/run/cudalock-step", (third.folder / "Dockerfile").read_text()
    ):
        root.run_step(third.folder / step / "plan.txt")
    assert root.rpms() == ["app-1-1", "libnccl-2.30.7-1+cuda13.0"]
    assert wheels_in(tmp_path / "venv") == ["kernels-1.0"]
    assert (root.path / "opt/data/words.txt").read_text() == "stored\n"
    assert (root.path / "opt/source/main.c").read_text() == "int main;\n"


@pytest.mark.skipif(PYTHON != "3.11", reason="the stored lock is for Python 3.11")
def test_the_scripts_install_from_the_snapshot(stored, tmp_path):
    root, python = Root(stored, tmp_path), new_python(tmp_path / "venv")
    for script in re.findall("source=([^,]+)", (stored.folder / "Dockerfile").read_text()):
        root.run_script(
            stored.folder / script, CUDALOCK_SNAPSHOT=stored.folder / "snapshot", CUDALOCK_PYTHON=python
        )
    assert root.rpms() == ["app-1-1", "libnccl-2.30.7-1+cuda13.0", "tool-2-1"]
    assert wheels_in(tmp_path / "venv") == ["dep-2.0", "kernels-1.0"]
