"""Printing: data on stdout, messages on stderr, and colour only on a terminal."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from cudalock.findings import SEVERITIES, Finding, redact

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}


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
    lines = [list(header), *([redact(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([click.style(text[0], bold=True), *text[1:]])


def render(finding: Finding) -> str:
    places = [finding.release, finding.stage and f"stage {finding.stage}", finding.arch]
    where = f" ({', '.join(filter(None, places))})" if any(places) else ""
    label = click.style(f"{finding.severity}:", fg=_COLOURS[finding.severity], bold=True)
    code = click.style(f"[{finding.code}]", dim=True)
    lines = [f"{label} {finding.message}{where} {code}", *(f"  {line}" for line in finding.details)]
    if finding.hint:
        lines.append(f"  {click.style('hint:', fg='cyan')} {finding.hint}")
    return "\n".join(lines)


def report(
    findings: Iterable[Finding], *, as_json: bool, quiet: bool = False, extra: Mapping[str, Any] | None = None
) -> None:
    """Print findings, errors last so that they stay in view; as JSON, in one object with `extra`."""
    found = list(dict.fromkeys(findings))
    if as_json:
        data(json.dumps({**(extra or {}), "findings": [finding.as_json() for finding in found]}, indent=2))
        return
    for finding in sorted(found, key=lambda finding: -SEVERITIES.index(finding.severity)):
        if not quiet or finding.severity != "note":
            message(render(finding))
