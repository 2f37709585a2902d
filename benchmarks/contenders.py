"""The programs that the benchmarks run side by side, and how a run is measured."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cudalock.model.lock_format import read_lock

HERE = Path(__file__).resolve().parent
JUDGES = Path(os.environ.get("CUDALOCK_JUDGES") or HERE.parent / ".judges")
CUDALOCK = str(Path(sys.executable).with_name("cudalock"))
SYSTEM_PYTHON = "/usr/bin/python3"

_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("CUDALOCK_") and name != "PYTHONDONTWRITEBYTECODE"
} | {"no_proxy": "127.0.0.1", "FORCE_COLUMNS": "400", "LC_ALL": "C.UTF-8"}
_DNF5_ROW = re.compile(r"^ (\S+) +(x86_64|noarch|i686) +(?:0:)?(\S+) ", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Job:
    """A command, and what is removed from its folder before each run."""

    folder: Path
    command: Sequence[str]
    chosen: Callable[[str], Iterable[str]] = lambda _: ["done"]  # from its output
    forget: Sequence[str] = ()
    status: int = 0
    before: Callable[[], object] = lambda: None  # it isn't timed

    def run(self, watch: Callable[[subprocess.Popen[bytes]], object] = subprocess.Popen.wait) -> "Outcome":
        for name in self.forget:
            path = self.folder / name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        self.before()
        with tempfile.TemporaryFile("w+") as log:
            start = time.perf_counter()
            process = subprocess.Popen(
                self.command, cwd=self.folder, env=_ENVIRONMENT, stdout=log, stderr=subprocess.STDOUT
            )
            watch(process)
            seconds = time.perf_counter() - start
            log.seek(0)
            output = log.read()
        if process.returncode != self.status:
            sys.exit(f"{' '.join(self.command)[:300]} exited with {process.returncode}:\n{output[-3000:]}")
        return Outcome(seconds, frozenset(self.chosen(output)))

    def peak_megabytes(self) -> float:
        """A run of its own, since sampling takes time from it. Shared pages are counted once (PSS)."""
        samples = [0]

        def sample(process: subprocess.Popen[bytes]) -> None:
            while process.poll() is None:
                samples.append(_tree_kilobytes(process.pid))
                time.sleep(0.01)

        self.run(sample)
        return max(samples) * 1024 / 1e6


@dataclass(frozen=True, slots=True)
class Outcome:
    seconds: float
    chosen: frozenset[str]


def _tree_kilobytes(pid: int) -> int:
    total = 0
    with suppress(OSError):  # it may end while we look
        total += sum(map(int, re.findall(r"\nPss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())))
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                total += sum(_tree_kilobytes(int(child)) for child in (task / "children").read_text().split())
    return total


def medians(jobs: Mapping[str, Job], runs: int) -> dict[str, float]:
    """Run the jobs in turns, so that a busy moment costs them alike. All must choose the same packages."""
    outcomes: dict[str, list[Outcome]] = {name: [] for name in jobs}
    for _ in range(runs):
        for name, job in jobs.items():
            outcomes[name].append(job.run())
    choices = {outcome.chosen: name for name, own in outcomes.items() for outcome in own}
    if len(choices) > 1 or not all(choices):
        common = frozenset.intersection(*choices)
        sys.exit("".join(f"{name} alone chose {sorted(own - common)}\n" for own, name in choices.items()))
    return {name: statistics.median(outcome.seconds for outcome in own) for name, own in outcomes.items()}


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f} times; target at most {target}: {'met' if ratio <= target else 'MISSED'}"


def cudalock(folder: Path, repos: Mapping[str, str], key: str, stages: Sequence[Sequence[str]]) -> Job:
    """Each stage is on top of the one before. The first one's packages count as the choice."""
    manifest = '[target]\narch = "x86_64"\n'
    manifest += "".join(f'[repos.{id_}]\nbaseurl = "{url}"\ngpgkey = "{key}"\n' for id_, url in repos.items())
    for number, specs in enumerate(stages):
        parent = f'parent = "s{number - 1}"\n' if number else ""
        manifest += f"[stages.s{number}]\n{parent}rpms = {json.dumps(list(specs))}\n"
    (folder / "locks").mkdir(parents=True, exist_ok=True)
    (folder / "locks" / "r.in.toml").write_text(manifest)

    def locked(_: str) -> list[str]:
        stage = read_lock(folder / "locks" / "r.lock.toml").select_one("s0", None)
        return [str(rpm.nevra) for rpm in stage.rpms]

    return Job(folder, [CUDALOCK, "resolve", "r", "--cache-dir", "cache"], locked, ["locks/r.lock.toml"])


def dnf4(folder: Path, repos: Mapping[str, str], specs: Sequence[str], expiry: str = "0") -> Job:
    _write_repo_file(folder, repos, expiry)
    return Job(folder, [SYSTEM_PYTHON, str(HERE / "plain_dnf.py"), str(folder), *specs], str.split)


def dnf5(folder: Path, repos: Mapping[str, str], specs: Sequence[str]) -> Job:
    _write_repo_file(folder, repos)
    program = shutil.which("dnf5", path=f"{JUDGES / 'bin'}{os.pathsep}{os.environ['PATH']}")
    if not program:
        sys.exit("dnf5 is missing; .ci/dnf5-chroot makes it")
    settings = {
        "reposdir": folder / "repos",
        "cachedir": folder / "cache",
        "system_cachedir": folder / "cache",
        "module_platform_id": "platform:el9",
        "best": 1,
        "install_weak_deps": 0,
        "skip_if_unavailable": 0,
    }
    command = [program, f"--installroot={folder}/root", "--releasever=9", "--no-plugins", "--assumeno"]
    command += [*(f"--setopt={name}={value}" for name, value in settings.items()), "install", *specs]

    def listed(output: str) -> list[str]:
        return [f"{name}-{evr}.{arch}" for name, arch, evr in _DNF5_ROW.findall(output)]

    return Job(folder, command, listed, status=1)  # its status when the user says no


def _write_repo_file(folder: Path, repos: Mapping[str, str], expiry: str = "0") -> None:
    """With metadata that expires at once, a warm dnf asks for repomd.xml, as cudalock always does."""
    (folder / "repos").mkdir(parents=True, exist_ok=True)
    text = "".join(
        f"[{id_}]\nname={id_}\nbaseurl={url}\nmetadata_expire={expiry}\n"
        for id_, url in sorted(repos.items())
    )
    (folder / "repos" / "all.repo").write_text(text)
