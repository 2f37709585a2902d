"""A stored lock of version 2, with its snapshot, keeps working."""

import shutil
import tomllib

import pytest

from cudalock.model.lock_format import dump_lock
from support.installing import PYTHON, new_python, wheels_in
from support.judges import CHECKOUT, run


@pytest.fixture
def stored(project):
    shutil.copytree(CHECKOUT / "tests/stored/version-2", project.locks, dirs_exist_ok=True)
    return project


def test_it_is_read_whole_and_matches_its_manifest(stored):
    document = tomllib.loads(stored.lock_path("stored").read_text())
    assert (document["lock-version"], tomllib.loads(dump_lock(stored.lock("stored")))) == (2, document)
    assert not stored.resolve("--json", release="stored").json["changed"]
    stored.run("verify", "stored", "--contents", "--strict", "--offline", "--snapshot", "locks/snapshot")


@pytest.mark.skipif(PYTHON != "3.11", reason="the stored lock is for Python 3.11")
@pytest.mark.slow
def test_it_installs_from_its_snapshot(stored, tmp_path):
    python = new_python(tmp_path / "venv")
    stored.run("emit", "script", "stored", "-o", "install.sh")
    variables = {"CUDALOCK_PYTHON": str(python), "CUDALOCK_SNAPSHOT": str(stored.locks / "snapshot")}
    run("sh", stored.folder / "install.sh", env=variables | {"TMPDIR": str(tmp_path)})
    assert wheels_in(tmp_path / "venv") == ["attn-2.8.3", "kernels-1.0", "tool-3", "torch-2.8"]
    assert run(python, "-c", "import kernels; print(kernels.VALUE)").stdout == "2.8-stored\n"
