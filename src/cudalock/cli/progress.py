"""Progress on stderr: bars on a terminal, plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cudalock.cli.output import message
from cudalock.findings import redact
from cudalock.plumbing.progress import Progress
from cudalock.plumbing.words import human_size

if TYPE_CHECKING:
    import rich.progress

_LARGE_BYTES = 20_000_000
_LOG_SECONDS = 15


class LogProgress(Progress):
    def __init__(self, *, verbose: bool) -> None:
        self.verbose = verbose

    def detail(self, text: str) -> None:
        if self.verbose:
            self.say(text)

    def say(self, text: str) -> None:
        message(redact(text))

    @contextmanager
    def task(self, text: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        small = total_bytes is not None and total_bytes < _LARGE_BYTES
        (self.detail if small else self.say)(f"{text} ({human_size(total_bytes)})" if total_bytes else text)
        done, last = 0, time.monotonic()

        def advance(count: int) -> None:
            nonlocal done, last
            done += count
            if time.monotonic() - last > _LOG_SECONDS:
                last = time.monotonic()
                self.say(f"{text}: {human_size(done)}")

        yield advance


class TerminalProgress(LogProgress):
    """Progress bars. They show only while a task runs, so other output never has to work around them."""

    def __init__(self) -> None:
        super().__init__(verbose=False)
        self._changing = threading.Lock()
        self._bars: rich.progress.Progress | None = None
        self._closed = False

    def say(self, text: str) -> None:
        with self._changing:
            if self._bars:
                self._bars.console.print(redact(text), markup=False, highlight=False, soft_wrap=True)
            else:
                super().say(text)

    @contextmanager
    def task(self, text: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        with self._changing:
            bars = self._bars = self._bars or _new_bars()
            task = bars.add_task(
                redact(text), total=total_bytes, size=human_size(total_bytes) if total_bytes else ""
            )
            if not self._closed:
                bars.start()
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            with self._changing:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None

    def close(self) -> None:
        """Give the terminal back, even if threads are still at work after a failure."""
        with self._changing:
            self._closed = True
            if self._bars:
                self._bars.stop()


def _new_bars() -> "rich.progress.Progress":
    from rich import console, progress

    return progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TextColumn("{task.fields[size]}"),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )


@contextmanager
def progress_for(*, quiet: bool, verbose: bool) -> Iterator[Progress]:
    if quiet:
        yield Progress()
    elif verbose or not sys.stderr.isatty():
        yield LogProgress(verbose=verbose)
    else:
        bars = TerminalProgress()
        try:
            yield bars
        finally:
            bars.close()
