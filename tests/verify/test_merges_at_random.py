"""Two random changes on two branches: a merge that `verify` passes installs with real rpm and pip.

CUDALOCK_TEST_SEEDS sets how many seeds run.
"""

import os
import random
import sys

import pytest

from support.branches import Branches
from support.installing import TARGET
from support.judges import program, run
from support.manifests import stage
from support.repos import rpm, wheel

NAMES = "abcdef"
PARENTS = {"base": "", "child": "base", "other": ""}


def publish(chance, repo, index, version):
    """Each package needs some that come later in the alphabet: at its own version, or at any."""
    rpms = []
    for position, name in enumerate(NAMES):
        needs = [(other, chance.random() < 0.8) for other in NAMES[position + 1 :] if chance.random() < 0.45]
        rpms.append(
            rpm(f"{name}-{version}-1", requires=[f"{n} = {version}" if exact else n for n, exact in needs])
        )
        index.add(wheel(name, str(version), [f"{n}=={version}" if exact else n for n, exact in needs]))
    repo.add(*rpms)


def is_installable(project, repo, index, folder):
    lock = project.lock()
    for locked in lock.stages:
        rpms = [repo.folder / entry.path for entry in lock.installed_rpms(locked)]
        database = ("--dbpath", folder / "db", "--root", folder / "root")
        if (
            rpms
            and run(program("rpm"), *database, "-U", "--test", "--nosignature", *rpms, status=None).returncode
        ):
            return False
        wheels = [index.folder / "files" / entry.file_name for entry in lock.installed_wheels(locked)]
        pip = (
            sys.executable,
            "-m",
            "pip",
            "install",
            "--isolated",
            "--dry-run",
            "--ignore-installed",
            "--no-index",
        )
        if locked.wheels and run(*pip, "--disable-pip-version-check", *wheels, status=None).returncode:
            return False
    return True


@pytest.mark.parametrize("checksums", [True, False], ids=["checksums", "no-checksums"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("CUDALOCK_TEST_SEEDS", "2"))))
@pytest.mark.slow
def test_a_merge_conflicts_or_fails_verify_or_installs(
    project, repo, index, tmp_path, record_property, seed, checksums
):
    chance = random.Random(seed)
    kind = ("rpms", "wheels")[seed % 2]
    start = {name: set(chance.sample(NAMES[2:], 2)) for name in PARENTS}

    def write(asked):
        tables = (
            stage(n, **{kind: sorted(asked[n])}, **({"parent": p} if p else {})) for n, p in PARENTS.items()
        )
        return project.manifest(TARGET, repo.toml(), index.toml(), *tables)

    def change(actions):
        action, where = chance.choice(actions), chance.choice(["base", "base", "child", "child", "other"])
        asked = {name: set(names) for name, names in start.items()}
        name = chance.choice(sorted(set(NAMES) - asked[where] if action == "add" else asked[where]))
        asked[where] ^= set() if action == "upgrade" else {name}
        options = ("-P", name) if action == "upgrade" and name in locked else ()
        return lambda: write(asked).resolve(*options)

    publish(chance, repo, index, 1)
    write(start).resolve()
    locked = {entry.name for one in project.lock().stages for entry in (*one.rpms, *one.wheels)}
    branches = Branches(project, checksums=checksums)
    publish(chance, repo, index, 2)
    changes = change(["upgrade", "upgrade", "add", "remove"]), change(["add", "add", "remove", "upgrade"])
    is_clean = branches.merge(*changes, choice=chance.choice(["ours", "theirs"]))

    status = project.run("verify", "--offline", status=None).status
    installs = status != 2 and is_installable(project, repo, index, tmp_path)
    record_property("outcome", f"clean={is_clean} verify={status} installs={installs}")
    assert status in (1, 2) or installs
    if status == 1:
        project.resolve()
        project.run("verify")
        assert is_installable(project, repo, index, tmp_path)
