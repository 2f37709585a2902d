"""`cudalock outdated`."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from cudalock.cli import output
from cudalock.cli.diff import paragraphs
from cudalock.cli.options import Run, complete_release, examples, shared_options
from cudalock.emit.formats.markdown import markdown_table
from cudalock.model.severity import LEVELS
from cudalock.plumbing.words import counted, listed
from cudalock.resolve.unchecked import exit_status
from cudalock.review.diff_text import Row, as_markdown, bullets

if TYPE_CHECKING:
    from cudalock.review.advisories import OpenAdvisory
    from cudalock.review.outdated import Outdated

Section = tuple[str, Row, list[Row]]


def _with_stages(rows: Iterable[tuple[Row, str, str]], *, show_arch: bool) -> list[Row]:
    """Rows that differ only in their stage and architecture become one."""
    places: dict[Row, list[str]] = {}
    for row, stage, arch in rows:
        places.setdefault(row, []).append(f"{stage}/{arch}" if show_arch else stage)
    return [(*row[:-1], ", ".join(where), row[-1]) for row, where in places.items()]


def _remedy(found: "Outdated", advisory: "OpenAdvisory") -> str:
    options = {"--security": advisory.fixed_by_security, "--upgrade": advisory.fixed_by_upgrade}
    if any(options.values()):
        return " or ".join(option for option, fixes in options.items() if fixes)
    if not advisory.fixable:
        return "nothing: no repository has the fix"
    return "nothing: --security fails" if found.security_fails else "nothing: it is held back"


def _with_cves(advisory: "OpenAdvisory") -> str:
    return f"{advisory.id} ({listed(advisory.cves, 2)})" if advisory.cves else advisory.id


def _sections(found: "Outdated", *, show_all: bool) -> Iterator[Section]:
    show_arch = len({*(one.arch for one in found.held_back), *(one.arch for one in found.advisories)}) > 1
    held = [one for one in found.held_back if show_all or one.cause != "dependency"]
    if held:
        rows = (((h.name, h.kind, h.version, h.newest, h.held_by), h.stage, h.arch) for h in held)
        header: Row = ("package", "kind", "version", "newest", "stages", "held back by")
        yield "Held back", header, _with_stages(rows, show_arch=show_arch)
    if found.advisories:
        open_rows = (
            (
                (_with_cves(a), a.severity, a.package, a.installed, a.fixed_in, _remedy(found, a)),
                a.stage,
                a.arch,
            )
            for a in found.advisories
        )
        header = ("advisory", "severity", "package", "installed", "fixed in", "stages", "fixed by")
        yield "Security advisories", header, _with_stages(open_rows, show_arch=show_arch)


def _as_text(found: "Outdated", *, show_all: bool) -> str:
    parts = list(paragraphs(found.moves))
    for title, header, rows in _sections(found, show_all=show_all):
        parts.append(f"{click.style(title.lower(), bold=True)}\n{output.table(header, rows)}")
    return "\n\n".join(parts)


def _as_markdown(found: "Outdated", name: str, *, show_all: bool) -> str:
    parts = [as_markdown(found.moves, name, f"{name} upgraded")]
    for title, header, rows in _sections(found, show_all=show_all):
        parts.append(f"### {title}\n\n{markdown_table(header, rows)}")
    if found.findings:  # so that the reader learns what was not checked
        parts += ["### Notes\n", bullets([finding.message for finding in dict.fromkeys(found.findings)])]
    return "\n".join(parts)


def _summary(found: "Outdated", *, show_all: bool) -> str:
    moved = {change.name for stage in found.moves.stages for change in stage.changes}
    held = {one.name for one in found.held_back}
    unlisted = held - {one.name for one in found.held_back if show_all or one.cause != "dependency"}
    known = {a.id for a in found.advisories}
    unfixed = {a.id for a in found.advisories if not a.fixed_by_upgrade}
    fixes = f" and fix {len(known - unfixed)} of {counted(len(known), 'advisory', 'advisories')}"
    fixes += (
        f" (--security would fix {len(known - {a.id for a in found.advisories if not a.fixed_by_security})})"
    )
    more = f" ({len(unlisted)} by dependencies, which --all lists)" if unlisted else ""
    moves = counted(len(moved), "package")
    return f"an upgrade would move {moves}{fixes if known else ''}; {len(held)} held back{more}"


@click.command(
    "outdated",
    epilog=examples(
        "cudalock outdated demo",
        "cudalock outdated 26.08 --markdown",
        "cudalock outdated 26.08 --fail-on important",
    ),
)
@click.argument("name", metavar="RELEASE", shell_complete=complete_release)
@click.option("--all", "show_all", is_flag=True, help="Also list what only dependencies hold back.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if an upgrade would change the lock.")
@click.option(
    "--fail-on",
    type=click.Choice(LEVELS, case_sensitive=False),
    help="Exit with 1 if an image lacks a published fix of this severity or higher.",
)
@shared_options
def command(run: Run, name: str, show_all: bool, markdown: bool, exit_code: bool, fail_on: str | None) -> int:
    """Show what an upgrade would move, what is held back, and the open security advisories."""
    from cudalock.review.outdated import find_outdated

    release = run.release(name)
    found = find_outdated(release, run.settings, fail_on or "")
    facts = {"release": release.name, **found.moves.as_json()}
    facts |= {"held": list(map(asdict, found.held_back)), "advisories": list(map(asdict, found.advisories))}
    if markdown:
        facts["markdown"] = _as_markdown(found, release.name, show_all=show_all)
    if not run.as_json:
        output.data(facts["markdown"] if markdown else _as_text(found, show_all=show_all))
    run.finish(found.findings, facts)
    status = exit_status(found.findings)
    if not run.as_json and not status:
        run.say(_summary(found, show_all=show_all))
    return status or int(exit_code and found.moves.differs)
