"""What is known of libraries by their names alone. The facts are in data/libraries.toml."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from cudalock.plumbing.data import packaged_table


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def unvendored(soname: str) -> str:
    """The name without the hash that auditwheel adds to a library which it copies into a wheel."""
    return re.sub(r"[-.][0-9a-f]{8}(?=\.so)", "", soname)


def is_manylinux_library(soname: str) -> bool:
    return matches(soname, packaged_table("libraries")["system"])


def is_common_library(soname: str) -> bool:
    return matches(soname, packaged_table("libraries")["common"])


def is_runtime_symbol(name: str) -> bool:
    return re.fullmatch(packaged_table("libraries")["runtime-symbols"], name) is not None


def is_python_symbol(name: str) -> bool:
    return name.startswith(("Py", "_Py"))


@cache
def unversioned_exports(soname: str) -> re.Pattern[str] | None:
    """A pattern for all that the library exports without a version, if that is known."""
    if matches(soname, packaged_table("libraries")["versioned"]):
        return re.compile("(?!)")
    exports = packaged_table("libraries")["exports"]
    patterns = (text for name, text in exports.items() if fnmatchcase(soname, name))
    return next(map(re.compile, patterns), None)
