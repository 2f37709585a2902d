"""Stand-in RPMs under NVIDIA's real names and versions. Their Requires are modelled, with `=` or `>=`."""

import json
import re
from collections import defaultdict

from cudalock.model import manifest
from cudalock.model.nevra import version_key
from support.dnf_judge import Court, Request, System
from support.judges import real_data
from support.repos import rpm

OPERATORS = ("=", ">=")


def real_builds():
    """Each name, version and release that NVIDIA is known to have published."""
    lines = real_data("nvidia/rpm-names.tsv").read_text().splitlines()
    return [tuple(line.split("\t")[0].rsplit("-", 2)) for line in lines]


def image_pins():
    """What NVIDIA's own images pin, by CUDA update: each name's newest version and release."""
    pins = {}
    for update, builds in json.loads(real_data("nvidia/image-pins.json").read_text()).items():
        parts = sorted(
            (build.rsplit("-", 2) for build in builds), key=lambda b: version_key(f"{b[1]}-{b[2]}")
        )
        pins[update] = {name: (version, release) for name, version, release in parts}
    return pins


def chain(operator, *builds):
    """Each package requires the next, at that one's version."""
    needs = [f"{name} {operator} {version}" for name, version, _ in (b.rsplit("-", 2) for b in builds[1:])]
    return [rpm(build, requires=needs[place : place + 1]) for place, build in enumerate(builds)]


def modelled(builds, operator, pins):
    """Metas lead to their libraries, and -devel to its library, as far as `builds` has those."""
    versions = defaultdict(set)
    for name, version, _ in builds:
        versions[name].add(version)

    def at(pattern, version):
        """The names that have this version, or one with a further number."""
        for name in sorted(filter(re.compile(pattern).fullmatch, versions)):
            if same := [own for own in versions[name] if f"{own}.".startswith(f"{version}.")]:
                yield f"{name} {operator} {max(same, key=version_key)}"

    def requires(name, version):
        if meta := re.fullmatch(
            r"cuda-(libraries|libraries-devel|command-line-tools|minimal-build)-(.*)", name
        ):
            stems = {
                "libraries": "cuda-cudart libcublas libnpp",
                "libraries-devel": "cuda-cudart-devel libcublas-devel libnpp-devel",
                "command-line-tools": "cuda-nvtx cuda-nvprof",
                "minimal-build": "cuda-cudart-devel",
            }[meta[1]]
            own, parts = pins.get(version, {}), (f"{stem}-{meta[2]}" for stem in stems.split())
            return [f"{part} {operator} {own[part][0]}" for part in parts if part in own]
        if "-devel" in name:
            return list(at(name.replace("-devel", ""), version))
        if meta := re.fullmatch(r"((?:cu|nv)\w+?)\d*-cuda-(\d\d)(-\d)?", name):
            twins = [] if meta[3] else list(at(rf"{name}-\d", version))
            return twins or list(at(rf"lib{meta[1]}\d+(-devel)?-cuda-{meta[2]}", version))
        if re.fullmatch(r"(?!cuda)(cu|nv)\w+", name):
            numbered = list(at(rf"{name}\d+|lib{name}\d-samples", version))
            return numbered or list(at(rf"({name}|{name.rstrip('0123456789')})-cuda-\d\d", version))[-1:]
        return []

    return [rpm(f"{n}-{v}-{r}", requires=requires(n, v)) for n, v, r in sorted(set(builds))]


def dnf_installs(folder, repo, *requests):
    """What plain dnf installs for each list of specs, as `Project.rpms` spells it; None if it can't."""
    court = Court(folder, [manifest.Repo("cuda", str(repo.folder))])
    answers = court.plain_dnf([System([Request(tuple(specs)) for specs in requests])])
    return [answer and sorted(nevra.removesuffix(".x86_64") for nevra in answer[0]) for answer in answers]
