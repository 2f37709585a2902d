"""The ways in which a fetch fails. A fault leaves open whether the file exists; a 404 does not."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from cudalock.errors import CudalockError, RefusedError, UnavailableError

T = TypeVar("T")


class StatusError(UnavailableError):
    """The server answered with an error that asking again won't change."""

    status: int = 0
    url: str = ""  # where the answer came from, after redirects
    headers: Mapping[str, str] = {}


class MissingError(StatusError):
    """The server, or the disk, says that there is no such file."""

    status = 404


class MismatchError(RefusedError):
    """A whole file arrived, and it is another file than the one asked for."""

    default_code = "hash-mismatch"


class PassingFault(Exception):
    """A fault that a retry may cure. It never leaves `Transport.retrying`."""

    def __init__(self, reason: str, *, retry_after: float = 0, progressed: bool = False) -> None:
        super().__init__(reason)
        self.retry_after, self.progressed = retry_after, progressed


def first_that_works(attempts: Iterable[Callable[[], T]], failures: list[CudalockError] | None = None) -> T:
    """The result of the first attempt that succeeds. Each failure is added to `failures`.

    If all fail, one error is raised with the others as its details. A fault is chosen before a wrong or
    missing file, since it leaves open whether the file exists.
    """
    failures = [] if failures is None else failures
    for attempt in attempts:
        try:
            return attempt()
        except (UnavailableError, MismatchError) as error:
            failures.append(error)
    chosen = min(failures, key=lambda e: (isinstance(e, MissingError), isinstance(e, MismatchError)))
    if others := [str(error) for error in failures if error is not chosen]:
        finding = chosen.findings[0]
        chosen.findings = (replace(finding, details=(*finding.details, *others)),)
    raise chosen
