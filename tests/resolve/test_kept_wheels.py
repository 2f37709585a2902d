"""A base's own build of a wheel stays where it fits, and so does what `keep-wheels` names."""

import pytest

from support.base_images import python
from support.hints import paste
from support.images import base_layer, write_layout
from support.installing import PYTHON, new_python
from support.judges import run
from support.repos import wheel
from support.sdists import publish

OWN = wheel("torch", "2.9.0a0+abcdef", ["numpy<2"])
NUMPY = wheel("numpy", "1.26.0")


@pytest.fixture
def on_base(project, index):
    index.add(
        NUMPY, wheel("numpy", "2.0.0"), wheel("torch", "2.14.0"), wheel("vision", "2.0", ["torch==2.14.0"])
    )
    index.add(wheel("trainer", "1.0", ["torch", "numpy"]), wheel("server", "1.0", ["torch>=2.14"]))

    def resolve(wheels, *options, base=(OWN, NUMPY), stage="", status=0):
        write_layout(project.locks / "base", [base_layer("x-1-1"), python(*base, version=PYTHON)])
        table = f'[stages.s]\nimage = "oci:base"\nwheels = {wheels}\n{stage}'
        project.manifest(f'[target]\npython = "{PYTHON}"\nglibc = "2.39"', index.toml(), table)
        return project.resolve("--json", *options, status=status)

    return resolve


def test_an_own_build_stays_with_what_it_needs(project, on_base):
    assert on_base(["trainer"]).codes("warning") == []
    assert project.wheels() == {"trainer": "1.0"}
    kept = list(map(str, project.lock().stages[0].kept))
    assert kept == ["numpy 1.26.0 (for torch, trainer)", "torch 2.9.0a0+abcdef (for trainer)"]
    project.run("verify", "r", "--contents", "--strict")
    project.resolve("--upgrade")
    assert project.wheels() == {"trainer": "1.0"}


def test_a_package_that_only_the_base_has_meets_a_requirement(project, on_base):
    on_base(["engine>=2"], base=[wheel("engine", "2.5+f05f12c")])
    assert project.wheels() == {}


def test_a_release_of_an_index_stays_only_on_request(project, on_base):
    on_base(["numpy"], base=[NUMPY])
    assert project.wheels() == {"numpy": "2.0.0"}
    on_base(["numpy"], base=[NUMPY], stage='keep-wheels = ["NumPy"]')
    assert project.wheels() == {}


def test_a_locked_wheel_stays_locked_until_an_upgrade(project, on_base):
    on_base(["torch"], stage='keep-wheels = ["!torch"]')
    on_base(["torch"])
    assert project.wheels() == {"torch": "2.14.0"}
    on_base(["torch"], "--upgrade")
    assert project.wheels() == {}


def test_what_needs_a_replaced_build_moves_with_it(project, on_base):
    vision = wheel("vision", "1.0a0", ["torch==2.9.0a0+abcdef"])
    result = on_base(["server", "vision"], base=[OWN, NUMPY, vision])
    assert result.codes("warning") == ["base-wheel-replaced"] * 2
    assert project.wheels() == {"server": "1.0", "torch": "2.14.0", "vision": "2.0"}


def test_a_build_that_fits_and_cannot_stay_is_an_error_that_allow_excuses(project, on_base):
    result = on_base(["torch"], base=[wheel("torch", "2.9.0a0+abcdef", ["absent"])], status=1)
    paste(project, result.finding("base-wheel-replaced")["hint"])
    project.resolve()
    assert project.wheels() == {"torch": "2.14.0"}


def test_a_child_replaces_what_its_parent_keeps_and_a_grandchild_has_that(project, on_base):
    children = '[stages.t]\nparent = "s"\nwheels = ["server"]\n[stages.u]\nparent = "t"\nwheels = ["torch"]'
    on_base(["trainer"], stage=children)
    lock = project.lock()
    kept = [[one.name for one in lock.kept_wheels(stage)] for stage in lock.stages]
    assert kept == [["numpy", "torch"], ["numpy"], ["numpy"]]
    assert [one.name for one in lock.stages[0].wheels] == ["trainer"]


def test_an_sdist_is_built_against_the_bases_torch(project, index, on_base):
    index.add(wheel("setuptools", "70"), wheel("wheel", "1"))
    publish(index, "lib", "1", {"setup.py": "import torch\nsetup(install_requires=['torch'])"})
    on_base(["lib"], stage='sdists = ["lib"]')
    assert [(one.name, one.against) for one in project.stage().wheels] == [("lib", ("torch",))]


def test_the_script_refuses_a_python_that_lacks_what_is_kept(project, on_base, tmp_path):
    on_base(["torch"])
    new_python(tmp_path / "venv")
    project.run("emit", "script", "r", "--only", "wheels", "-o", tmp_path / "install.sh")
    env = {"CUDALOCK_PYTHON": str(tmp_path / "venv/bin/python")}
    told = run("sh", tmp_path / "install.sh", status=1, env=env).stderr
    assert "lacks what the lock keeps from the base image: numpy, torch" in told
