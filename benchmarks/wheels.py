"""Measure warm resolves of real projects from the default index. The figures are CPU time, with uv's.

    python benchmarks/wheels.py [--runs 5] [--cache-dir FOLDER] [--only CASE...]

jax, torch, vllm: what choosing by CUDA costs where the newest releases fit. Each is resolved afresh, offline,
with and without `target.cuda`. uv: vLLM beside `uv pip compile --refresh`, both asking for every page.
"""

import argparse
import json
import resource
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from contenders import CUDALOCK, verdict
from uv import find_uv_bin

CASES = {"jax": ("13.5", "jax[cuda13]"), "torch": ("13.2", "torch"), "vllm": ("13.0", "vllm")}
UV = "pip compile in.txt --refresh --no-config --only-binary :all: --cache-dir uv-cache --python-version 3.12"

Command = Sequence[str]


def cpu_seconds(folder: Path, command: Command) -> float:
    for lock in folder.glob("locks/*.lock.toml"):
        lock.unlink()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(folder: Path, runs: int, one: Command, other: Command) -> tuple[float, float]:
    first, second = zip(
        *((cpu_seconds(folder, one), cpu_seconds(folder, other)) for _ in range(runs)), strict=True
    )
    return statistics.median(first), statistics.median(second)


def warmed(folder: Path, cache: str, requirement: str, cuda: str = "") -> Command:
    release, line = (f"cuda{cuda}", f'cuda = "{cuda}"\n') if cuda else ("plain", "")
    target = f'[target]\npython = "3.12"\nglibc = "2.34"\n{line}'
    (folder / f"locks/{release}.in.toml").write_text(
        f"{target}[stages.s]\nwheels = {json.dumps([requirement])}\n"
    )
    cpu_seconds(folder, command := [CUDALOCK, "resolve", release, "--cache-dir", cache])
    return command


def measure_choice(folder: Path, cache: str, runs: int, cuda: str, requirement: str) -> None:
    commands = ([*warmed(folder, cache, requirement, own), "--offline"] for own in ("", cuda))
    plain, chosen = compare(folder, runs, *commands)
    figures = f"{plain:.2f} s plain, {chosen:.2f} s for CUDA {cuda}"
    print(f"{requirement}: {figures}, {verdict(chosen / plain, 1.1)}", flush=True)


def measure_uv(folder: Path, cache: str, runs: int) -> None:
    (folder / "in.txt").write_text("vllm\n")
    cpu_seconds(folder, uv := [find_uv_bin(), *UV.split(), "--python-platform", "x86_64-manylinux_2_34"])
    ours, peer = compare(folder, runs, warmed(folder, cache, "vllm", CASES["vllm"][0]), uv)
    print(f"vllm: cudalock {ours:.2f} s, uv {peer:.2f} s, {verdict(ours / peer, 2)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--cache-dir", type=lambda text: str(Path(text).resolve()), default=None)
    parser.add_argument("--only", choices=[*CASES, "uv"], nargs="+", default=[*CASES, "uv"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "locks").mkdir()
        common = (Path(name), options.cache_dir or "cache", options.runs)
        for case in options.only:
            measure_uv(*common) if case == "uv" else measure_choice(*common, *CASES[case])


if __name__ == "__main__":
    main()
