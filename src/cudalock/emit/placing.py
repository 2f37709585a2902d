"""Where a new block goes if the Dockerfile already has a stage for it."""

from collections.abc import Sequence
from pathlib import Path

from cudalock.dockerfile.bases import likeness, same_image
from cudalock.dockerfile.markers import Block
from cudalock.dockerfile.stages import read_dockerfile
from cudalock.emit.request import EmitRequest
from cudalock.errors import InputError


def line_in_own_stage(request: EmitRequest, dockerfile: Path, blocks: Sequence[Block]) -> int | None:
    """The line after the FROM that has the stage's name, its `from`, or its image and no other name."""
    stage = request.lock.select_arches(request.stage, request.arch)[0]
    settings = request.lock.settings(stage)
    try:
        stages = read_dockerfile(dockerfile, stage.arch, {}, steps=False).stages
    except InputError:  # a new file, or one with no FROM yet
        return None
    taken = {
        max((one.lines.start for one in stages if one.lines.start < block.lines.stop), default=0)
        for block in blocks
        if block.marker.part != "args"
    }
    fitting = [
        one
        for one in reversed(stages)
        if one.lines.start not in taken
        and likeness(one, settings)
        and (one.name in ("", stage.name.lower()) or same_image(one.base.text, settings.from_))
    ]
    return max(fitting, key=lambda one: likeness(one, settings)).lines.stop if fitting else None
