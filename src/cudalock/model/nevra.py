"""An RPM's name, epoch, version, release and architecture, and the order of versions."""

import re
from functools import cache
from typing import NamedTuple, Self

_PART = r"[\w.+~^%{}]+"
_NEVRA = re.compile(rf"(\w[\w.+~^%{{}}-]*)-(?:(\d{{1,10}}):)?({_PART})-({_PART})\.(\w+)", re.ASCII)


class Nevra(NamedTuple):
    name: str
    epoch: int
    version: str
    release: str
    arch: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError for anything that rpmbuild would not produce."""
        match = _NEVRA.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not name-[epoch:]version-release.arch")
        name, epoch, version, release, arch = match.groups()
        return cls(name, int(epoch or 0), version, release, arch)

    @property
    def evr(self) -> str:
        epoch = f"{self.epoch}:" if self.epoch else ""
        return f"{epoch}{self.version}-{self.release}"

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}-{self.release}.{self.arch}.rpm"

    def __str__(self) -> str:
        return f"{self.name}-{self.evr}.{self.arch}"


@cache
def version_key(evr: str) -> bytes:
    """A key that sorts `[epoch:]version[-release]` as rpm does."""
    import rpm_rs

    return bytes(rpm_rs.Evr.parse(evr).sortkey())
