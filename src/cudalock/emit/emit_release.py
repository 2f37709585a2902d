"""Emitting by a release's name, for scripts."""

from typing import Literal

from cudalock.emit import render
from cudalock.emit.request import EmitRequest
from cudalock.findings import redact
from cudalock.release import Release


def emit_release(
    format_name: str,
    release: Release,
    *,
    stage: str | None = None,
    arch: str | None = None,
    only: Literal["rpms", "wheels"] | None = None,
    snapshot: str | None = None,
) -> str:
    """The text that `cudalock emit` prints."""
    public = snapshot and redact(snapshot)
    return render(
        format_name, EmitRequest(release.name, release.read_lock(), release.folder, stage, arch, only, public)
    )
