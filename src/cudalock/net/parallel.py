"""Running fetches side by side."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(work: Callable[[], R]) -> "Future[R]":
    """A daemon thread, so that Ctrl-C doesn't wait for a stalled download as it would with a thread pool."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def parallel_map(work: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """Results in the items' order. After a failure no more items start, and the earliest item's is raised."""
    queue = list(enumerate(items))[::-1]
    results: dict[int, R] = {}
    failures: dict[int, BaseException] = {}

    def drain() -> None:
        while not failures:
            try:
                index, item = queue.pop()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except Exception as error:
                failures[index] = error

    for future in [in_background(drain) for _ in range(min(workers, len(queue)))]:
        future.result()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(results))]
