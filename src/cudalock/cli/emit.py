"""`cudalock emit`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import click

from cudalock.cli import output
from cudalock.cli.options import LocalPath, OutputPath, Run, complete_release, examples, shared_options
from cudalock.emit import FORMATS, format_findings, render
from cudalock.emit.request import EmitRequest
from cudalock.findings import redact
from cudalock.plumbing.files import shown, write_atomically


@click.command(
    "emit",
    help="Turn a lock into install steps or another tool's file, with no network.\n\n\b\nFORMAT is one of:\n"
    + "\n".join(f"  {name:14}{row.help}" for name, row in FORMATS.items()),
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
@click.option("-o", "--output", "path", type=OutputPath(dir_okay=False, path_type=Path), help="Write a file.")
@click.option(
    "--into",
    type=OutputPath(dir_okay=False, path_type=Path),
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
    if into and (format_name != "dockerfile" or path or len(releases) > 1):
        raise click.UsageError("--into goes with `emit dockerfile` for one release, and without -o")
    if (context or no_from) and not into:
        raise click.UsageError("--context and --no-from go with --into")
    snapshot = run.settings.snapshot and redact(run.settings.snapshot)
    first, *others = (
        EmitRequest(release.name, run.read_lock(release), release.folder, stage, arch, only, snapshot)
        for release in map(run.release, releases)
    )
    if into:
        from cudalock.emit.blocks import block_findings, write_into

        written = write_into(first, into, context, no_from)
        run.say(f"wrote {', '.join(written)}" if written else f"{shown(into)} is up to date")
        return run.finish(block_findings(first, into), {"format": format_name, "written": written})
    text = render(format_name, replace(first, others=tuple(others)))
    findings = format_findings(format_name, first, path)
    if path and str(path) != "-":
        write_atomically(path, text, mode=FORMATS[format_name].file_mode)
        run.say(f"wrote {shown(path)}")
        return run.finish(findings, {"format": format_name, "written": [shown(path)]})
    if not run.as_json:
        output.data(text)
    return run.finish(findings, {"format": format_name, "text": text})
