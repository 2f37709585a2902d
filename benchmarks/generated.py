"""Seeded stand-in repositories at the scale of EL9 with EPEL and NVIDIA's: metadata only.

A package has about 2.5 kB of primary.xml, 19 dependencies and 84 files. One of CentOS Stream 9 has
2.9 kB and 24 dependencies (AppStream), and 83 files (BaseOS).
"""

import hashlib
import random
from dataclasses import dataclass, field
from pathlib import Path

from repodata import Build, write_repository

SEED = 2608
CLOSURE = 600  # packages in the measured request
EXTRA = 100  # more packages in each of the two stages on top of it

# Each repository's share of the packages, and how many builds of a name it keeps.
REPOS = {
    "baseos": (0.14, (2, 3, 4)),
    "appstream": (0.33, (1, 2, 3, 4)),
    "crb": (0.09, (1, 2)),
    "epel": (0.39, (1,)),
    "cuda": (0.05, (2, 4, 6)),
}
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_CORE = 300  # the names that most others need
_MODULES = 30


@dataclass
class Name:
    name: str
    arch: str
    needs: set[int] = field(default_factory=set)
    requires: list[str] = field(default_factory=list)


def generate(folder: Path, packages: int) -> list[list[str]]:
    """Write the five repositories. Returns the requests of three stages, each on top of the one before."""
    chance = random.Random(SEED)
    words = ["".join(chance.choices(_SYLLABLES, k=chance.randint(2, 5))) for _ in range(20_000)]
    names: list[Name] = []
    for repo, (share, kept) in REPOS.items():
        builds: list[Build] = []
        while len(builds) < share * packages:
            names.append(_new_name(chance, names, words))
            builds += _builds(chance, names[-1], chance.choice(kept), words)
        extra = {"modules": _modules(builds), "group": _groups(builds)} if repo == "appstream" else {}
        write_repository(folder / repo, builds, words, extra)
    return _requests(chance, names)


def _new_name(chance: random.Random, names: list[Name], words: list[str]) -> Name:
    prefix = chance.choice(["", "", "lib", "python3-", "perl-"])
    new = Name(f"{prefix}{chance.choice(words)}{len(names)}", "noarch" if "-" in prefix else "x86_64")
    for _ in range(min(len(names), int(chance.expovariate(1 / 6)) + 1)):
        among = len(names) if chance.random() < 0.1 else min(len(names), _CORE)
        new.needs.add(int(among * chance.random() ** 2))
    for index in sorted(new.needs):
        needed, kind = names[index], chance.random()
        if kind < 0.05:
            new.requires.append(f"/usr/bin/{needed.name}")
        elif kind < 0.06:
            new.requires.append(f"({needed.name} or {needed.name}-compat)")
        elif kind < 0.3 or needed.arch == "noarch":
            new.requires.append(f"{needed.name} >= 1.0")
        else:
            new.requires += _sonames(needed.name)[: chance.randint(1, 4)]
    return new


def _sonames(name: str) -> list[str]:
    return [f"{name}.so.1({version})(64bit)" for version in ("", "V_1.0", "V_1.1", "V_2.0")]


def _builds(chance: random.Random, name: Name, count: int, words: list[str]) -> list[Build]:
    provides = _sonames(name.name) if name.arch == "x86_64" else []
    provides += [f"bundled({word})" for word in chance.choices(words, k=int(chance.expovariate(1 / 5)))]
    files = min(int(chance.lognormvariate(3.3, 1.5)), 10_000)
    major, epoch = chance.randint(1, 30), int(chance.random() < 0.1)
    start = chance.randrange(len(words) - files)
    return [
        Build(name.name, epoch, f"{major}.{minor}", "1.el9", name.arch, provides, name.requires, start, files)
        for minor in range(count)
    ]


def _modules(builds: list[Build]) -> str:
    """Streams that nobody enables. Their packages are the newest, so they win unless they are hidden."""
    documents = []
    chosen = builds[:: max(1, len(builds) // (_MODULES * 20))]
    for number in range(_MODULES):
        members = {build.name: build for build in chosen[number::_MODULES]}
        modular = [build._replace(version="99", release="1.module_el9") for build in members.values()]
        builds += modular
        context = hashlib.sha256(bytes([number])).hexdigest()[:7]
        documents.append(
            f"---\ndocument: modulemd\nversion: 2\ndata:\n  name: module{number}\n  stream: '99'\n"
            f"  version: 1\n  context: c{context}\n  arch: x86_64\n  summary: s\n  description: d\n"
            "  license:\n    module: [MIT]\n  artifacts:\n    rpms:\n"
            + "".join(f"    - {b.name}-{b.epoch}:{b.version}-{b.release}.{b.arch}\n" for b in modular)
            + "...\n"
        )
    return "".join(documents)


def _groups(builds: list[Build]) -> str:
    groups = "".join(
        f"<group><id>group{number}</id><name>Group {number}</name><packagelist>\n"
        + "".join(f'<packagereq type="default">{build.name}</packagereq>\n' for build in builds[number::1000])
        + "</packagelist></group>\n"
        for number in range(80)
    )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<comps>\n{groups}</comps>\n'


def _requests(chance: random.Random, names: list[Name]) -> list[list[str]]:
    reached: set[int] = set()
    requests = []
    for size in (CLOSURE, CLOSURE + EXTRA, CLOSURE + 2 * EXTRA):
        roots = []
        while len(reached) < min(size, len(names)):
            pending = [chance.randrange(len(names))]
            roots.append(names[pending[0]].name)
            while pending:
                if (index := pending.pop()) not in reached:
                    reached.add(index)
                    pending += names[index].needs
        requests.append(sorted(set(roots)))
    return requests
