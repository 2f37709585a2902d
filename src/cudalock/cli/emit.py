"""`cudalock emit`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import click

from cudalock.cli import output
from cudalock.cli.options import Run, complete_release, examples, shared_options
from cudalock.emit import FORMATS, render
from cudalock.emit.request import EmitRequest
from cudalock.files import shown, write_atomically
from cudalock.findings import redact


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
@click.option("-o", "--output", "path", type=click.Path(dir_okay=False, path_type=Path), help="Write a file.")
@shared_options
def command(
    run: Run,
    format_name: str,
    releases: tuple[str, ...],
    stage: str | None,
    arch: str | None,
    only: Literal["rpms", "wheels"] | None,
    path: Path | None,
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
    snapshot = run.settings.snapshot and redact(run.settings.snapshot)
    first, *others = (
        EmitRequest(release.name, release.read_lock(), release.folder, stage, arch, only, snapshot)
        for release in map(run.release, releases)
    )
    text = render(format_name, replace(first, others=tuple(others)))
    if path and str(path) != "-":
        write_atomically(path, text, mode=0o755 if format_name == "script" else None)
        run.say(f"wrote {shown(path)}")
        return run.finish(extra={"format": format_name, "written": [shown(path)]})
    if not run.as_json:
        output.data(text)
    return run.finish(extra={"format": format_name, "text": text})
