"""The errors that end a command. Each error carries findings, and its class decides the exit status."""

from collections.abc import Collection, Iterable
from typing import ClassVar, Self

from cudalock.findings import Finding


class CudalockError(Exception):
    exit_status: ClassVar[int]
    default_code: ClassVar[str]

    def __init__(self, message: str, *, hint: str = "", details: Iterable[str] = (), code: str = "") -> None:
        finding = Finding(code or self.default_code, "error", message, hint, tuple(details))
        super().__init__(finding.message)
        self.findings: tuple[Finding, ...] = (finding,)

    @classmethod
    def of(cls, findings: Iterable[Finding]) -> Self:
        """One error for several findings, so that the user sees them all at once."""
        found = tuple(findings)
        error = cls(next(finding.message for finding in found if finding.severity == "error"))
        error.findings = found
        return error


class RefusedError(CudalockError):
    """The answer is no: the request has no solution, or a check failed."""

    exit_status = 1
    default_code = "unsolvable"


class InputError(CudalockError):
    """Bad usage, or a bad input file."""

    exit_status = 2
    default_code = "bad-input"


class UnavailableError(CudalockError):
    """We could not find out: the network, the disk or a program failed us."""

    exit_status = 3
    default_code = "unavailable"


def worst_status(statuses: Collection[int]) -> int:
    """The status to exit with after several failures. A definite no outranks a question that stayed open."""
    order = (InputError.exit_status, RefusedError.exit_status, UnavailableError.exit_status)
    return next((status for status in order if status in statuses), 0)
