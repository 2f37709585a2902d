import pytest

from support.repos import rpm, wheel

MANIFEST = """
    [target]
    cuda = "13.4"
    python = "3.12"
    glibc = "2.34"

    [stages.base]
    rpms = ["app", "web-server"]

    [stages.runtime]
    parent = "base"
    rpms = ["libnccl", "libcusparselt0-cuda-13"]
    wheels = ["torch==2.14.0"]
"""


@pytest.fixture
def locked(project, repo, index):
    """A small release on stand-ins, whose NCCL and cuSPARSELt follow torch and are not the newest."""
    repo.add(
        rpm("app-1-1", requires=["libmid"]),
        rpm("libmid-1-1", requires=["libleaf"]),
        rpm("libleaf-2:1-1"),
        rpm("httpd-1-1", provides=["web-server"], requires=["libleaf"]),
        *("libnccl-2.30.7-1+cuda13.3", "libnccl-2.32.3-1+cuda13.4"),
        *("libcusparselt0-cuda-13-0.8.1.1-1", "libcusparselt0-cuda-13-0.9.1.1-1"),
    )
    index.add(
        wheel("torch", "2.14.0", ["nvidia-nccl-cu13==2.30.7", "nvidia-cusparselt-cu13==0.8.1", "filelock"]),
        wheel("nvidia-nccl-cu13", "2.30.7"),
        wheel("nvidia-cusparselt-cu13", "0.8.1"),
        wheel("filelock", "3.0"),
    )
    project.manifest(MANIFEST, repo.toml(), index.toml()).resolve()
    return project
