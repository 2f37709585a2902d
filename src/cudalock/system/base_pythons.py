"""The Python packages of a stage's base: which its Python imports, and what they require."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.findings import Finding
from cudalock.model.base_facts import BaseSite, BaseWheel
from cudalock.model.kinds.base_wheels import imported_from_base
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.manifest import Manifest
from cudalock.model.requirements import project_name, project_of
from cudalock.model.specs import wheel_version
from cudalock.plumbing.symlinks import follow_symlinks
from cudalock.plumbing.words import listed
from cudalock.system.package import RPM, Package
from cudalock.system.system import Python, System
from cudalock.wheels.kept import InBase
from cudalock.wheels.platform import Platform

Bases = Mapping[str, System]  # by the digest of the image


def with_base_wheels(lock: Lock, bases: Bases) -> Lock:
    """The lock with the Python packages of each base that is among `bases`."""

    def completed(stage: LockedStage) -> LockedStage:
        base = bases.get(lock.lineage(stage)[0].digest)
        if base is None:
            return stage
        python = stage_python(lock.manifest, stage.name, base)
        held = {package.folder for package in _wheels(base)}
        sites = tuple(site for site in python.sites if site in held) if python else ()
        return replace(
            stage,
            base_sites=() if stage.parent else _base_sites(base),
            sites=sites,
            shared_sites=tuple(site for site in sites if python and not _is_changed_by_pip(python, site)),
        )

    return replace(lock, stages=tuple(map(completed, lock.stages)))


def stage_python(manifest: Manifest, stage: str, base: System) -> Python | None:
    """The base's Python that the installer would pick. None if the stage or the Dockerfile brings it."""
    version = manifest.target.python_minor if manifest.target.python else ""
    named = base.environment.get("CUDALOCK_PYTHON") or manifest.interpreter(stage)
    links = dict(base.symlinks)
    for package in base.packages:
        links.update(package.contents.symlinks)
    for name in [named] if named else ["python3", f"python{version}"]:
        paths = [name] if "/" in name else [f"{folder}/{name}" for folder in base.path_folders]
        found = (python for path in paths for python in _run_by(path, base.pythons, links))
        python = next(found, None)
        if python and version in ("", python.version.removesuffix("t")):
            return python
    return None


def _run_by(path: str, pythons: Sequence[Python], links: Mapping[str, str]) -> list[Python]:
    folder, real = follow_symlinks(posixpath.dirname(path), links.get), follow_symlinks(path, links.get)
    # Python finds its venv from the path that was called, not from where that symbolic link leads.
    venvs = [python for python in pythons if python.program == f"{folder}/python"]
    if venvs:
        return venvs
    if folder.endswith("/shims"):  # pyenv's scripts, of which an image seldom has several to choose from
        versions = f"{posixpath.dirname(folder)}/versions/"
        installed = [python for python in pythons if python.program.startswith(versions)]
        return installed if len(installed) == 1 else []
    others = (python for python in pythons if python.program and not python.program.endswith("/python"))
    return [python for python in others if follow_symlinks(python.program, links.get) == real]


def _is_changed_by_pip(python: Python, site: str) -> bool:
    prefix = python.program.rsplit("/", 2)[0]
    return site.startswith(f"{prefix}/") and not site.startswith(("/usr/lib/", "/usr/lib64/"))


def _wheels(base: System) -> Iterator[Package]:
    """The Python packages that the lock lists. It has an RPM's under the RPM's name."""
    for package in base.packages:
        owner = package.record.installed_by
        is_of_rpm = owner is not None and owner.kind is RPM
        if package.supplier.kind.in_python and not is_of_rpm and package.folder.isprintable():
            yield package


def imported_by(sites: Sequence[str], base: System) -> dict[str, Package]:
    """By name, the copy in the first of the folders that has one."""
    wheels = (package for package in _wheels(base) if package.folder in sites)
    last_first = sorted(wheels, key=lambda package: -sites.index(package.folder))
    return {package.supplier.name: package for package in last_first}


def packages_in_reach(manifest: Manifest, stage: str, base: System) -> dict[str, InBase]:
    """What pip would find installed in the stage's Python."""
    python = stage_python(manifest, stage, base)
    wheels = imported_by(python.sites, base) if python else {}
    return {
        name: InBase(_plain_version(package), tuple(package.requirements))
        for name, package in wheels.items()
        if _is_project(name)
    }


def _plain_version(package: Package) -> str:
    return re.sub(r"[^0-9A-Za-z.+!~-]", "_", package.supplier.version)


def _base_sites(base: System) -> tuple[BaseSite, ...]:
    users: dict[tuple[str, str], set[str]] = {}
    for python in base.pythons:
        wheels = imported_by(python.sites, base)
        for user, name, _ in _needs(wheels, Platform(python.version.removesuffix("t"), "", base.arch)):
            users.setdefault((wheels[name].folder, name), set()).add(user)
    sites: dict[str, set[BaseWheel]] = {}
    for package in _wheels(base):
        name, version = package.supplier.name, _plain_version(package)
        if _is_project(name):
            needed_by = tuple(sorted(filter(_is_project, users.get((package.folder, name), ()))))
            sites.setdefault(package.folder, set()).add(BaseWheel(name, version, needed_by))
    return tuple(BaseSite(path, tuple(sorted(sites[path]))) for path in sorted(sites))


def _is_project(name: str) -> bool:
    return re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) is not None


def _needs(wheels: Mapping[str, Package], platform: Platform) -> Iterator[tuple[str, str, Requirement]]:
    """Each requirement of one of the wheels on another. An extra counts if one of them asks for it."""
    pending = [(name, "") for name in sorted(wheels)]
    for user, extra in pending:  # which grows
        for requirement in wheels[user].requirements:
            name = project_name(requirement.name)
            if name not in wheels or not platform.meets(requirement.marker, extra):
                continue
            pending += sorted({(name, project_name(one)) for one in requirement.extras}.difference(pending))
            if name != user:
                yield user, name, requirement


def broken_base_wheels(lock: Lock, stage: LockedStage, base: System) -> Iterator[Finding]:
    """An error for each package of the base whose requirement was met, and is not with the stage's wheels."""
    if not stage.wheels:
        return
    target, before = lock.manifest.target, imported_by(stage.sites, base)
    staying, overridden = imported_from_base(lock, stage), set(map(project_of, lock.overrides(stage)))
    locked = {wheel.name: wheel.installed_version for wheel in stage.wheels if wheel.name not in overridden}
    unmet: dict[str, dict[str, Requirement]] = {}
    for user, name, requirement in _needs(before, Platform(target.python, target.glibc, stage.arch)):
        owner = before[user].record.installed_by
        # A distribution patches its packages, and leaves their bounds as they were.
        if user not in staying or name not in locked or (owner and owner.kind.is_system):
            continue
        if _meets(before[name].supplier.version, requirement) and not _meets(locked[name], requirement):
            unmet.setdefault(user, {})[name] = requirement
    # One line mends them all, so that it is pasted once.
    moved = json.dumps(sorted(unmet))
    for user, requirements in unmet.items():
        bounds = [f"{name}{requirement.specifier}" for name, requirement in requirements.items()]
        versions = [f"{name} {locked[name]}" for name in requirements]
        yield Finding(
            "breaks-base",
            "error",
            f"the base's {user} {staying[user].version} requires {listed(bounds, 3)},"
            f" and the stage locks {listed(versions, 3)}",
            f"to move it too, add wheels = {moved} to stage {stage.name};"
            f" to keep it, add constraints = {json.dumps(bounds)}",
            (f"it is in {before[user].folder}; if the wheels go to a venv, name that in `interpreter`",),
            user,
            stage=stage.name,
            arch=stage.arch,
        )


def _meets(version: str, requirement: Requirement) -> bool:
    return requirement.specifier.contains(wheel_version(version), prereleases=True)
