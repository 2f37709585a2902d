"""`audit` of an image, an unpacked root or a Python environment: all that is installed there."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cudalock.audit.architectures import foreign_code
from cudalock.audit.check import unseen_gpu_code
from cudalock.audit.requirements import unmet_requirements
from cudalock.cuda.fleet import Fleet
from cudalock.cuda.naming import is_nvidia_project
from cudalock.elf.platforms import FAMILIES, Baseline, distributions, version_number
from cudalock.findings import Finding
from cudalock.loading.check import check
from cudalock.loading.expectations import Expectations
from cudalock.loading.gpu_table import GpuTable, cuda_of_file
from cudalock.loading.installed import InstalledCheck
from cudalock.loading.model import Model
from cudalock.plumbing.words import counted
from cudalock.rpm.file.marks import NO_MARK
from cudalock.system.package import Package, as_details
from cudalock.system.system import Python, System

_NO_CEILING = (1 << 30,)
_WORDS = {"rpm": "RPM", "deb": "deb", "conda": "conda package", "wheel": "Python package"}


@dataclass(frozen=True, slots=True)
class SystemAudit:
    system: System
    findings: tuple[Finding, ...]
    gpu_tables: tuple[GpuTable]

    @property
    def packages(self) -> list[Package]:
        return [package for package in self.system.packages if not package.supplier.is_outside]

    def summary(self) -> str:
        """Such as `debian-12, x86_64, Python 3.11; 120 debs, 30 Python packages; 900 ELF files`."""
        system = self.system
        versions = dict.fromkeys(f"Python {python.version}" for python in system.pythons)
        kinds = Counter(package.supplier.kind.name for package in self.packages)
        parts = [
            ", ".join(filter(None, [system.distro, system.arch, *versions])),
            ", ".join(counted(kinds[kind], word) for kind, word in _WORDS.items() if kinds[kind]),
            counted(sum(len(package.contents.files) for package in self.packages), "ELF file"),
        ]
        return "; ".join(filter(None, parts))

    def as_json(self) -> dict[str, Any]:
        pythons = [
            {"program": python.program or None, "version": python.version, "sites": list(python.sites)}
            for python in self.system.pythons
        ]
        packages = [
            {
                "name": package.supplier.name,
                "kind": package.supplier.kind.name,
                "version": package.supplier.version or None,
                "folder": package.folder,
                "elf_files": len(package.contents.files),
            }
            for package in self.packages
        ]
        return {
            "arch": self.system.arch,
            "distro": self.system.distro or None,
            "pythons": pythons,
            "packages": packages,
            "gpu_code": [table.as_json() for table in self.gpu_tables],
        }


def audit_system(system: System, fleet: Fleet, target: Baseline | None = None) -> SystemAudit:
    """Each Python is checked with its own packages, and with all that belongs to no Python."""
    system = _as_it_starts(system, fleet)
    names = (package.supplier.name for package in system.packages)
    fleet = replace(
        fleet, compat=max((name for name in names if name.startswith("cuda-compat-")), default="")
    )
    others = [_with_only_landmarks(one, system) for one in system.packages if not one.supplier.kind.in_python]
    whole = Model(system, Expectations(fleet=fleet))
    expected = Expectations(target or _platform(whole), fleet)
    findings: list[Finding] = []
    tables: list[GpuTable] = []
    for python in system.pythons or (Python("", "", ()),):
        wheels, version = system.wheels_of(python), python.version.removesuffix("t")
        own = replace(system, packages=(*others, *wheels), python=version, pythons=(python,))
        report = check(own, replace(expected, cuda=_cuda_of(wheels) or _cuda_of(others)))
        findings += (
            *report.on_packages,
            *report.on_system,
            *unmet_requirements(wheels, version, system.arch),
        )
        findings += _lost_interpreter(whole, python, wheels)
        tables += report.gpu_tables
    findings += InstalledCheck(whole).findings(findings)
    findings += foreign_code(whole)
    table = _together(tables)
    # That is said once, of all the Pythons together.
    findings = [one for one in findings if not one.message.startswith("no GPU code was found")]
    findings += unseen_gpu_code(system, [table], fleet)
    return SystemAudit(system, tuple(dict.fromkeys([*findings, *_unseen(system)])), (table,))


def _as_it_starts(system: System, fleet: Fleet) -> System:
    """NVIDIA's container runtime runs ldconfig. Nothing does for an image that uses no GPU."""
    files = (file for package in system.packages for file in package.contents.files)
    if fleet.gpus or "NVIDIA_VISIBLE_DEVICES" in system.environment or any(file.gpu for file in files):
        return replace(system, loader_cache=None)
    return system


def _with_only_landmarks(package: Package, system: System) -> Package:
    """Paths that installed packages share are no fault, since their package manager has allowed them."""
    listed = dict.fromkeys(package.contents.checksums.keys() & (system.landmarks or {}).keys(), NO_MARK)
    return replace(package, contents=replace(package.contents, checksums=listed))


def _platform(model: Model) -> Baseline | None:
    """The system's glibc. Its other libraries set no ceiling here, since the link check reads them."""
    libc = model.tree.on_system_path("libc.so.6")
    names = libc[0].elf.versions if libc and libc[0].elf else ()
    numbers = [number for name in names if name.startswith("GLIBC_2") and (number := version_number(name))]
    if not numbers:
        return None
    distro = model.system.distro
    known = distributions().get(distro) or distributions().get(distro.partition(".")[0])
    ceilings = dict.fromkeys(FAMILIES, _NO_CEILING) | {"GLIBC": max(numbers)}
    return Baseline(
        distro or "this system", ceilings, model.system.arch, bool(known and known.has_large_pages)
    )


def _cuda_of(packages: Sequence[Package]) -> str:
    """The major of torch's CUDA, or else of most of NVIDIA's libraries. The checks need no minor."""
    torch = [package for package in packages if package.supplier.name in ("torch", "libtorch")]
    nvidias = [
        package
        for package in packages
        if is_nvidia_project(package.supplier.name) or not package.supplier.kind.in_python
    ]
    for group in (torch, nvidias):
        files = [file for package in group for file in package.contents.files]
        named = [file.soname.rpartition(".")[2] for file in files if file.soname.startswith("libcudart.so.")]
        builds = (cuda_of_file(file) for file in files if file.gpu)
        majors = [one for one in named if one.isdecimal() and one != "0"] or [
            str(b.major) for b in builds if b
        ]
        if majors:
            return f"{Counter(majors).most_common(1)[0][0]}.0"
    return ""


def _lost_interpreter(model: Model, python: Python, wheels: Sequence[Package]) -> Iterator[Finding]:
    """A venv that was copied from another stage, without the Python that it links to."""
    if not (model.system.is_complete and wheels and python.program in model.tree.links):
        return
    venv, real = posixpath.dirname(posixpath.dirname(python.program)), model.tree.real_path(python.program)
    version = re.search(r"/python(\d\.\d+)t?$", real)
    if not model.tree.at(python.program):
        problem = "which is not there"
    elif version and version[1] != python.version.removesuffix("t"):
        problem = f"but its packages are for Python {python.version}"
    else:
        return
    hint = "copy the Python that it was made with too, or make the venv with one that the image has"
    yield Finding(
        "no-interpreter", "error", f"the venv {venv} links to {real}, {problem}", hint, package=venv
    )


def _together(tables: Sequence[GpuTable]) -> GpuTable:
    rows = {row.supplier: row for table in tables for row in table.rows}
    compiling = dict.fromkeys(name for table in tables for name in table.compiling)
    in_order = sorted(rows.values(), key=lambda row: row.supplier.name.lower())
    return replace(tables[0], rows=tuple(in_order), compiling=tuple(compiling))


def _unseen(system: System) -> Iterator[Finding]:
    if system.passed_over:
        message = f"{counted(len(system.passed_over), 'path')} may not be read, and went unchecked"
        yield Finding("not-checked", "note", message, details=as_details(system.passed_over))
    if not any(not package.supplier.is_outside for package in system.packages):
        yield Finding("nothing-to-audit", "error", "there is no package, library or program to check")
