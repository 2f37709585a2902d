"""A build reads the snapshot, so that is where its bytes are checked and mended."""

import errno
import os
import shutil

import pytest

from support.images import base_layer, write_layout
from support.manifests import PYTHON, stage, target, text_of
from support.repos import wheel


@pytest.fixture
def saved(project, server, repo, index):
    repo.add("a-1-1")
    index.add(wheel("w", "1"))
    write_layout(project.locks / "image", [base_layer()])
    for release in ("r", "older"):
        main = stage(image="oci:image", rpms="a", wheels="w")
        project.manifest(target(PYTHON), repo.toml(), index.toml(), main, release=release)
        project.resolve(release=release)
        project.run("snapshot", release, server.root / "saved", "--images")
    return server.root / "saved"


def flip(folder, pattern):
    path = max(folder.glob(pattern), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("pattern", ["files/*/*.rpm", "files/*/*.whl", "images/*/blobs/sha256/*"])
@pytest.mark.parametrize("how", ["folder", "offline", "served"])
def test_a_flipped_byte_is_named_though_cache_and_origin_are_intact(project, server, saved, pattern, how):
    options = [
        "--snapshot",
        f"{server.url}/saved" if how == "served" else saved,
        *["--offline"] * (how == "offline"),
    ]
    project.run("verify", "r", "--contents", "--strict", *options)
    path = flip(saved, pattern)
    result = project.run("verify", "r", "--contents", "--json", *options, status=1)
    assert path.name in text_of(result.finding("snapshot-damaged"))
    assert path.name in text_of(
        project.run("snapshot", "r", saved, "--images", "--json").finding("snapshot-mended")
    )
    for release in ("r", "older"):  # whose repository shared the damaged file
        project.run("verify", release, "--contents", "--strict", *options)


@pytest.mark.parametrize("pattern", ["repodata/repomd.xml", "repodata/*primary*", "keys/*"])
def test_damage_to_what_dnf_reads_is_named_and_mended(project, saved, pattern):
    verify = ("verify", "r", "--contents", "--offline", "--json", "--snapshot", saved)
    (path,) = saved.glob(f"releases/r/rpm/*/*/{pattern}")
    path.write_bytes(path.read_bytes()[:100])
    assert path.name in text_of(project.run(*verify, status=1).finding("snapshot-damaged"))
    project.run("snapshot", "r", saved)
    project.run(*verify, "--strict")


def test_a_copy_without_hard_links_has_its_repositories_checked_too(project, saved, tmp_path):
    copy = shutil.copytree(saved, tmp_path / "copy")
    flip(copy, "releases/r/rpm/*/*/*.rpm")
    result = project.run("verify", "r", "--contents", "--json", "--snapshot", copy, status=1)
    assert "releases/r/rpm" in text_of(result.finding("snapshot-damaged"))
    assert "releases/r/rpm" in text_of(
        project.run("snapshot", "r", copy, "--json").finding("snapshot-mended")
    )
    project.run("verify", "r", "--contents", "--snapshot", copy)


def test_a_missing_file_and_an_unreachable_snapshot_are_said(project, server, saved):
    next(saved.glob("files/*/*.whl")).unlink()
    offline = ("verify", "r", "--contents", "--offline", "--json", "--snapshot")
    project.run("verify", "r", "--contents")
    assert "w-1-py3" in text_of(project.run(*offline, saved).finding("snapshot-incomplete"))
    assert "snapshot's own bytes were not checked" in project.run(*offline, f"{server.url}/saved").out


def test_a_full_disk_under_the_snapshot_is_not_blamed_on_the_cache(project, saved, monkeypatch):
    def full(source, destination):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(source), None, str(destination))

    monkeypatch.setattr(shutil, "copyfile", full)
    text = text_of(project.run("snapshot", "r", "second", "--json", status=3).finding("disk"))
    assert "cannot write second/files/" in text
    assert "cache" not in text
