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


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 999.95 or unit == "GB":
            break
        size /= 1000
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
