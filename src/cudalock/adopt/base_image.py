"""The target's settings that no line of a Dockerfile gives, from its base image."""

import posixpath
import re

from cudalock.images.base import remembered_system
from cudalock.images.filesystem import Filesystem
from cudalock.images.image import current_image, source_of
from cudalock.images.reader import open_image
from cudalock.init.document import NO_DISTRO
from cudalock.model.distros import presets, presets_of_system
from cudalock.net.client import Client
from cudalock.system.installed import distro_in

# What `dnf install python3` gives.
_PYTHON_OF_RELEASE = {"8": "3.6", "9": "3.9", "10": "3.12"}


def target_of_base(
    client: Client, name: str, arch: str, interpreter: str, distro: str, kind: str
) -> dict[str, str]:
    """Those of `distro`, `python`, `glibc` and `releasever` that the image tells.

    `interpreter` is the path of the Python that gets the wheels, or empty for the one that PATH gives.
    `distro` is the one that is known already, and `kind` is "rpms" or "debs" if the Dockerfile installs any.
    """
    with open_image(client, current_image(client, source_of(client, name, client.folder), arch)) as files:
        node = files.file("etc/os-release") or files.file("usr/lib/os-release")
        system = distro_in(files.head(node) if node else "")
        fitting = (one for one in presets_of_system(system) if kind in ("", one.packages))
        preset = presets().get(distro) or next(fitting, None)
        python, glibc = _python(files, interpreter), "" if preset else _glibc(files, arch)
        remembered_system(client, files, arch)
    major = re.search(r"-(\d+)[\w.-]*$", system)
    if preset and not python and not interpreter:
        python = preset.python or _PYTHON_OF_RELEASE.get(preset.releasever, "")
    told = {
        "distro": preset.name if preset else NO_DISTRO,
        "python": python,
        "glibc": glibc,
        "releasever": major[1] if major else "",
    }
    return {key: value for key, value in told.items() if value}


def _glibc(files: Filesystem, arch: str) -> str:
    node = files.file("lib64/libc.so.6") or files.file(f"lib/{arch}-linux-gnu/libc.so.6")
    minors = re.findall(rb"GLIBC_2\.(\d+)", files.extract(node).read_bytes()) if node else []
    return f"2.{max(map(int, minors))}" if minors else ""


def _python(files: Filesystem, interpreter: str) -> str:
    on_path = (
        f"{folder}/{name}" for name in ("python3", "python") for folder in files.image.config.path_folders
    )
    path = next(filter(files.file, [interpreter] if interpreter else on_path), "")
    if not path:
        return ""
    if named := re.search(r"python(3\.\d+)$", files.resolve(path)):
        return named[1]
    prefix = re.escape(files.resolve(posixpath.dirname(posixpath.dirname(path))))
    libraries = (re.match(rf"{prefix}/lib(?:64)?/python(3\.\d+)/", one) for one in files.nodes)
    return next((match[1] for match in libraries if match), "")
