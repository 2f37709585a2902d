"""Whether a child stage's block can find its parent in the same Dockerfile."""

import re

from cudalock.dockerfile.markers import Block
from cudalock.emit.formats.dockerfile import docker_name, has_from
from cudalock.emit.request import EmitRequest
from cudalock.findings import Finding

_STAGE_NAME = re.compile(
    r"^[ \t]*FROM\s(?:.*[\\`]\n)*.*?\bAS[ \t]+(\S+)[ \t]*$", re.IGNORECASE | re.MULTILINE
)


def check_parent(request: EmitRequest, block: Block, text: str, source: str) -> list[Finding]:
    """A builder takes a stage name that it hasn't seen for an image's, and pulls whatever has that name."""
    stage = request.lock.select_arches(block.marker.stage, block.marker.arch)[0]
    if not has_from(request, block.marker) or not stage.parent or request.lock.settings(stage).from_:
        return []
    before = "\n".join(text.split("\n")[: block.lines.start - 1])
    if (parent := docker_name(stage.parent)) in map(str.lower, _STAGE_NAME.findall(before)):
        return []
    return [
        Finding(
            "parent-not-in-dockerfile",
            "warning",
            f"{source}:{block.lines.start}: no stage before this block is named {parent}, "
            "so a build takes any image of that name",
            f"put stage {stage.parent}'s block first, after `FROM IMAGE AS {parent}` if it has no FROM, "
            f"or name its image in `from` of stage {stage.name}",
            stage=stage.name,
            release=request.release,
        )
    ]
