"""Time twelve variants of one manifest in one `cudalock resolve`, beside one of them alone.

    python benchmarks/variants.py [FOLDER]      FOLDER keeps the generated repositories

Three CUDA versions by four Pythons, on resolve.py's 45,000 packages. Each variant asks for about 600 RPMs,
with its own CUDA and Python among them, and for 30 wheels.
"""

import json
import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

from contenders import CUDALOCK, Job, medians, verdict
from loopback import serving
from repodata import Build, write_repository
from resolve import cold, prepare

from cudalock.demo.wheels import StandInWheel, write_index

CUDAS, PYTHONS = ("12.8", "12.9", "13.0"), ("3.10", "3.11", "3.12", "3.13")
RUNS, WHEELS, TARGET = 3, 30, 4


def write_own_packages(folder: Path) -> None:
    versions = {f"cuda-cudart-{cuda.replace('.', '-')}": f"{cuda}.1" for cuda in CUDAS}
    versions |= {f"python{python}": python for python in PYTHONS}
    builds = [Build(name, 0, version, "1", "x86_64", [], [], 0, 0) for name, version in versions.items()]
    write_repository(folder / "own", builds, ["word"], {})
    parts = [StandInWheel(f"part{n}", f"{version}.0") for n in range(WHEELS - 1) for version in range(1, 6)]
    write_index(
        folder / "simple", [*parts, StandInWheel("app", "1.0", [f"part{n}" for n in range(WHEELS - 1)])]
    )


def write_manifests(locks: Path, repos: dict[str, str], url: str, specs: list[str]) -> list[str]:
    rpms = json.dumps([*specs, "cuda-cudart-$cuda_dashed", "python$python_version"])
    common = f'[target]\nglibc = "2.34"\n[indexes.default]\nurl = "{url}/simple"\n'
    common += "".join(
        f'[repos.{name}]\nbaseurl = "{at}"\ngpgkey = "{url}/key"\n' for name, at in repos.items()
    )
    locks.mkdir()
    (locks / "common.toml").write_text(f'{common}[stages.s]\nrpms = {rpms}\nwheels = ["app"]\n')
    names = []
    for cuda, python in product(CUDAS, PYTHONS):
        names.append(name := f"cu{cuda}-py{python}")
        target = f'[target]\ncuda = "{cuda}"\npython = "{python}"\n'
        (locks / f"{name}.in.toml").write_text(f'extends = "common.toml"\n{target}')
    return names


def measure(data: Path, work: Path) -> None:
    specs = list(prepare(data, "generated")[0])
    write_own_packages(data)
    with serving(data, 0) as url:
        repos = {repo.name: f"{url}/generated/{repo.name}" for repo in (data / "generated").iterdir()}
        names = write_manifests(work / "locks", repos | {"own": f"{url}/own"}, url, specs)
        locks = [f"locks/{name}.lock.toml" for name in names]
        command = [CUDALOCK, "resolve", "--cache-dir", "cache"]
        one = Job(work, [*command, names[0]], lambda _: [(work / locks[0]).read_text()], locks)
        twelve = replace(one, command=[*command, *names])
        for label, state in (("cold", cold), ("warm", replace)):
            took = medians({"one": state(one), "twelve": state(twelve)}, RUNS)
            times = f"one {took['one']:.2f} s, twelve {took['twelve']:.2f} s"
            print(f"{label}: {times}, {verdict(took['twelve'] / took['one'], TARGET)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else kept).resolve(), Path(scratch))
