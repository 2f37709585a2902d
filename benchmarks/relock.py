"""Time a relock in which one new package forces a third of the pins to move, beside a fresh resolve.

    python benchmarks/relock.py [rpms] [wheels]

It stops if a relock moves a pin that it need not. The RPMs come in three shapes: the new package requires
each newer build, it requires a library that the old builds can't have, or it starts a chain of newer builds.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from contenders import CUDALOCK, Job, medians, verdict
from loopback import serving
from repodata import Build, write_repository

from cudalock.demo.wheels import StandInWheel
from cudalock.model.lock_format import read_lock

RUNS, RPMS, WHEELS, VERSIONS = 3, 1500, 300, 500
# What version 1 or 2 of the forced package with that number requires, and what the new package does.
SHAPES: dict[str, tuple[Callable[[int, int], list[str]], list[str]]] = {
    "each required": (lambda number, version: [], [f"p{number} >= 2" for number in range(RPMS // 3)]),
    "one library": (lambda number, version: [f"abi{version}"] if number else [], ["p0 >= 2"]),
    "a chain": (lambda number, version: [f"p{number - 1} >= {version}"] if number else [], ["p499 >= 2"]),
}


def compare(
    label: str,
    work: Path,
    manifest: Callable[[list[str]], str],
    publish_newer: Callable[[], None],
    forced: int,
    target: float,
) -> None:
    """Lock the old builds, publish the newer ones, and then ask for `new` too."""
    (work / "locks").mkdir(parents=True)
    path, lock = work / "locks/r.in.toml", work / "locks/r.lock.toml"
    fresh = Job(work, [CUDALOCK, "resolve", "r", "--cache-dir", "cache"], forget=["locks/r.lock.toml"])
    path.write_text(manifest([]))
    fresh.run()
    shutil.copy(lock, work / "old")
    publish_newer()
    path.write_text(manifest(["new"]))
    fresh.run()
    relock = replace(
        fresh, command=["sh", "-c", 'cp old locks/r.lock.toml && exec "$@"', "sh", *fresh.command]
    )
    took = medians({"fresh": fresh, "relock": relock}, RUNS)
    before, after = (read_lock(file).stages[0] for file in (work / "old", lock))
    moved = {one.sha256 for one in (*before.rpms, *before.wheels)} - {
        one.sha256 for one in (*after.rpms, *after.wheels)
    }
    if len(moved) != forced:
        sys.exit(f"{label}: {len(moved)} pins moved, and {forced} had to")
    times = f"fresh {took['fresh']:.2f} s, relock {took['relock']:.2f} s"
    print(f"{label}: {times}, {verdict(took['relock'] / took['fresh'], target)}", flush=True)


def measure_rpms(work: Path, url: str, shape: str) -> None:
    requires, new_requires = SHAPES[shape]
    folder = work / shape.replace(" ", "-")

    def publish(*versions: int) -> None:
        builds = [
            Build(
                f"p{n}",
                0,
                str(v),
                "1",
                "x86_64",
                [] if n else [f"abi{v}"],
                requires(n, v) if n < RPMS // 3 else [],
                0,
                0,
            )
            for n in range(RPMS)
            for v in versions
        ]
        builds.append(Build("new", 0, "1", "1", "x86_64", [], new_requires, 0, 0))
        write_repository(folder / "repo", builds, ["word"], {})

    def manifest(more: list[str]) -> str:
        repo = f'[repos.main]\nbaseurl = "{url}/{folder.name}/repo"\ngpgcheck = false\n'
        return f"{repo}[stages.s]\nrpms = {json.dumps([*(f'p{n}' for n in range(RPMS)), *more])}\n"

    publish(1)
    compare(f"{RPMS} RPMs, {shape}", folder, manifest, lambda: publish(1, 2), RPMS // 3, 3)


def write_page(folder: Path, wheels: list[StandInWheel]) -> None:
    """A project's page and its metadata files. The page has the wheels' hashes, so no wheel is needed."""
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for wheel in wheels:
        if wheel in (wheels[0], wheels[-1]):  # the only ones that a solve should read
            (folder / f"{wheel.file_name}.metadata").write_bytes(wheel.metadata)
        sha256 = hashlib.sha256(wheel.file_name.encode()).hexdigest()
        files.append({"url": wheel.file_name, "hashes": {"sha256": sha256}, "size": 1, "core-metadata": True})
    (folder / "index.html").write_text(json.dumps({"files": files}))


def measure_wheels(work: Path, url: str) -> None:
    def publish(versions: int) -> None:
        for name in names:
            write_page(work / "simple" / name, [StandInWheel(name, str(v + 1)) for v in range(versions)])

    def manifest(more: list[str]) -> str:
        target = f'[target]\npython = "3.12"\nglibc = "2.34"\n[indexes.default]\nurl = "{url}/simple"\n'
        return f"{target}[stages.s]\nwheels = {json.dumps([*names, *more])}\n"

    names = [f"p{number}" for number in range(WHEELS)]
    write_page(
        work / "simple/new", [StandInWheel("new", "1", [f"{name}>=2" for name in names[: WHEELS // 3]])]
    )
    publish(1)
    label = f"{WHEELS} wheels with {VERSIONS} versions"
    compare(label, work / "wheels", manifest, lambda: publish(VERSIONS), WHEELS // 3, 1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, serving(Path(scratch), 0) as address:
        cases = sys.argv[1:] or ["rpms", "wheels"]
        for name in SHAPES if "rpms" in cases else ():
            measure_rpms(Path(scratch), address, name)
        if "wheels" in cases:
            measure_wheels(Path(scratch), address)
