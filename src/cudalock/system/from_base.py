"""What is left of a base image in a stage's image, and how each part of it counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cudalock.cuda.inventory import used_from_base
from cudalock.cuda.sonames import is_driver_library
from cudalock.elf.facts import Contents
from cudalock.model.lock import Lock, LockedStage
from cudalock.system.base_pythons import imported_by, stage_python
from cudalock.system.from_database import BASE
from cudalock.system.package import DEB, UNPACKAGED, Package, Supplier
from cudalock.system.system import System


def is_left(lock: Lock, stage: LockedStage) -> Callable[[Supplier], bool]:
    """Tells whether the stage keeps a package of its base. An older lock lists none of a base's debs."""
    left = lock.installed_nevras(stage) - {one.nevra for one in lock.installed_packages(stage)}
    listed = set(lock.lineage(stage)[0].base)
    return lambda one: not one.nevra or one.nevra in left or (one.kind is DEB and one.nevra not in listed)


def left_of_base(lock: Lock, stage: LockedStage, base: System) -> System:
    """The wheels that the stage's Python imports are judged. The rest supplies libraries and GPU code."""
    stays = is_left(lock, stage)
    locked = {wheel.name for wheel in lock.installed_wheels(stage)}
    imported, used = imported_by(stage.sites, base), used_from_base(lock, stage)
    outside, judged = [], []
    carried: list[Package] = []
    for package in base.packages:
        name, owner = package.supplier.name, package.record.installed_by or package.supplier
        is_wheel = package.supplier.kind.in_python
        is_in_reach = is_wheel and package.folder in stage.sites
        if not stays(owner) or (is_in_reach and name in locked):
            continue
        if name in used and imported[name] is package and not owner.kind.is_system:
            judged.append(_as_judged(package))
            continue
        outside.append(_as_outside(package))
        is_superseded = is_wheel and (name in locked or (is_in_reach and name not in used))
        if not is_superseded:
            carried += _gpu_code(package)
    python = stage_python(lock.manifest, stage.name, base)
    return replace(
        base,
        packages=(*outside, *judged),
        carried=tuple(carried),
        pythons=(python,) if python else (),
        is_complete=False,
    )


def _titled(supplier: Supplier) -> Supplier:
    return replace(supplier, title=f"the base's {supplier.title}")


def _as_judged(wheel: Package) -> Package:
    """It came with the base's glibc, so its floors say nothing, and no edit of the manifest removes it."""
    return replace(wheel, supplier=_titled(wheel.supplier), is_from_distribution=True, is_requested=True)


def _as_outside(package: Package) -> Package:
    if not package.supplier.kind.in_python:
        return replace(package, supplier=replace(package.supplier, title=BASE, is_outside=True))
    files = tuple(replace(file, path=package.path_of(file.path)) for file in package.contents.files)
    contents = Contents(files=files, symlinks=package.contents.symlinks)
    return Package(Supplier(UNPACKAGED, "base", BASE, is_outside=True), contents)


def _gpu_code(package: Package) -> Iterator[Package]:
    """The package with only its GPU code, if it has any. A container gets its driver from the host."""
    files = tuple(file for file in package.contents.files if file.gpu and not is_driver_library(file.soname))
    if files:
        supplier = replace(_titled(package.supplier), is_outside=True)
        yield replace(package, supplier=supplier, contents=Contents(files=files))


def beside_locked(base: Sequence[Package], locked: Sequence[Package]) -> list[Package]:
    """The base's packages, with checksums that clash only where a locked wheel has a file of another size.

    RECORD's hashes can't be compared with a zip's, and what the base's wheels did to each other is past.
    """
    incoming = {
        wheel.path_of(member): checksum
        for wheel in locked
        if wheel.supplier.kind.in_python
        for member, checksum in wheel.contents.checksums.items()
    }
    settled: dict[str, int] = {}

    def comparable(path: str, checksum: int) -> int:
        other = incoming.get(path, checksum)
        return settled.setdefault(path, other if checksum >> 32 in (0, other >> 32) else checksum)

    def with_checksums(wheel: Package) -> Package:
        own = wheel.contents.checksums.items()
        checksums = {member: comparable(wheel.path_of(member), checksum) for member, checksum in own}
        return replace(wheel, contents=replace(wheel.contents, checksums=checksums))

    return [with_checksums(one) if one.supplier.kind.in_python else one for one in base]
