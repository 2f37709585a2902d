"""The options that commands share."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from cudalock.cli import output
from cudalock.cli.progress import progress_for
from cudalock.errors import InputError
from cudalock.findings import Finding, has_errors
from cudalock.model.lock import Lock
from cudalock.net.settings import Settings
from cudalock.plumbing.urls import is_url
from cudalock.release import BUILT_IN, DEMO, LOCK_SUFFIX, MANIFEST_SUFFIX, Release, all_releases, find_release
from cudalock.verify.lock_state import lock_warnings


class LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and is_url(value):  # it would become a folder named `https:`
            self.fail("it must be a path on this machine, not a URL", param, ctx)
        return super().convert(value, param, ctx)


class OutputPath(LocalPath):
    """A file to write, which must not be a manifest or a lock that exists."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(converted := super().convert(value, param, ctx))
        names = (path.name, Path(os.path.realpath(path)).name)
        if os.path.isfile(path) and any(name.endswith((LOCK_SUFFIX, MANIFEST_SUFFIX)) for name in names):  # noqa: PTH113 - Path's raises
            self.fail(f"{path} is a release's lock or manifest, and would be overwritten", param, ctx)
        return converted


_OPTIONS = (
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--offline", is_flag=True, help="Use no network."),
    click.option(
        "--mirror", multiple=True, metavar="FROM=TO", help="Fetch URLs that start with FROM from TO."
    ),
    click.option("--snapshot", metavar="URL", help="A snapshot's URL or folder, to look in first."),
    click.option(
        "--locks-dir",
        type=LocalPath(file_okay=False, path_type=Path),
        default="locks",
        help="Where manifests and locks are.  [default: locks]",
    ),
    click.option("--cache-dir", type=LocalPath(file_okay=False), help="Where downloads are kept."),
    click.option("-v", "--verbose", is_flag=True, help="Show each request, decision and note."),
    click.option("-q", "--quiet", is_flag=True, help="Show only data, warnings and errors."),
)


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a command: the values of the shared options, and how to print."""

    settings: Settings
    locks_dir: Path
    as_json: bool
    quiet: bool
    verbose: bool = False
    warnings: list[Finding] = field(default_factory=list)  # about the locks that were read

    def release(self, argument: str) -> Release:
        return find_release(argument, self.locks_dir)

    def read_lock(self, release: Release) -> Lock:
        """The release's lock. If it is stale or damaged, `finish` says so."""
        lock = release.read_lock()
        self.warnings.extend(lock_warnings(release, lock, self.settings))
        return lock

    def say(self, text: str) -> None:
        if not self.quiet:
            output.message(text)

    def finish(
        self,
        findings: Iterable[Finding] = (),
        extra: Mapping[str, Any] | None = None,
        *,
        strict: bool = False,
        fold_notes: bool = False,
    ) -> int:
        """Print the findings, or the JSON object with `extra` in it, and give the exit status."""
        found = [*self.warnings, *findings]
        fold_notes = fold_notes and not self.verbose
        output.report(found, as_json=self.as_json, quiet=self.quiet, extra=extra, fold_notes=fold_notes)
        return int(has_errors(found, strict=strict))


def shared_options(command: Callable[..., int]) -> Callable[..., int]:
    """The command gets a `Run` as its first argument, and returns its exit status."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> int:
        quiet, verbose = options.pop("quiet"), options.pop("verbose")
        with progress_for(quiet=quiet, verbose=verbose) as progress:
            settings = Settings.from_environment(
                cache_dir=options.pop("cache_dir"),
                mirrors=options.pop("mirror"),
                snapshot=options.pop("snapshot"),
                offline=options.pop("offline"),
                progress=progress,
            )
            run = Run(settings, options.pop("locks_dir"), options.pop("as_json"), quiet, verbose)
            return command(run, **options)

    decorated: Callable[..., int] = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def complete_release(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    found = {release.name for release in all_releases(Path(context.params.get("locks_dir") or "locks"))}
    return sorted(name for name in {*found, DEMO, *BUILT_IN} if name.startswith(start))


def examples(*lines: str) -> str:
    """The examples at the end of a command's help."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def named_values(option: str, form: str, pairs: tuple[str, ...]) -> dict[str, str]:
    """The values of an option such as `--build-arg NAME=VALUE`."""
    split = [pair.partition("=") for pair in pairs]
    if not all(name and sign for name, sign, _ in split):
        raise InputError(f"{option} takes {form}", code="bad-usage")
    return {name: value for name, _, value in split}
