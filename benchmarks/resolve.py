"""Time `cudalock resolve` beside dnf 4 and dnf5 on loopback, and print the ratios with their targets.

    python benchmarks/resolve.py                                     everything
    python benchmarks/resolve.py --only warm,idle --sets generated --latency 0 --keep /tmp/bench

It stops if the programs choose different packages. A missed target is reported, and is no error.
"""

import argparse
import json
import os
import platform
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import contenders
import generated
from contenders import CUDALOCK, HERE, Job, medians
from loopback import serving

from cudalock.demo.signing import ThrowawayKey

CASES = ("cold", "warm", "stages", "idle", "memory", "scale")
PACKAGES = 45_000
REAL = Path(os.environ.get("CUDALOCK_TEST_DATA") or HERE.parents[1] / "shared" / "data") / "repos"
REAL_STAGES = (
    ("cmake", "python3.12", "python3.12-pip", "git-core", "make", "perl-interpreter", "nginx"),
    ("jq", "wget", "ruby"),
    ("nodejs", "tmux", "redis"),
)


@dataclass(frozen=True, slots=True)
class Setting:
    """One set of repositories behind one server, and the jobs that use it."""

    one: Job
    three: Job
    dnf4: Job
    dnf5: Job
    offline_dnf4: Job  # it trusts its cache, as the commands that only read a lock do
    has_targets: bool

    def report(self, label: str, figure: float, unit: str, relation: str = "", target: float = 0) -> None:
        verdict = ""
        if relation and self.has_targets:
            met = figure >= target if relation == "at least" else figure <= target
            verdict = f"target {relation} {target:.3g}: {'met' if met else 'MISSED'}"
        print(f"  {label:<52}{figure:>8.2f} {unit:<4}{verdict}".rstrip(), flush=True)

    def time(self, label: str, jobs: Mapping[str, Job], runs: int) -> dict[str, float]:
        seconds = medians(jobs, runs)
        for name, figure in seconds.items():
            self.report(f"{label}: {name}", figure, "s")
        return seconds

    def contenders(self) -> dict[str, Job]:
        return {"cudalock": self.one, "dnf 4": self.dnf4, "dnf5": self.dnf5}


def cold(job: Job) -> Job:
    return replace(job, forget=[*job.forget, "cache"])


def warmed(jobs: Mapping[str, Job]) -> Mapping[str, Job]:
    for job in jobs.values():
        if not (job.folder / "cache").exists():
            job.run()
    return jobs


def measure_cold(setting: Setting, runs: int) -> None:
    took = setting.time("cold", {name: cold(job) for name, job in setting.contenders().items()}, runs)
    setting.report("cold: dnf 4 / cudalock", took["dnf 4"] / took["cudalock"], "x", "at least", 5)
    setting.report("cold: dnf5 / cudalock", took["dnf5"] / took["cudalock"], "x", "at least", 1.5)


def measure_warm(setting: Setting, runs: int) -> None:
    took = setting.time("warm", warmed(setting.contenders()), 2 * runs + 1)
    setting.report("warm: dnf 4 / cudalock", took["dnf 4"] / took["cudalock"], "x", "at least", 1)
    setting.report("warm: dnf5 / cudalock", took["dnf5"] / took["cudalock"], "x")


def measure_stages(setting: Setting, runs: int) -> None:
    for label, state in (("cold", cold), ("warm", replace)):
        jobs = {"one stage": state(setting.one), "three stages": state(setting.three)}
        one, three = setting.time(label, jobs, runs).values()
        setting.report(f"{label}: three stages / one", three / one, "x", "at most", 1.5)


def measure_idle(setting: Setting, runs: int) -> None:
    setting.one.run()
    jobs = {
        name: replace(setting.one, command=[CUDALOCK, *name.split(), "r", "--cache-dir", "cache"], forget=())
        for name in ("resolve", "verify --offline", "emit dnf", "emit script")
    }
    took = setting.time("with a lock", warmed({"warm dnf 4": setting.offline_dnf4}) | jobs, 2 * runs + 1)
    for name in jobs:
        setting.report(f"with a lock: {name} / dnf 4", took[name] / took["warm dnf 4"], "x", "at most", 1 / 3)


def measure_memory(setting: Setting, _: int) -> None:
    for name, job in {**setting.contenders(), "cudalock, three stages": setting.three}.items():
        target = ("at most", 300) if name.startswith("cudalock") else ()
        setting.report(f"peak memory, cold: {name}", cold(job).peak_megabytes(), "MB", *target)


def measure_scale(small: Setting, large: Setting, runs: int) -> None:
    for label, state in (("cold", cold), ("warm", replace)):
        few, many = state(small.one), state(large.one)
        before = small.time(label, {f"{PACKAGES:,} packages": few}, runs).popitem()[1]
        after = large.time(label, {f"{10 * PACKAGES:,} packages": many}, runs).popitem()[1]
        large.report(f"{label}: time, ten times / once", after / before, "x", "at most", 12)
        before, after = few.peak_megabytes(), many.peak_megabytes()
        large.report(f"{label}: peak memory, {10 * PACKAGES:,} packages", after, "MB")
        large.report(f"{label}: memory, ten times / once", after / before, "x", "at most", 12)


MEASURES = {
    "cold": measure_cold,
    "warm": measure_warm,
    "stages": measure_stages,
    "idle": measure_idle,
    "memory": measure_memory,
}


def prepare(data: Path, name: str) -> Sequence[Sequence[str]]:
    """Make a set of repositories in `data/name`, unless it is there, and give its stages' requests."""
    folder, requests = data / name, data / f"{name}.json"
    if not requests.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (data / "key").write_text(ThrowawayKey().public)
        if name == "real":
            for repo in REAL.iterdir():
                (folder / repo.name).symlink_to(repo)
            requests.write_text(json.dumps(REAL_STAGES))
        else:
            requests.write_text(
                json.dumps(generated.generate(folder, PACKAGES * (10 if name == "tenfold" else 1)))
            )
    return json.loads(requests.read_text())


@contextmanager
def setting_for(data: Path, name: str, latency_ms: int) -> Iterator[Setting]:
    stages = prepare(data, name)
    with serving(data, latency_ms) as url, tempfile.TemporaryDirectory() as scratch:
        work, key = Path(scratch), f"{url}/key"
        repos = {repo.name: f"{url}/{name}/{repo.name}" for repo in sorted((data / name).iterdir())}
        yield Setting(
            contenders.cudalock(work / "one", repos, key, stages[:1]),
            contenders.cudalock(work / "three", repos, key, stages),
            contenders.dnf4(work / "dnf4", repos, stages[0]),
            contenders.dnf5(work / "dnf5", repos, stages[0]),
            contenders.dnf4(work / "offline", repos, stages[0], expiry="never"),
            has_targets=name != "real",
        )


def run(options: argparse.Namespace, data: Path) -> None:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    hardware = f"{processor[1] if processor else platform.machine()}, {cores} cores"
    print(f"{hardware}, Python {platform.python_version()}")
    for name in options.sets:
        if name == "real" and not REAL.is_dir():
            print(f"\nreal: not measured, since {REAL} is absent; CUDALOCK_TEST_DATA names its parent")
            continue
        for latency in map(int, options.latency):
            # Memory, and runs that use no network, don't depend on it.
            cases = [case for case in MEASURES if case in options.only]
            cases = [case for case in cases if not latency or case not in ("idle", "memory")]
            if not cases:
                continue
            with setting_for(data, name, latency) as setting:
                print(f"\n{name}, {len(setting.one.run().chosen)} packages chosen, {latency} ms a request")
                for case in cases:
                    MEASURES[case](setting, options.runs)
    if "scale" in options.only:
        print("\ngenerated, ten times the packages")
        with setting_for(data, "generated", 0) as small, setting_for(data, "tenfold", 0) as large:
            measure_scale(small, large, options.runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)

    def add_list(flag: str, default: Sequence[str], pattern: str = "") -> None:
        def parse(text: str) -> list[str]:
            if not all(re.fullmatch(pattern or "|".join(default), word) for word in text.split(",")):
                raise argparse.ArgumentTypeError(f"expected something like {','.join(default)}")
            return text.split(",")

        parser.add_argument(flag, type=parse, default=default, help=f"default: {','.join(default)}")

    add_list("--only", CASES)
    add_list("--sets", ("generated", "real"))
    add_list("--latency", ("0", "50"), r"\d+")
    parser.add_argument("--runs", type=int, default=3, help="for each median; short jobs get 2 * RUNS + 1")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated repositories")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(options, (options.keep or Path(scratch)).resolve())


if __name__ == "__main__":
    main()
