"""Real projects with no hand pins. Only their metadata is read."""

import pytest
from packaging.version import Version

from support.manifests import PYTHON, stage, target, text_of

pytestmark = pytest.mark.pypi


@pytest.fixture
def lock(project):
    def resolve(cuda, *wheels, status=0):
        project.manifest(target(PYTHON, cuda=cuda), stage(wheels=wheels))
        return project.resolve("--json", status=status)

    return resolve


def cudart(project):
    (version,) = (v for name, v in project.wheels().items() if name.startswith("nvidia-cuda-runtime"))
    return ".".join(version.split(".")[:2])


@pytest.mark.parametrize(
    ("cuda", "spec"),
    [
        ("12.9", "onnxruntime-gpu[cuda,cudnn]"),
        ("13.0", "onnxruntime-gpu[cuda,cudnn]"),
        ("13.0", "jax[cuda13]"),
    ],
)
def test_the_toolkit_is_the_targets(project, lock, cuda, spec):
    assert (lock(cuda, spec).codes("warning"), cudart(project)) == ([], cuda)
    if cuda == "13.0":
        assert project.wheels()["nvidia-cublas"].startswith("13.1.")


@pytest.mark.parametrize(("cuda", "oldest"), [("12.8", "0.19.1"), ("13.0", "0.33")])
@pytest.mark.slow
def test_vllm_locks(project, lock, cuda, oldest):
    lock(cuda, "vllm")
    assert cudart(project) == cuda
    assert Version(project.wheels()["vllm"]) >= Version(oldest)


def test_hydra_says_which_sdist_it_needs(project):
    project.manifest(target(PYTHON), stage(wheels=["hydra-core<1.4"]))
    text = text_of(project.resolve("--json").finding("passed-over"))
    assert 'sdists = ["antlr4-python3-runtime"]' in text


def test_tensorrts_hint_covers_its_whole_chain(lock):
    assert 'packages = ["tensorrt*"]' in lock("13.0", "tensorrt", status=1).finding("unsolvable")["hint"]
