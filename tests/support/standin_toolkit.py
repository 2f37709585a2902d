"""The CUDA toolkit's RPMs for the stand-in, under their real names and versions.

Up to 13.4.1 the versions are those that NVIDIA's `cuda-toolkit` wheel pins. From 13.4.2 on they are those of
NVIDIA's RPMs in Amazon Linux 2023's release notes. Components that have no wheel are left out, and who
requires whom is our own guess.
"""

from support.repos import rpm

GLIBC = ["glibc >= 2.28"]

# The second column is the meta package that brings the component. A library also has a -devel package.
_TABLE = """
name                meta       12.9.1      13.2.1     13.4.1      13.4.2      13.4.3      13.5.0
cuda-cudart         libraries  12.9.79     13.2.75    13.4.49     13.4.92     13.4.92     13.5.37
cuda-nvrtc          libraries  12.9.86     13.2.78    13.4.59     13.4.92     13.4.92     13.5.37
cuda-opencl         libraries  12.9.19     13.2.75    13.4.49     13.4.92     13.4.92     13.5.25
libcublas           libraries  12.9.1.4    13.4.0.1   13.7.0.27   13.8.0.4    13.8.0.4    13.10.0.20
libcufft            libraries  11.4.1.4    12.2.0.46  12.4.0.34   12.4.0.43   12.4.0.43   12.5.0.14
libcufile           libraries  1.14.1.1    1.17.1.22  1.19.0.109  1.19.1.55   1.19.1.55   1.20.0.107
libcurand           libraries  10.3.10.19  10.4.2.55  10.4.4.49   10.4.4.72   10.4.4.72   10.4.5.25
libcusolver         libraries  11.7.5.82   12.2.0.1   12.3.2.15   12.3.4.7    12.3.5.3    12.4.1.2
libcusparse         libraries  12.5.10.65  12.7.10.1  12.8.6.49   12.8.6.72   12.8.6.72   12.9.4.2
libnpp              libraries  12.4.1.87   13.1.0.48  13.2.0.35   13.2.0.58   13.2.0.58   13.2.0.93
libnvfatbin         libraries  12.9.82     13.2.78    13.4.49     13.4.92     13.4.92     13.5.37
libnvjitlink        libraries  12.9.86     13.2.78    13.4.52     13.4.92     13.4.92     13.5.37
libnvjpeg           libraries  12.4.0.76   13.1.0.48  13.2.2.35   13.2.3.58   13.2.3.58   13.3.2.43
cuda-profiler-api   devel      12.9.79     13.2.75    13.4.49     13.4.92     13.4.92     13.5.25
cuda-culibos-devel  devel      -           13.2.75    13.4.49     13.4.92     13.4.92     13.5.25
cuda-cccl           headers    12.9.27     13.2.75    -           -           -           -
cccl                headers    -           -          13.3.4.2.1  13.3.4.3.1  13.3.4.3.1  13.3.5.0.6
cuda-nvcc           compiler   12.9.86     13.2.78    13.4.59     13.4.92     13.4.92     13.5.37
cuda-crt            compiler   -           13.2.78    13.4.59     13.4.92     13.4.92     13.5.37
cuda-cuobjdump      compiler   -           13.2.78    13.4.49     13.4.92     13.4.92     13.5.37
cuda-cuxxfilt       compiler   12.9.82     13.2.78    13.4.49     13.4.92     13.4.92     13.5.37
cuda-tileiras       compiler   -           13.2.78    13.4.59     13.4.92     13.4.92     13.5.37
libnvptxcompiler    compiler   -           13.2.78    13.4.59     13.4.92     13.4.92     13.5.37
libnvvm             compiler   -           13.2.78    13.4.59     13.4.92     13.4.92     13.5.37
cuda-cupti          commands   12.9.79     13.2.75    13.4.58     13.4.92     13.4.92     13.5.25
cuda-nvdisasm       commands   -           13.2.78    13.4.49     13.4.92     13.4.92     13.5.37
cuda-nvtx           commands   12.9.79     13.2.75    13.4.49     13.4.92     13.4.92     13.5.25
cuda-sanitizer      commands   12.9.79     13.2.76    13.4.57     13.4.92     13.4.92     13.5.25
cuda-nvml-devel     toolkit    12.9.79     13.2.82    13.4.61     13.4.92     13.4.92     13.5.37
"""
_HEAD, *_ROWS = (line.split() for line in _TABLE.strip().splitlines())

UPDATES = ("12.9.1", "13.2.1", "13.4.1", "13.4.2")
NEWER_UPDATES = ("13.4.3", "13.5.0")


def components(update, meta=None):
    """The version of each component of a toolkit update."""
    column = _HEAD.index(update)
    return {row[0]: row[column] for row in _ROWS if row[column] != "-" and meta in (None, row[1])}


def toolkits(*updates):
    """Each RPM once, though an update may leave a component as it was."""
    return list({package.nevra: package for update in updates for package in _toolkit(update)}.values())


def _toolkit(update):
    major, minor, _ = update.split(".")
    suffix, libraries = f"{major}-{minor}", components(update, "libraries")
    cudart, (cccl,) = libraries["cuda-cudart"], components(update, "headers")
    config = [f"cuda-toolkit{part}-config-common" for part in ("", f"-{major}", f"-{suffix}")]
    yield from (rpm(f"{name}-{cudart}-1.noarch") for name in config)
    for name, version in components(update).items():
        needs = [*GLIBC, *config] if name in libraries else GLIBC
        obsoletes = ["cuda-cccl-12-9", "cuda-cccl-13-2"] if name == "cccl" else []
        yield rpm(f"{name}-{suffix}-{version}-1", requires=needs, obsoletes=obsoletes)
    for name, version in libraries.items():
        needs = [f"{name}-{suffix} >= {version}", *([f"{cccl}-{suffix}"] if name == "cuda-cudart" else [])]
        yield rpm(f"{name}-devel-{suffix}-{version}-1", requires=needs)
    devel = {f"{name}-devel": version for name, version in libraries.items()}
    large_metas = ("cuda-compiler", "cuda-libraries", "cuda-libraries-devel", "cuda-tools")
    metas = {
        "cuda-libraries": libraries,
        "cuda-libraries-devel": devel | components(update, "devel"),
        "cuda-compiler": components(update, "compiler") | components(update, "headers"),
        "cuda-minimal-build": {"cuda-compiler": update, "cuda-cudart-devel": cudart},
        "cuda-command-line-tools": components(update, "commands"),
        "cuda-tools": {"cuda-command-line-tools": update},
        "cuda-toolkit": dict.fromkeys(large_metas, update) | components(update, "toolkit"),
    }
    for name, members in metas.items():
        needs = [f"{member}-{suffix} >= {version}" for member, version in members.items()]
        yield rpm(f"{name}-{suffix}-{update}-1", requires=needs)
    for name in ("cuda-toolkit", f"cuda-toolkit-{major}"):
        yield rpm(f"{name}-{update}-1", requires=[f"cuda-toolkit-{suffix} >= {update}"])
