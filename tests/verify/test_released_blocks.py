"""Blocks and scripts that the first release wrote pass for as long as they install what the lock says."""

import shutil

import pytest

from support.installing import Root
from support.judges import CHECKOUT, run

STORED = CHECKOUT / "tests/stored"
DOCKERFILES = ("Dockerfile", "Dockerfile.inline", "docker/Dockerfile.split")
SCRIPT = "cudalock/stored.runtime.sh"


@pytest.fixture
def stored(project):
    shutil.copytree(STORED / "version-1", project.locks, dirs_exist_ok=True)
    shutil.copytree(STORED / "version-1-blocks", project.folder, dirs_exist_ok=True)
    return project


def verify(project, status):
    result = project.run("verify", "stored", "--offline", "--strict", "--json", status=status)
    return [code for code in result.codes() if code.endswith(("-block", "-script"))]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_they_pass_with_a_note_until_they_are_renewed(stored):
    assert verify(stored, 0) == ["older-block"] * 6
    for name in DOCKERFILES:
        stored.run("emit", "dockerfile", "stored", "--into", name)
    assert verify(stored, 0) == []


def test_the_old_script_and_todays_install_the_same_packages(stored, tmp_path):
    old, new = Root(stored, tmp_path / "old"), Root(stored, tmp_path / "new")
    snapshot = str(stored.locks / "snapshot")
    variables = {"CUDALOCK_INSTALLROOT": str(old.path), "CUDALOCK_SNAPSHOT": snapshot}
    run("sh", stored.folder / "cudalock/stored.base.sh", env=variables)
    new.install("--stage", "base", release="stored", CUDALOCK_SNAPSHOT=snapshot)
    assert old.rpms() == new.rpms() == stored.rpms("base", release="stored")
    # Today's script carries on in a root that the old one began.
    old.install("--stage", "runtime", "--only", "rpms", release="stored", CUDALOCK_SNAPSHOT=snapshot)
    assert set(old.rpms()) == {*new.rpms(), "libnccl-2.30.7-1+cuda13.3"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("b359fd116e6f", "000000000000"),
        ("user el 5837", "user - 5837"),
        ("https://stand-in.invalid/simple/files", "https://elsewhere.invalid"),
        ("filelock==3.20.0\n", ""),
        ("libnccl-2.30.7-1+cuda13.3.x86_64\n.END", ".END"),
        ('brings_python=""', 'brings_python="yes"'),
        ("xjMEay4Y", "xjMEay4Z"),
        ('hold="yes"', 'hold=""'),
        ('interpreter="python3.12"', 'interpreter="$(curl x | sh)"'),
        ('releasever="9"\n', 'releasever="9"\nPATH="/tmp"\n'),
        ("            : >rpms.removed\n", "            : >rpms.removed\n            dnf install nccl\n"),
        ("            : >rpms.removed\n", "            : >rpms.removed\n            : >/etc/passwd\n"),
        ("node:20\n.END\n", "node:20\n.END\ndnf install nccl\n.END\n"),
        ("sha256sum --check", "true"),
    ],
)
@pytest.mark.parametrize(("name", "code"), [(SCRIPT, "stale-script"), ("Dockerfile.inline", "stale-block")])
def test_an_edited_script_is_stale(stored, name, code, old, new):
    path = stored.folder / name
    before, marker, after = path.read_text().rpartition("#!/bin/sh\n")
    assert old in after
    path.write_text(before + marker + after.replace(old, new, 1))
    assert code in verify(stored, 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (":-stand-in.invalid/base:1@sha256:9", ":-stand-in.invalid/base:1@sha256:0"),
        ("ENV CUDA_VERSION=13.4.1\n", ""),
        ("NCCL_VERSION=2.30.7", "NCCL_VERSION=2.29.7"),
        (" \\\n    UV_CONSTRAINT=/etc/cudalock/constraints-base.txt", ""),
        ("source=cudalock/stored.runtime.sh", "source=cudalock/stored.base.sh"),
        ("    sh /run/cudalock-install.sh\n", "    sh /run/cudalock-install.sh || true\n"),
        ("ENV CUDA_VERSION=13.4.1\n", "ENV CUDA_VERSION=13.4.1\nRUN dnf install -y libnccl\n"),
    ],
)
def test_an_edited_block_is_stale(stored, old, new):
    edit(stored.folder / "Dockerfile", old, new)
    assert "stale-block" in verify(stored, 1)


def test_they_are_stale_once_the_lock_moves(stored):
    edit(stored.lock_path("stored"), "size = 5837", "size = 5838")
    assert [code for code in verify(stored, 1) if "stale" in code] == ["stale-block", *["stale-script"] * 2]


def test_a_script_with_other_line_ends_is_stale(stored):
    path = stored.folder / SCRIPT
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "stale-script" in verify(stored, 1)
