"""Printing: data on stdout, messages on stderr, and colour only on a terminal."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import click

from cudalock.findings import Finding, redact

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}
_MOST_DETAILS = 8  # of all warnings together
_MOST_UNCHECKED = 5  # up to so many, each thing that was not checked keeps a line of its own


def _colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None


def data(text: str) -> None:
    """Print to stdout, ending in one line break."""
    if text:
        click.echo(text.removesuffix("\n"), color=_colour())


def message(text: str) -> None:
    click.echo(text, err=True, color=_colour())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Plain columns, which read the same in a terminal, a log and a diff."""
    first, *rest = columns([header, *([redact(cell) for cell in row] for row in rows)])
    return "\n".join([click.style(first, bold=True), *rest])


def columns(rows: Sequence[Sequence[str]], colours: Mapping[str, str] | None = None) -> list[str]:
    """The rows with their cells lined up. `colours` gives the colour of a cell by its text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int) -> str:
        colour = (colours or {}).get(cell)
        return (click.style(cell, fg=colour) if colour else cell) + " " * (width - len(cell))

    return ["  ".join(map(padded, row, widths)).rstrip() for row in rows]


def render(finding: Finding) -> str:
    places = [finding.release, finding.stage and f"stage {finding.stage}", finding.arch]
    where = f" ({', '.join(filter(None, places))})" if any(places) else ""
    label = click.style(f"{finding.severity}:", fg=_COLOURS[finding.severity], bold=True)
    code = click.style(f"[{finding.code}]", dim=True)
    lines = [f"{label} {finding.message}{where} {code}", *(f"  {line}" for line in finding.details)]
    if finding.hint:
        lines.append(f"  {click.style('hint:', fg='cyan')} {finding.hint}")
    return "\n".join(lines)


def _folded(notes: Sequence[Finding]) -> list[str]:
    """One line for each kind of note. It is the last of its kind, since the last stage has the most."""
    if [note.code for note in notes].count("contents-checked") == 1:  # one stage, so naming it is noise
        notes = [replace(note, stage="", arch="") for note in notes]
    unchecked = {note.message for note in notes if note.code == "not-checked"}
    kinds: dict[str, list[Finding]] = {}
    for note in notes:
        is_own_kind = note.message in unchecked and len(unchecked) <= _MOST_UNCHECKED
        kinds.setdefault(note.message if is_own_kind else note.code, []).append(note)
    lines = [
        render(replace(last, details=(), hint="")) + (f" and {len(others)} more" if others else "")
        for *others, last in kinds.values()
    ]
    if len(kinds) < len(notes) or any(note.details or note.hint for note in notes):
        lines.append(f"  {click.style('hint:', fg='cyan')} -v shows the notes in full")
    return lines


def _merged(findings: Sequence[Finding], place: Literal["stage", "arch"]) -> list[Finding]:
    """One finding for those that differ only in that place. It names them all."""

    def placed(finding: Finding, name: str) -> Finding:
        return replace(finding, stage=name) if place == "stage" else replace(finding, arch=name)

    places: dict[Finding, list[str]] = {}
    for finding in findings:
        places.setdefault(placed(finding, ""), []).append(getattr(finding, place))
    return [placed(finding, " and ".join(filter(None, names))) for finding, names in places.items()]


def _without_long_lists(warnings: Sequence[Finding]) -> list[Finding]:
    """The warnings, without their lists of details if those would fill the screen."""
    if sum(len(warning.details) for warning in warnings) <= _MOST_DETAILS:
        return list(warnings)
    return [
        replace(warning, details=("-v lists the details",)) if len(warning.details) > 1 else warning
        for warning in warnings
    ]


def report(
    findings: Iterable[Finding],
    *,
    as_json: bool,
    quiet: bool = False,
    extra: Mapping[str, Any] | None = None,
    fold_notes: bool = False,
) -> None:
    """Print findings, errors last so that they stay in view; as JSON, in one object with `extra`."""
    found = list(dict.fromkeys(findings))
    if as_json:
        data(json.dumps({**(extra or {}), "findings": [finding.as_json() for finding in found]}, indent=2))
        return
    notes = [] if quiet else [finding for finding in found if finding.severity == "note"]
    warnings = [finding for finding in found if finding.severity == "warning"]
    errors = [finding for finding in found if finding.severity == "error"]
    if fold_notes:
        warnings = _without_long_lists(_merged(_merged(warnings, "stage"), "arch"))
    for text in (*(_folded(notes) if fold_notes else map(render, notes)), *map(render, [*warnings, *errors])):
        message(text)
