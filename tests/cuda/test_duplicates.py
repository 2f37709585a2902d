"""Libraries that an image has as an RPM and as a wheel. The hint's line is pasted, and must work."""

import json
import re

import pytest

from cudalock.plumbing.words import human_size
from support.manifests import PYTHON, stage, target
from support.repos import rpm, wheel

NEEDS = ["nvidia-cublas", "nvidia-cuda-runtime", "nvidia-cusparse", "nvidia-nccl-cu13", "nvidia-curand"]
RPMS = ["libcublas-13-0", "cuda-cudart-13-0", "libcusparse-13-0", "libnccl"]


@pytest.fixture
def lock(project, repo, index):
    repo.add("libcublas-13-0-13.1.0.3-1", "cuda-cudart-13-0-13.0.96-1", "libnccl-2.28.3-1+cuda13.0")
    repo.add(
        rpm("libcusparse-13-0-12.6.3.3-1", requires=["libnvjitlink-13-0"]), "libnvjitlink-13-0-13.0.88-1"
    )
    repo.add("libcurand-13-0-10.4.0.35-1")
    index.add(wheel("app", "1", NEEDS), wheel("nvidia-cusparse", "12.6.3.3", ["nvidia-nvjitlink"]))
    versions = {
        "cublas": "13.1.0.3",
        "cuda-runtime": "13.0.96",
        "nccl-cu13": "2.28.3",
        "nvjitlink": "13.0.88",
    }
    index.add(*(wheel(f"nvidia-{name}", v) for name, v in (versions | {"curand": "10.4.1.1"}).items()))

    def resolve(*stages):
        project.manifest(target(PYTHON, cuda="13.0"), repo.toml(), index.toml(), *stages)
        return project.resolve("--json")

    return resolve


def line_in(finding):
    return json.loads(re.fullmatch(r"in \[stages.main\], set omit-wheels = (.*)", finding["hint"])[1])


@pytest.mark.parametrize("earlier", [[], ["nvidia-nccl-*"], ["nvidia-nvjitlink"]])
def test_the_line_omits_every_copy_and_saves_what_it_says(project, lock, earlier):
    finding = lock(stage(rpms=RPMS, wheels=["app"], omit_wheels=earlier)).finding("wheel-and-rpm")
    assert {"cuBLAS", "cudart", "cuSPARSE"} <= {line.partition(":")[0] for line in finding["details"]}
    before = sum(one.size for one in project.stage().wheels)
    assert lock(stage(rpms=RPMS, wheels=["app"], omit_wheels=line_in(finding))).json["findings"] == []
    assert [one.name for one in project.stage().wheels] == ["app", "nvidia-curand"]
    assert (
        f"save {human_size(before - sum(one.size for one in project.stage().wheels))}" in finding["message"]
    )


def test_a_wheel_that_must_stay_is_reported_with_the_reason_and_left_out_of_the_line(lock):
    keys = {"rpms": ["libcurand-13-0", "libcublas-13-0", "libnccl"], "wheels": ["app", "nvidia-cublas"]}
    finding = lock(stage(**keys)).finding("wheel-and-rpm")
    assert [line.partition("since ")[2] for line in finding["details"]] == [
        "the manifest asks for it",
        "the RPM is older",
        "",
    ]
    assert line_in(finding) == ["nvidia-nccl-cu13"]
    assert lock(stage(**keys, omit_wheels=line_in(finding))).codes("error", "warning") == []


def test_a_child_reports_only_the_copies_that_it_adds(lock):
    child = stage("child", parent="main", rpms="libcublas-13-0", wheels=["app"])
    findings = lock(stage(rpms="libnccl", wheels=["app"]), child).json["findings"]
    reported = {f["stage"]: f["details"] for f in findings if f["code"] == "wheel-and-rpm"}
    assert [line.partition(":")[0] for line in reported["main"]] == ["NCCL"]
    (line,) = reported["child"]
    assert re.fullmatch("cuBLAS: .*; the wheel stays, since stage main installs it", line)
