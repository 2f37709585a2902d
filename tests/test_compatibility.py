"""What was released keeps working. Files in tests/stored are added to, and never changed."""

import shutil
import tomllib

import pytest

from cudalock.emit import FORMATS
from cudalock.model.lock_format import dump_lock
from support.judges import CHECKOUT
from support.surface import recorded, surface


@pytest.fixture
def stored(project):
    shutil.copytree(CHECKOUT / "tests/stored/version-1", project.locks, dirs_exist_ok=True)
    return project


def test_commands_flags_codes_json_keys_and_python_names_stay(project):
    promised, present = recorded(), surface(project)
    assert promised - present == set(), "programs rely on these"
    assert present - promised == set(), "record additions as support/surface.py says"


def test_a_version_1_lock_is_read_whole_and_matches_its_manifest(stored):
    text = stored.lock_path("stored").read_text()
    assert tomllib.loads(dump_lock(stored.lock("stored"))) == tomllib.loads(text)
    assert not stored.resolve("--json", release="stored").json["changed"]
    stored.run("verify", "stored", "--offline", "--strict")


@pytest.mark.parametrize("name", FORMATS)
def test_a_version_1_lock_can_be_emitted(stored, name):
    out = stored.run("emit", name, "stored", "--stage", "runtime", "--snapshot", "https://saved.invalid").out
    assert (
        "stored" if name == "repo" else "torch" if name in ("requirements", "pylock") else "2.30.7"
    ) in out


def test_a_version_1_snapshot_serves_its_files_and_its_image(stored):
    saved = ("--offline", "--snapshot", stored.locks / "snapshot")
    checked = stored.run("verify", "stored", "--contents", "--json", *saved).json["findings"]
    assert any("size and sha256 of 8 files" in line for finding in checked for line in finding["details"])
    stored.run("snapshot", "stored", "copy", "--images", *saved)
    assert sorted(path.name for path in (stored.folder / "copy/images").iterdir()) == [
        path.name for path in (stored.locks / "snapshot/images").iterdir()
    ]
