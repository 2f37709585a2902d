"""`cudalock why`."""

from collections.abc import Iterator
from dataclasses import asdict

import click

from cudalock.cli import output
from cudalock.cli.options import Run, complete_release, examples, shared_options
from cudalock.errors import CudalockError
from cudalock.findings import redact
from cudalock.plumbing.words import abridged
from cudalock.release import find_release
from cudalock.review.why import Reason, explain, package_names

MAX_CHAINS_SHOWN = 8

_ORIGINS = {
    "rpm": "an RPM from {}",
    "wheel": "a wheel from {}",
    "sdist": "an sdist from {}",
    "build-wheel": "a wheel that builds {}, and is not installed",
    "omitted": "a wheel that is left out, replaced by {}",
    "base": "an RPM of the base, {}",
}


def _complete_package(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    try:
        lock = find_release(context.params["release"], context.params.get("locks_dir") or "locks").read_lock()
    except CudalockError:
        return []
    names = {name for stage in lock.stages for name in package_names(stage)}
    return sorted(name for name in names if name.startswith(start))


def _lines(reason: Reason) -> Iterator[str]:
    origin = _ORIGINS[reason.kind].format(reason.source or "nothing")
    yield f"{reason.name} {reason.version}: {origin} (stage {reason.stage}, {reason.arch})"
    asker = "the build's" if reason.kind == "build-wheel" else "the manifest's"
    chains = [
        " -> ".join([f"{asker} `{chain.spec}`" if chain.spec else "installed before", *chain.packages])
        for chain in reason.chains
    ]
    for line in abridged(chains, MAX_CHAINS_SHOWN, "and through {} more, which --json lists"):
        yield f"  {line}"
    if reason.built_with:
        yield f"  built with: {', '.join(reason.built_with)}"
    if reason.decided_by:
        yield f"  {reason.decided_by}" if reason.kind == "base" else f"  version: {reason.decided_by}"


@click.command(
    "why", epilog=examples("cudalock why demo libnccl", "cudalock why 26.08 'libcu*' --stage runtime")
)
@click.argument("release", shell_complete=complete_release)
@click.argument("name", shell_complete=_complete_package)
@click.option("--stage", help="Only this stage and those that it builds on.")
@click.option("--arch", help="Only this architecture.")
@shared_options
def command(run: Run, release: str, name: str, stage: str | None, arch: str | None) -> int:
    """Show the chain from the manifest to a package, and what chose its version. Needs no network."""
    reasons = explain(run.read_lock(run.release(release)), name, stage, arch)
    if not run.as_json:
        output.data(redact("\n\n".join("\n".join(_lines(reason)) for reason in reasons)))
    return run.finish(extra={"packages": [asdict(reason) for reason in reasons]})
