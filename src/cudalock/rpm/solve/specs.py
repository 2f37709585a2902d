"""dnf's reading of a package spec: as a NEVRA in five forms, then as a capability, then as a file."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from cudalock.model.nevra import Nevra, version_key
from cudalock.rpm.solve.catalog import Catalog, Package, PackageId

Form = Literal["nevra", "na", "name", "nevr", "nev", "nevra-glob", "provides", "file"]

_NAME = r"(?P<name>[^:(/=<> ]+)"
_EPOCH = r"-(?:(?P<epoch>[0-9]{1,10}):)?"
_VERSION = r"(?P<version>[^-:(/=<> ]+)"
_RELEASE = r"-(?P<release>[^-:(/=<> ]+)"
_ARCH = r"\.(?P<arch>[^-:.(/=<> ]+)"
_FORMS: dict[Form, re.Pattern[str]] = {
    "nevra": re.compile(_NAME + _EPOCH + _VERSION + _RELEASE + _ARCH),
    "na": re.compile(_NAME + _ARCH),
    "name": re.compile(_NAME),
    "nevr": re.compile(_NAME + _EPOCH + _VERSION + _RELEASE),
    "nev": re.compile(_NAME + _EPOCH + _VERSION),
}


@dataclass(frozen=True, slots=True)
class Match:
    form: Form
    packages: tuple[Package, ...]


def is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def is_conditional(spec: str) -> bool:
    """`(a if b)`, as groups have them: a condition for the solver to keep, and no request for `a`."""
    return bool(re.fullmatch(r"\([^\s()]+ if [^\s()]+\)", spec))


def match_spec(catalog: Catalog, spec: str, excludes: Container[PackageId] = ()) -> Match | None:
    """The first reading of `spec` that names a package which is not excluded."""
    for form, packages in _readings(catalog, spec):
        if kept := tuple(package for package in packages if package.id not in excludes):
            return Match(form, kept)
    return None


def names_in(spec: str) -> list[str]:
    """The package names that a spec may start with, the longest first."""
    matches = (pattern.fullmatch(spec.partition(" ")[0]) for pattern in _FORMS.values())
    return sorted({match["name"] for match in matches if match}, key=len, reverse=True)


def rules_out(spec: str, nevra: Nevra) -> bool:
    """Whether a spec or a requirement asks for this package's name at another version."""
    name, *bound = spec.split()
    if len(bound) == 2:
        operator, evr = bound
        own = version_key(nevra.evr if "-" in evr else nevra.evr.rpartition("-")[0])
        sign = "<" if own < version_key(evr) else ">" if own > version_key(evr) else "="
        return name.partition("(")[0] == nevra.name and sign not in operator
    readings = [_parts(match) for pattern in _FORMS.values() if (match := pattern.fullmatch(spec))]
    own_name = [parts for parts in readings if fnmatchcase(nevra.name, parts["name"])]
    return bool(own_name) and not any(_has_parts(nevra, parts) for parts in own_name)


def _parts(match: re.Match[str]) -> dict[str, str]:
    return {key: value for key, value in match.groupdict().items() if value is not None}


def _readings(catalog: Catalog, spec: str) -> Iterator[tuple[Form, list[Package]]]:
    for form, pattern in _FORMS.items():
        if match := pattern.fullmatch(spec):
            parts = _parts(match)
            candidates = catalog.named(parts["name"], glob=is_glob(parts["name"]))
            yield form, [package for package in candidates if _has_parts(package.nevra, parts)]
    if is_glob(spec) and not re.search(r"[(/=<> ]", spec):
        start = re.split(r"[-*?\[]", spec, maxsplit=1)[0]
        candidates = catalog.named(start + "*", glob=True)
        yield "nevra-glob", [package for package in candidates if _spelled_like(package, spec)]
    if spec.startswith(("/", "*/")):
        # One reading for both, since the pool also counts a file as a capability once something needs it.
        yield "file", list(dict.fromkeys(catalog.owners(spec) + catalog.providers(spec)))
    else:
        yield "provides", catalog.providers(spec, glob=is_glob(spec.partition(" ")[0]))


def _has_parts(nevra: Nevra, parts: dict[str, str]) -> bool:
    if "epoch" in parts and int(parts["epoch"]) != nevra.epoch:
        return False
    return all(
        fnmatchcase(getattr(nevra, key), parts.get(key, "*")) for key in ("version", "release", "arch")
    )


def _spelled_like(package: Package, pattern: str) -> bool:
    name, epoch, version, release, arch = package.nevra
    shown_epoch = f"{epoch}:" if ":" in pattern else ""
    return fnmatchcase(f"{name}-{shown_epoch}{version}-{release}.{arch}", pattern)


def filtered_by_name(catalog: Catalog, patterns: tuple[str, ...]) -> set[PackageId]:
    """What `excludepkgs` or `includepkgs` names. dnf reads these as NEVRAs only."""
    found: set[PackageId] = set()
    for pattern in patterns:
        for form, packages in _readings(catalog, pattern) if "/" not in pattern else ():
            if packages and form != "provides":
                found.update(package.id for package in packages)
                break
    return found
