"""A model of a system's libraries, as glibc's loader would see them."""

import posixpath
import re

from cudalock.cuda.sonames import is_driver_library, package_with_library
from cudalock.elf import known
from cudalock.elf.facts import search_folders
from cudalock.loading.expectations import Expectations
from cudalock.loading.loader import Library, Loader, Tree
from cudalock.system.package import UNPACKAGED, Package, Supplier
from cudalock.system.system import System

DRIVER = "the driver"
PROVIDED = "`provided`"
INTERPRETER = "the Python interpreter"
ASSUMED = "any manylinux system"
COMMON = "most systems"


class Model:
    def __init__(self, system: System, expected: Expectations) -> None:
        self.system, self.expected = system, expected
        self.cuda = expected.cuda
        self.is_for_gpus = bool(expected.cuda or expected.fleet.gpus)
        self.packages = {package.supplier: package for package in system.packages}
        self.libraries: dict[Supplier, list[Library]] = {}  # of the packages that aren't from outside
        self._pathless: dict[str, Library] = {}
        self._by_name: dict[str, list[Library]] = {}
        self._in_base_wheels: dict[str, Library] = {}
        library_path = system.environment.get("LD_LIBRARY_PATH", "").replace(";", ":")
        self.tree = Tree(
            system.arch,
            dict(system.symlinks),
            list(system.loader_folders),
            tuple(search_folders(library_path, "")),
            is_complete=system.is_complete,
            cache=system.loader_cache if system.is_complete else None,
        )
        for package in system.packages:
            self.tree.loader_folders += package.contents.loader_folders
            for path, target in package.contents.symlinks.items():
                self.tree.add_link(path, target)
        for package in system.packages:
            if package.supplier.is_outside:
                self._add_from_outside(package)
            else:
                self._add(package)
        # A lock without a C library describes only a layer, to be put on a system that we can't see.
        has_libc = "libc.so.6" in self._pathless or self.tree.on_system_path("libc.so.6") is not None
        self.is_whole = system.is_complete or has_libc
        self.interpreter_rpath = self._interpreter_rpath()
        self.loader = Loader(self.tree, self._without_a_path, self._loaded_before)

    def is_own(self, supplier: Supplier) -> bool:
        return supplier in self.expected.own

    def package_with(self, soname: str) -> str | None:
        """NVIDIA's system package that has the library."""
        return package_with_library(soname, self.cuda, as_deb=self.system.has_debs)

    def named(self, name: str) -> list[Library]:
        """Every library of that name in `libraries`, on the loader's path or not."""
        return self._by_name.get(name, [])

    def system_copy(self, name: str) -> Library | None:
        """The library of that name that a program with no search path of its own would get."""
        first = (self.tree.at(f"{folder}/{name}") for folder in self.tree.library_path)
        found = self.tree.on_system_path(name)
        return next(filter(None, first), found[0] if found else None)

    def _interpreter_rpath(self) -> tuple[str, ...]:
        """A program's DT_RPATH serves all that it opens. That is how wheels find conda's libraries."""
        program = self.tree.at(self.system.pythons[0].program) if self.system.pythons else None
        if not (program and program.elf) or program.elf.runpath is not None:
            return ()
        return tuple(search_folders(program.elf.rpath, posixpath.dirname(program.path)))

    def _add(self, package: Package) -> None:
        supplier = package.supplier
        self.libraries[supplier] = [
            Library(package.path_of(file.path), supplier, file) for file in package.files_for(self.tree.arch)
        ]
        for library in self.libraries[supplier]:
            self.tree.add(library)
            if not library.is_program:
                for name in {library.soname, library.name}:
                    self._by_name.setdefault(name, []).append(library)
        for path in package.contents.problems:  # reported as damaged, so don't report them as missing too
            self.tree.add(Library(package.path_of(path), supplier))

    def _add_from_outside(self, package: Package) -> None:
        for file in package.contents.files:
            if is_driver_library(file.soname):  # the container runtime mounts the real ones over any stubs
                continue
            library = Library(file.path, package.supplier, file)
            self.tree.add(library)
            if "-packages/" in file.path:
                self._in_base_wheels.setdefault(library.soname, library)
        for place, versions in package.unread.items():
            library = Library(place, package.supplier, versions=versions)
            if "/" in place:
                self.tree.add(library)
            else:
                self._pathless[place] = library

    def _without_a_path(self, name: str) -> Library | None:
        if name not in self._pathless and (source := self._source_of(name)):
            self._pathless[name] = Library(name, Supplier(UNPACKAGED, "", source, is_outside=True))
        return self._pathless.get(name)

    def _source_of(self, name: str) -> str | None:
        capabilities = [re.split(r"[ (]", item)[0].rpartition("/")[2] for item in self.system.provided]
        if is_driver_library(name):
            return DRIVER
        if known.matches(name, capabilities) or self.package_with(name) in capabilities:
            return PROVIDED
        if name.startswith(f"libpython{self.system.python or 3}."):
            return INTERPRETER
        if self.is_whole:
            return None
        if known.is_common_library(name) and not self.named(name):
            return COMMON
        return ASSUMED if known.is_manylinux_library(name) else None

    def _loaded_before(self, needer: Library, name: str) -> Library | None:
        """A library that Python code may have loaded first, as `import torch` does for torchvision."""
        if self.is_own(needer.supplier) and needer.is_program:
            return None  # nothing is loaded before a program
        in_python = needer.supplier.kind.in_python or (needer.elf is not None and needer.elf.is_module)
        candidates = [
            library
            for library in self.named(name)
            if (in_python and library.supplier.kind.in_python)
            or (self.is_own(needer.supplier) and self.is_own(library.supplier))
        ]
        in_base = self._in_base_wheels.get(name) if in_python else None
        return min(
            candidates, key=lambda lib: (lib.supplier != needer.supplier, len(lib.path)), default=in_base
        )
