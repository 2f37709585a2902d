"""A stage's `overrides`, applied to a wheel's metadata before anything else reads its requirements."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.model.requirements import project_name
from cudalock.wheels.metadata import Metadata

Overrides = Mapping[str, Sequence[str]]  # by project; an empty list drops the requirement

_REQUIRES = re.compile(rb"(?im)^Requires-Dist:[ \t]*([\w.-]+).*\n")


def overridden(metadata: Metadata, overrides: Overrides) -> Metadata:
    """Each replacement keeps the marker of the requirement that it replaces, such as its extra."""
    replaced = [one for one in metadata.requires if project_name(one.name) in overrides]
    if not replaced:
        return metadata
    lines = [
        f"{text} ; {old.marker}" if old.marker else text
        for old in replaced
        for text in overrides[project_name(old.name)]
    ]
    rest = _REQUIRES.sub(lambda m: b"" if project_name(m[1].decode()) in overrides else m[0], metadata.text)
    return replace(
        metadata,
        text="".join(f"Requires-Dist: {line}\n" for line in lines).encode() + rest,
        requires=(*(one for one in metadata.requires if one not in replaced), *map(Requirement, lines)),
    )
