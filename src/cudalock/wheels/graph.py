"""The projects that one stage's requirements need, and which needs which, from the wheels' metadata."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from packaging.requirements import Requirement

from cudalock.model.requirements import project_name
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.platform import Platform


@dataclass(slots=True)
class Node:
    requested: set[str] = field(default_factory=set)
    needed_by: dict[str, Requirement] = field(default_factory=dict)
    unknown_extras: set[str] = field(default_factory=set)  # of those that the manifest asks for
    extras: set[str] = field(default_factory=set)  # those in use, and the empty one
    omitted: bool = False


def closure(
    roots: Iterable[str],
    versions: Mapping[str, str],
    metadata: Callable[[str], Metadata],
    platform: Platform,
    omit: Sequence[str],
) -> dict[str, Node]:
    """The projects that `roots` need, less those that only omitted wheels need. No root is omitted."""
    nodes: dict[str, Node] = defaultdict(Node)
    pending = []
    for text in roots:
        requirement = Requirement(text)
        if platform.meets(requirement.marker) and requirement.name in versions:
            nodes[requirement.name].requested.add(text)
            nodes[requirement.name].unknown_extras |= requirement.extras - metadata(requirement.name).extras
            pending.append(requirement)
    visited: set[tuple[str, str]] = set()
    for requirement in pending:
        name = project_name(requirement.name)
        nodes[name].omitted = not nodes[name].requested and any(fnmatchcase(name, glob) for glob in omit)
        extras = {(name, project_name(extra)) for extra in ("", *requirement.extras)} - visited
        visited |= extras
        nodes[name].extras.update(extra for _, extra in extras)
        if nodes[name].omitted or not extras:
            continue
        for dependency in metadata(name).requires:
            child = project_name(dependency.name)
            if child in versions and any(platform.meets(dependency.marker, extra) for _, extra in extras):
                if child != name:
                    nodes[child].needed_by[name] = dependency
                pending.append(dependency)
    return dict(sorted(nodes.items()))
