"""libsolv, dnf 4 and libdnf5 write the same lock, and it is the one that each scenario expects."""

import json

import pytest

from support.dnf_engines import resolve_with_each
from support.dnf_scenarios import SCENARIOS
from support.repos import Repo
from support.standin import StandIn


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_engine_gives_the_expected_lock(name, project, server, repo):
    scenario = SCENARIOS[name]
    repo.add(*scenario.packages).publish(**scenario.extra)
    tables = [f"[target]\n{scenario.target}", repo.toml("main", scenario.repo)]
    if scenario.second:
        tables.append(Repo(server, "second").add(*scenario.second).toml("second", scenario.second_repo))
    if scenario.installed:
        tables.append(f"[stages.base]\nrpms = {json.dumps(scenario.installed)}")
    tables += ["[stages.top]", 'parent = "base"' if scenario.installed else "", scenario.stage]
    if scenario.earlier:
        project.manifest(*tables, f"rpms = {json.dumps(scenario.earlier)}").resolve()
        repo.add(*scenario.later)
    project.manifest(*tables, f"rpms = {json.dumps(scenario.specs)}")

    result = resolve_with_each(project, *scenario.arguments, status=1 if scenario.fails else 0)

    if scenario.fails:
        assert scenario.fails in json.dumps(result.json["findings"])
        assert not project.lock_path().exists()
    else:
        stage = project.stage("top")
        removed = [str(nevra).removesuffix(".x86_64") for nevra in (*stage.replaces, *stage.erases)]
        assert sorted(project.rpms("top")) == scenario.locks.split()
        assert sorted(removed) == scenario.removes.split()


def test_every_engine_gives_the_same_lock_on_the_stand_in_for_26_08(project, server):
    stand_in = StandIn(server, "26.08")
    project.manifest(stand_in.manifest(), release="26.08")

    resolve_with_each(project, *stand_in.options, release="26.08")

    before = project.lock("26.08")
    assert len(before.stages) == 5
    locked = {str(rpm.nevra) for stage in before.stages for rpm in stage.rpms}
    assert "libnccl-2.30.7-1+cuda13.3.x86_64" in locked

    stand_in.publish_newer()
    resolve_with_each(project, *stand_in.options, "--upgrade", release="26.08")

    assert project.lock("26.08") != before
