import re
import shutil

import pytest
import yaml

from cudalock.cuda.naming import classify, nvidia_version, replaces_wheel
from cudalock.model.debs import DebId
from cudalock.model.nevra import Nevra
from cudalock.plumbing.data import DATA
from support.binaries import compiled_wheel, module
from support.judges import real_data
from support.manifests import stage, target
from support.repos import rpm, wheel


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


@pytest.mark.parametrize(
    ("package", "project", "version", "replaces"),
    [
        ("cuda-cudart-13-4", "nvidia-cuda-runtime", "13.4.92", True),
        ("cuda-cudart-devel-13-4", "nvidia-cuda-runtime", "13.4.92", False),
        ("libcublas-12-9", "nvidia-cublas-cu12", "12.9.1.4", True),
        ("libcublas13-cuda-13", "nvidia-cublas", "13.6.2.16", True),
        ("cuda-cccl-12-8", "nvidia-cuda-cccl-cu12", "12.8.90", True),
        ("libnvvm-13-4", "nvidia-nvvm", "13.4.92", True),
        ("libnvinfer10", "tensorrt-cu12-libs", "10.11.0.33", True),
        ("libnvinfer10", "tensorrt-cu12-libs", "11.2.1.2", False),
        ("libnvinfer10", "tensorrt-cu12-bindings", "10.11.0.33", False),
        ("libcutensor2-cuda-13", "cutensor-cu13", "2.8.1", True),
        ("libnvjpeg2k0-cuda-13", "nvidia-nvjpeg2k-cu13", "0.11.0.51", True),
        ("libnvjpeg2k0-cuda-13", "nvidia-nvjpeg", "13.2.3.58", False),
        ("libnvcomp6-cuda-13", "nvidia-nvcomp-cu13", "6.0.0.12", False),
        ("libcudnn9-cuda-13", "nvidia-cudnn-frontend", "9.0", False),
        ("cuda-toolkit-13-4", "nvidia-cuda-toolkit", "13.4", False),
    ],
)
def test_an_rpm_replaces_the_wheel_that_holds_the_same_library(package, project, version, replaces):
    assert replaces_wheel(Nevra(package, 0, version, "1", "x86_64"), project, version) == replaces


NEW_ROW = """
[[library]]
title = "Quark"
stem = "quark"
wheels = ['quark-libs-cu\\d\\d']
sonames = [{ name = 'Quark' }]
"""


@pytest.mark.slow
def test_one_new_row_is_all_that_a_library_with_wheels_takes(project, repo, index, tmp_path):
    copy = shutil.copytree(DATA.parent, tmp_path / "source/cudalock")
    (copy / "data/nvidia.toml").write_text((DATA / "nvidia.toml").read_text() + NEW_ROW)
    repo.add("libquark1-cuda-13-1.2.0.7-1", "libquark1-cuda-13-1.3.0.2-1")
    index.add(wheel("quark-libs-cu13", "1.2.0"), wheel("app", "1", ["quark-libs-cu13"]))
    index.add(compiled_wheel("needy", {"needy/_C.so": module(["libQuark.so.1"])}))
    project.manifest(
        target(python="3.12", glibc="2.39", cuda="13.4"),
        *(repo.toml(), index.toml(), stage("bare", wheels="needy")),
        stage(rpms="libquark1-cuda-13", wheels="app", omit_wheels="quark-*"),
    )

    def run(*arguments, status=0):
        return project.spawn(*arguments, status=status, env={"PYTHONPATH": str(copy.parent)})

    assert "omitted-unreplaced" in project.resolve("--json", status=1).codes()
    run("resolve", "r")
    assert [omitted.rpm for omitted in project.stage("main").omitted] == [
        "libquark1-cuda-13-1.2.0.7-1.x86_64"
    ]
    assert "| Quark | 1.2.0.7 |" in run("emit", "markdown", "r").out
    finding = run("verify", "--contents", "--json", status=1).finding("missing-library")
    assert finding["hint"].startswith('add rpms = ["libquark1-cuda-13"]')


def test_tensorrts_wheels_decide_its_rpms_and_those_replace_the_libraries(project, repo, index):
    repo.add("libnvinfer10-10.11.0.33-1.cuda12.9", "libnvinfer10-10.13.0.35-1.cuda12.9")
    parts = ("tensorrt-cu12-libs", "tensorrt-cu12-bindings")
    index.add(*(wheel(name, "10.11.0.33") for name in parts), wheel("tensorrt-cu12", "10.11.0.33", parts))
    asked = stage(rpms="libnvinfer10", wheels="tensorrt-cu12", omit_wheels="*-libs")
    project.manifest(target(python="3.12", glibc="2.34", cuda="12.9"), repo.toml(), index.toml(), asked)
    assert project.resolve("--json").codes() == []
    assert [omitted.rpm for omitted in project.stage().omitted] == [
        "libnvinfer10-10.11.0.33-1.cuda12.9.x86_64"
    ]


@pytest.mark.parametrize(
    ("package", "family", "cuda", "replaces"),
    [
        ("cuda-libraries-dev-12-8=12.8.1-1", "CUDA toolkit 12.8", "12.8", ""),
        ("cuda-cudart-12-8=12.8.90-1", "cuda-cudart 12.8", "12.8", "nvidia-cuda-runtime-cu12"),
        ("libcublas-dev-12-8=12.8.4.1-1", "libcublas 12.8", "12.8", ""),
        ("libnccl2=2.25.1-1+cuda12.8", "NCCL", "12.8", "nvidia-nccl-cu12"),
        ("libnccl-dev=2.25.1-1+cuda12.8", "NCCL", "12.8", ""),
        ("libcudnn9-cuda-12=9.8.0.87-1", "cuDNN", "12", "nvidia-cudnn-cu12"),
        ("libcudnn9-dev-cuda-12=9.8.0.87-1", "cuDNN", "12", ""),
        ("libcudnn8-dev=8.9.7.29-1+cuda12.2", "cuDNN", "12.2", ""),
        ("libcusparselt-dev=0.7.1.0-1", "cuSPARSELt", "None", ""),
        ("libcusparselt0-dev-cuda-13=0.8.1.1-1", "cuSPARSELt", "13", ""),
        ("libnvinfer-headers-dev=10.9.0.34-1+cuda12.8", "TensorRT", "12.8", ""),
        # Debian's own builds
        ("libcudart12=12.4.127~12.4.1-2", "cuda-cudart 12.4", "12.4", "nvidia-cuda-runtime-cu12"),
        ("libcudart11.0=11.8.89~11.8.0-5~deb12u1", "cuda-cudart 11.8", "11.8", "nvidia-cuda-runtime-cu12"),
        ("libcublas12=12.4.5.8~12.4.1-2", "libcublas 12.4", "12.4", "nvidia-cublas-cu12"),
        ("libcublaslt12=12.4.5.8~12.4.1-2", "libcublaslt12 12.4", "12.4", ""),
        ("libcurand10=11.1.1+~10.3.5.147~12.4.1-2", "libcurand 12.4", "12.4", "nvidia-curand-cu12"),
        ("libnccl2=2.22.3-1-1", "NCCL", "None", "nvidia-nccl-cu12"),
    ],
)
def test_debs_are_read_by_the_same_table(package, family, cuda, replaces):
    deb = DebId.of(*package.split("="), "amd64")
    found, version = classify(deb), nvidia_version(deb)
    assert (found.family, str(found.cuda)) == (family, cuda)
    assert re.search(rf"[=~]{re.escape(version)}[~-]", package) and re.fullmatch(r"[\d.]+", version)
    wheels = [f"nvidia-{name}-cu12" for name in ("cuda-runtime", "cublas", "nccl", "cudnn", "curand")]
    assert "".join(name for name in wheels if replaces_wheel(deb, name, version)) == replaces
