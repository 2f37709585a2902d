"""`emit dockerfile --into`: writing a release's blocks and scripts, and what to say about them."""

import re
from pathlib import Path

from cudalock.dockerfile.markers import Block, find_blocks
from cudalock.emit.formats.dockerfile import (
    LAYER_SCRIPT,
    SCRIPT_FOLDER,
    docker_name,
    has_from,
    local_base_notes,
    snapshot_notes,
)
from cudalock.emit.into import files_for
from cudalock.emit.request import EmitRequest
from cudalock.findings import Finding
from cudalock.plumbing.files import (
    MAX_TEXT_BYTES,
    decoded,
    editing_in,
    read_bytes,
    read_text,
    shown,
    write_if_changed,
)

_STAGE_NAME = re.compile(
    r"^[ \t]*FROM\s(?:.*[\\`]\n)*.*?\bAS[ \t]+(\S+)[ \t]*$", re.IGNORECASE | re.MULTILINE
)


def write_into(request: EmitRequest, dockerfile: Path, context: Path | None, no_from: bool) -> list[str]:
    """The names of the files that changed."""
    written = []
    with editing_in(dockerfile.parent):
        old = read_bytes(dockerfile) if dockerfile.exists() else b""
        for path, content in files_for(request, dockerfile, old, context=context, no_from=no_from).items():
            if write_if_changed(path, content, sync=True):
                written.append(shown(path))
        _remove_unused_layers(dockerfile.parent)
    return written


def _remove_unused_layers(folder: Path) -> None:
    """Removes each layer's script that no file in `folder` names. Its Dockerfiles share those scripts."""
    scripts = (folder / SCRIPT_FOLDER).glob("layer-*.sh")
    unused = {path.name: path for path in scripts if LAYER_SCRIPT.fullmatch(path.name)}
    for path in folder.iterdir() if unused else ():
        if path.is_file() and path.stat().st_size <= MAX_TEXT_BYTES:
            try:
                text = decoded(path.read_bytes(), errors="replace")
            except OSError:
                return  # it may name any of them
            for name in LAYER_SCRIPT.findall(text):
                unused.pop(name, None)
    for path in unused.values():
        path.unlink()


def block_findings(request: EmitRequest, dockerfile: Path) -> list[Finding]:
    text, findings = read_text(dockerfile), snapshot_notes(request)
    for block in find_blocks(text):
        if block.marker.release == request.release and request.stage in (None, block.marker.stage):
            findings += check_parent(request, block, text, shown(dockerfile))
            findings += local_base_notes(request, block.marker, dockerfile.parent)
    return findings


def check_parent(request: EmitRequest, block: Block, text: str, source: str) -> list[Finding]:
    """A warning if a child's parent is not above it, since a builder would pull any image of that name."""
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
