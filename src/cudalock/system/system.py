"""A system: the packages of an image or a folder, and what else its loader goes by."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cudalock.system.package import Package

DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")  # which the loader searches last
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MERGED_USR = {"/lib": "usr/lib", "/lib64": "usr/lib64", "/bin": "usr/bin", "/sbin": "usr/sbin"}


@dataclass(frozen=True, slots=True)
class Python:
    program: str  # empty if only its packages are there
    version: str  # such as 3.12, or 3.13t
    sites: tuple[str, ...]  # the folders that it imports from, in order; a wheel's `folder` is one of them


@dataclass(frozen=True, slots=True)
class LoaderCache:
    paths: Mapping[str, str]  # by name: what ld.so.cache lists, and the loader itself
    other_folders: tuple[str, ...]  # those that the loader searches by itself, after the cache


@dataclass(frozen=True, slots=True)
class System:
    arch: str  # empty for files that may be for several
    packages: tuple[Package, ...] = ()  # in the order of their installation
    python: str = ""
    symlinks: Mapping[str, str] = field(default_factory=MERGED_USR.copy)  # those that no package owns
    loader_folders: tuple[str, ...] = ()  # from ld.so.conf, before those that the packages add
    loader_cache: LoaderCache | None = None  # which a complete system's loader goes by, in their place
    environment: Mapping[str, str] = field(default_factory=dict)
    provided: tuple[str, ...] = ()  # capabilities that it is said to have, in no package
    has_repositories: bool = False  # whether system packages can be added to it
    lacks_packages: bool = False  # some couldn't be fetched or opened
    carried: tuple[Package, ...] = ()  # a base's packages of which only the GPU code is judged
    passed_over: Mapping[str, str] = field(default_factory=dict)  # by path: why it wasn't read
    unread_gpu_files: tuple[str, ...] = ()  # static archives, bare cubins and the like
    pythons: tuple[Python, ...] = ()  # of what is installed; the first is the one on PATH, if any is
    distro: str = ""  # from os-release, such as debian-12 or rocky-9.7
    command: tuple[str, ...] = ()  # what a container runs
    # The files that elf/landmarks.py names, with their texts. None if not all of the image can be seen.
    landmarks: Mapping[str, str] | None = None
    is_complete: bool = False  # all its files were seen, so what isn't among them is not there
    has_debs: bool = False  # its system packages are debs
    diverted: tuple[str, ...] = ()  # the paths at which dpkg takes two packages' files

    def to_add(self, specs: list[str]) -> dict[str, list[str]]:
        """System packages under a stage's key for them."""
        return {"debs" if self.has_debs else "rpms": specs}

    @property
    def path_folders(self) -> list[str]:
        return (self.environment.get("PATH") or DEFAULT_PATH).split(":")

    def wheels_of(self, python: Python) -> list[Package]:
        """The packages that it imports. Of two with one name, the earlier folder's hides the other."""
        found: dict[str, Package] = {}
        for site in python.sites:
            for package in self.packages:
                if package.supplier.kind.in_python and package.folder == site:
                    found.setdefault(package.supplier.name, package)
        return list(found.values())
