"""On CentOS Stream 9's real repodata, seeded random requests get the answer that plain dnf 4 gives."""

import json
import random
from collections import namedtuple

import pytest

from cudalock.model.manifest import Repo
from cudalock.rpm.file.rpmdb import read_database
from support.dnf_judge import Court, Request, System, disagreements
from support.judges import real_data

STREAM_SETS = (
    ("nodejs:20", "postgresql:16", "php:8.2", "ruby:3.3"),
    ("maven:3.8", "nginx:1.22", "nodejs:18", "redis:7", "ruby:3.1"),
    ("mariadb:10.11", "nginx:1.24", "nodejs:22", "php:8.3", "postgresql:15"),
)

Solved = namedtuple("Solved", "system request install remove")


@pytest.fixture
def court(tmp_path):
    names = ("appstream", "baseos")
    return Court(tmp_path, [Repo(name, str(real_data(f"repos/cs9-{name}"))) for name in names])


def binaries(catalog):
    packages = map(catalog.package, sorted(catalog.available_ids()))
    return [package for package in packages if package.nevra.arch in ("x86_64", "noarch", "i686")]


def some_spec(chance, catalog, package):
    name, _, version, release, arch = package.nevra
    if chance.random() < 0.6:
        return name
    capability = chance.choice(catalog.relations(package, "provides"))
    files = [path for path in catalog.as_installed(package).files if "bin/" in path] or [name]
    return chance.choice(
        [
            *(str(package.nevra), f"{name}-{version}", f"{name}-{version}-{release}", f"{name}.{arch}"),
            *(f"{name}-{version[0]}*", f"{name[:-1]}?", f"{name}-d*", f"{name}*.{arch}"),
            *(f"{name} >= {version}", f"{name} <= {package.nevra.evr}"),
            *(capability, capability.partition(" ")[0], chance.choice(files)),
        ]
    )


def some_requests(chance, catalog, packages, count, erasing=False):
    by_name = {}
    for package in packages:
        by_name.setdefault(package.name, []).append(package)
    builds = list(by_name.values())
    return [
        Request(
            tuple(
                some_spec(chance, catalog, chance.choice(chance.choice(builds)))
                for _ in range(chance.choice((1, 1, 2, 3)))
            ),
            weak_deps=bool(number % 2),
            allow_erasing=erasing and number % 3 == 0,
        )
        for number in range(count)
    ]


def agreed_answers(court, systems):
    ours = [answer for system in systems for answer in court.ours(system)]
    differences = disagreements(systems, ours, court.plain_dnf(systems))
    assert not differences, "\n".join(differences)
    cases = [(system, request) for system in systems for request in system.requests]
    return [Solved(*case, *answer) for case, answer in zip(cases, ours, strict=True) if answer]


def locked_by_the_command(project, court, solved):
    """The whole resolver, which starts without file lists, with each request as a stage."""
    repos = [f'[repos.{repo.id}]\nbaseurl = "{repo.baseurl}"\ngpgcheck = false' for repo in court.repos]
    stages = [
        f"[stages.s{number}]\nrpms = {json.dumps(case.request.specs)}\n"
        f"modules = {json.dumps(case.system.modules)}\nweak-deps = {json.dumps(case.request.weak_deps)}"
        for number, case in enumerate(solved)
    ]
    project.manifest(*repos, *stages).resolve("--cache-dir", court.client.cache.root)
    locked = {stage.name: sorted(str(rpm.nevra) for rpm in stage.rpms) for stage in project.lock().stages}
    return [locked[f"s{number}"] for number in range(len(solved))]


def test_random_requests_agree_with_dnf(court, project):
    chance, catalog = random.Random(9), court.catalog
    everything = binaries(catalog)
    hidden = court.modules.state(()).hidden
    modular_names = {catalog.package(key).name for key in hidden}
    modular = [package for package in everything if package.name in modular_names]
    systems = [
        System(some_requests(chance, catalog, everything, 480) + some_requests(chance, catalog, modular, 40))
    ]
    for streams in STREAM_SETS:
        members = [catalog.package(key) for key in sorted(court.modules.state(streams).streams)]
        requests = some_requests(chance, catalog, members, 30) + some_requests(chance, catalog, modular, 10)
        systems.append(System(requests, streams))

    solved = agreed_answers(court, systems)

    assert len(solved) >= 350
    assert sum(any(".module_el9" in nevra for nevra in case.install) for case in solved) >= 30
    sample = solved[::5]
    assert locked_by_the_command(project, court, sample) == [case.install for case in sample]


def test_groups_agree_with_dnf(court):
    groups = random.Random(9).sample(sorted(court.groups.ids()), 60)
    requests = [Request((f"@{group}",), weak_deps=bool(n % 2)) for n, group in enumerate(groups)]
    requests += [Request((spec,)) for spec in ("@Core", "@core", "@^minimal-environment", "@absent")]

    assert len(agreed_answers(court, [System(requests)])) >= 20


def test_requests_on_top_of_an_installed_set_agree_with_dnf(court):
    chance, catalog = random.Random(9), court.catalog
    everything = binaries(catalog)
    systems = []
    for streams in ((), STREAM_SETS[0]):
        # Builds of any age, so that there is something to upgrade and to downgrade.
        specs = ()
        for package in chance.sample(everything, 40):
            (answer,) = court.ours(System([Request((*specs, str(package.nevra)))], streams))
            if answer:
                specs, nevras = (*specs, str(package.nevra)), answer[0]
        installed = court.as_installed(nevras)
        names = {package.nevra.name for package in installed}
        related = [p for p in everything if p.name in names and p.source == "appstream"]
        requests = some_requests(chance, catalog, everything, 20, erasing=True)
        systems.append(
            System(requests + some_requests(chance, catalog, related, 70, erasing=True), streams, installed)
        )

    solved = agreed_answers(court, systems)

    assert len(solved) >= 100
    assert sum(bool(case.remove) for case in solved) >= 10


def test_requests_on_top_of_a_real_rpm_database_agree_with_dnf(court):
    chance, catalog = random.Random(9), court.catalog
    database = real_data("rpmdb/amazonlinux2023/rpmdb.sqlite")
    installed = tuple(entry.package for entry in read_database(database, "the database", court.folder))
    requests = some_requests(chance, catalog, binaries(catalog), 80, erasing=True)

    solved = agreed_answers(court, [System(requests, installed=installed, rpmdb=database)])

    assert len(solved) >= 40
    assert any(case.remove for case in solved)
