"""Real wheels for the large suite: kept between runs, and their libraries packed as NVIDIA's RPMs."""

import os
import shutil
import zipfile
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from cudalock.model.artifacts import (
    wheel_artifact,
)
from cudalock.net.artifacts import fetch_artifact
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from support.repos import rpm

LIB64 = "/usr/lib64"
TOOLKIT = "/usr/local/cuda-13.0/targets/x86_64-linux/lib"

# By wheel: the RPM that has the same libraries, with the wheel's version as {}, and their folder.
RPMS = {
    "nvidia-nccl-cu13": ("libnccl-{}-1+cuda13.0", LIB64),
    "nvidia-cudnn-cu13": ("libcudnn9-cuda-13-{}-1", LIB64),
    "nvidia-cusparselt-cu13": ("libcusparselt0-cuda-13-{}.1-1", f"{LIB64}/libcusparseLt/13"),
    "nvidia-nvshmem-cu13": ("libnvshmem3-cuda-13-{}-1", f"{LIB64}/nvshmem/13"),
    "nvidia-cuda-runtime": ("cuda-cudart-13-0-{}-1", TOOLKIT),
    "nvidia-cuda-cupti": ("cuda-cupti-13-0-{}-1", TOOLKIT),
    "nvidia-cuda-nvrtc": ("cuda-nvrtc-13-0-{}-1", TOOLKIT),
    "nvidia-cublas": ("libcublas-13-0-{}-1", TOOLKIT),
    "nvidia-cufft": ("libcufft-13-0-{}-1", TOOLKIT),
    "nvidia-cufile": ("libcufile-13-0-{}-1", TOOLKIT),
    "nvidia-curand": ("libcurand-13-0-{}-1", TOOLKIT),
    "nvidia-cusolver": ("libcusolver-13-0-{}-1", TOOLKIT),
    "nvidia-cusparse": ("libcusparse-13-0-{}-1", TOOLKIT),
    "nvidia-nvjitlink": ("libnvjitlink-13-0-{}-1", TOOLKIT),
}


@contextmanager
def cache_of_kept_wheels(cache, base_temp):
    """A new cache that starts with the kept wheels alone, and is removed once its new wheels are kept too."""
    kept = Path(os.environ.get("CUDALOCK_TEST_CACHE") or base_temp / "large-cache").absolute() / "objects"
    objects = cache / "objects"
    for folder in (kept, objects):
        folder.mkdir(parents=True, exist_ok=True)
    for wheel in filter(_is_wheel, kept.iterdir()):
        (objects / wheel.name).symlink_to(wheel)
    yield cache
    for wheel in filter(_is_wheel, objects.iterdir()):
        if not wheel.is_symlink():
            shutil.move(wheel, kept / wheel.name)
    shutil.rmtree(cache)


def _is_wheel(path):
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def fetched(wheel):
    return fetch_artifact(Client(Settings.from_environment()), wheel_artifact(wheel))


def publish_as_rpm(repo, wheel):
    """Sign and publish a locked wheel's libraries, uncompressed, and return the RPM's name and version."""
    pattern, folder = RPMS[wheel.name]
    files, symlinks = {}, {}
    with zipfile.ZipFile(fetched(wheel)) as archive:
        for member in map(PurePosixPath, archive.namelist()):
            if fnmatchcase(member.name, "*.so*"):
                # In NVIDIA's RPMs a soname is a link to a file that has the whole version in its name.
                whole = f"{member.name.partition('.so')[0]}.so.{wheel.version}"
                files[f"{folder}/{whole}"] = archive.read(str(member))
                symlinks[f"{folder}/{member.name}"] = whole
    if wheel.name == "nvidia-cuda-runtime":
        files["/etc/ld.so.conf.d/cuda-13-0.conf"] = f"{TOOLKIT}\n".encode()
    package = rpm(nevr := pattern.format(wheel.version), files=files, symlinks=symlinks)
    entry = repo.entries[package.nevra] = package.entry(repo.folder, package.file_name)
    entry.file.write_bytes(package.build(repo.key, "NONE"))
    return nevr
