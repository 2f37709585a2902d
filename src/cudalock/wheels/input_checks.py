"""A lock against what its stages' requirements files say of hashes, indexes and local projects."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.findings import Finding, apply_allow
from cudalock.model.inputs.items import Item, Listed, LocalProject, NamedIndex, PythonBound
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.manifest import DEFAULT_INDEX, Manifest
from cudalock.plumbing.urls import absolute, relative
from cudalock.plumbing.words import listed, suggest

if TYPE_CHECKING:
    from cudalock.wheels.platform import Platform


def check_inputs(manifest: Manifest, lock: Lock, folder: Path) -> list[Finding]:
    """`manifest` is as read from its file in `folder`, since a lock's `[input]` has none of these."""
    findings = []
    for stage in lock.stages:
        found = [*_of_files(manifest, lock, stage, folder), *_unbound(manifest, stage)]
        allowed = manifest.allowed(stage.name, stage.arch) if found else ()
        findings += [replace(one, stage=stage.name, arch=stage.arch) for one in apply_allow(found, allowed)]
    return [*findings, *_unused_builds(manifest, lock)]


def _of_files(manifest: Manifest, lock: Lock, stage: LockedStage, folder: Path) -> Iterator[Finding]:
    if not (items := list(manifest.file_items(stage.name, stage.arch))):
        return
    from cudalock.wheels.platform import Platform

    platform = Platform(manifest.target.python, manifest.target.glibc, stage.arch)
    items = [item for item in items if _applies(item, platform)]
    yield from (*_hashes(items, lock, stage), *_indexes(items, manifest, stage, folder), *_local(items))
    yield from _other_python(items, platform)


def _applies(item: Item, platform: "Platform") -> bool:
    from packaging.requirements import Requirement

    if isinstance(item, Listed):
        return not item.hashes or platform.meets(str(Requirement(item.requirement).marker or ""))
    return not isinstance(item, NamedIndex) or platform.meets(item.marker)


def _other_python(items: Iterable[Item], platform: "Platform") -> Iterator[Finding]:
    for item in items:
        if isinstance(item, PythonBound) and platform.python and not platform.may_run(item.specifier):
            message = f"{item.place} is {item.specifier}, but target.python is {platform.python}"
            yield Finding("other-python", "warning", message, "change one of them", package="python")


def _unused_builds(manifest: Manifest, lock: Lock) -> list[Finding]:
    locked = sorted({wheel.name for stage in lock.stages for wheel in stage.wheels})
    findings = [
        Finding(
            "build-unused",
            "warning",
            f"[builds.{name}] names no locked project",
            suggest(name, locked) if locked else "remove the table",
            package=name,
        )
        for name in manifest.builds
        if name not in locked
    ]
    return (
        list(apply_allow(findings, [one for s in lock.stages for one in manifest.allowed(s.name, s.arch)]))
        if findings
        else []
    )


def _hashes(items: Iterable[Item], lock: Lock, stage: LockedStage) -> Iterator[Finding]:
    from packaging.requirements import Requirement

    wheels = {wheel.name: wheel for wheel in lock.installed_wheels(stage)}
    stating: dict[str, list[Listed]] = {}
    for item in (item for item in items if isinstance(item, Listed) and item.hashes):
        requirement = Requirement(item.requirement)
        wheel = wheels.get(requirement.name)
        if wheel and requirement.specifier.contains(wheel.version, prereleases=True):
            stating.setdefault(wheel.name, []).append(item)
    for name, own in stating.items():
        wheel, place = wheels[name], own[0].place
        stated = [one for item in own for one in item.hashes if one.startswith("sha256:")]
        if not stated:
            message = f"{place}: the hashes of {name} were not checked, since none is a sha256"
            yield Finding("not-checked", "warning", message, "make the file again with sha256 hashes")
        elif f"sha256:{wheel.sha256}" not in stated:
            source = f"the index `{wheel.index}`" if wheel.index else wheel.url
            yield Finding(
                "hash-mismatch",
                "error",
                f"{place} lists no hash that {wheel.file_name} has",
                f"bind {name} to the index that the file was made from, or make the file again",
                (f"{source} has sha256:{wheel.sha256}", f"the file lists {listed(stated, 2)}"),
                package=name,
            )


def _indexes(
    items: Iterable[Item], manifest: Manifest, stage: LockedStage, folder: Path
) -> Iterator[Finding]:
    def address(location: str) -> str:
        return absolute(location, folder).rstrip("/")

    def address_for(project: str) -> str:
        index = manifest.index_for(project)
        return address(index.url) if index else _default_index()

    locked = {wheel.name for wheel in stage.wheels if wheel.index}
    lacking: dict[str, list[NamedIndex]] = {}
    for item in (item for item in items if isinstance(item, NamedIndex)):
        url = item.url
        if item.project:
            # A manifest's own default index stands in for the public one, as a company's proxy does.
            is_known = item.project not in locked or url in (address_for(item.project), _default_index())
        else:
            is_known = (
                any(url == address(i.url) for i in manifest.indexes.values()) or url == _default_index()
            )
        if not is_known:
            lacking.setdefault(url, []).append(item)
    for url, named in lacking.items():
        yield _unlisted_index(relative(url, folder) if url.startswith("file:") else url, named)


def _unlisted_index(location: str, named: list[NamedIndex]) -> Finding:
    first, is_pytorch = named[0], "/whl/" in location
    projects = sorted({one.project for one in named if one.project}) or ["torch" if is_pytorch else "PROJECT"]
    is_default = first.role == "default" and not is_pytorch
    name = DEFAULT_INDEX if is_default else "pytorch" if is_pytorch else "NAME"
    table = [f"[indexes.{name}]", f'url = "{location}"', *(["flat = true"] if first.role == "flat" else [])]
    table += [] if is_default else ["packages = [" + ", ".join(f'"{one}"' for one in projects) + "]"]
    message = f"{first.place} takes wheels from {location}, and the manifest doesn't"
    return Finding(
        "unlisted-index", "warning", message, "add that table to the manifest", tuple(table), location
    )


def _default_index() -> str:
    from cudalock.wheels.uv import default_index_url

    return default_index_url()


def _local(items: Iterable[Item]) -> Iterator[Finding]:
    for item in (item for item in items if isinstance(item, LocalProject)):
        message = f"{item.place}: {item.name} is a local project, so it is left out of the lock"
        hint = "add its own pyproject.toml to `requirements`, and install it with --no-deps"
        yield Finding("local-project", "warning", message, hint, package=item.name)


def _unbound(manifest: Manifest, stage: LockedStage) -> Iterator[Finding]:
    """The first release matched no globs in `packages`, so its locks may have a stranger's package."""
    for wheel in (wheel for wheel in stage.wheels if wheel.index == DEFAULT_INDEX):
        if (index := manifest.index_for(wheel.name)) and index.name != DEFAULT_INDEX:
            message = f"{wheel.name} is locked from the default index, and indexes.{index.name} binds it"
            yield Finding("stale-lock", "error", message, "run `cudalock resolve`", package=wheel.name)
