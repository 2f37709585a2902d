"""Time `cudalock audit` against `auditwheel show` on torch's wheels, and check a 2 GB RPM.

    python benchmarks/audit.py FOLDER [--runs 3] [--no-auditwheel] [--no-rpm]

FOLDER keeps about 7 GB of downloads and packages between runs. The RPM needs rpmbuild.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

BIN = Path(sys.executable).parent
RPM_BYTES = 2_050_000_000

TORCH = """
[target]
python = "3.12"
glibc = "2.28"
cuda = "13.0"

[stages.torch]
wheels = ["torch==2.14.0"]
"""
LARGE = """
[repos.large]
baseurl = "../repo"
gpgkey = "../repo/key"

[target]
glibc = "2.34"

[stages.large]
rpms = ["large"]
"""
SPEC = """
Name: large
Version: 1
Release: 1
Summary: A stand-in
License: MIT
AutoReqProv: no
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w1.zstdio
%description
A stand-in
%install
mkdir -p %{buildroot}/usr/lib64 && mv %{_topdir}/liblarge.so.1 %{buildroot}/usr/lib64
%files
/usr/lib64/liblarge.so.1
"""


@dataclass(frozen=True, slots=True)
class Measured:
    seconds: float
    cpu_seconds: float  # of all threads and children; other work on the machine hardly changes it
    megabytes: float  # peak resident memory
    temporary_megabytes: float


def measure(folder: Path, command: Sequence[object], statuses: Sequence[int] = (0,)) -> Measured:
    """TMPDIR is a folder of the run's own. A file that comes and goes between two looks changes its time."""
    scratch = folder / "tmp"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    os.utime(scratch, ns=(0, 0))
    environment = os.environ | {"TMPDIR": str(scratch)}
    largest, start, next_look = 0, time.perf_counter(), 0.0
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if time.perf_counter() > next_look:
                with suppress(OSError):
                    largest = max(largest, sum(path.stat().st_size for path in scratch.rglob("*")))
                next_look = time.perf_counter() + 2
            time.sleep(0.005)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode not in statuses:
        sys.exit(f"{command[:2]} exited with {process.returncode}:\n{(folder / 'log').read_text()[-3000:]}")
    largest = max(largest, int(scratch.stat().st_mtime_ns != 0))
    return Measured(
        seconds, ended[2].ru_utime + ended[2].ru_stime, ended[2].ru_maxrss * 1024 / 1e6, largest / 1e6
    )


def prepare(folder: Path, *, with_rpm: bool) -> None:
    """Runs as a process of its own, since a child's peak memory starts from its parent's."""
    from cudalock.demo.elf import StandInLibrary
    from cudalock.demo.signing import ThrowawayKey
    from cudalock.model.artifacts import wheel_artifact
    from cudalock.net.artifacts import fetch_artifact
    from cudalock.net.client import Client
    from cudalock.net.settings import Settings
    from cudalock.release import Release
    from cudalock.rpm.repo.createrepo import RepoEntry, write_repodata

    locks, wheels, repo = (folder / name for name in ("locks", "wheels", "repo"))
    for path in (locks, wheels, repo):
        path.mkdir(parents=True, exist_ok=True)
    if with_rpm and not (repo / "repodata").exists():
        import rpm_rs

        build, block = folder / "rpmbuild", random.Random(0).randbytes(RPM_BYTES // 100)
        build.mkdir(exist_ok=True)
        with (build / "liblarge.so.1").open("wb") as file:
            file.write(StandInLibrary("liblarge.so.1", imports=["fcntl64@GLIBC_2.28"]).build())
            file.writelines([block] * 100)
        (build / "large.spec").write_text(SPEC)
        subprocess.run(
            ["rpmbuild", "--quiet", "-bb", "-D", f"_topdir {build}", build / "large.spec"], check=True
        )
        package, key = next(build.glob("RPMS/*/*.rpm")).rename(repo / "large.rpm"), ThrowawayKey()
        rpm_rs.Package.resign_in_place(str(package), key.signer)
        (repo / "key").write_text(key.public)
        write_repodata(repo, [RepoEntry(package, package.name)])
    for name, text in [("torch", TORCH), *([("large", LARGE)] if with_rpm else [])]:
        (locks / f"{name}.in.toml").write_text(text)
        subprocess.run(
            [BIN / "cudalock", "resolve", name, "-q", "--cache-dir", "cache"],
            cwd=folder,
            check=True,
            stdout=sys.stderr,
        )
    client = Client(Settings.from_environment(cache_dir=folder / "cache"))
    for wheel in Release("torch", locks).read_lock().select_one().wheels:
        if not (wheels / wheel.file_name).exists():
            (wheels / wheel.file_name).hardlink_to(fetch_artifact(client, wheel_artifact(wheel)))
    time.sleep(2)  # a file that has only just changed is hashed every time


def median(runs: Sequence[Measured]) -> Measured:
    seconds = statistics.median(run.seconds for run in runs)
    cpu_seconds = statistics.median(run.cpu_seconds for run in runs)
    return Measured(
        seconds, cpu_seconds, max(run.megabytes for run in runs), max(run.temporary_megabytes for run in runs)
    )


def show(label: str, result: Measured) -> None:
    temporary = f"{result.temporary_megabytes:.0f} MB" if result.temporary_megabytes else "none"
    print(
        f"{label:<36}{result.seconds:8.2f} s{result.cpu_seconds:8.2f} s of CPU"
        f"{result.megabytes:8.0f} MB  temporary files: {temporary}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="of cudalock; auditwheel runs once")
    parser.add_argument("--no-auditwheel", action="store_true")
    parser.add_argument("--no-rpm", action="store_true")
    parser.add_argument("--prepare", action="store_true", help="only fetch and build the inputs")
    options = parser.parse_args()
    folder = options.folder.resolve()
    if options.prepare:
        return prepare(folder, with_rpm=not options.no_rpm)
    subprocess.run([sys.executable, __file__, *sys.argv[1:], "--prepare"], check=True)
    wheels = sorted((folder / "wheels").iterdir())
    size = sum(path.stat().st_size for path in wheels)
    print(f"{len(wheels)} wheels, {size / 1e9:.2f} GB; {os.cpu_count()} cores")

    fresh = folder / "fresh-cache"
    cold_runs, repeats = [], []
    for _ in range(options.runs):
        shutil.rmtree(fresh, ignore_errors=True)
        command = [BIN / "cudalock", "audit", *wheels, "--target", "manylinux_2_28", "--cache-dir", fresh]
        command += ["--gpu", "A100,H100,B200,sm_120", "--driver", "580"]
        cold_runs.append(measure(folder, command))
        repeats.append(measure(folder, command))
    show("cudalock audit, empty cache", cold := median(cold_runs))
    show("cudalock audit, repeat", repeat := median(repeats))
    print(f"a repeat takes {repeat.seconds / cold.seconds:.3f} of a cold audit (target: under 0.1)")
    if not options.no_auditwheel:
        # It refuses a wheel without compiled code, so it is spared those.
        compiled = [wheel for wheel in wheels if not wheel.name.endswith("-any.whl")]
        each = [measure(folder, [BIN / "auditwheel", "show", wheel]) for wheel in compiled]
        peaks = median(each)
        total = replace(
            peaks, seconds=sum(run.seconds for run in each), cpu_seconds=sum(run.cpu_seconds for run in each)
        )
        show(f"auditwheel show, {len(compiled)} compiled wheels", total)
        print(
            f"a cold audit is {total.seconds / cold.seconds:.1f} times as fast (target: 15, in under 400 MB)"
        )
        print(f"auditwheel takes {total.cpu_seconds / cold.cpu_seconds:.1f} times as much CPU time")
    if options.no_rpm:
        return None

    print(f"an RPM of {(folder / 'repo/large.rpm').stat().st_size / 1e9:.2f} GB (target: under 200 MB)")
    for label, arguments in (("audit", ["repo/large.rpm"]), ("verify --contents", ["large"])):
        shutil.rmtree(fresh, ignore_errors=True)
        command = [BIN / "cudalock", *label.split(), *arguments, "--cache-dir", fresh]
        show(f"cudalock {label}", measure(folder, command))
    shutil.rmtree(fresh)
    return None


if __name__ == "__main__":
    main()
