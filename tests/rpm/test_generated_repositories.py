"""On seeded, tangled repositories, libsolv answers as plain dnf does, and as the two bridged engines do."""

import random
from contextlib import closing

import pytest

from cudalock.model import manifest
from cudalock.rpm.dnf.solver import DnfSolver
from support.dnf_engines import DNF_ENGINES, dnf_python
from support.dnf_judge import Court, Request, System, disagreements
from support.repos import Repo
from support.tangled import some_packages, some_request

WORLDS = 25  # sets of names that know nothing of one another, so that one load serves them all


@pytest.mark.parametrize("seed", [1, 2])
def test_the_engines_solve_the_same_requests_and_nearly_always_alike(seed, server, tmp_path, monkeypatch):
    chance = random.Random(seed)
    worlds = [list(some_packages(chance, f"w{number}")) for number in range(WORLDS)]
    repos = []
    homes = {package.nevra: chance.choice("aaabbc") for world in worlds for package in world}
    for name, priority in (("a", 99), ("b", 99), ("c", 50)):
        own = [package for world in worlds for package in world if homes[package.nevra] == name]
        folder = Repo(server, name).add(*own, key=None).folder
        repos.append(manifest.Repo(name, str(folder), priority=priority))
    court = Court(tmp_path, repos)
    starts = court.ours(System([Request((chance.choice(world).nevra,)) for world in worlds]))
    installed = court.as_installed([nevra for answer in starts if answer for nevra in answer[0]])
    systems = [
        System([some_request(chance, world) for world in worlds for _ in range(6)], installed=packages)
        for packages in ((), installed)
    ]

    ours = [answer for system in systems for answer in court.ours(system)]
    judged = {"plain dnf": court.plain_dnf(systems)}
    for engine in DNF_ENGINES:
        monkeypatch.setenv("CUDALOCK_DNF_PYTHON", dnf_python(engine))
        with closing(DnfSolver(court.catalog, court.client)) as solver:
            judged[engine] = [answer for system in systems for answer in court.ours(system, solver)]

    for engine, theirs in judged.items():
        differences = disagreements(systems, ours, theirs)
        report = "\n".join([engine, *differences])
        assert list(map(bool, ours)) == list(map(bool, theirs)), report
        # Where several answers are valid, libsolv's own versions now and then choose differently.
        assert len(differences) <= len(ours) // 100, report
    assert 0.2 < sum(map(bool, ours)) / len(ours) < 0.9
    assert any(answer and answer[1] for answer in ours)
