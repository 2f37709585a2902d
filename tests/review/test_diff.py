import pytest
from markdown_it import MarkdownIt

from support import judges
from support.images import base_layer, write_layout
from support.repos import rpm, signing_key


@pytest.fixture
def pair(project, repo):
    """Releases `old` and `r`, with every kind of change between them."""
    repo.add("aaa-1-1", "gone-1-1", "down-1-1", "down-2-1", "same-1-1", "libnccl-2.30.7-1+cuda12.9")
    stage = '[target]\ncuda = "{}"\nglibc = "{}"\n[stages.s]\nrpms = ["aaa", "same", "libnccl", {}]'
    project.manifest(stage.format("12.9", "2.28", '"gone", "down"'), repo.toml(), release="old").resolve(
        release="old"
    )
    repo.add("aaa-1.1~rc1-1", "new_one-1-1", rpm("same-1-1", files={"/x": b"x"}), "libnccl-2.32.3-1+cuda13.4")
    project.manifest(stage.format("13.4", "2.34", '"new_one", "down-1"'), repo.toml()).resolve()
    return project


def git(project, *arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.org")
    judges.run(
        judges.program("git"),
        *identity,
        *arguments,
        cwd=project.folder,
        env={"GIT_CONFIG_GLOBAL": "/dev/null"},
    )


def test_every_kind_of_change_is_told_with_cuda_first_and_then_the_effects(pair):
    found = pair.run("diff", "old", "r", "--json").json
    assert [(change["name"], change["action"]) for change in found["changes"]] == [
        *(("libnccl", "upgraded"), ("aaa", "upgraded"), ("down", "downgraded")),
        *(("gone", "removed"), ("new_one", "added"), ("same", "rebuilt")),
    ]
    assert found["stages"][0]["new"]["size"] == sum(entry.size for entry in pair.stage().rpms)
    lines = pair.run("diff", "locks/old.lock.toml", "r", "--exit-code", status=1).out.splitlines()
    assert lines[2].split() == ["libnccl", "rpm", "upgraded", "2.30.7-1+cuda12.9", "2.32.3-1+cuda13.4"]
    assert lines[7].split()[:3] == ["same", "rpm", "rebuilt"]
    assert lines[8].startswith("download size: ")
    assert lines[9] == "glibc floor: 2.28 -> 2.34"
    assert lines[10].startswith("driver: 525.60.13 ") and "-> 580.65.06" in lines[10]
    assert "  target.cuda: 12.9 -> 13.4" in lines
    assert pair.run("diff", "r", "r", "--exit-code").out == ""


def test_markdown_renders_as_tables_and_names_stay_text(pair):
    path = pair.locks / "r.lock.toml"
    (pair.folder / "a|b <i>*.toml").write_bytes(path.read_bytes())
    text = pair.run("diff", "old", "a|b <i>*.toml", "--markdown").out
    html = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    assert html.count("<table>") == 2
    assert html.index("<td>libnccl</td>") < html.index("<li>glibc floor") < html.index("<td>new_one</td>")
    assert "<td>1.1~rc1-1</td>" in html
    assert "a|b &lt;i&gt;*.toml</h2>" in html


def test_a_git_revision_is_one_side(pair):
    assert "is in no git repository" in pair.run("diff", "r", status=2).err
    expected = pair.run("diff", "old", "r", "--json").json["changes"]
    new = pair.lock_path().read_bytes()
    assert "no revision 'HEAD'" in pair.run("diff", "r", status=2).err
    pair.lock_path("old").replace(pair.lock_path())
    for arguments in (("init", "-b", "main"), ("add", "locks"), ("commit", "-m", "old")):
        git(pair, *arguments)
    pair.lock_path().write_bytes(new)
    for sides in (["r"], ["main", "r"], ["HEAD:r"], ["HEAD~0:locks/r.lock.toml", "locks/r.in.toml"]):
        assert pair.run("diff", *sides, "--json").json["changes"] == expected
    pair.lock_path("fresh").write_bytes(new)
    fresh = pair.run("diff", "main", "fresh", "--json")
    assert ({change["action"] for change in fresh.json["changes"]}, fresh.codes()) == (
        {"added"},
        ["lock-absent"],
    )
    assert "no revision 'mian'" in pair.run("diff", "mian:r", status=2).err
    assert "did you mean `fresh`" in pair.run("diff", "fersh", "r", status=2).err
    pair.run("diff", "--", "--output=x:r", status=2)
    assert not list(pair.folder.rglob("x*"))


def test_a_new_signing_key_and_the_base_images_own_changes_are_shown(project, repo):
    repo.add("a-1-1")
    for release, base in (("old", "openssl-3.0-1"), ("r", "openssl-3.1-1")):
        write_layout(project.locks / "image", [base_layer(base)])
        repo.key = signing_key("main" if release == "old" else "second")
        repo.add("a-1-1")
        project.manifest(repo.toml(), '[stages.s]\nimage = "oci:image"\nrpms = ["a"]', release=release)
        project.resolve(release=release)
    found = project.run("diff", "old", "r", "--json").json
    assert [(change["name"], change["new"]) for change in found["base_changes"]] == [("openssl", "3.1-1")]
    assert found["repos"][0].startswith("signing key of main: ")
