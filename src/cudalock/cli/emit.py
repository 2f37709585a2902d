"""`cudalock emit`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

import click

from cudalock.cli import output
from cudalock.cli.options import LocalPath, Run, complete_release, examples, shared_options
from cudalock.emit import FORMATS, render
from cudalock.emit.request import EmitRequest
from cudalock.findings import Finding, redact
from cudalock.plumbing.files import editing_in, read_bytes, read_text, shown, write_atomically


@click.command(
    "emit",
    epilog=examples(
        "cudalock emit script demo --stage base -o install.sh",
        "cudalock emit dockerfile 26.08 --stage base --into Dockerfile",
        "cudalock emit markdown 26.05 26.08",
    ),
)
@click.argument("format_name", metavar="FORMAT", shell_complete=lambda *_: list(FORMATS))
@click.argument("releases", metavar="RELEASE...", nargs=-1, required=True, shell_complete=complete_release)
@click.option("--stage", help="The stage, where the lock has several.")
@click.option("--arch", help="The architecture, where the lock has several.")
@click.option("--only", type=click.Choice(["rpms", "wheels"]), help="Leave the other kind out.")
@click.option("-o", "--output", "path", type=LocalPath(dir_okay=False, path_type=Path), help="Write a file.")
@click.option(
    "--into",
    type=LocalPath(dir_okay=False, path_type=Path),
    help="dockerfile: keep the release's marked blocks in this file current, and their scripts beside it.",
)
@click.option(
    "--context",
    type=LocalPath(file_okay=False, path_type=Path),
    help="With --into: the build's context, if it is a folder above the Dockerfile's.",
)
@click.option("--no-from", is_flag=True, help="With --into: a new block has no FROM, and follows your own.")
@shared_options
def command(
    run: Run,
    format_name: str,
    releases: tuple[str, ...],
    stage: str | None,
    arch: str | None,
    only: Literal["rpms", "wheels"] | None,
    path: Path | None,
    into: Path | None,
    context: Path | None,
    no_from: bool,
) -> int:
    """Turn a lock into install steps or another tool's file, with no network.

    \b
    FORMAT is one of:
      script        a shell script that installs exactly the locked bytes
      dockerfile    the snippet that runs that script
      dnf           one `dnf install` command: exact in version, not in bytes
      urls          each file's sha256 and the places that have it
      repo          a .repo file for the snapshot, or for the origins and archives
      requirements  the wheels with hashes, for pip and uv
      pylock        the same as PEP 751 has it
      versionlock   the list for dnf's versionlock plugin
      hermeto       rpms.lock.yaml, for Konflux
      cyclonedx     an SBOM
      markdown      a table of versions; takes several releases
    """
    if into and (format_name != "dockerfile" or path or len(releases) > 1):
        raise click.UsageError("--into goes with `emit dockerfile` for one release, and without -o")
    if (context or no_from) and not into:
        raise click.UsageError("--context and --no-from go with --into")
    snapshot = run.settings.snapshot and redact(run.settings.snapshot)
    first, *others = (
        EmitRequest(release.name, release.read_lock(), release.folder, stage, arch, only, snapshot)
        for release in map(run.release, releases)
    )
    findings = _notes(format_name, first, path)
    if into:
        written = _write_into(first, into, context, no_from)
        run.say(f"wrote {', '.join(written)}" if written else f"{shown(into)} is up to date")
        findings += _block_findings(first, into)
        return run.finish(findings, {"format": format_name, "written": written})
    text = render(format_name, replace(first, others=tuple(others)))
    if format_name == "dockerfile":
        from cudalock.emit.formats.dockerfile import local_base_notes, marker_for

        findings += local_base_notes(first, marker_for(first), Path())
    if path and str(path) != "-":
        write_atomically(path, text, mode=0o755 if format_name == "script" else None)
        run.say(f"wrote {shown(path)}")
        return run.finish(findings, {"format": format_name, "written": [shown(path)]})
    if not run.as_json:
        output.data(text)
    return run.finish(findings, {"format": format_name, "text": text})


def _write_into(request: EmitRequest, dockerfile: Path, context: Path | None, no_from: bool) -> list[str]:
    from cudalock.emit.into import files_for

    written = []
    with editing_in(dockerfile.parent):
        old = read_bytes(dockerfile) if dockerfile.exists() else b""
        for path, content in files_for(request, dockerfile, old, context=context, no_from=no_from).items():
            if not path.exists() or read_bytes(path) != content:
                write_atomically(path, content)
                written.append(shown(path))
    return written


def _block_findings(request: EmitRequest, dockerfile: Path) -> list[Finding]:
    from cudalock.dockerfile.markers import find_blocks
    from cudalock.emit.formats.dockerfile import local_base_notes
    from cudalock.emit.parents import check_parent

    text = read_text(dockerfile)
    return [
        finding
        for block in find_blocks(text)
        if block.marker.release == request.release and request.stage in (None, block.marker.stage)
        for finding in (
            *check_parent(request, block, text, shown(dockerfile)),
            *local_base_notes(request, block.marker, dockerfile.parent),
        )
    ]


def _notes(format_name: str, request: EmitRequest, path: Path | None) -> list[Finding]:
    if format_name == "dockerfile" and request.snapshot:
        hint = "build with --build-arg CUDALOCK_SNAPSHOT=URL; the Dockerfile is the same with and without one"
        return [Finding("snapshot-not-emitted", "note", "a Dockerfile names no snapshot", hint)]
    if format_name == "pylock" and path and not re.fullmatch(r"-|pylock(\.[^.]+)?\.toml", path.name):
        hint = f"name it pylock.toml or pylock.{request.release.replace('.', '-')}.toml"
        return [Finding("pylock-name", "warning", f"installers refuse a lock named {path.name}", hint)]
    return []
