"""A stage's `overrides`, applied to a wheel's metadata before anything else reads its requirements."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from packaging.requirements import Requirement

from cudalock.model.requirements import project_name
from cudalock.wheels.kept import KeptWheels
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.platform import Platform

_REQUIRES = re.compile(rb"(?im)^Requires-Dist:[ \t]*([\w.-]+).*\n")


@dataclass(frozen=True, slots=True)
class PackageOverride:
    """What some releases of one package require of a project."""

    package: Requirement
    project: str
    texts: tuple[str, ...]  # none if its marker is false

    @classmethod
    def parse(cls, line: str, platform: Platform) -> Self:
        package, requirement = map(Requirement, line.split(":", 1))
        holds = platform.meets(requirement.marker)
        requirement.marker = None
        return cls(package, requirement.name, (str(requirement),) if holds else ())


@dataclass(frozen=True, slots=True)
class Overrides:
    by_project: Mapping[str, Sequence[str]] = field(default_factory=dict)  # an empty list drops it
    by_package: tuple[PackageOverride, ...] = ()
    kept: KeptWheels | None = None  # a requirement that one of these meets is dropped

    def without(self, projects: Iterable[str]) -> "Overrides":
        """These overrides, with every requirement on `projects` dropped."""
        dropped: dict[str, Sequence[str]] = {project: [] for project in projects}
        left = tuple(one for one in self.by_package if one.project not in dropped)
        return Overrides({**self.by_project, **dropped}, left, self.kept)

    def applied(self, project: str, version: str, metadata: Metadata) -> Metadata:
        metadata = self.stated(project, version, metadata)
        if not self.kept:
            return metadata
        on_kept = [one for one in metadata.requires if project_name(one.name) in self.kept.by_name]
        lines = [line for one in on_kept for line in self.kept.lacking(one)]
        return _rewritten(metadata, self.kept.by_name, lines) if on_kept else metadata

    def stated(self, project: str, version: str, metadata: Metadata) -> Metadata:
        """The manifest's overrides alone. Each keeps the marker of what it replaces, such as its extra."""
        own: dict[str, list[str]] = {}
        for one in self.by_package:
            if one.package.name == project and one.package.specifier.contains(version, prereleases=True):
                own.setdefault(one.project, []).extend(one.texts)
        overrides = {**self.by_project, **own}
        replaced = [one for one in metadata.requires if project_name(one.name) in overrides]
        if not replaced and not own:
            return metadata
        lines = [
            f"{text} ; {old.marker}" if old.marker else text
            for old in replaced
            for text in overrides[project_name(old.name)]
        ]
        for name in sorted(own.keys() - {project_name(one.name) for one in replaced}):
            lines += own[name]
        return _rewritten(metadata, overrides, lines)


def _rewritten(metadata: Metadata, projects: Collection[str], lines: Sequence[str]) -> Metadata:
    """The metadata with `lines` in place of its requirements on `projects`."""
    rest = _REQUIRES.sub(lambda m: b"" if project_name(m[1].decode()) in projects else m[0], metadata.text)
    others = (one for one in metadata.requires if project_name(one.name) not in projects)
    return replace(
        metadata,
        text="".join(f"Requires-Dist: {line}\n" for line in lines).encode() + rest,
        requires=(*others, *map(Requirement, lines)),
    )
