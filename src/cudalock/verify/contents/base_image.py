"""What a stage's base image gives the loader: its libraries, its search path and its environment."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import partial

from cudalock.elf.facts import Contents, DamagedError, ElfFile
from cudalock.elf.image import MAGIC
from cudalock.elf.reader import read_elf
from cudalock.elf.scan import remember
from cudalock.elf.window import Window
from cudalock.errors import UnavailableError
from cudalock.images.base import read_base
from cudalock.images.filesystem import Filesystem, Node
from cudalock.images.image import Image, locked_image
from cudalock.model.lock import Lock, LockedStage
from cudalock.net.client import Client
from cudalock.plumbing.files import read_text
from cudalock.rpm.installed import InstalledPackage

_LIBRARIES = "image-libraries-1"
_LIBRARY = re.compile(r"(.*/)?(lib|ld)[^/]*\.so(\.[^/]+)?")


@dataclass(frozen=True, slots=True)
class BaseImage:
    kept: tuple[InstalledPackage, ...] = ()  # the packages that are still installed once the stage is
    removed: tuple[InstalledPackage, ...] = ()  # those that the stage upgrades or erases
    libraries: Contents = field(default_factory=Contents)  # empty if only the rpm database is known
    library_path: str = ""  # LD_LIBRARY_PATH


def base_packages(client: Client, lock: Lock, stage: LockedStage) -> BaseImage:
    """What the rpm database alone tells."""
    root = lock.lineage(stage)[0]
    packages = read_base(client, lock.settings(root), stage.arch, root.digest).packages
    left = lock.installed_nevras(stage) - {rpm.nevra for rpm in lock.installed_rpms(stage)}
    return BaseImage(
        kept=tuple(package for package in packages if package.nevra in left),
        removed=tuple(package for package in packages if package.nevra not in left),
    )


def read_base_image(client: Client, lock: Lock, stage: LockedStage) -> BaseImage:
    """The packages, the environment and the libraries. The first call for an image fetches all its layers."""
    base, root = base_packages(client, lock, stage), lock.lineage(stage)[0]
    if not (reference := lock.settings(root).image):
        return base
    try:
        image = locked_image(client, reference, root.digest, stage.arch)
        base = replace(base, library_path=image.config.environment.get("LD_LIBRARY_PATH", ""))
        return replace(base, libraries=_cached_libraries(client, image))
    except UnavailableError:
        if not client.settings.offline:
            raise
        return base  # `resolve` fetches only the top layers; a note names the libraries that went unread


def _cached_libraries(client: Client, image: Image) -> Contents:
    key = " ".join([image.manifest.digest, *(item.name for item in (*fields(Contents), *fields(ElfFile)))])
    if kept := client.cache.named(_LIBRARIES, key):
        return Contents.from_bytes(kept.read_bytes())
    with client.cache.scratch() as scratch:
        files = Filesystem(image, scratch, _is_loader_configuration, client.progress)
        while files.unread:
            files.add_layer(files.unread[-1])
        contents = Contents(
            files=tuple(_libraries(files)),
            symlinks={f"/{path}": node.target for path, node in files.nodes.items() if node.kind == "link"},
            loader_folders=tuple(_loader_folders(files)),
        )
    remember(client.cache, _LIBRARIES, key, contents.to_bytes())
    return contents


def _is_loader_configuration(path: str) -> bool:
    return path == "etc/ld.so.conf" or fnmatchcase(path, "etc/ld.so.conf.d/*.conf")


def _loader_folders(files: Filesystem) -> Iterator[str]:
    # ld.so.conf begins by including the others.
    for path in sorted(filter(_is_loader_configuration, files.nodes), key=lambda p: (".d/" not in p, p)):
        if node := files.file(path):
            yield from re.findall(r"^\s*(/[^\s#]*)", read_text(files.extract(node)), re.MULTILINE)


def _libraries(files: Filesystem) -> Iterator[ElfFile]:
    """The tables of every library, since a second look at a compressed layer costs as much as the first."""
    paths: defaultdict[Node, list[str]] = defaultdict(list)  # hard links share a node
    for path, node in files.nodes.items():
        if node.kind == "file" and node.size > len(MAGIC) and _LIBRARY.fullmatch(path):
            paths[node].append(f"/{path}")
    for node, chunks in files.contents(paths):
        source = Window(chunks, partial(_reopen, files, node), node.size)
        try:
            file = read_elf("", source) if source.read(0, len(MAGIC)) == MAGIC else None
        except DamagedError:
            continue  # the loader can't use it either
        yield from (replace(file, path=path) for path in paths[node] if file)


def _reopen(files: Filesystem, node: Node) -> Iterator[bytes]:
    for _, chunks in files.contents([node]):
        yield from chunks
