"""The system of a venv or a conda environment, with as much of this machine as it loads."""

import glob
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudalock.elf.facts import Contents, ElfFile, search_folders
from cudalock.elf.scan import loose_contents
from cudalock.net.client import Client
from cudalock.system.installed import distro_in, system_of
from cudalock.system.loader_paths import loader_folders
from cudalock.system.package import UNPACKAGED, Package, Supplier
from cudalock.system.pythons import shared_prefix, site_names, venv_settings
from cudalock.system.survey_folder import survey_folders
from cudalock.system.system import DEFAULT_FOLDERS, System

HOST = "this machine"


def read_environment(client: Client, folder: Path, arch: str = "", *, with_host: bool) -> System:
    """Without the host, it is taken to run on any system that manylinux describes."""
    prefix = Path(os.path.realpath(folder))
    folders = [prefix]
    if shared := shared_prefix(venv_settings(_text(f"{prefix}/pyvenv.cfg"))):
        versions = (path.name.removeprefix("python") for path in prefix.glob("lib/python?.*"))
        sites = {Path(site).resolve() for version in versions for site in site_names(shared, version)}
        folders += sorted(filter(Path.is_dir, sites))
    survey, unread = survey_folders(client, Path(prefix.anchor), folders, {"PATH": f"{prefix}/bin"})
    system = replace(system_of(client, survey, arch), passed_over=unread, landmarks=None, is_complete=False)
    system = replace(system, packages=tuple(_without_the_hosts(system.packages, prefix)))
    return (
        _on_this_machine(client, system, str(prefix)) if with_host and Path("/proc/self").exists() else system
    )


def _without_the_hosts(packages: Iterable[Package], prefix: Path) -> Iterator[Package]:
    """This machine's rpm or dpkg vouches for what it put in a shared site-packages, and isn't read."""
    for package in packages:
        if package.supplier.kind is UNPACKAGED:
            if Path(package.supplier.name).is_relative_to(prefix):
                yield package
        elif package.folder.startswith(("/usr/lib/", "/usr/lib64/")) and not Path(
            package.folder
        ).is_relative_to(prefix):
            yield replace(package, is_from_distribution=True)
        else:
            yield package


def _on_this_machine(client: Client, system: System, prefix: str) -> System:
    """Of this machine's libraries, only those that the system links are read. Of the rest, the names do."""
    library_path = os.environ.get("LD_LIBRARY_PATH", "")
    listed = loader_folders(_text, glob.iglob, system.arch)
    folders = [*search_folders(library_path, ""), *listed, *DEFAULT_FOLDERS]
    links: dict[str, str] = {}
    places: dict[str, set[str]] = {}
    files: dict[str, ElfFile] = {}
    looked_in: set[str] = set()

    def look_in(folders: Iterable[str]) -> None:
        for folder in folders:
            real = os.path.realpath(folder)
            if folder in looked_in or Path(real).is_relative_to(prefix):
                continue
            looked_in.add(folder)
            links.update(_links_in(folder))
            for path in glob.iglob(f"{glob.escape(real)}/*.so*"):  # noqa: PTH207 - it passes over errors
                if os.path.isfile(path):  # noqa: PTH113 - as above
                    places.setdefault(posixpath.basename(path), set()).add(os.path.realpath(path))
                    links.update(_links_in(path))

    look_in(folders)
    waiting = [
        (one.path_of(file.path), file) for one in system.packages for file in one.files_for(system.arch)
    ]
    for place, needer in waiting:  # which grows
        look_in(search_folders(needer.search_path, posixpath.dirname(place)))
        for path in sorted({path for name in needer.needed for path in places.get(name, ())} - files.keys()):
            with suppress(PermissionError):
                for file in loose_contents(client.cache, Path(path), path).files:
                    files[path] = file
                    waiting.append((path, file))
    others = {path: () for paths in places.values() for path in paths if path not in files}
    supplier = Supplier(UNPACKAGED, "host", HOST, is_outside=True)
    host = Package(supplier, Contents(files=tuple(files.values())), unread=others)
    return replace(
        system,
        packages=(host, *system.packages),
        symlinks={**links, **system.symlinks},
        loader_folders=listed,
        environment={**system.environment, "LD_LIBRARY_PATH": library_path},
        distro=distro_in(_text("/etc/os-release")),
    )


def _links_in(path: str) -> dict[str, str]:
    """Each symbolic link on the way to `path`, with where it ends."""
    steps = (Path(path), *Path(path).parents)
    return {
        posixpath.join(os.path.realpath(step.parent), step.name): os.path.realpath(step)
        for step in steps
        if os.path.islink(step)  # noqa: PTH114 - Path's raises
    }


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
