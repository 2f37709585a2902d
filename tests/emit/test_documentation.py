"""A stage's `docs` decides whether its RPMs bring their documentation, whatever dnf.conf says."""

import pytest

from support.images import write_layout
from support.repos import rpm

MANUAL = "usr/share/doc/tool/manual"


def lock(project, repo, setting):
    repo.add(rpm("tool-1-1", files={"/opt/tool": b"1", f"/{MANUAL}": b"how"}, docs=[f"/{MANUAL}"]))
    project.manifest(repo.toml(), f'[stages.s]\nrpms = ["tool"]\n{setting}').resolve()


@pytest.mark.parametrize("has_dnf", [True, False])
@pytest.mark.parametrize(
    ("setting", "conf", "has_manual"),
    [("docs = false", "", False), ("docs = true", "tsflags=nodocs", True), ("", "tsflags=nodocs", False)],
)
def test_the_script_follows_the_stage(project, repo, root, has_dnf, setting, conf, has_manual):
    lock(project, repo, setting)
    (root.path / "etc/dnf").mkdir(parents=True)
    (root.path / "etc/dnf/dnf.conf").write_text(f"[main]\n{conf}\n")
    (root if has_dnf else root.without_dnf()).install()
    assert (root.path / "opt/tool").exists()
    assert (root.path / MANUAL).exists() == has_manual


def test_the_dnf_line_leaves_it_out_and_the_image_passes(project, repo, root, tmp_path):
    lock(project, repo, "docs = false")
    root.add_repo_file(project.run("emit", "repo", "r").out)
    root.run_line(project.run("emit", "dnf", "r").out)
    assert root.rpms() == ["tool-1-1"] and not (root.path / MANUAL).exists()
    (database,) = root.path.rglob("rpmdb.sqlite")
    write_layout(tmp_path / "image", [{"opt/tool": b"1", "var/lib/rpm/rpmdb.sqlite": database.read_bytes()}])
    project.run("verify", "r", "--image", f"oci:{tmp_path / 'image'}", "--contents")
