"""The demo's stand-ins. Beside the right builds are newer ones, and ones for another CUDA."""

from collections.abc import Iterator
from pathlib import Path

from cudalock.demo.rpms import StandInRpm, write_repository
from cudalock.demo.signing import ThrowawayKey
from cudalock.demo.wheels import StandInWheel, write_index

_TOOLKITS = {  # update: cudart and cuBLAS
    "12.9.1": ("12.9.79", "12.9.1.4"),
    "13.4.1": ("13.4.49", "13.7.0.27"),
    "13.4.2": ("13.4.92", "13.8.0.4"),
}
_TORCH_PINS = {
    "nvidia-cudnn-cu13": "9.24.0.43",
    "nvidia-cusparselt-cu13": "0.8.1",
    "nvidia-nccl-cu13": "2.30.7",
}
_MANYLINUX = "manylinux_2_28_x86_64"


def write_stand_ins(folder: Path) -> None:
    key = ThrowawayKey()
    write_repository(folder / "os", _system(), key)
    write_repository(folder / "cuda", _nvidia(), key)
    write_index(folder / "simple", _wheels())


def _system() -> Iterator[StandInRpm]:
    yield StandInRpm("glibc-2.34-100.el9.x86_64")
    yield StandInRpm("zlib-1.2.11-40.el9.x86_64", requires=["glibc"])
    yield StandInRpm("libpng-2:1.6.37-12.el9.x86_64", requires=["glibc", "zlib"])


def _nvidia() -> Iterator[StandInRpm]:
    for update, (cudart, cublas) in _TOOLKITS.items():
        minor = "-".join(update.split(".")[:2])
        bounds = [f"cuda-cudart-{minor} >= {cudart}", f"libcublas-{minor} >= {cublas}"]
        yield StandInRpm(f"cuda-libraries-{minor}-{update}-1.x86_64", requires=bounds)
        yield StandInRpm(f"cuda-cudart-{minor}-{cudart}-1.x86_64", requires=["glibc"])
        yield StandInRpm(f"libcublas-{minor}-{cublas}-1.x86_64", requires=["glibc"])
    for build in ("2.28.9-1+cuda13.0", "2.30.7-1+cuda12.9", "2.30.7-1+cuda13.3", "2.32.3-1+cuda13.4"):
        yield StandInRpm(f"libnccl-{build}.x86_64", requires=["glibc"])
    for major in (12, 13):
        for version in ("9.25.1.1", "9.26.0.51"):
            yield StandInRpm(f"libcudnn9-cuda-{major}-{version}-1.x86_64", requires=["glibc"])
        for version in ("0.8.1.1", "0.9.1.1"):
            yield StandInRpm(f"libcusparselt0-cuda-{major}-{version}-1.x86_64", requires=["glibc"])


def _wheels() -> Iterator[StandInWheel]:
    requires = ["filelock", *(f"{name}=={version}" for name, version in _TORCH_PINS.items())]
    files = {"torch/__init__.py": b'"""A stand-in made by cudalock, not PyTorch."""\n'}
    yield StandInWheel("torch", "2.14.0+cu132", requires, f"py3-none-{_MANYLINUX}", files)
    yield StandInWheel("filelock", "3.20.0")
    for name, version in _TORCH_PINS.items():
        yield StandInWheel(name, version, tag=f"py3-none-{_MANYLINUX}")
