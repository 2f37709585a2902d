"""A model of an image's files, and of the order in which glibc's loader searches them."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cudalock.elf.facts import ElfFile
from cudalock.model.nevra import Nevra
from cudalock.plumbing.symlinks import follow_symlinks

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_MERGED_USR = {"/lib": "usr/lib", "/lib64": "usr/lib64", "/bin": "usr/bin", "/sbin": "usr/sbin"}


@dataclass(frozen=True, slots=True)
class Supplier:
    kind: Literal["wheel", "rpm", "files", "outside"]  # outside: supplied by something not locked
    name: str  # as a stage's `allow` list names it
    title: str
    is_audited: bool = False
    nevra: Nevra | None = None  # of a locked RPM


@dataclass(frozen=True, slots=True, eq=False)
class Library:
    """A file that the loader may load. If `elf` is None, we know only that it exists."""

    path: str
    supplier: Supplier
    elf: ElfFile | None = None
    versions: tuple[str, ...] = ()  # the symbol versions that it defines, where any are known

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def soname(self) -> str:
        return (self.elf and self.elf.soname) or self.name

    @property
    def member(self) -> str:
        """The file's path inside its package."""
        return self.elf.path if self.elf else self.path


@dataclass(slots=True)
class Tree:
    """Files and symbolic links by path, for one architecture."""

    arch: str
    loader_folders: list[str] = field(default_factory=list)  # the folders that ld.so.conf lists
    files: dict[str, Library] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=lambda: dict(_MERGED_USR))
    _by_soname: dict[tuple[str, str], Library] = field(default_factory=dict)

    def add_link(self, path: str, target: str) -> None:
        self.links[self._place(path)] = target

    def add(self, library: Library) -> None:
        """Add a library. Add the symbolic links before it, since it may be installed through one."""
        if library.elf and library.elf.arch != self.arch:  # the loader passes over these
            return
        path = self._place(library.path)
        self.files[path] = library
        self._by_soname[posixpath.dirname(path), library.soname] = library

    def real_path(self, path: str) -> str:
        return follow_symlinks(path, self.links.get)

    def at(self, path: str) -> Library | None:
        return self.files.get(self.real_path(path))

    def on_system_path(self, name: str) -> tuple[Library, str] | None:
        """The library on the system's search path, and its folder. ldconfig makes a soname find it too."""
        for folder in (*self.loader_folders, *_DEFAULT_FOLDERS):
            if found := self.at(f"{folder}/{name}") or self._by_soname.get((self.real_path(folder), name)):
                return found, folder
        return None

    def _place(self, path: str) -> str:
        folder, name = posixpath.split(path)
        return f"{self.real_path(folder)}/{name}"


@dataclass(frozen=True, slots=True)
class Link:
    """One DT_NEEDED entry, and how it was met."""

    needer: Library
    name: str
    found: Library | None
    way: Literal["loaded", "path", "DT_RPATH", "DT_RUNPATH", "system", "unsearched", "missing"]


@dataclass(frozen=True, slots=True)
class Process:
    scope: tuple[Library, ...]  # in the order in which symbols are looked up
    links: Mapping[Library, Mapping[str, Link]]


@dataclass(frozen=True, slots=True)
class Loader:
    tree: Tree
    outside: Callable[[str], Library | None]  # finds libraries with no known path, such as the driver's
    unsearched: Callable[[Library, str], Library | None]  # finds one that other code may have loaded

    def load(self, root: Library, first: Mapping[str, Library] | None = None) -> Process:
        """The process that loading `root` gives, in ld.so's order. Those in `first` are already loaded."""
        loaded = {root.soname: root, **(first or {})}
        scope = [root]
        origins = {root: posixpath.dirname(root.path)}
        inherited: dict[Library, tuple[str, ...]] = {root: ()}
        links: dict[Library, dict[str, Link]] = {}
        for needer in scope:
            if not (elf := needer.elf):
                continue
            own = () if elf.runpath is not None else tuple(search_folders(elf.rpath, origins[needer]))
            rpath = (*own, *inherited[needer])
            searched = rpath if elf.runpath is None else tuple(search_folders(elf.runpath, origins[needer]))
            links[needer] = {}
            for name in elf.needed:
                if earlier := loaded.get(name):
                    link, origin = Link(needer, name, earlier, "loaded"), posixpath.dirname(earlier.path)
                else:
                    link, origin = self._search(needer, name, searched, origins[needer])
                links[needer][name] = link
                if found := link.found:
                    loaded.setdefault(name, found)
                    loaded.setdefault(found.soname, found)
                    if found not in origins:
                        origins[found], inherited[found] = origin, rpath
                        scope.append(found)
        return Process(tuple(scope), links)

    def _search(self, needer: Library, name: str, folders: tuple[str, ...], origin: str) -> tuple[Link, str]:
        if "/" in name:
            path = next(search_folders(name, origin), "")
            found = self.tree.at(path)
            return Link(needer, name, found, "path" if found else "missing"), posixpath.dirname(path)
        for folder in folders:
            if found := self.tree.at(f"{folder}/{name}"):
                has_runpath = needer.elf is not None and needer.elf.runpath is not None
                return Link(needer, name, found, "DT_RUNPATH" if has_runpath else "DT_RPATH"), folder
        if on_path := self.tree.on_system_path(name):
            return Link(needer, name, on_path[0], "system"), on_path[1]
        if found := self.outside(name):
            return Link(needer, name, found, "system"), ""
        if found := self.unsearched(needer, name):
            return Link(needer, name, found, "unsearched"), posixpath.dirname(found.path)
        return Link(needer, name, None, "missing"), ""


def search_folders(search_path: str, origin: str) -> Iterator[str]:
    """The folders of an RPATH or RUNPATH. Relative entries depend on the working folder, and are left out."""
    for entry in search_path.split(":"):
        entry = re.sub(r"\$(LIB\b|\{LIB\})", "lib64", entry)
        folder = re.sub(r"\$(ORIGIN\b|\{ORIGIN\})", lambda _: origin, entry)
        if folder.startswith("/"):
            yield folder
