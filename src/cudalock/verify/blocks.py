"""Whether a Dockerfile's marked blocks, and their scripts, install what the lock says."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.dockerfile.markers import find_blocks
from cudalock.emit.request import EmitRequest
from cudalock.errors import InputError
from cudalock.findings import Finding
from cudalock.model.lock import Lock
from cudalock.plumbing.files import read_bytes, read_text, shown
from cudalock.release import Release
from cudalock.verify.subject import Outcome, Subject, outcomes_of

if TYPE_CHECKING:
    from cudalock.emit.formats.dockerfile import Snippet


def check_blocks(subject: Subject) -> Iterator[Outcome]:
    for dockerfile in (*subject.options.dockerfiles, *subject.options.blocks_in):
        yield from outcomes_of(_check_file, subject.release, subject.lock, dockerfile)


def _check_file(release: Release, lock: Lock, dockerfile: Path) -> list[Finding]:
    from cudalock.emit.blocks import check_parent
    from cudalock.emit.into import block_in

    text, name = read_text(dockerfile), shown(dockerfile)
    request = EmitRequest(release.name, lock, release.folder)
    hint = f"run `cudalock emit dockerfile {release.name} --into {shlex.quote(name)}`"
    try:
        blocks = [block for block in find_blocks(text, name) if block.marker.release == release.name]
    except InputError as error:
        return list(error.findings)
    findings = []
    for block in blocks:
        place, stage = f"{name}:{block.lines.start}", block.marker.stage
        try:
            wanted = block_in(text, request, block.marker, dockerfile)
        except InputError as error:
            message, mend = f"{place}: {error}", "correct the block's marker, or remove the block"
            findings.append(Finding("stale-block", "error", message, mend))
            continue
        findings += check_parent(request, block, text, name)
        written = "\n".join(text.split("\n")[block.lines.start - 1 : block.lines.stop - 1])
        problems = _compare(written, place, wanted, dockerfile.parent / (block.marker.context or ""))
        findings += [replace(finding, hint=hint, stage=stage) for finding in problems]
    return findings


def _compare(written: str, place: str, wanted: "Snippet", context: Path) -> list[Finding]:
    from cudalock.verify.released_blocks import block_installs, script_installs

    stale = []
    is_older = written != wanted.text.removesuffix("\n")
    if is_older and not block_installs(written, wanted, context):
        stale.append(Finding("stale-block", "error", f"{place}: the block is out of date"))
    for path, content in wanted.scripts.items():
        script = read_bytes(path).decode(errors="replace") if path.is_file() else ""
        if script == content:
            continue
        is_older = True
        if "\r\n" in script:
            message = f"{shown(path)} has CRLF line ends, which sh can't run"
            cause = "a checkout on Windows gives it those, unless .gitattributes has `*.sh text eol=lf`"
            stale.append(Finding("stale-script", "error", message, details=(cause,)))
        elif not (wanted.plan and script_installs(script, wanted.plan)):
            message = f"{shown(path)} is {'out of date' if path.is_file() else 'missing'}"
            stale.append(Finding("stale-script", "error", message))
    if stale or not is_older:
        return stale
    message = f"{place}: an earlier cudalock wrote the block, and it still installs what the lock says"
    return [Finding("older-block", "note", message)]
