"""The name of an image in a registry, read as Docker reads it."""

import re
from dataclasses import dataclass
from typing import Self

from cudalock.errors import InputError
from cudalock.images.documents import DIGEST

DOCKER_HUB = "docker.io"
DOCKER_HUB_API = "registry-1.docker.io"
DOCKER_HUB_HOSTS = (DOCKER_HUB, DOCKER_HUB_API, "index.docker.io")

_HOST = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?")
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REST = re.compile(rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST.pattern}))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Reference:
    host: str
    repository: str
    tag: str = "latest"
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.removeprefix("docker://")
        host, slash, rest = text.partition("/")
        if not slash or not (set(host) & set(".:") or host == "localhost"):
            host, rest = DOCKER_HUB, text
        address, match = _HOST.fullmatch(host), _REST.fullmatch(rest)
        if not address or not match or int(address["port"] or 0) > 0xFFFF:
            # Whatever is before an @ may be a password.
            shown = "that" if "@" in text.replace("@sha256:", "") else repr(text)
            raise InputError(
                f"{shown} is not an image's name",
                hint="write HOST/NAME:TAG in lower case and with no login, oci:FOLDER or docker-archive:FILE",
            )
        repository, tag, digest = match.groups()
        if (host := host.lower()) in DOCKER_HUB_HOSTS:
            host, repository = DOCKER_HUB, repository if "/" in repository else f"library/{repository}"
        return cls(host, repository, tag or "latest", digest or "")
