"""NVIDIA's naming, as tables of patterns. They stay text until used, since every command imports them."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from cudalock.nevra import Nevra

TOOLKIT = "CUDA toolkit"

# A cheap first sieve for repository queries, as a POSIX pattern. `classify` has the last word.
NAME_SIEVE = (
    "^(cuda|cccl|cudnn|cusparselt|cutensor|cudss|nvshmem|tensorrt|gds-tools|nvidia-gds"
    "|lib(cu|nccl|npp|nv)|python3-libnvinfer|(cu|nv).*-cuda-[0-9][0-9])"
)

# These follow the driver, or float over toolkits, so no CUDA rule applies to them.
_EXEMPT = r"cuda-compat.*|cuda-drivers.*|cuda-toolkit(-\d+)?-config-common|cuda-repo-.*|libnvidia-.*"

_METAS = (
    "cuda|cuda-toolkit|cuda-libraries|cuda-libraries-devel|cuda-compiler|cuda-minimal-build|cuda-tools"
    "|cuda-command-line-tools|cuda-visual-tools|cuda-runtime"
)
_META = rf"({_METAS})-(?P<major>\d\d)-(?P<minor>\d+)"
_FLOATING_META = r"(cuda|cuda-toolkit)(-\d\d)?"
_COMPONENT = (
    r"(?P<stem>cuda-[a-z0-9-]+?|cccl|gds-tools|nvidia-gds|lib(cu|npp|nv)[a-z0-9]*)(-devel|-static)?"
    r"-(?P<major>\d\d)-(?P<minor>\d+)(-config-common)?"
)
_CONFIG = r"(?P<stem>cuda-toolkit)-(?P<major>\d\d)-(?P<minor>\d+)-config-common"
_NAME_SUFFIX = r".*-cuda-(?P<major>\d\d)(-(?P<minor>\d+))?"
_OTHER_LIBRARY = r"(lib)?(?P<stem>(cu|nv)[a-z0-9]*[a-z])\d*(-[a-z]+)*-cuda-\d\d"
_RELEASE_SUFFIX = r".*[+.]cuda(?P<major>\d\d)\.(?P<minor>\d+).*"


@dataclass(frozen=True, slots=True)
class Library:
    """A library that NVIDIA versions apart from the toolkit."""

    title: str
    rpms: str  # a pattern for the names of its whole family
    runtime: str  # and for the member that holds the shared library
    wheels: str = ""  # for the wheels whose version the RPMs must keep up with


LIBRARIES = (
    Library("NCCL", r"libnccl(-devel|-static)?", r"libnccl", r"nvidia-nccl-cu\d\d"),
    Library(
        "cuSPARSELt",
        r"(lib)?cusparselt\d*(-[a-z0-9-]+)?",
        r"libcusparselt\d+(-cuda-\d\d)?",
        r"nvidia-cusparselt-cu\d\d",
    ),
    Library("cuDNN", r"(lib)?cudnn\d*(-[a-z0-9-]+)?", r"libcudnn\d+(-cuda-\d\d)?", r"nvidia-cudnn-cu\d\d"),
    Library(
        "TensorRT",
        r"tensorrt(-[a-z-]+)?|(python3-)?libnvinfer[a-z0-9-]*|libnv(onnx)?parsers[a-z0-9-]*",
        r"libnvinfer\d+",
    ),
    Library(
        "NVSHMEM",
        r"(lib)?nvshmem\d*(-[a-z0-9-]+)?",
        r"libnvshmem\d+(-cuda-\d\d)?",
        r"nvidia-nvshmem-cu\d\d",
    ),
    Library("cuBLAS", r"libcublas\d+(-devel|-static)?-cuda-\d\d", r"libcublas\d+-cuda-\d\d"),
    Library("cuTENSOR", r"(lib)?cutensor\d*(-[a-z0-9-]+)?", r"libcutensor\d+(-cuda-\d\d)?"),
    Library("cuDSS", r"(lib)?cudss\d*(-[a-z0-9-]+)?", r"libcudss\d+(-cuda-\d\d)?"),
)

# Toolkit wheels, less `nvidia-` and `-cuNN`, whose RPM is not simply the same stem or `lib` and the stem.
_WHEEL_STEMS = {"cuda-runtime": "cuda-cudart", "nvtx": "cuda-nvtx", "cuda-cccl": "cccl"}
_WHEEL_SUFFIX = r".+-cu(da)?(?P<major>\d\d)x?(-[a-z]+)?"
_WHEELS_VERSIONED_AS_CUDA = r"cuda-toolkit|nvidia-cuda-(runtime|nvrtc|cupti|nvcc)|nvidia-nvjitlink"
_LOCAL_CUDA = r".*\+(.*\.)?cu(?P<major>\d\d)(?P<minor>\d)(\..*)?"
TORCH_COMPANIONS = ("torchvision", "torchaudio")


@dataclass(frozen=True, slots=True)
class CudaBuild:
    """The CUDA version that something was built for."""

    major: int
    minor: int | None = None

    def __str__(self) -> str:
        return str(self.major) if self.minor is None else f"{self.major}.{self.minor}"


@dataclass(frozen=True, slots=True)
class NvidiaRpm:
    kind: Literal["meta", "component", "library"]
    family: str  # members of one family share a version and release
    cuda: CudaBuild | None  # None where the name, release and version don't tell
    stem: str = ""  # a component's name less `-devel` and the CUDA version
    library: Library | None = None


def parse_cuda(version: str) -> CudaBuild:
    major, minor = version.split(".")[:2]
    return CudaBuild(int(major), int(minor))


def _build(match: re.Match[str] | None) -> CudaBuild | None:
    if not match:
        return None
    minor = match.groupdict().get("minor")
    return CudaBuild(int(match["major"]), None if minor is None else int(minor))


def _leading_version(version: str) -> CudaBuild | None:
    return _build(re.match(r"(?P<major>\d\d)\.(?P<minor>\d+)", version))


@cache
def classify(nevra: Nevra) -> NvidiaRpm | None:
    """What a package is, if the CUDA rules apply to it."""
    name = nevra.name
    if not re.match(NAME_SIEVE, name) or re.fullmatch(_EXEMPT, name):
        return None
    for library in LIBRARIES:
        if re.fullmatch(library.rpms, name):
            cuda = _build(re.fullmatch(_NAME_SUFFIX, name) or re.fullmatch(_RELEASE_SUFFIX, nevra.release))
            return NvidiaRpm("library", library.title, cuda, library=library)
    cuda = (
        _leading_version(nevra.version)
        if re.fullmatch(_FLOATING_META, name)
        else _build(re.fullmatch(_META, name))
    )
    if cuda:
        return NvidiaRpm("meta", f"{TOOLKIT} {cuda}", cuda)
    if match := re.fullmatch(_OTHER_LIBRARY, name):
        library = Library(match["stem"], "", rf"lib{match['stem']}\d*-cuda-\d\d")
        return NvidiaRpm("library", library.title, _build(re.fullmatch(_NAME_SUFFIX, name)), library=library)
    if match := re.fullmatch(_CONFIG, name) or re.fullmatch(_COMPONENT, name):
        stem = "cccl" if match["stem"] == "cuda-cccl" else match["stem"]  # renamed in 13.3
        return NvidiaRpm("component", f"{stem} {_build(match)}", _build(match), stem)
    return None


def names_another_cuda(spec: str, target: CudaBuild) -> bool:
    """Whether a spec's own text asks for another major, or for a part of another toolkit."""
    if not re.match(NAME_SIEVE, spec) or re.match(_EXEMPT, spec):
        return False
    if toolkit := _build(re.match(_META, spec) or re.match(_COMPONENT + r"(?![.\d])", spec)):
        return toolkit != target
    build = _build(re.match(_NAME_SUFFIX, spec) or re.match(_RELEASE_SUFFIX, spec))
    return build is not None and build.major != target.major


def is_runtime(nevra: Nevra, library: Library) -> bool:
    return re.fullmatch(library.runtime, nevra.name) is not None


def needs_loader_path(nevra: Nevra) -> bool:
    """Whether the package's shared libraries may sit in a subfolder that it doesn't tell the loader about."""
    found = classify(nevra)
    return found is not None and found.library is not None and is_runtime(nevra, found.library)


def wheel_library(project: str) -> Library | None:
    return next((lib for lib in LIBRARIES if lib.wheels and re.fullmatch(lib.wheels, project)), None)


def wheel_cuda(project: str, version: str) -> CudaBuild | None:
    """The CUDA version that a wheel's name or version reveals."""
    if re.fullmatch(_WHEELS_VERSIONED_AS_CUDA, project) or project == "nvidia-cuda-runtime-cu12":
        return _leading_version(version)
    if project in ("cuda-python", "cuda-bindings") and (build := _leading_version(version)):
        return CudaBuild(build.major)  # they work with any minor
    return _build(re.fullmatch(_WHEEL_SUFFIX, project) or re.fullmatch(_LOCAL_CUDA, version))


def replaces_wheel(nevra: Nevra, project: str, version: str) -> bool:
    """Whether this RPM holds the libraries of an NVIDIA wheel."""
    found = classify(nevra)
    if found is None or not project.startswith("nvidia-"):
        return False
    stem = re.sub(r"^nvidia-|-cu\d\d$", "", project)
    if found.library:
        # A library's major is in its soname, and in the name of its RPM where there are several.
        numbered = re.match(r"lib[a-z]+(\d+)", nevra.name)
        is_same_major = numbered is None or numbered[1] == version.partition(".")[0]
        return is_runtime(nevra, found.library) and found.library.title.lower() == stem and is_same_major
    is_development = "-devel-" in nevra.name or "-static-" in nevra.name
    return not is_development and found.stem in (_WHEEL_STEMS.get(stem, stem), f"lib{stem}")


def provided_as_rpm(capability: str) -> Nevra:
    """A `provided` entry as the package that it stands for. Its version is empty if it gives none."""
    name, _, version = capability.partition(" = ")
    if soname := re.match(r"(lib\w+?)(_host)?\.so\.(\d+)", name):
        name = "libnccl" if soname[1] == "libnccl" else soname[1].lower() + soname[3]
    return Nevra(name, 0, version.partition("-")[0], "", "")


def is_toolkit_wheel(project: str) -> bool:
    return project.startswith("nvidia-") and wheel_library(project) is None


def is_nvidia_project(project: str) -> bool:
    return project.startswith(("nvidia-", "tensorrt", "cuda-")) or wheel_cuda(project, "") is not None


def is_placeholder(project: str, version: str) -> bool:
    """NVIDIA reserves its names on the default index with empty releases such as 0.0.0a0."""
    return is_nvidia_project(project) and re.match(r"0\.0\.[01](?!\d)", version) is not None
