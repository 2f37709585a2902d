"""Measure what choosing wheels by CUDA costs, on real projects whose newest releases fit the target.

    python benchmarks/wheels.py [--runs 5] [--cache-dir FOLDER]

Each manifest is resolved afresh with and without `target.cuda`, in turns. The first run fills the cache
from the default index, and the rest are offline. The figure is CPU time, with uv's.
"""

import argparse
import json
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

from contenders import CUDALOCK

CASES = {"jax": ("13.5", "jax[cuda13]"), "torch": ("13.2", "torch"), "vllm": ("13.0", "vllm")}
TARGET = 1.1


def cpu_seconds(folder: Path, release: str, *options: str) -> float:
    (folder / "locks" / f"{release}.lock.toml").unlink(missing_ok=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([CUDALOCK, "resolve", release, *options], cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(folder: Path, cuda: str, requirement: str, cache: str, runs: int) -> dict[str, float]:
    stage = f"[stages.main]\nwheels = {json.dumps([requirement])}\n"
    seconds: dict[str, list[float]] = {}
    for release, line in (("plain", ""), ("cuda", f'cuda = "{cuda}"\n')):
        manifest = f'[target]\npython = "3.12"\nglibc = "2.34"\n{line}{stage}'
        (folder / "locks" / f"{release}.in.toml").write_text(manifest)
        cpu_seconds(folder, release, "--cache-dir", cache)
        seconds[release] = []
    for _ in range(runs):
        for release, own in seconds.items():
            own.append(cpu_seconds(folder, release, "--cache-dir", cache, "--offline"))
    return {release: statistics.median(own) for release, own in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--cache-dir", type=lambda text: str(Path(text).resolve()), default=None)
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "locks").mkdir()
        for case in arguments.only:
            cuda, requirement = CASES[case]
            seconds = measure(Path(name), cuda, requirement, arguments.cache_dir or "cache", arguments.runs)
            ratio = seconds["cuda"] / seconds["plain"]
            verdict = f"target at most {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}"
            figures = f"{seconds['plain']:.2f} s plain, {seconds['cuda']:.2f} s for CUDA {cuda}"
            print(f"{requirement:<14}{figures}, {ratio:.2f} times; {verdict}", flush=True)


if __name__ == "__main__":
    main()
