"""How long work reports itself. This base class says nothing; the command line has ones that do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    def detail(self, text: str) -> None:
        """Something that only `-v` shows."""

    def say(self, text: str) -> None:
        """Something worth a line in any log."""

    @contextmanager
    def task(self, text: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        """A piece of work. Call the value with each count of bytes done. Any thread may start one."""
        yield lambda done: None
