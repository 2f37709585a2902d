"""Progress reports from slow work. This base class prints nothing; the command line's subclasses print."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    def detail(self, text: str) -> None:
        """A line that only `-v` shows."""

    def say(self, text: str) -> None:
        """A line that is shown without `-v` too."""

    @contextmanager
    def task(self, text: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with each count of bytes done. Any thread may start a task."""
        yield lambda done: None
