"""`cudalock cache`."""

import re
from dataclasses import asdict

import click

from cudalock.cli import output
from cudalock.cli.options import Run, examples, shared_options
from cudalock.errors import InputError
from cudalock.findings import Finding
from cudalock.plumbing.words import counted, human_size

DEFAULT_DAYS = 30


def _bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise InputError(f"--max-size {text} is not a size", hint="write it like 20GB", code="bad-usage")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


@click.command("cache", epilog=examples("cudalock cache", "cudalock cache prune --days 14 --max-size 20GB"))
@click.argument("action", type=click.Choice(["show", "dir", "prune", "clear"]), default="show")
@click.option(
    "--days",
    type=click.IntRange(0, 100_000),
    metavar="N",
    help=f"prune: keep what was used in the last N days.  [default: {DEFAULT_DAYS}]",
)
@click.option("--max-size", metavar="SIZE", help="prune: then remove the least recently used, down to SIZE.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@shared_options
def command(run: Run, action: str, days: int | None, max_size: str | None, dry_run: bool) -> int:
    """Show the download cache, print its folder, prune it or clear it."""
    from cudalock.net.cache import Cache
    from cudalock.net.upkeep import cache_usage, prune_cache

    if action != "prune" and (days is not None or max_size):
        raise InputError("--days and --max-size go with `cache prune`", code="bad-usage")
    cache = Cache(run.settings.cache_dir)
    facts: dict[str, object] = {"dir": str(cache.root)}
    lines, findings = [str(cache.root)], []
    if action in ("prune", "clear"):
        unused_days = 0 if action == "clear" else DEFAULT_DAYS if days is None else days
        limit = _bytes(max_size) if max_size else None
        pruned = prune_cache(cache, unused_days=unused_days, max_size=limit, dry_run=dry_run)
        facts["removed"] = asdict(removed := pruned.removed)
        verb = "would remove" if dry_run else "removed"
        lines.append(f"{verb} {counted(removed.files, 'file')}, {human_size(removed.size)}")
        if pruned.busy:
            message = "another run is using the cache, so what was used in the last hour stays"
            findings.append(Finding("cache-busy", "note", message))
    if action != "dir":
        kept, unfinished = cache_usage(cache)
        facts |= {"kept": asdict(kept), "unfinished": asdict(unfinished)}
        lines.append(f"holds {counted(kept.files, 'file')}, {human_size(kept.size)}")
        if unfinished.files:
            lines[-1] += f", and {unfinished.files} unfinished, {human_size(unfinished.size)}"
    if not run.as_json:
        output.data("\n".join(lines))
    return run.finish(findings, facts)
