"""Whatever upstream publishes, a relock for an unrelated package moves nothing else."""

import random

import pytest

from support.manifests import stage
from support.repos import Repo
from support.tangled import some_packages, some_request


@pytest.mark.parametrize("seed", range(6))
def test_new_packages_move_nothing(project, server, seed):
    chance = random.Random(seed)
    worlds = [[p for p in some_packages(chance, f"w{n}") if "i686" not in p.nevra] for n in range(8)]
    is_early = {package.nevra: chance.random() < 0.6 for world in worlds for package in world}
    early = [[package for package in world if is_early[package.nevra]] for world in worlds]
    repo = Repo(server, "main").add("unrelated-1-1", *(package for world in early for package in world))
    specs = {"base": [], "child": []}

    def resolve(extra=(), status=0):
        stages = (
            stage("base", rpms=[*specs["base"], *extra]),
            stage("child", parent="base", rpms=specs["child"]),
        )
        return project.manifest(repo.toml(), *stages).resolve("--json", status=status)

    for world in filter(None, early):
        for name, own in specs.items():
            specs[name] = [*own, *some_request(chance, world).specs]
            if resolve(status=None).status:
                specs[name] = own
    resolve()
    assert project.rpms("base") + project.rpms("child")
    repo.add(*(package for world in worlds for package in world if not is_early[package.nevra]))
    assert [change["name"] for change in resolve(["unrelated"]).json["changes"]] == ["unrelated"]
    project.run("verify", "--offline")
