"""The same inputs give the same bytes on any host."""

import random
import re

from support.manifests import stage
from support.project import Project
from support.repodata import rewrite_primary
from support.repos import rpm
from support.standin import StandIn


def shuffled(seed):
    def change(xml):
        head, *packages = re.split(r"(?=<package )", xml.replace("</metadata>", ""))
        random.Random(seed).shuffle(packages)
        return head + "".join(packages) + "</metadata>"

    return change


def test_another_seed_locale_folder_order_and_environment_give_the_same_lock(project, server, tmp_path):
    standin = StandIn(server)
    project.manifest(standin.manifest()).spawn("resolve", "r", *standin.options, env={"PYTHONHASHSEED": "1"})
    for repo_id in ("baseos", "appstream", "cuda"):
        rewrite_primary(standin.repo(repo_id), shuffled(1))
    for page in standin.pypi.folder.glob("*/index.html"):
        page.write_text("\n".join(reversed(page.read_text().splitlines())))
    other = Project(tmp_path / "autre dépôt").manifest(standin.manifest())
    for folder in (other.folder, tmp_path / "config/uv"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "uv.toml").write_text('resolution = "lowest"\n')
    environment = {
        "PYTHONHASHSEED": "2",
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "TZ": "Asia/Tokyo",
        "UV_RESOLUTION": "lowest",
        "UV_EXCLUDE_NEWER": "2001-01-01",
        "UV_INDEX": "https://uv.invalid",
        "UV_DEFAULT_INDEX": "https://uv.invalid",
        "UV_OFFLINE": "1",
        "PIP_INDEX_URL": "https://pip.invalid",
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
        "CUDALOCK_CACHE_DIR": str(tmp_path / "other cache"),
    }
    other.spawn("resolve", "r", *standin.options, env=environment)
    assert other.lock_path().read_bytes() == project.lock_path().read_bytes()


def test_a_tie_between_providers_does_not_follow_the_order_of_repodata(project, repo):
    providers = [
        rpm("x-1-1", provides=["one"]),
        rpm("y-1-1", provides=["one", "two"]),
        rpm("w-1-1", provides=["two"]),
    ]
    repo.add(
        *providers,
        rpm("a-1-1", requires=["(y or x)"]),
        rpm("b-1-1", requires=["two"]),
        rpm("c-1-1", requires=["one"]),
    )
    repo.add(rpm("app-1-1", requires=["a", "b", "c"]))
    project.manifest(repo.toml(), stage(rpms=["app"]))
    answers = set()
    for seed in range(12):
        rewrite_primary(repo.publish(), shuffled(seed))
        project.resolve()
        answers.add(tuple(project.rpms()))
        project.lock_path().unlink()
    assert len(answers) == 1
