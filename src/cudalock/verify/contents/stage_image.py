"""A model of the libraries in a stage's image, as glibc's loader would see them."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from cudalock.cuda.naming import needs_loader_path
from cudalock.cuda.sonames import is_driver_library, rpm_with_library
from cudalock.elf import known
from cudalock.elf.loader import Library, Loader, Supplier, Tree, search_folders
from cudalock.model.lock import Lock, LockedStage
from cudalock.rpm.installed import InstalledPackage
from cudalock.verify.contents.base_image import BaseImage
from cudalock.verify.contents.clashes import install_path
from cudalock.verify.contents.packages import Package

BASE = "the base image"
DRIVER = "the driver"
PROVIDED = "`provided`"
INTERPRETER = "the Python interpreter"
ASSUMED = "any manylinux system"

_PROVIDE = re.compile(r"([^\s()]+\.so[^\s()]*)\(([^()]*)\)\(64bit\)")
_TOOLKIT = re.compile(r"/usr/local/cuda-(\d+)\.(\d+)/")


class StageImage:
    def __init__(self, lock: Lock, stage: LockedStage, packages: Sequence[Package], base: BaseImage) -> None:
        self.cuda = stage.cuda or lock.manifest.target.cuda
        self.is_for_gpus = bool(self.cuda or lock.manifest.target.gpus)
        self.has_repositories = bool(lock.manifest.repos_for(stage.arch))
        self.python = lock.manifest.target.python
        self.omitted = lock.omitted_wheels(stage)
        self.must_load = [glob for member in lock.lineage(stage) for glob in lock.settings(member).must_load]
        self.packages = {package.supplier: package for package in packages}
        self._provided = lock.provided(stage)
        self._outside: dict[str, Library] = {}
        self._by_name: dict[str, list[Library]] = {}
        self._in_base_wheels: dict[str, Library] = {}
        self.libraries: dict[Supplier, list[Library]] = {}
        self.tree = Tree(
            stage.arch, library_path=tuple(search_folders(base.library_path.replace(";", ":"), ""))
        )
        if base.libraries.files:
            self._add_base_files(base)
        for package in packages:
            for path, target in package.contents.symlinks.items():
                self.tree.add_link(path, target)
        if not base.libraries.files:
            self._add_base_database(base.kept)
        for package in packages:
            self._add(package)
        self._link_toolkit()
        # A lock without a C library describes only a layer, to be put on a system that we can't see.
        self.is_whole = "libc.so.6" in self._outside or self.tree.on_system_path("libc.so.6") is not None
        self.loader = Loader(self.tree, self._from_outside, self._loaded_before)

    def named(self, name: str) -> list[Library]:
        """Every library of that name in a wheel, an RPM or an audited folder, on the loader's path or not."""
        return self._by_name.get(name, [])

    def system_copy(self, name: str) -> Library | None:
        """The library of that name that a program with no search path of its own would get."""
        first = (self.tree.at(f"{folder}/{name}") for folder in self.tree.library_path)
        found = self.tree.on_system_path(name)
        return next(filter(None, first), found[0] if found else None)

    def _add(self, package: Package) -> None:
        supplier, contents = package.supplier, package.contents
        own = self.libraries.setdefault(supplier, [])
        for file in package.files_for(self.tree.arch):
            own.append(library := Library(self._path(supplier, file.path), supplier, file))
            self.tree.add(library)
            for name in {library.soname, library.name} if file.kind != "program" else ():
                self._by_name.setdefault(name, []).append(library)
        for path in contents.problems:  # these are reported as damaged, so don't report them as missing too
            self.tree.add(Library(self._path(supplier, path), supplier))
        self.tree.loader_folders += contents.loader_folders
        if supplier.nevra and needs_loader_path(supplier.nevra):
            paths = [*(file.path for file in contents.files), *contents.symlinks]
            libraries = (path for path in paths if fnmatchcase(posixpath.basename(path), "lib*.so*"))
            self.tree.loader_folders += sorted(set(map(posixpath.dirname, libraries)) - {"/usr/lib64"})

    def _path(self, supplier: Supplier, member: str) -> str:
        is_wheel = supplier.kind == "wheel"
        return install_path(member, self.python) if is_wheel else str(Path(member).absolute())

    def _add_base_files(self, base: BaseImage) -> None:
        """Add the base image's libraries, less those of the packages that the stage upgrades or erases."""
        tree = self.tree
        tree.links = dict(base.libraries.symlinks)
        tree.loader_folders += base.libraries.loader_folders
        owners = {
            tree.place(path): package.nevra.name if is_kept else None
            for packages, is_kept in ((base.removed, False), (base.kept, True))
            for package in packages
            for path in package.files
            if ".so" in path
        }
        tree.links = {path: target for path, target in tree.links.items() if owners.get(path, True)}
        for file in base.libraries.files:
            # The container runtime mounts the driver's libraries over any stubs.
            if (name := owners.get(file.path, "base")) and not is_driver_library(file.soname):
                tree.add(library := Library(file.path, Supplier("outside", name, BASE), file))
                if "-packages/" in file.path:
                    self._in_base_wheels.setdefault(library.soname, library)

    def _add_base_database(self, base: Iterable[InstalledPackage]) -> None:
        """Add the libraries that an rpm database names. It lacks their symbols, and the loader's folders."""
        for package in base:
            supplier = Supplier("outside", package.nevra.name, BASE)
            versions: dict[str, list[str]] = {}
            for match in filter(None, map(_PROVIDE.fullmatch, package.provides)):
                versions.setdefault(match[1], []).extend(filter(None, [match[2]]))
            for soname, defined in versions.items():
                self._outside[soname] = Library(soname, supplier, versions=tuple(defined))
            for path in package.files:
                if ".so" in (name := posixpath.basename(path)) and package.nevra.arch != "i686":
                    listed = self._outside[name] if name in versions else Library(name, supplier)
                    self.tree.add(replace(listed, path=path))
                if fnmatchcase(path, "/etc/ld.so.conf.d/*cuda*.conf"):
                    target = "sbsa" if self.tree.arch == "aarch64" else self.tree.arch
                    self.tree.loader_folders.append(f"/usr/local/cuda/targets/{target}-linux/lib")

    def _link_toolkit(self) -> None:
        """Add the /usr/local/cuda symbolic links, which NVIDIA's scriptlets make and ld.so.conf.d uses."""
        found = {(int(m[1]), int(m[2])) for m in filter(None, map(_TOOLKIT.match, self.tree.files))}
        for major, minor in sorted(found):
            for link in ("/usr/local/cuda", f"/usr/local/cuda-{major}"):
                self.tree.links[link] = f"cuda-{major}.{minor}"

    def _from_outside(self, name: str) -> Library | None:
        if name not in self._outside and (source := self._source_of(name)):
            self._outside[name] = Library(name, Supplier("outside", "", source))
        return self._outside.get(name)

    def _source_of(self, name: str) -> str | None:
        capabilities = [re.split(r"[ (]", item)[0].rpartition("/")[2] for item in self._provided]
        if is_driver_library(name):
            return DRIVER
        if known.matches(name, capabilities) or rpm_with_library(name, self.cuda) in capabilities:
            return PROVIDED
        if name.startswith(f"libpython{self.python or 3}."):
            return INTERPRETER
        return ASSUMED if not self.is_whole and known.is_manylinux_library(name) else None

    def _loaded_before(self, needer: Library, name: str) -> Library | None:
        """A library that Python code may have loaded first, as `import torch` does for torchvision."""
        if needer.supplier.is_audited and needer.elf and needer.elf.kind == "program":
            return None  # nothing is loaded before a program
        in_python = needer.supplier.kind == "wheel" or (needer.elf is not None and needer.elf.is_module)
        candidates = [
            library
            for library in self.named(name)
            if (in_python and library.supplier.kind == "wheel")
            or (needer.supplier.is_audited and library.supplier.is_audited)
        ]
        in_base = self._in_base_wheels.get(name) if in_python else None
        return min(
            candidates, key=lambda lib: (lib.supplier != needer.supplier, len(lib.path)), default=in_base
        )
