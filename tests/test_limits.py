"""Oversized input from a server or a user gets a quick refusal, in little memory."""

import gzip
import resource

import pytest

from cudalock.net.compression import zstd_module
from support.manifests import PYTHON, stage, target
from support.repodata import replace_metadata
from support.repos import wheel
from support.server import status

MEMORY_CAP = 900 << 20


def refusal(project, status):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    (finding,) = project.spawn("resolve", "r", "--json", status=status, preexec_fn=cap).json["findings"]
    return finding


@pytest.fixture
def asking(project, repo):
    repo.add("a-1-1").publish(modules="", group="<comps/>")
    return project.manifest(repo.toml(), stage(rpms=["a", "@g"]))


@pytest.mark.parametrize("kind", ["primary", "modules", "group"])
def test_metadata_that_unpacks_to_gigabytes(asking, repo, kind):
    frames = (
        zstd_module().compress(b"<metadata><package><name>") + zstd_module().compress(b"a" * (16 << 20)) * 128
    )
    replace_metadata(repo, kind, frames)
    assert refusal(asking, 3)["code"] == "too-large"


@pytest.mark.parametrize(
    ("kind", "content", "words"),
    [
        ("modules", b"data: " + b"{a: " * 100, "nested more than"),
        (
            "group",
            b'<!DOCTYPE c [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><comps>&b;</comps>',
            "XML entities",
        ),
    ],
    ids=["yaml", "xml"],
)
def test_metadata_that_nests_or_expands(asking, repo, kind, content, words):
    replace_metadata(repo, kind, content)
    assert words in refusal(asking, 3)["message"]


def test_a_repomd_that_promises_too_much_is_not_followed(asking, repo, server):
    repomd = repo.folder / "repodata/repomd.xml"
    repomd.write_text(repomd.read_text().replace("<size>", "<size>999999999", 1))
    assert (refusal(asking, 3)["code"], server.paths("primary")) == ("too-large", [])


@pytest.mark.parametrize("path", ["repomd.xml", "RPM-GPG-KEY", "simple/w/"])
def test_an_answer_that_inflates_without_end(project, repo, index, server, path):
    repo.add("a-1-1")
    index.add(wheel("w", "1"))
    server.on(f"{path}$", status(200, gzip.compress(bytes(16 << 20)) * 128, Content_Encoding="gzip"))
    project.manifest(target(PYTHON), repo.toml(), index.toml(), stage(rpms="a", wheels="w"))
    assert refusal(project, 3)["code"] == "too-large"


def test_a_wheel_with_endless_metadata(project, index):
    index.sidecars = False
    index.add(wheel("w", "1", requires_python=" " * (17 << 20)))
    project.manifest(target(PYTHON), index.toml(), stage(wheels="w"))
    assert "METADATA is over 16 MiB" in refusal(project, 3)["message"]


def test_a_manifest_that_is_huge_deep_or_includes_without_end(project):
    with (project.locks / "r.in.toml").open("wb") as file:
        file.truncate(4 << 30)
    assert refusal(project, 2)["code"] == "too-large"
    assert refusal(project.manifest("a = " + "[" * 100_000), 2)["code"] == "too-large"
    for number in range(40):
        (project.locks / f"{number}.txt").write_text(f"-r {number}.txt\n-r {number + 1}.txt\n")
    assert refusal(project.manifest(stage(requirements="0.txt")), 2)["code"] == "too-large"


def test_a_remote_index_cannot_point_at_a_file_of_this_machine(project, index, tmp_path):
    (local := tmp_path / "w-1-py3-none-any.whl").write_bytes(wheel("w", "1").build())
    index.link("w", local.name, local.as_uri())
    project.manifest(target(PYTHON), index.toml(), stage(wheels="w")).resolve(status=1)
