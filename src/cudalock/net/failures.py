"""The ways in which a fetch fails, so that callers can tell a fault from an answer."""

from collections.abc import Mapping

from cudalock.errors import RefusedError, UnavailableError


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
    """A fault that may pass. It never leaves `Transport.retrying`."""

    def __init__(self, reason: str, *, retry_after: float = 0, progressed: bool = False) -> None:
        super().__init__(reason)
        self.retry_after, self.progressed = retry_after, progressed
