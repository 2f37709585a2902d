"""`cudalock adopt`."""

import difflib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cudalock.cli import output
from cudalock.cli.init import import_options, options_of_import
from cudalock.cli.options import LocalPath, OutputPath, Run, examples, shared_options
from cudalock.findings import redact
from cudalock.plumbing.files import decoded, shown
from cudalock.plumbing.words import abridged, counted

if TYPE_CHECKING:
    from cudalock.adopt.adopt_release import Adoption

MOST_LINES = 20


@click.command(
    "adopt",
    epilog=examples(
        "cudalock adopt app Dockerfile --dry-run",
        "cudalock adopt app docker/Dockerfile --build-arg CUDA=13.0 --target runtime",
        "cudalock adopt app Dockerfile --image docker-daemon:app:latest",
    ),
)
@click.argument("release")
@click.argument(
    "dockerfiles",
    metavar="DOCKERFILE...",
    nargs=-1,
    required=True,
    type=OutputPath(exists=True, dir_okay=False, path_type=Path),
)
@click.option("--target", "stage", metavar="STAGE", default="", help="Only what this stage needs.")
@click.option("--image", metavar="IMAGE", default="", help="Take versions from an image that the file built.")
@click.option(
    "--context",
    type=LocalPath(exists=True, file_okay=False, path_type=Path),
    help="The build's context.  [default: the folder that has what COPY names]",
)
@import_options
@click.option("--dry-run", is_flag=True, help="Show the change, and write nothing.")
@shared_options
def command(
    run: Run,
    release: str,
    dockerfiles: tuple[Path, ...],
    stage: str,
    image: str,
    context: Path | None,
    dry_run: bool,
    build_arg: tuple[str, ...],
    parent: tuple[str, ...],
    arch: tuple[str, ...],
    **target: str | None,
) -> int:
    """Lock Dockerfiles: write a manifest and a lock, and put blocks in place of the installs.

    Every other line stays. It exits with 1 if something is still unlocked. A manifest that exists is kept and
    added to.
    """
    from cudalock.adopt.adopt_release import adopt_release, write_adoption
    from cudalock.adopt.attempts import AdoptOptions

    found = run.release(release)
    options = AdoptOptions(options_of_import(build_arg, parent, arch, target), stage, image, context)
    paths = list({path.resolve(): path for path in dockerfiles}.values())
    adoption = adopt_release(found, paths, options, run.settings)
    diff = "".join(_diff(adoption, path) for path in (found.manifest_path, *paths) if path in adoption.new)
    if not dry_run:
        write_adoption(adoption)
    if not run.as_json:
        output.data(diff)
    written = [] if dry_run else list(map(shown, adoption.new))
    facts = {"diff": diff, "written": written, "unlocked": [one.message for one in adoption.unlocked]}
    listed = adoption.unlocked if run.as_json or run.verbose else []
    status = run.finish([*adoption.findings, *listed], facts, fold_notes=True)
    if not run.as_json:
        named = [
            shown(path) for path in (found.manifest_path, found.lock_path, *paths) if path in adoption.new
        ]
        change = f"{'would write' if dry_run else 'wrote'} {', '.join(named) or 'the files of the blocks'}"
        run.say(change if adoption.new else "nothing to change")
        _say_what_is_unlocked(run, adoption)
    return status or int(bool(adoption.unlocked))


def _diff(adoption: "Adoption", path: Path) -> str:
    old, new = (decoded(data).splitlines() for data in (adoption.old[path] or b"", adoption.new[path]))
    before = shown(path) if adoption.old[path] is not None else "/dev/null"
    lines = difflib.unified_diff(old, new, before, shown(path), lineterm="")
    return "".join(f"{redact(line)}\n" for line in lines)


def _say_what_is_unlocked(run: Run, adoption: "Adoption") -> None:
    if not adoption.unlocked:
        run.say("everything is locked")
        return
    output.message(f"still unlocked, {counted(len(adoption.unlocked), 'thing')}:")
    by_line: dict[tuple[str, str], list[str]] = {}
    for finding in adoption.unlocked:
        by_line.setdefault((finding.message.partition(": ")[0], finding.code), []).append(finding.message)
    lines = [
        f"{first}{f', and {len(others)} more' if others else ''} [{code}]"
        for (_, code), (first, *others) in by_line.items()
    ]
    for line in abridged(lines, MOST_LINES):
        output.message(f"  {line}")
    if not run.verbose:
        output.message(f"  {click.style('hint:', fg='cyan')} -v says how to lock or allow each")
