"""On generated indexes, whatever `resolve` locks installs with real pip, and `pip check` agrees."""

import random

import pytest

from support.installing import PYTHON, new_python, wheels_in
from support.judges import run
from support.manifests import stage, target
from support.repos import wheel

VERSIONS = ("1.0", "1.5", "2.0rc1", "2.0", "2.1+cu128", "2.1+cu130", "3.0.post1")
BOUNDS = ("", "", "", ">=1.5", "<2", "==2.*", "!=2.0", "~=1.0", ">=2.0rc1", "==2.1")
MARKERS = ("", "", "", '; extra == "x"', '; sys_platform == "win32"', f'; python_version == "{PYTHON}"')
PYTHONS = ("", "", "", "", ">=3.8", f"<{PYTHON}", f"<={PYTHON}", ">=3.99", f"=={PYTHON}.*", f"!={PYTHON}.*")
TAGS = ("py3-none-any",) * 4 + ("py3-none-manylinux_2_17_x86_64", "py3-none-manylinux_2_99_x86_64")


def some_requirement(chance, names):
    return chance.choice(names) + chance.choice(("", "", "[x]")) + chance.choice(BOUNDS)


def add_world(chance, index, prefix):
    """Projects that need each other in any direction. Returns their names."""
    names = [f"{prefix}-p{number}" for number in range(5)]
    for name in names:
        others = [other for other in names if other != name]
        for version in chance.sample(VERSIONS, chance.randint(2, 5)):
            requires = [
                some_requirement(chance, others) + chance.choice(MARKERS) for _ in range(chance.randint(0, 2))
            ]
            python = chance.choice(PYTHONS)
            one = wheel(name, version, requires, chance.choice(TAGS), requires_python=python, extras=["x"])
            index.add(one, yanked=chance.random() < 0.1)
    return names


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.large) for seed in range(3, 30))]
)
@pytest.mark.slow
def test_whatever_is_locked_installs_and_passes_pip_check(project, index, tmp_path, seed):
    chance, asked = random.Random(seed), []
    head = target(python=PYTHON, glibc="2.17", **({"cuda": "12.8"} if seed % 2 else {}))
    worlds = [add_world(chance, index, f"w{number}") for number in range(4)]
    keys = {"allow": ["unknown-cuda-major:*"]}  # most of these versions name no CUDA
    python, script = new_python(tmp_path / "venv"), tmp_path / "install.sh"
    for _ in range(2):  # each request that solves is added, so most locks are relocks
        for names in worlds:
            wheels = [*asked, some_requirement(chance, names)]
            if (
                project.manifest(head, index.toml(), stage(wheels=wheels, **keys)).resolve(status=None).status
                == 0
            ):
                asked = wheels
    project.manifest(head, index.toml(), stage(wheels=asked, **keys)).resolve()
    project.run("emit", "script", "r", "-o", script)
    run("sh", script, env={"CUDALOCK_PYTHON": str(python)})
    locked = sorted(f"{name.replace('-', '_')}-{version}" for name, version in project.wheels().items())
    assert locked and wheels_in(tmp_path / "venv") == locked
    run(python, "-m", "pip", "check")
    # `pip check` knows nothing of extras, so pip's resolver must find nothing left to do either.
    run(python, "-m", "pip", "install", "--no-index", "--disable-pip-version-check", *asked)
