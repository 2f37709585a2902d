"""What a spec says of a locked package. The lock has no capabilities or file lists, so only names count."""

import operator
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from cudalock.model.nevra import Nevra, version_key
from cudalock.model.requirements import project_of

_COMPARISON = re.compile(r"([^\s<=>]+)\s*(<=|>=|==|<|>|=)\s*(\S+)")
_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def spec_matches(spec: str, nevra: Nevra) -> bool:
    name, epoch, version, release, arch = nevra
    if compared := _COMPARISON.fullmatch(spec):
        bound = compared[3]
        own = f"{epoch}:{version}-{release}" if "-" in bound else f"{epoch}:{version}"
        holds = _OPERATORS.get(compared[2], operator.eq)
        return compared[1] == name and bool(holds(version_key(own), version_key(bound)))
    versions = (version, f"{version}-{release}", f"{version}-{release}.{arch}")
    spellings = (name, f"{name}.{arch}", *(f"{name}-{e}{v}" for e in ("", f"{epoch}:") for v in versions))
    return any(fnmatchcase(spelling, spec) for spelling in spellings)


def pins_exactly(spec: str, nevra: Nevra) -> bool:
    """Whether no other version or release of the package would do."""
    return (
        spec_matches(spec, nevra) and f"{nevra.version}-{nevra.release}" in spec and not set(spec) & {*"<>*"}
    )


def other_versions(spec: str, nevras: Iterable[Nevra]) -> list[Nevra]:
    """The packages that the spec names, whatever version it asks for."""
    named = [n for n in nevras if re.match(rf"{re.escape(n.name)}(-\d|\s*[<=>])", spec)]
    return [nevra for nevra in named if len(nevra.name) == max(len(other.name) for other in named)]


def gives_version(spec: str, nevra: Nevra) -> bool:
    """Whether the spec keeps newer versions of the package out."""
    newer = nevra._replace(version=f"9999999{nevra.version}")
    return spec_matches(spec, nevra) and not spec_matches(spec, newer)


def bounds_wheel(requirement: str, project: str) -> bool:
    """Whether a normalised requirement keeps newer versions of the project out."""
    return project_of(requirement) == project and bool(re.search(r"[=~]=|<|@", requirement.partition(";")[0]))
