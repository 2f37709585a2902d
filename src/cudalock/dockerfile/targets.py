"""Which stages a build of one target runs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudalock.dockerfile.stages import DockerStage, Instruction, origins_in
from cudalock.errors import InputError
from cudalock.plumbing.files import shown
from cudalock.plumbing.words import suggest


def target_number(stages: Sequence[DockerStage], target: str, path: Path) -> int:
    """The number of the stage that a build makes: the named one, or else the last."""
    names = [stage.name for stage in stages]
    if target and target.lower() not in names:
        hint = suggest(target, list(filter(None, names))) if any(names) else "its stages have no names"
        raise InputError(f"{shown(path)} has no stage {target}", hint=hint, code="bad-usage")
    return names.index(target.lower()) if target else len(names) - 1


def needed_stages(stages: Sequence[DockerStage], last: int) -> list[int]:
    needed = [last]
    for number in needed:
        stage = stages[number]
        origins = {name for one in stage.instructions for name in _origins(stage, one)}
        for other, one in enumerate(stages):
            if (one is stage.parent or origins & {one.name, str(other)}) and other not in needed:
                needed.append(other)
    return needed


def _origins(stage: DockerStage, instruction: Instruction) -> Iterator[str]:
    for origin in origins_in(instruction.flags):
        yield re.sub(r"\$\{?(\w+)\}?", lambda name: stage.variables.get(name[1]) or "", origin).lower()
