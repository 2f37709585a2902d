import pytest
import yaml

from cudalock.cuda.naming import classify
from cudalock.nevra import Nevra
from support.judges import real_data
from support.manifests import stage, target
from support.repos import rpm


@pytest.mark.parametrize(
    ("package", "family", "cuda"),
    [
        ("cuda-toolkit-13-4-13.4.2-1", "CUDA toolkit 13.4", "13.4"),
        ("cuda-libraries-devel-13-4-13.4.2-1", "CUDA toolkit 13.4", "13.4"),
        ("cuda-toolkit-13-13.4.2-1", "CUDA toolkit 13.4", "13.4"),
        ("cuda-12.9.1-1", "CUDA toolkit 12.9", "12.9"),
        ("cuda-cudart-devel-13-4-13.4.92-1", "cuda-cudart 13.4", "13.4"),
        ("cuda-toolkit-13-4-config-common-13.4.92-1", "cuda-toolkit 13.4", "13.4"),
        ("libcufft-13-4-12.4.0.43-1", "libcufft 13.4", "13.4"),
        ("cccl-13-3-13.3.3.3.1-1", "cccl 13.3", "13.3"),
        ("libcublas13-devel-cuda-13-13.6.2.16-1", "cuBLAS", "13"),
        ("libcudnn9-headers-cuda-12-9.25.1.1-1", "cuDNN", "12"),
        ("cudnn9-cuda-13-4-9.25.1.1-1", "cuDNN", "13.4"),
        ("libcudnn8-8.9.7.29-1.cuda12.2", "cuDNN", "12.2"),
        ("libnccl-static-2.32.3-1+cuda13.4", "NCCL", "13.4"),
        ("libcusparselt0-0.7.1.0-1", "cuSPARSELt", "None"),
        ("libnvshmem3-static-cuda-12-3.7.2-1", "NVSHMEM", "12"),
        ("libnvinfer-vc-plugin10-10.16.1.11-1.cuda13.2", "TensorRT", "13.2"),
    ],
)
def test_the_cuda_version_is_in_the_name_the_release_or_the_version(package, family, cuda):
    found = classify(Nevra.parse(f"{package}.x86_64"))
    assert (found.family, str(found.cuda)) == (family, cuda)


@pytest.mark.parametrize(
    "name",
    [
        *("gcc-toolset-13", "libcurl", "libcurl-devel", "libnvme", "cuda-compat-12-9", "cuda-drivers-570"),
        *("cuda-toolkit-config-common", "cuda-toolkit-12-config-common", "datacenter-gpu-manager-4-cuda12"),
        *("nvidia-driver-cuda-libs", "libnvidia-ml", "nsight-compute-2026.3.1"),
    ],
)
def test_drivers_dcgm_and_look_alikes_are_exempt(name):
    assert classify(Nevra(name, 0, "13.0", "1", "x86_64")) is None


def test_a_real_projects_mixed_lock_is_refused(project, repo):
    """Its bare `libcudnn9` and `libnccl` gave cuDNN for CUDA 11 beside NCCL for 13.1."""
    document = yaml.safe_load(real_data("konflux/lightspeed-2026-01.rpms.lock.yaml").read_text())
    (packages,) = (arch["packages"] for arch in document["arches"] if arch["arch"] == "x86_64")
    names = [f"{p['name']}-{p['evr']}" for p in packages if p["name"].startswith(("libcudnn", "libnccl"))]
    repo.add(*(rpm(name, provides=["libcudnn9"] if "cudnn" in name else []) for name in names))
    project.manifest(repo.toml(), stage(rpms=["libcudnn9", "libnccl"]))
    assert project.resolve("--json", status=1).codes() == ["cuda-major"]
    project.manifest(target(cuda="13.1"), repo.toml(), stage(rpms=["libcudnn9", "libnccl"]))
    assert "built for CUDA 11" in project.resolve(status=1).err
