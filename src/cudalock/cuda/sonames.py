"""Which of NVIDIA's packages holds a shared library."""

import re

_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+|(GLX|EGL)_nvidia)\.so(\.[\d.]+)?")

# A library's name less `lib` and `.so.N`, and its RPM. {n} is that N, and {major} and {minor} are CUDA's.
_RPMS = (
    (r"nccl", "libnccl"),
    (r"cusparseLt", "libcusparselt{n}-cuda-{major}"),
    (r"cudnn(_\w+)?", "libcudnn{n}-cuda-{major}"),
    (r"nvshmem_host", "libnvshmem{n}-cuda-{major}"),
    (r"cutensor(Mg)?", "libcutensor{n}-cuda-{major}"),
    (r"cudss", "libcudss{n}-cuda-{major}"),
    (r"nvinfer", "libnvinfer{n}"),
    (r"nvinfer_plugin", "libnvinfer-plugin{n}"),
    (r"nvonnxparser", "libnvonnxparsers{n}"),
    (r"dcgm", "datacenter-gpu-manager-{n}-core"),
    (r"cudart", "cuda-cudart-{major}-{minor}"),
    (r"cupti", "cuda-cupti-{major}-{minor}"),
    (r"nvrtc(-builtins)?", "cuda-nvrtc-{major}-{minor}"),
    (r"nvToolsExt|nvtx3interop", "cuda-nvtx-{major}-{minor}"),
    (r"cublas(Lt)?|nvblas", "libcublas-{major}-{minor}"),
    (r"cufftw?", "libcufft-{major}-{minor}"),
    (r"cufile", "libcufile-{major}-{minor}"),
    (r"curand", "libcurand-{major}-{minor}"),
    (r"cusolver(Mg)?", "libcusolver-{major}-{minor}"),
    (r"cusparse", "libcusparse-{major}-{minor}"),
    (r"npp[a-z]+", "libnpp-{major}-{minor}"),
    (r"nvfatbin", "libnvfatbin-{major}-{minor}"),
    (r"nvJitLink", "libnvjitlink-{major}-{minor}"),
    (r"nvjpeg", "libnvjpeg-{major}-{minor}"),
)
_VERSIONED_AS_CUDA = re.compile(r"cudart|cupti|cublas(Lt)?|nvrtc|nvJitLink")


def is_driver_library(soname: str) -> bool:
    """The container runtime mounts these from the host, so no image holds them."""
    return _DRIVER.fullmatch(soname) is not None


def rpm_with_library(soname: str, cuda: str) -> str | None:
    """The name of the RPM for that CUDA version, with X and Y for what is not known of it."""
    if not (match := re.fullmatch(r"lib([\w-]+)\.so\.(\d+)[\d.]*", soname)):
        return None
    stem, number = match.groups()
    major, minor = cuda.split(".")[:2] if cuda else ("X", "Y")
    if _VERSIONED_AS_CUDA.fullmatch(stem) and number != major:
        major, minor = number, "Y"
    name = next((name for pattern, name in _RPMS if re.fullmatch(pattern, stem)), None)
    return name and name.format(n=number, major=major, minor=minor)
