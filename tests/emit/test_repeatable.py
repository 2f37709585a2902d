"""With SOURCE_DATE_EPOCH, two installs leave the same bytes. Image builds test dnf 4 and pip."""

import os
import time
from pathlib import Path

import pytest
import uv

from support.installing import PYTHON, TARGET, new_python
from support.judges import in_dnf5_chroot, program
from support.repos import rpm, wheel

EPOCH = 1_700_000_000


def twice(folder, install):
    """The files of `folder` after each of two installs, which are in different seconds."""
    found = []
    for number in range(2):
        install()
        files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
        found.append({str(path): path.read_bytes() for path in files})
        folder.rename(folder.with_name(f"done-{number}"))
        time.sleep(1 - number)
    assert found[0]
    return [name for name in found[0].keys() | found[1].keys() if found[0].get(name) != found[1].get(name)]


@pytest.mark.parametrize("tool", ["dnf5", "rpm"])
def test_rpms_and_the_loaders_cache_repeat(project, repo, root, tmp_path, tool):
    library = "/usr/lib64/libcusparseLt/13/libcusparseLt.so.0"
    repo.add(rpm("libcusparselt0-cuda-13-0.8.1.1-1", requires=["dep"], files={library: b""}), "dep-1-1")
    project.manifest(repo.toml(), '[stages.s]\nrpms = ["libcusparselt0-cuda-13"]').resolve()
    prefix = in_dnf5_chroot(tmp_path) if tool == "dnf5" else ()
    if tool == "rpm":
        root.without_dnf()

    def install():
        assert "won't repeat" not in root.install(prefix=prefix, SOURCE_DATE_EPOCH=EPOCH).stderr

    assert twice(root.path, install) == []


def test_an_rpm_that_ignores_the_time_gets_a_warning(project, repo, root):
    project.manifest(repo.add("a-1-1").toml(), '[stages.s]\nrpms = ["a"]').resolve()
    older = root.without_dnf().scratch.with_name("bin") / "rpm"
    older.write_text(f'#!/bin/sh\nexec env -u SOURCE_DATE_EPOCH {program("rpm")} "$@"\n')
    older.chmod(0o755)
    assert "rpm ignores SOURCE_DATE_EPOCH" in root.install(SOURCE_DATE_EPOCH=EPOCH).stderr


def test_wheels_that_uv_installs_repeat(project, index, root, tmp_path):
    index.add(wheel("dep", "1.0", files={"dep.py": b""}))
    project.manifest(TARGET, index.toml(), '[stages.s]\nwheels = ["dep"]').resolve()
    path = f"{Path(uv.find_uv_bin()).parent}:{os.environ['PATH']}"

    def install():
        python = new_python(tmp_path / "venv")
        (tmp_path / f"venv/lib/python{PYTHON}/site-packages/pip").unlink()
        root.install(CUDALOCK_PYTHON=python, PATH=path, SOURCE_DATE_EPOCH=EPOCH)

    assert twice(tmp_path / "venv", install) == []


def test_dnf_still_has_its_marks_in_the_settled_history(project, repo, root):
    repo.add(rpm("app-1-1", requires=["dep"]), "dep-1-1")
    project.manifest(repo.toml(), '[stages.s]\nrpms = ["app"]').resolve()
    assert "won't repeat" not in root.install(SOURCE_DATE_EPOCH=EPOCH).stderr
    assert root.dnf("repoquery", "--userinstalled", "--disablerepo=*", "--qf", "%{name}").stdout.split() == [
        "app"
    ]
    assert "2023-11-1" in root.dnf("history", "list").stdout
