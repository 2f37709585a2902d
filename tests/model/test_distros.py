import copy

import pytest

from cudalock.model import distros
from cudalock.plumbing.data import packaged_table


@pytest.fixture
def amazon(repo, monkeypatch):
    """The rows that a distribution outside the EL family takes."""
    data = copy.deepcopy(packaged_table("distros"))
    own = {"baseurl": repo.add("tool-1-1.amzn2023").url, "gpgcheck": False}
    data["distro"]["amazonlinux-2023"] = {"glibc": "2.34", "repos": {"amazonlinux": own}}
    data["family"]["amazonlinux"] = {
        "aliases": ["al"],
        "images": {r"amazonlinux:(\d+)": r"\1"},
        "os-id": "amzn",
    }
    monkeypatch.setattr(distros, "packaged_table", lambda name: data)
    distros.presets.cache_clear()
    yield
    distros.presets.cache_clear()


def test_a_distribution_that_is_not_el_takes_only_data(project, amazon):
    project.manifest('[target]\ndistro = "AL 2023"\n[stages.s]\nrpms = ["tool"]').resolve()
    assert project.rpms() == ["tool-1-1.amzn2023"]
    assert "distro=amzn-2023" in project.run("emit", "cyclonedx", "r").out
    (project.folder / "Dockerfile").write_text("FROM amazonlinux:2023\nRUN dnf install -y tool\n")
    project.run("init", "new", "--from", "Dockerfile")
    assert 'distro = "amazonlinux-2023"' in (project.locks / "new.in.toml").read_text()
