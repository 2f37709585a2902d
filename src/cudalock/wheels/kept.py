"""The base image's Python packages that stay. As for pip, they meet requirements with no index's file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from cudalock.model.requirements import project_name
from cudalock.model.specs import wheel_version
from cudalock.wheels.platform import Platform


@dataclass(frozen=True, slots=True)
class InBase:
    version: str
    requires: tuple[Requirement, ...]

    def meets(self, requirement: Requirement) -> bool:
        version = wheel_version(self.version)
        return not requirement.url and requirement.specifier.contains(version, prereleases=True)


@dataclass(frozen=True, slots=True)
class KeptWheels:
    platform: Platform
    by_name: Mapping[str, InBase] = field(default_factory=dict)

    def meets(self, requirement: Requirement) -> bool:
        kept = self.by_name.get(project_name(requirement.name))
        return kept is not None and kept.meets(requirement)

    def walk(self, requirement: Requirement) -> Iterator[tuple[str, Requirement]]:
        """The requirement, then those of the kept packages below it, each after the name of its user."""
        pending, visited = [("", requirement)], set[tuple[str, str]]()
        for user, one in pending:  # which grows
            yield user, one
            name = project_name(one.name)
            extras = {(name, project_name(extra)) for extra in ("", *one.extras)} - visited
            if self.meets(one):
                visited |= extras
                for needed in self.by_name[name].requires:
                    if any(self.platform.meets(needed.marker, extra) for _, extra in extras):
                        pending.append((name, needed))

    def lacking(self, requirement: Requirement) -> list[str]:
        """What an index must still give for the requirement. Each text has the requirement's own marker."""
        unmet = (one for _, one in self.walk(requirement) if not self.meets(one))
        marker = f" ; {requirement.marker}" if requirement.marker else ""
        return list(dict.fromkeys(_without_marker(one) + marker for one in unmet))

    def left_of(self, texts: Iterable[str]) -> list[str]:
        """A stage's requirements, less what the kept packages give."""
        if not self.by_name:
            return list(texts)
        left = []
        for text in texts:
            requirement = Requirement(text)
            left += self.lacking(requirement) if self.meets(requirement) else [text]
        return left


def _without_marker(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return (
        f"{requirement.name}{extras}{f' @ {requirement.url}' if requirement.url else requirement.specifier}"
    )
