"""Resolving several releases in one run. They share what is fetched, and one that fails stops no other."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from cudalock.errors import CudalockError, UnavailableError
from cudalock.findings import Finding
from cudalock.net.parallel import SharedWork, wait_for_background
from cudalock.net.settings import Settings
from cudalock.plumbing.files import disk_error
from cudalock.plumbing.progress import Progress
from cudalock.plumbing.words import counted
from cudalock.release import Release
from cudalock.resolve.options import ResolveOptions
from cudalock.resolve.previous import Previous
from cudalock.resolve.resolve_release import Resolution, resolve_release

MAX_PROCESSES = 4  # each has a pool of all packages in memory
_CLEANUP_SECONDS = 2
_SET_PARENT_DEATH_SIGNAL = 1


@dataclass(frozen=True, slots=True)
class Failure:
    exit_status: int
    findings: tuple[Finding, ...]


Outcome = Resolution | Failure


def resolve_several(
    releases: Sequence[Release], options: ResolveOptions, settings: Settings, *, dry_run: bool
) -> list[Outcome]:
    settings = replace(settings, shared=(shared := SharedWork()))
    known = {release: _patterns_in(release, options.upgrade_packages) for release in releases}
    # A name that some releases lack is no slip, unless they all lack it.
    unknown = [one for one in options.upgrade_packages if not any(one in own for own in known.values())]

    def resolve(release: Release, progress: Progress) -> Outcome:
        own = replace(options, upgrade_packages=(*known[release], *unknown))
        try:
            return resolve_release(release, own, replace(settings, progress=progress), dry_run=dry_run)
        except (CudalockError, OSError) as caught:
            error = disk_error(caught) if isinstance(caught, OSError) else caught
            return Failure(error.exit_status, error.findings)

    # The first goes alone, so that the others start with its pages, its imports and a warm cache.
    first, rest = resolve(releases[0], settings.progress), releases[1:]
    if len(rest) < 2 or sys.platform != "linux":
        return [first, *(resolve(release, settings.progress) for release in rest)]
    wait_for_background()  # a release that fails leaves its fetches running, and a fork would cut them off

    def resolve_forked(release: Release) -> Outcome:
        shared.forget_unfinished()
        return resolve(release, Progress())

    return [first, *_in_processes(resolve_forked, rest, settings.progress)]


def _end_with_parent() -> None:
    """A worker must write no lock after the command has ended, however it ended."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C comes twice, the second time as the parent ends
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_CLEANUP_SECONDS)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGINT))
    if (parent := multiprocessing.parent_process()) and parent.pid != os.getppid():
        interrupt()


def _in_processes(
    resolve: Callable[[Release], Outcome], releases: Sequence[Release], progress: Progress
) -> list[Outcome]:
    """libsolv holds the GIL, so threads would take turns."""

    def work(share: Sequence[Release], answers: Connection) -> None:
        with suppress(KeyboardInterrupt, BrokenPipeError):
            _end_with_parent()
            answers.send({release: resolve(release) for release in share})

    count = min(len(releases), len(os.sched_getaffinity(0)), MAX_PROCESSES)
    context, workers = multiprocessing.get_context("fork"), []
    for number in range(count):
        receiving, sending = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(releases[number::count], sending), daemon=True)
        worker.start()
        sending.close()
        workers.append((worker, receiving))
    outcomes: dict[Release, Outcome] = {}
    # A progress bar has a thread, so it starts after the forks.
    with progress.task(f"resolving {counted(len(releases), 'more release')}"):
        for worker, receiving in workers:
            with receiving, suppress(EOFError):
                outcomes |= receiving.recv()
            worker.join()
    died = UnavailableError("its process ended early", hint="resolve it alone", code="solver-failed")
    return [outcomes.get(release, Failure(died.exit_status, died.findings)) for release in releases]


def _patterns_in(release: Release, patterns: Sequence[str]) -> list[str]:
    """Those of `--upgrade-package` that name something in the release's lock."""
    try:
        lock = release.read_lock() if patterns else None
    except CudalockError:  # resolving it reports that
        lock = None
    return [one for one in patterns if lock and Previous(lock, False, (one,), False).names_anything()]
