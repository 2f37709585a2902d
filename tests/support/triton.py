"""Dockerfiles of our own in the shape of those that Triton's build.py generates."""

from pathlib import Path

GENERATED = Path(__file__).parents[1] / "init/builds/triton-generated"
# The stage that each is built on.
STAGES = {"Dockerfile.buildbase": "builder", "Dockerfile.ort": "builder", "Dockerfile.server": "serving"}
# Where the two releases' files differ.
BUILD_ARGS = {
    "26.08": {
        "DCGM": "4.6.1-1",
        "PYTHON_BIN": "/opt/_internal/pipx/shared/bin",
        "MORE_WHEELS": "auditwheel scons",
    },
    "26.05": {
        "DCGM": "4.5.3-1",
        "PYTHON_BIN": "/opt/python/v/bin",
        "MORE_RPMS": "python3-pip python3-scons python3-setuptools",
    },
}
