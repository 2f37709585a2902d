"""Opening an image's files. Whatever reads an image starts here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cudalock.images.filesystem import Filesystem
from cudalock.images.image import Image
from cudalock.images.packages import ALTERNATIVES, MODE_OVERRIDES, is_package_record
from cudalock.net.client import Client

PYTHON_METADATA = re.compile(
    r"(.*/(?:site|dist)-packages)/[^/]+\.(?:dist-info/METADATA|egg-info(?:/PKG-INFO)?)"
)
LOADER_CONFIGURATION = re.compile(r"etc/ld\.so\.conf(\.d/[^/]+\.conf)?")

_APT_FILES = (
    "etc/apt/",
    "usr/share/keyrings/",
    "var/lib/dpkg/status",
    ALTERNATIVES,
    MODE_OVERRIDES,
    "etc/os-release",
    "usr/lib/os-release",
)
_TELLS_THE_TARGET = re.compile(r"(usr/)?lib(64|/\w+-linux-gnu)/libc(\.so\.6|-[\d.]+\.so)|(.*/)?pip\.conf")


@contextmanager
def open_image(client: Client, image: Image, layers: int | None = None) -> Iterator[Filesystem]:
    """The image's files, or those of its lowest `layers`. The records of what is installed are at hand."""
    with client.cache.scratch() as scratch:
        files = Filesystem(image, scratch, _is_record, client.progress)
        for layer in reversed(range(len(image.manifest.layers))[:layers]):
            files.add_layer(layer)
        yield files


def _is_record(path: str) -> bool:
    if path.startswith(_APT_FILES) or _TELLS_THE_TARGET.fullmatch(path):
        return True
    return is_package_record(path) or _is_python_record(path) or bool(LOADER_CONFIGURATION.fullmatch(path))


def _is_python_record(path: str) -> bool:
    return (
        path.endswith("pyvenv.cfg") or ".dist-info/cudalock-" in path or bool(PYTHON_METADATA.fullmatch(path))
    )
