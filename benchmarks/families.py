"""Time hard requests on a repository shaped like NVIDIA's, and on one with ten times the builds.

    python benchmarks/families.py [--runs 3] [--only CASE...] [--keep FOLDER]

The repository is a stand-in, with metadata only: 16 toolkits with their updates, libraries that are built
for several CUDA versions and whose members require each other exactly, and drivers. The cache is warm.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from contenders import CUDALOCK, Job, medians, verdict
from loopback import serving
from repodata import Build, write_repository

TARGET = 12
TOOLKITS = [f"{major}.{minor}" for major, minors in ((11, 4), (12, 10), (13, 2)) for minor in range(minors)]
PROGRAMS = (
    "cudart nvrtc nvcc nvtx cupti cuobjdump cuxxfilt nvdisasm nvprune gdb sanitizer crt nvvm opencl cccl"
)
MATH = "cublas cufft cufile curand cusolver cusparse npp nvjitlink nvjpeg nvfatbin"
TENSORRT = (
    "libnvinfer libnvinfer-plugin libnvinfer-lean libnvinfer-dispatch libnvinfer-vc-plugin libnvonnxparsers"
)
DRIVER = "cuda libs cuda-libs devel NVML NvFBCOpenGL"
OLDEST = [
    "libnccl-devel = 2.0.1-1+cuda12.0",
    "tensorrt = 10.0.1.1-1.cuda12.0",
    "libcudnn9-cuda-12 = 9.0.1.1-1",
]
LIBRARIES = ["libnccl-devel", "tensorrt", "libcudnn9-devel-cuda-12", "libcusparselt0-devel-cuda-12"]
CASES = {
    "old builds": ("resolve", ["cuda-toolkit-12-9", *LIBRARIES, "old-app"], 0),
    "two toolkits": ("resolve", ["cuda-toolkit-12-9", "cuda-toolkit-12-4", *LIBRARIES], 0),
    "no solution": ("resolve", ["cuda-toolkit-12-9", *LIBRARIES, "old-app", "new-app"], 1),
    "outdated": ("outdated", ["cuda-toolkit-12-9", *LIBRARIES, "old-app"], 0),
}


def build(name: str, evr: str, requires: Sequence[str] = ()) -> Build:
    version, release = evr.split("-")
    return Build(name, 0, version, release, "x86_64", [], list(requires), 0, 0)


def family(evr: str, first: str, *others: str) -> Iterator[Build]:
    yield build(first, evr)
    yield from (build(name, evr, [f"{first} = {evr}"]) for name in others)


def toolkit(cuda: str, updates: int) -> Iterator[Build]:
    end = cuda.replace(".", "-")
    stems = [*(f"cuda-{name}" for name in PROGRAMS.split()[:13]), *(f"lib{name}" for name in MATH.split())]
    for update in range(updates):
        version = f"{cuda}.{100 + update}"
        for stem in stems:
            yield build(f"{stem}-{end}", f"{version}-1")
            yield build(f"{stem}-devel-{end}", f"{version}-1", [f"{stem}-{end} >= {version}"])
        metas = {"cuda-libraries": "", "cuda-libraries-devel": "-devel"}
        for meta, kind in metas.items():
            yield build(
                f"{meta}-{end}", f"{cuda}.{update}-1", [f"{s}{kind}-{end} >= {version}" for s in stems]
            )
        yield build(
            f"cuda-toolkit-{end}", f"{cuda}.{update}-1", [f"{m}-{end} >= {cuda}.{update}" for m in metas]
        )


def libraries(versions: int) -> Iterator[Build]:
    for number, cuda in product(range(versions), ("11.3", "12.0", "12.9", "13.1")):
        yield from family(f"2.{number}.1-1+cuda{cuda}", "libnccl", "libnccl-devel", "libnccl-static")
        evr, stems = f"10.{number}.1.1-1.cuda{cuda}", TENSORRT.split()
        for stem in stems:
            yield from family(evr, f"{stem}10", f"{stem}-devel", f"{stem}-static")
        yield build("tensorrt", evr, [f"{stem}-devel = {evr}" for stem in stems])
    for number, major in product(range(versions), (11, 12, 13)):
        for stem, so in (("cudnn", 9), ("cusparselt", 0), ("nvshmem", 3), ("cutensor", 2)):
            names = (f"lib{stem}{so}{kind}-cuda-{major}" for kind in ("", "-devel", "-static"))
            yield from family(f"{so}.{number}.1.1-1", *names)
    for number in range(versions * 3):
        yield from family(
            f"{450 + number}.1-1", "nvidia-driver", *(f"nvidia-driver-{n}" for n in DRIVER.split())
        )


def publish(folder: Path, scale: int) -> str:
    builds = [*(one for cuda in TOOLKITS for one in toolkit(cuda, 4 * scale)), *libraries(25 * scale)]
    builds += [build("old-app", "1-1", OLDEST), build("new-app", "1-1", ["libnvinfer-devel >= 10.1"])]
    if not (folder / "repodata/repomd.xml").exists():
        write_repository(folder, builds, ["word"], {})
    return f"{len(builds):,} RPMs under {len({one.name for one in builds})} names"


def job(work: Path, repo: str, case: str) -> Job:
    command, specs, status = CASES[case]
    (work / "locks").mkdir(parents=True, exist_ok=True)
    manifest = f'[target]\ncuda = "12.9"\n[repos.cuda]\nbaseurl = "{repo}"\ngpgcheck = false\n'
    (work / "locks/r.in.toml").write_text(f"{manifest}[stages.s]\nrpms = {json.dumps(specs)}\n")
    arguments = ["r", "--cache-dir", "../cache"]
    resolve = Job(work, [CUDALOCK, "resolve", *arguments], forget=["locks/r.lock.toml"], status=status)
    resolve.run()
    return (
        resolve
        if command == "resolve"
        else replace(resolve, command=[CUDALOCK, command, *arguments], forget=())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the repositories and the manifests")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, serving(data := options.keep or Path(scratch)) as url:
        print(" and ".join(publish(data / f"repo{scale}", scale) for scale in (1, 10)))
        for case in options.only:
            jobs = {f"{n}": job(data / f"{case} {n}", f"{url}/repo{n}", case) for n in (1, 10)}
            few, many = medians(jobs, options.runs).values()
            print(f"{case}: {few:.2f} s and {many:.2f} s, {verdict(many / few, TARGET)}", flush=True)
            few, many = (one.peak_megabytes() for one in jobs.values())
            print(f"{case}: {few:.0f} MB and {many:.0f} MB, {verdict(many / few, TARGET)}", flush=True)


if __name__ == "__main__":
    main()
