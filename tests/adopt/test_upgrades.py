"""A later line may upgrade what an earlier one has bounded. pip itself says where the lines end."""

import os
import shlex
import subprocess
import sys

import pytest

from support.deb_images import deb_base
from support.images import publish_statically
from support.repos import wheel

FILES = {"r.txt": "idna==3.4\n", "c.txt": "idna==3.4\n", "nested.txt": "-c c.txt\nother\n"}
# The lines' arguments, the idna that pip ends with, and the number of stages.
LINES = [
    (["-r r.txt", "--upgrade idna"], "3.10", 2),
    (["'idna<3.7'", "-qU idna"], "3.10", 2),
    (["idna==3.4", "--force-reinstall client"], "3.10", 2),
    (["idna==3.4", "-U client"], "3.4", 1),
    (["idna==3.4", "-U picky"], "3.10", 2),
    (["idna==3.4", "-U idna", "'idna<3.10'"], "3.7", 2),
    (["client==1", "-U idna", "-U client"], "3.10", 2),
    (["-c c.txt other", "idna"], "3.10", 1),
    (["-c c.txt other", "idna==3.7"], "3.7", 1),
    (["-c c.txt idna", "client"], "3.4", 1),
    (["-c c.txt client", "-U idna"], "3.10", 2),
    (["-U idna other", "client", "-U idna client"], "3.10", 1),
]
MORE_LINES = [
    (["idna==3.4", "--force-reinstall idna"], "3.10", 2),
    (["idna==3.4", "-U --upgrade-strategy eager client"], "3.10", 2),
    (["idna==3.4", "-U idna", "idna==3.4"], "3.4", 1),
    (["idna", "-c c.txt other"], "3.10", 1),
    (["-c c.txt idna", "-c c.txt -U idna"], "3.4", 1),
    (["-r r.txt", "-Ur r.txt"], "3.4", 1),
]


@pytest.fixture
def lines(adopt, index):
    index.add(*(wheel("idna", version) for version in ("3.4", "3.7", "3.10")))
    index.add(wheel("client", "1", ["idna<3.7"]), wheel("client", "2", ["idna"]))
    index.add(wheel("picky", "1", ["idna"]), wheel("picky", "2", ["idna>=3.7"]))
    for name, text in FILES.items():
        adopt.write(text, name)

    def run(*arguments, program="pip install", status=0):
        runs = "".join(f"RUN {program} {one}\n" for one in arguments)
        return adopt(f"FROM BASE\nCOPY *.txt ./\n{runs}", status=status)

    return run


def ends_with(adopt):
    lock = adopt.project.lock()
    return {one.name: one.version for one in lock.installed_wheels(lock.stages[-1])}


def by_pip(adopt, arguments, venv):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--python", venv]
    how = {"cwd": adopt.project.folder, "env": os.environ | {"PIP_CONFIG_FILE": os.devnull}, "check": True}
    for line in arguments:
        subprocess.run([*pip, "install", "--no-cache-dir", "-i", adopt.index.url, *shlex.split(line)], **how)
    return dict(path.stem.split("-") for path in venv.glob("lib/*/site-packages/*.dist-info"))


@pytest.mark.parametrize(("arguments", "idna", "stages"), LINES)
def test_the_lock_ends_as_the_lines_do(adopt, lines, arguments, idna, stages):
    lines(*arguments)
    assert (ends_with(adopt)["idna"], len(adopt.manifest["stages"])) == (idna, stages)


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "idna", "stages"), LINES + MORE_LINES)
def test_pip_agrees(adopt, lines, tmp_path, arguments, idna, stages):
    test_the_lock_ends_as_the_lines_do(adopt, lines, arguments, idna, stages)
    assert ends_with(adopt) == by_pip(adopt, arguments, tmp_path / "venv")


@pytest.mark.parametrize(
    ("later", "idna"),
    [("-U client", "3.10"), ("-P 'idna<3.10' client", "3.7")],
)
def test_uv_upgrades_what_a_line_needs_too(adopt, lines, later, idna):
    lines("idna==3.4", later, program="uv pip install --system")
    assert ends_with(adopt)["idna"] == idna


def test_a_later_stage_upgrades_and_its_parent_keeps_the_pin(adopt, lines):
    adopt(
        "FROM BASE AS one\nRUN pip install idna==3.4\nFROM one AS two\nRUN PIP_UPGRADE=1 pip install idna\n"
    )
    assert [adopt.project.wheels(name) for name in ("one", "two")] == [{"idna": "3.4"}, {"idna": "3.10"}]


def test_an_upgrade_that_breaks_an_earlier_package_is_refused_and_each_hint_works(adopt, lines):
    finding = lines("client==1", "-U idna", status=1).finding("import-conflict")
    assert "Dockerfile:4: pip moves idna from 3.4 to 3.10, but client 1" in finding["message"]
    assert "'idna<3.7'" in finding["hint"]
    assert 'overrides = ["idna==3.10"] in stage base' in finding["hint"]
    assert not adopt.project.lock_path().exists()
    adopt.project.manifest(adopt.settings, '[stages.base]\noverrides = ["idna==3.10"]')
    lines("client==1", "-U idna")
    assert ends_with(adopt) == {"client": "1", "idna": "3.10"}


def test_a_constraint_inside_a_named_file_can_not_be_lifted(lines):
    finding = lines("-r nested.txt", "idna", status=1).finding("import-conflict")
    assert "c.txt:1: idna==3.4 would bind the whole stage" in finding["message"]


def versions(adopt, name):
    lock = adopt.project.lock()
    return [one.nevra.version for stage in lock.stages for one in stage.packages if one.name == name]


@pytest.mark.parametrize(
    ("later", "wanted"),
    [
        ("dnf upgrade -y tool", ["1", "2"]),
        ("dnf -y update", ["1", "2"]),
        ("dnf versionlock add tool && dnf upgrade -y", ["1"]),
    ],
)
def test_dnf_upgrades_past_an_earlier_version(adopt, repo, later, wanted):
    repo.add("tool-2-1")
    adopt(f"FROM BASE\nRUN dnf install -y tool-1 lib-1\nRUN {later}\n")
    assert versions(adopt, "tool") == wanted


@pytest.mark.parametrize(
    ("later", "wanted"),
    [
        ("apt-get install -y --only-upgrade a", ["1", "2"]),
        ("apt-get install -y a", ["1", "2"]),
        ("apt-get upgrade -y", ["1", "2"]),
        ("apt-mark hold a && apt-get upgrade -y", ["1"]),
    ],
)
def test_apt_upgrades_past_an_earlier_version(adopt, apt_repo, server, later, wanted):
    apt_repo.add("a=1", "a=2")
    publish_statically(server, "base:1", [deb_base("libc6=2.39", repos=[apt_repo])])
    adopt.project.manifest("")
    adopt(f"FROM BASE\nRUN apt-get update && apt-get install -y a=1\nRUN {later}\n")
    assert versions(adopt, "a") == wanted
