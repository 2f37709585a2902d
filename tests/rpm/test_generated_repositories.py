"""On seeded, tangled repositories, libsolv answers as plain dnf does, and as the two bridged engines do."""

import random
from contextlib import closing

import pytest

from cudalock import manifest
from cudalock.rpm.dnf import DnfSolver
from support.dnf_engines import DNF_ENGINES, dnf_python
from support.dnf_judge import Court, Request, System, disagreements
from support.repos import Repo, rpm

WORLDS = 25  # sets of names that know nothing of one another, so that one load serves them all
LETTERS = "abcdef"


def some_dependency(chance, world, rich=True):
    name, kind = world + chance.choice(LETTERS), chance.random()
    if kind < 0.15 and rich:
        other = some_dependency(chance, world, rich=False)
        return f"({name} {chance.choice(['or', 'if', 'and'])} {other})"
    if kind < 0.3:
        return chance.choice([f"cap({world})", f"/usr/share/{name}"])
    return name if kind < 0.7 else f"{name} {chance.choice(['<', '>=', '='])} {chance.randint(2, 3)}"


def some_packages(chance, world):
    def maybe(odds, make):
        return [make()] if chance.random() < odds else []

    for letter in LETTERS:
        name, arch = world + letter, chance.choice(["x86_64", "x86_64", "noarch"])
        others = [world + other for other in LETTERS if other != letter]
        for version in chance.sample(["1", "2", "3", "1:0"], chance.randint(1, 3)):
            fields = {
                "requires": [some_dependency(chance, world) for _ in range(chance.randint(0, 2))],
                "provides": maybe(0.3, lambda: f"cap({world})"),
                "conflicts": maybe(0.12, lambda: f"{chance.choice(others)} >= 2"),  # noqa: B023
                "obsoletes": maybe(0.08, lambda: f"{chance.choice(others)} < 3"),  # noqa: B023
                "recommends": maybe(0.3, lambda: some_dependency(chance, world)),
                "supplements": maybe(0.1, lambda: some_dependency(chance, world, rich=False)),
                "files": {f"/usr/share/{name}": b""},
            }
            yield rpm(f"{name}-{version}-1.{arch}", **fields)
            if arch == "x86_64" and chance.random() < 0.15:
                yield rpm(f"{name}-{version}-1.i686", **fields)


def some_request(chance, packages):
    def some_spec():
        nevra = chance.choice(packages).nevra
        name, version, _ = nevra.split("-")
        forms = [nevra, f"{name}-{version}", f"{name} <= {version}", f"{name}.{nevra.split('.')[1]}"]
        forms += [f"{name[:-1]}[ab]", f"cap({name[:-1]})", f"/usr/share/{name}"]
        return name if chance.random() < 0.5 else chance.choice(forms)

    specs = tuple(sorted({some_spec() for _ in range(chance.randint(1, 2))}))
    return Request(specs, weak_deps=chance.random() < 0.5, allow_erasing=chance.random() < 0.3)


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
