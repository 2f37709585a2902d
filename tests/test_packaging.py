"""cudalock works when it is installed outside the checkout."""

import shutil
import sys

import pytest
from uv import find_uv_bin

from support.judges import CHECKOUT, program, run


@pytest.mark.pypi
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_cudalock_resolves_the_demo_and_has_its_releases(tmp_path, source):
    clone, venv, empty = tmp_path / "clone", tmp_path / "venv", tmp_path / "empty"
    ignore = shutil.ignore_patterns("__pycache__", "demo-stand-ins", "demo.*.toml")
    for name in ("src", "locks"):
        shutil.copytree(CHECKOUT / name, clone / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, clone)
    uv = (find_uv_bin(), "--quiet", "--system-certs")
    if source == "wheel":
        run(*uv, "build", "--python", sys.executable, cwd=clone)
        (requirement,) = (clone / "dist").glob("*.whl")
    else:
        git = (program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@cudalock.invalid")
        for step in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "All")):
            run(*git, *step)
        requirement = f"git+{clone.as_uri()}"
    run(*uv, "venv", "--python", sys.executable, venv)
    run(*uv, "pip", "install", "--python", venv / "bin/python", requirement)
    shutil.rmtree(clone)
    empty.mkdir()
    assert "2.30.7" in run(venv / "bin/cudalock", "resolve", "demo", "--offline", cwd=empty).stdout
    run(venv / "bin/cudalock", "emit", "script", "demo", "--stage", "base", cwd=empty)
    run(venv / "bin/cudalock", "resolve", "26.08", "--offline", cwd=empty, status=3)
    assert (empty / "locks/26.08.in.toml").read_text() == (CHECKOUT / "locks/26.08.in.toml").read_text()
