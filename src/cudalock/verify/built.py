"""Reading what the user built: wheels, RPMs, loose ELF files and folders of them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cudalock.elf.facts import Contents
from cudalock.elf.image import MAGIC
from cudalock.elf.loader import Supplier
from cudalock.elf.scan import READERS, Format, local_contents
from cudalock.errors import InputError
from cudalock.files import shown
from cudalock.net.cache import Cache
from cudalock.net.parallel import parallel_map
from cudalock.net.settings import Settings
from cudalock.verify.packages import Package, platform_tags

LOOSE = Supplier("files", "files", "the audited files", is_audited=True)

_FORMATS: dict[str, Format] = {".whl": "wheel", ".rpm": "rpm"}


@dataclass(frozen=True, slots=True)
class Built:
    archives: dict[str, tuple[str, Package]]  # by path: the sha256 and the package
    loose: Package  # all other files together, since they find each other by relative paths
    passed_over: tuple[str, ...]  # files that were named and are of no kind that we read


@dataclass(slots=True)
class _Listing:
    files: dict[Path, None] = field(default_factory=dict)
    symlinks: dict[str, str] = field(default_factory=dict)

    def add(self, path: Path) -> None:
        if path.is_dir():
            self.files.update(dict.fromkeys(self._walk(path)))
        elif path.is_file():
            self.files[path] = None
        else:
            problem = "is not a file or a folder" if path.exists() else "does not exist"
            raise InputError(f"{shown(path)} {problem}", hint="name wheels, RPMs, ELF files or folders")

    def _walk(self, folder: Path) -> Iterator[Path]:
        """Links are recorded and not followed, except to wheels and RPMs."""
        waiting = [folder]
        while waiting:
            for path in sorted(waiting.pop().iterdir()):
                if path.is_symlink() and path.suffix.lower() not in _FORMATS:
                    self.symlinks[str(path.absolute())] = str(path.readlink())
                elif path.is_file():
                    yield path
                elif path.is_dir() and not path.is_symlink():
                    waiting.append(path)


def read_built(paths: Sequence[Path], settings: Settings) -> Built:
    listing = _Listing()
    for path in paths:
        listing.add(path)
    cache = Cache(settings.cache_dir)
    archives = [path for path in listing.files if path.suffix.lower() in _FORMATS]

    def read(path: Path) -> tuple[str, Package]:
        form = _FORMATS[path.suffix.lower()]
        sha256, contents = local_contents(cache, settings.progress, form, path)
        name = contents.nevra.rsplit("-", 2)[0] or re.sub(r"[_.]+", "-", path.name.partition("-")[0]).lower()
        tags = platform_tags(path.name) if form == "wheel" else ()
        return sha256, Package(Supplier(form, name, _printable(path), is_audited=True), contents, tags)

    largest_first = sorted(archives, key=lambda path: -path.stat().st_size)
    results = dict(zip(largest_first, parallel_map(read, largest_first, READERS), strict=True))
    others = [path for path in listing.files if path not in results]
    loose = replace(_read_loose(others), symlinks=listing.symlinks)
    named = (path for path in paths if path in listing.files and path not in results)
    return Built(
        {_printable(path): results[path] for path in archives},
        Package(LOOSE, loose),
        tuple(_printable(p) for p in named if _printable(p) not in loose.problems and not _is_elf(p)),
    )


def _read_loose(paths: Sequence[Path]) -> Contents:
    """Only their tables are read, which is quicker than hashing them for the cache."""
    if not paths:
        return Contents()
    from cudalock.elf.members import Collector

    found = Collector()
    for path in paths:
        found.add_file(_printable(path), path)
    return found.contents()


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def _printable(path: Path) -> str:
    return os.fsencode(shown(path)).decode(errors="replace")
