"""Which of a wheel's .pyc files are only Python's cache."""

import re
from collections.abc import Container

_CACHED = re.compile(r"(.*/|)__pycache__/([^/]+?)\.[^./]+(\.opt-\d)?\.pyc")


def is_cached_bytecode(path: str, paths: Container[str]) -> bool:
    """Whether `paths` has its source. pip then writes it anew, even over one that the wheel ships."""
    match = _CACHED.fullmatch(path) if path.endswith(".pyc") else None
    return match is not None and f"{match[1]}{match[2]}.py" in paths
