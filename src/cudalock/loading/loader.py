"""A tree of files, and the order in which glibc's loader searches them.

The order is: the libraries already loaded; the DT_RPATH of the file and of those that loaded it, unless
the file has a DT_RUNPATH; LD_LIBRARY_PATH; the file's DT_RUNPATH; ld.so.cache, or the folders of ld.so.conf
if it will be made anew; the default folders. After that a library may come from the driver, the interpreter
or the stage's `provided`.
"""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cudalock.elf.facts import ElfFile, search_folders
from cudalock.plumbing.symlinks import follow_symlinks
from cudalock.system.package import Supplier
from cudalock.system.system import DEFAULT_FOLDERS, LoaderCache

Way = Literal[
    "loaded", "path", "DT_RPATH", "LD_LIBRARY_PATH", "DT_RUNPATH", "system", "unsearched", "missing"
]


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
    def is_program(self) -> bool:
        return self.elf is not None and self.elf.kind == "program"

    @property
    def is_entry_point(self) -> bool:
        return self.is_program or (self.elf is not None and self.elf.is_module)

    @property
    def member(self) -> str:
        """The file's path inside its package."""
        return self.elf.path if self.elf else self.path


@dataclass(slots=True)
class Tree:
    """Files and symbolic links by path, for one architecture."""

    arch: str
    links: dict[str, str]
    loader_folders: list[str]  # the folders that ld.so.conf lists
    library_path: tuple[str, ...]  # the folders in LD_LIBRARY_PATH
    is_complete: bool = False  # or else files are unseen, and ldconfig is yet to link each soname
    cache: LoaderCache | None = None  # None if ldconfig will make it anew
    files: dict[str, Library] = field(default_factory=dict)
    _by_soname: dict[tuple[str, str], Library] = field(default_factory=dict)
    _real_folders: dict[str, str] = field(default_factory=dict)

    @property
    def searched_folders(self) -> tuple[str, ...]:
        return (*self.library_path, *self.loader_folders, *DEFAULT_FOLDERS)

    def add_link(self, path: str, target: str) -> None:
        self.links[self.place(path)] = target
        self._real_folders.clear()

    def add(self, library: Library) -> None:
        """Add a library. Add the symbolic links before it, since it may be installed through one."""
        if library.elf and library.elf.arch != self.arch:  # the loader passes over these
            return
        path = self.place(library.path)
        self.files[path] = library
        if not self.is_complete:
            self._by_soname[posixpath.dirname(path), library.soname] = library

    def real_path(self, path: str) -> str:
        return follow_symlinks(path, self.links.get)

    def at(self, path: str) -> Library | None:
        place = self.place(path)
        return self.files.get(self.real_path(place) if place in self.links else place)

    def on_system_path(self, name: str) -> tuple[Library, str] | None:
        """The library on the system's search path, and its folder."""
        if not self.cache:
            return self._after_ldconfig(name)
        paths = [self.cache.paths[name]] if name in self.cache.paths else []
        for path in (*paths, *(f"{folder}/{name}" for folder in self.cache.other_folders)):
            if found := self.at(path):
                return found, posixpath.dirname(path)
        return None

    def uncached(self, name: str) -> Library | None:
        """The library that only a run of ldconfig would make the loader find."""
        if not self.cache or self.on_system_path(name):
            return None
        return next(filter(None, (self.at(f"{folder}/{name}") for folder in self.loader_folders)), None)

    def _after_ldconfig(self, name: str) -> tuple[Library, str] | None:
        """ldconfig makes a soname find a library too."""
        for folder in (*self.loader_folders, *DEFAULT_FOLDERS):
            if found := self.at(f"{folder}/{name}") or self._by_soname.get((self._real_folder(folder), name)):
                return found, folder
        return None

    def place(self, path: str) -> str:
        """Where a file of that path is put: links are followed in its folder, but not in its name."""
        folder, _, name = path.rpartition("/")
        return f"{self._real_folder(folder)}/{name}"

    def _real_folder(self, folder: str) -> str:
        if folder not in self._real_folders:
            self._real_folders[folder] = self.real_path(folder)
        return self._real_folders[folder]


@dataclass(frozen=True, slots=True)
class Link:
    """One DT_NEEDED entry or call of dlopen, and how it was met; or a program's loader that is missing."""

    needer: Library
    name: str
    found: Library | None
    way: Way
    searched: tuple[str, ...] = ()  # if it is unsearched: the folders that were tried first

    @property
    def is_to_loader(self) -> bool:
        return self.needer.elf is not None and self.name == self.needer.elf.loader


@dataclass(frozen=True, slots=True)
class Process:
    scope: tuple[Library, ...]  # in the order in which symbols are looked up
    links: Mapping[Library, Mapping[str, Link]]
    origins: Mapping[Library, str]  # the value of each file's $ORIGIN
    rpaths: Mapping[Library, tuple[str, ...]]  # each file's DT_RPATH, then those of the files that loaded it


@dataclass(frozen=True, slots=True)
class Loader:
    tree: Tree
    outside: Callable[[str], Library | None]  # finds libraries with no known path, such as the driver's
    unsearched: Callable[[Library, str], Library | None]  # finds one that other code may have loaded

    def load(
        self, root: Library, first: Mapping[str, Library] | None = None, rpath: tuple[str, ...] = ()
    ) -> Process:
        """The process that loading `root` gives, in ld.so's order. Those in `first` are already loaded."""
        loaded = {root.soname: root, **(first or {})}
        scope = [root]
        origins = {root: posixpath.dirname(root.path)}
        rpaths = {root: rpath}
        links: dict[Library, dict[str, Link]] = {}
        loader = root.elf.loader if root.elf else ""
        if self.tree.is_complete and loader.startswith("/") and not self.tree.at(loader):
            return Process((root,), {root: {loader: Link(root, loader, None, "missing")}}, origins, rpaths)
        for needer in scope:
            if not (elf := needer.elf):
                continue
            if elf.runpath is None:
                rpaths[needer] = (*search_folders(elf.rpath, origins[needer]), *rpaths[needer])
            links[needer] = {}
            for name in elf.needed:
                if earlier := loaded.get(name):
                    link, origin = Link(needer, name, earlier, "loaded"), posixpath.dirname(earlier.path)
                else:
                    link, origin = self._search(needer, name, rpaths[needer], origins[needer])
                links[needer][name] = link
                if found := link.found:
                    loaded.setdefault(name, found)
                    loaded.setdefault(found.soname, found)
                    if found not in origins:
                        origins[found], rpaths[found] = origin, rpaths[needer]
                        scope.append(found)
        return Process(tuple(scope), links, origins, rpaths)

    def open(self, process: Process, opener: Library, name: str) -> tuple[Link, Process]:
        """What `dlopen(name)` finds when `opener` calls it, and the process of that library, if it is new."""
        loaded = {library.soname: library for library in reversed(process.scope)}
        if name in loaded:
            return Link(opener, name, loaded[name], "loaded"), process
        link, _ = self._search(opener, name, process.rpaths[opener], process.origins[opener])
        return link, self.load(link.found, loaded, process.rpaths[opener]) if link.found else process

    def _search(self, needer: Library, name: str, rpath: tuple[str, ...], origin: str) -> tuple[Link, str]:
        if "/" in name:
            path = next(search_folders(name, origin), "")
            found = self.tree.at(path)
            return Link(needer, name, found, "path" if found else "missing"), posixpath.dirname(path)
        runpath = needer.elf.runpath if needer.elf else None
        ways: dict[Way, Iterable[str]] = {
            "DT_RPATH": rpath if runpath is None else (),
            "LD_LIBRARY_PATH": self.tree.library_path,
            "DT_RUNPATH": tuple(search_folders(runpath or "", origin)),
        }
        for way, folders in ways.items():
            for folder in folders:
                if found := self.tree.at(f"{folder}/{name}"):
                    return Link(needer, name, found, way), folder
        if on_path := self.tree.on_system_path(name):
            return Link(needer, name, on_path[0], "system"), on_path[1]
        if found := self.outside(name):
            return Link(needer, name, found, "system"), ""
        if found := self.unsearched(needer, name):
            searched = tuple(folder for folders in ways.values() for folder in folders)
            return Link(needer, name, found, "unsearched", searched), posixpath.dirname(found.path)
        return Link(needer, name, None, "missing"), ""
