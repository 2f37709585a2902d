"""What the lock records of a base, besides its RPMs' names: their origins, and its Python packages."""

import re
from collections.abc import Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING

from cudalock.findings import Finding, apply_allow
from cudalock.model.base_facts import BaseOrigin, SourceRpm
from cudalock.model.lock import Lock
from cudalock.model.manifest import Manifest
from cudalock.model.manifest_format import MODULE_STREAM
from cudalock.net.client import Client
from cudalock.rpm.installed import BaseSystem

if TYPE_CHECKING:
    from cudalock.system.system import System
    from cudalock.wheels.kept import InBase


def base_origins(base: BaseSystem) -> tuple[BaseOrigin, ...]:
    groups: dict[tuple[str, str], dict[str, set[str]]] = {}
    for rpm in base.packages:
        if re.fullmatch(r"[!-~]+ [!-~]+", f"{rpm.sourcerpm} {rpm.nevra.name}"):
            module = rpm.module if re.fullmatch(MODULE_STREAM, rpm.module, re.ASCII) else ""
            sources = groups.setdefault((_vendor(rpm.vendor), module), {})
            sources.setdefault(rpm.sourcerpm, set()).add(rpm.nevra.name)
    return tuple(
        BaseOrigin(tuple(SourceRpm(name, tuple(sorted(sources[name]))) for name in sorted(sources)), *key)
        for key, sources in sorted(groups.items())
    )


def _vendor(text: str) -> str:
    """The first word, since one vendor signs as both `Rocky` and `Rocky Enterprise Software Foundation`."""
    word = re.search(r"[a-z0-9]+", text.lower().replace("red hat", "redhat"))
    return word[0] if word else ""


class BasePythons:
    """The Python packages of the bases, which `reading` gives by stage and architecture."""

    def __init__(
        self, client: Client, manifest: Manifest, reading: Mapping[tuple[str, str], Future[BaseSystem]]
    ) -> None:
        self._client, self._manifest, self._reading = client, manifest, reading
        self._systems: dict[str, System] = {}  # by digest

    def _system(self, name: str, arch: str) -> "System | None":
        root = self._manifest.lineage(name, arch)[0]
        base = self._reading[root.name, arch].result() if root.image else None
        if not base or not base.has_wheels:
            return None
        from cudalock.images.image import locked_image
        from cudalock.system.installed import read_image

        if base.digest not in self._systems:
            image = locked_image(self._client, root.image, base.digest, arch)
            self._systems[base.digest] = read_image(self._client, image)
        return self._systems[base.digest]

    def packages(self, name: str, arch: str) -> "dict[str, InBase]":
        """What the stage's Python has from its base."""
        system = self._system(name, arch)
        if not system:
            return {}
        from cudalock.system.base_pythons import packages_in_reach

        return packages_in_reach(self._manifest, name, system)

    def recorded_in(self, lock: Lock) -> tuple[Lock, list[Finding]]:
        """The lock with these packages, and an error for each of them that it would break."""
        systems = [self._system(stage.name, stage.arch) for stage in lock.stages]
        if not any(systems):
            return lock, []
        from cudalock.system.base_pythons import broken_base_wheels, with_base_wheels

        lock, findings = with_base_wheels(lock, self._systems), []
        for stage, system in zip(lock.stages, systems, strict=True):
            if system:
                allowed = lock.manifest.allowed(stage.name, stage.arch)
                findings += apply_allow(broken_base_wheels(lock, stage, system), allowed)
        return lock, findings
