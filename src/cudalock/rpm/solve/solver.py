"""What a solver is asked, and what it answers. dnf's APIs take nothing but these."""

from dataclasses import dataclass
from typing import Literal, Protocol

from cudalock.rpm.solve.catalog import PackageId

INSTALL_ONLY = (
    *("kernel", "kernel-PAE", "installonlypkg(kernel)", "installonlypkg(kernel-module)"),
    *("installonlypkg(vm)", "multiversion(kernel)"),
)
# An installed package of our own making, which holds a stage's `provided` capabilities.
PROVIDED_PACKAGE = "cudalock-provided"
# That package, and those that EL's /etc/dnf/protected.d keeps dnf from erasing.
PROTECTED = (PROVIDED_PACKAGE, "dnf", "dnf5", "setup", "sudo", "systemd", "systemd-udev", "yum")


@dataclass(frozen=True, slots=True)
class SolveRequest:
    """One solve, on top of `Catalog.installed`. Package ids are the catalog's."""

    specs: tuple[str, ...]  # with groups already expanded
    excludes: frozenset[PackageId] = frozenset()
    weak_deps: bool = False
    allow_erasing: bool = False
    best: bool = True  # fail unless each spec gets its newest candidate, as on EL


@dataclass(frozen=True, slots=True)
class Solution:
    install: frozenset[PackageId]
    remove: frozenset[PackageId]  # installed packages that are replaced or erased


@dataclass(frozen=True, slots=True)
class Cause:
    """One step of a failure. For `no-match`, `dependency` is the spec."""

    kind: Literal["no-match", "requires", "unprovided", "excluded", "not-best", "other"]
    text: str = ""
    package: PackageId | None = None
    dependency: str = ""


@dataclass(frozen=True, slots=True)
class Failure:
    causes: tuple[Cause, ...]
    involved: frozenset[PackageId]  # excluded packages too, since lifting their exclusion may help
    explains: SolveRequest | None = None  # the request, if the causes are libsolv's own


class Solver(Protocol):
    def solve(self, request: SolveRequest) -> Solution | Failure: ...

    def close(self) -> None: ...
