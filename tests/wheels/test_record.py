"""The digest by which `diff` and `init --from` tell builds of a wheel apart."""

import pytest

from cudalock.wheels.record import record_digest


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("a/__pycache__/b.cpython-311.pyc", False),
        ("a/__pycache__/b.cpython-311.opt-1.pyc", False),
        ("a/__pycache__/closed.cpython-311.pyc", True),
        ("a/closed.pyc", True),
    ],
)
def test_bytecode_counts_only_without_its_source(path, counts):
    first, second = (record_digest(f"a/b.py,sha256=b,1\n{path},sha256={one},1\n") for one in "xy")
    assert (first != second) == counts
