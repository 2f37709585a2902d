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
from cudalock.elf.loader import Library, Loader, Supplier, Tree
from cudalock.images.base import read_base
from cudalock.model.lock import Lock, LockedStage
from cudalock.net.client import Client
from cudalock.rpm.installed import InstalledPackage
from cudalock.verify.contents.clashes import install_path
from cudalock.verify.contents.packages import Package

BASE = "the base image"
DRIVER = "the driver"
PROVIDED = "`provided`"
INTERPRETER = "the Python interpreter"
ASSUMED = "any manylinux system"

_PROVIDE = re.compile(r"([^\s()]+\.so[^\s()]*)\(([^()]*)\)\(64bit\)")
_TOOLKIT = re.compile(r"/usr/local/cuda-(\d+)\.(\d+)/")


def base_packages(client: Client, lock: Lock, stage: LockedStage) -> list[InstalledPackage]:
    """The base image's packages that are still installed once the stage is."""
    root = lock.lineage(stage)[0]
    base = read_base(client, lock.settings(root), stage.arch, root.digest)
    kept = lock.installed_nevras(stage) - {rpm.nevra for rpm in lock.installed_rpms(stage)}
    return [package for package in base.packages if package.nevra in kept]


class StageImage:
    def __init__(
        self, lock: Lock, stage: LockedStage, packages: Sequence[Package], base: Iterable[InstalledPackage]
    ) -> None:
        self.cuda = stage.cuda or lock.manifest.target.cuda
        self.omitted = lock.omitted_wheels(stage)
        self._python = lock.manifest.target.python
        self._provided = lock.provided(stage)
        self._outside: dict[str, Library] = {}
        self._by_name: dict[str, list[Library]] = {}
        self.libraries: dict[Supplier, list[Library]] = {}
        self.tree = Tree(stage.arch)
        for package in packages:
            for path, target in package.contents.symlinks.items():
                self.tree.add_link(path, target)
        self._add_base(base)
        for package in packages:
            self._add(package)
        self._link_toolkit()
        # A lock without a C library describes only a layer, to be put on a system that we can't see.
        self._is_whole = "libc.so.6" in self._outside or self.tree.on_system_path("libc.so.6") is not None
        self.loader = Loader(self.tree, self._from_outside, self._loaded_before)

    def named(self, name: str) -> list[Library]:
        """Every library of that name in a wheel, an RPM or an audited folder, on the loader's path or not."""
        return self._by_name.get(name, [])

    def system_copy(self, name: str) -> Library | None:
        """The library of that name that a program with no search path of its own would get."""
        found = self.tree.on_system_path(name)
        return found[0] if found else None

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
        return install_path(member, self._python) if is_wheel else str(Path(member).absolute())

    def _add_base(self, base: Iterable[InstalledPackage]) -> None:
        """Add the base image's libraries. Its rpm database names them, but not ld.so.conf.d's folders."""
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
        for major, minor in sorted(found, reverse=True):
            for link in ("/usr/local/cuda", f"/usr/local/cuda-{major}"):
                self.tree.links.setdefault(link, f"cuda-{major}.{minor}")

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
        if name.startswith(f"libpython{self._python or 3}."):
            return INTERPRETER
        return ASSUMED if not self._is_whole and known.is_manylinux_library(name) else None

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
        return min(candidates, key=lambda lib: (lib.supplier != needer.supplier, len(lib.path)), default=None)
