"""Whether the FROM above a block without one is what the block's stage was locked on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cudalock.dockerfile.bases import reference, same_image
from cudalock.dockerfile.markers import Block
from cudalock.dockerfile.stages import DockerStage
from cudalock.findings import Finding, Severity, redact
from cudalock.model.lock import Lock, LockedStage


@dataclass(frozen=True, slots=True)
class PlacedBlock:
    block: Block
    docker_stage: DockerStage  # the one that runs its steps
    locked: LockedStage


def placed_blocks(
    lock: Lock, arch: str, blocks: Sequence[Block], docker_stages: Sequence[DockerStage]
) -> Iterator[PlacedBlock]:
    for block in (block for block in blocks if block.marker.part != "args"):
        above = [stage for stage in docker_stages if stage.lines.start < block.lines.stop]
        locked = lock.find_stage(block.marker.stage, arch)
        if above and locked and block.marker.arch in (None, arch):
            yield PlacedBlock(block, above[-1], locked)


def blocks_before(placed: Sequence[PlacedBlock], docker_stage: DockerStage, line: int) -> list[PlacedBlock]:
    """The blocks that have run by the time that a line of the stage does."""
    lineage = set(map(id, docker_stage.lineage))
    return [one for one in placed if id(one.docker_stage) in lineage and one.block.lines.start < line]


def check_base(lock: Lock, one: PlacedBlock, placed: Sequence[PlacedBlock]) -> Iterator[Finding]:
    if one.docker_stage.lines.start in one.block.lines or one.block.marker.only == "wheels":
        return
    stage, base = one.locked, one.docker_stage.lineage[0].base
    earlier = {other.locked.name for other in blocks_before(placed, one.docker_stage, one.block.lines.start)}
    named, root = lock.settings(stage).from_, lock.lineage(stage)[0]
    found = reference(base.text)
    if earlier & {stage.name, stage.parent} or same_image(base.text, named):
        return

    def finding(severity: Severity, problem: str, hint: str) -> Finding:
        message = f"{base.place}: stage {stage.name} was locked on {problem}"
        return Finding("base-differs", severity, message, hint, stage=stage.name)

    shown, pinned = redact(base.text), f"{root.image.partition('@')[0]}@{root.digest}"
    if stage.parent and not named:
        # The parent's image may have any name, but it can't be the image that the parent starts from.
        is_bare = same_image(base.text, root.image) or bool(
            found and found.digest and found.digest == root.digest
        )
        hint = f"put stage {stage.parent}'s block above this one, or name its image in `from` of the stage"
        problem = f"stage {stage.parent}, but this starts from {shown} without that stage's block"
        yield finding("warning" if is_bare else "note", problem, hint)
    elif not named and (not stage.image or (found and found.digest == stage.digest)):
        return
    elif not base.known:
        yield finding(
            "note", f"{named or pinned}, and only a build can tell what {shown} is", "give --build-arg"
        )
    elif named:
        yield finding("warning", f"{named}, but this starts from {shown}", f"write `FROM {named}`")
    elif not (asked := reference(stage.image)):
        problem = f"{stage.image}, and nothing shows that {shown} is the same image"
        if not base.text.startswith(stage.image.partition(":")[0] + ":"):
            yield finding("note", problem, "check the built image with `verify --image`")
    elif not found or not found.digest or found.digest != asked.digest:
        # A digest that differs from the lock's may be that of the image's index.
        is_moved = bool(found and found.digest and asked.digest)
        is_other = is_moved or not same_image(base.text, stage.image)
        problem = (
            f"but this starts from {shown}"
            if is_other
            else "and that name may stand for another image by now"
        )
        hint = f"write `FROM {pinned}`, or change the stage's `image` and resolve again"
        yield finding("warning" if is_other else "note", f"{stage.image}, {problem}", hint)
