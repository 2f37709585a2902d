"""rpms.lock.yaml, which hermeto prefetches for a hermetic Konflux build."""

from typing import Any

import yaml

from cudalock.emit.request import EmitRequest
from cudalock.errors import InputError, RefusedError
from cudalock.lock import LockedRpm
from cudalock.places import rpm_places


def render(request: EmitRequest) -> str:
    """One file serves a whole build, so it has every selected stage, with the stages that those build on."""
    if request.only == "wheels":
        raise InputError("a hermeto lock holds only RPMs", hint="for wheels, use `emit requirements`")
    lock = request.lock
    rpms: dict[str, list[LockedRpm]] = {}
    for stage in lock.select(request.stage, request.arch):
        rpms.setdefault(stage.arch, []).extend(rpm for link in lock.lineage(stage) for rpm in link.rpms)
    if modular := sorted(
        {f"{rpm.name} ({rpm.module})" for own in rpms.values() for rpm in own if rpm.module}
    ):
        raise RefusedError(
            "dnf refuses modular RPMs without their module metadata, and that has no lasting URL for hermeto",
            details=modular,
            hint="choose a stage without them, or install from `cudalock snapshot`, which has the metadata",
            code="modular-rpms",
        )
    document = {
        "lockfileVersion": 1,
        "lockfileVendor": "redhat",
        "arches": [_arch(request, arch, rpms[arch]) for arch in sorted(rpms)],
    }
    return yaml.safe_dump(document, sort_keys=False, explicit_start=True, width=1 << 20)


def _arch(request: EmitRequest, arch: str, rpms: list[LockedRpm]) -> dict[str, Any]:
    items = {rpm.sha256: _package(request, arch, rpm) for rpm in rpms}
    packages = sorted(items.values(), key=lambda item: item["url"])
    return {"arch": arch, "packages": packages, "source": [], "module_metadata": []}


def _package(request: EmitRequest, arch: str, rpm: LockedRpm) -> dict[str, Any]:
    return {
        "url": request.url(rpm_places(request.lock.repo_of(rpm, arch), rpm, request.snapshot)[0]),
        "repoid": rpm.repo,
        "size": rpm.size,
        "checksum": f"sha256:{rpm.sha256}",
        "name": rpm.name,
        "evr": rpm.nevra.evr,
    } | ({"sourcerpm": rpm.sourcerpm} if rpm.sourcerpm else {})
