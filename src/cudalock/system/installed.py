"""The system that a survey shows: each package of every kind, with the files that it has there."""

import platform
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from cudalock.elf.facts import Contents, ElfFile
from cudalock.elf.landmarks import is_landmark, kept_text
from cudalock.images.documents import path_folders
from cudalock.images.image import Image
from cudalock.images.packages import DIVERSIONS, diversions_in
from cudalock.model.manifest import normal_arch
from cudalock.net.client import Client
from cudalock.system.loader_paths import loader_cache, loader_folders, musl_folders
from cudalock.system.package import DEB, RPM, UNPACKAGED, Package, Supplier
from cudalock.system.pythons import CACHES, find_pythons
from cudalock.system.records.conda import installed_by_conda
from cudalock.system.records.debs import installed_debs
from cudalock.system.records.rpms import installed_rpms
from cudalock.system.records.wheels import installed_wheels
from cudalock.system.survey import Survey
from cudalock.system.survey_folder import survey_folders
from cudalock.system.survey_image import survey_image
from cudalock.system.system import Python, System

_LIBRARY = re.compile(r"^(?!/usr/share/).*\.so(\.\d+)*$")
_SETTING = re.compile(r"""^(ID|VERSION_ID)=["']?([\w.-]+)""", re.MULTILINE)


def read_image(client: Client, image: Image) -> System:
    """The first call for a layer reads all of it."""
    system = system_of(client, survey_image(client, image), image.config.arch)
    return replace(system, command=image.config.command)


def read_root(client: Client, root: Path, arch: str = "") -> System:
    """An unpacked image. It has no environment, and none of its links leads to this machine's files."""
    survey, unread = survey_folders(client, root, [root], {})
    return replace(system_of(client, survey, arch), passed_over=unread)


def system_of(client: Client, survey: Survey, arch: str) -> System:
    """Without `arch`, it is that of most ELF files."""
    files, problems, links = _facts(survey)
    arches = Counter(file.arch for file in files.values()) or Counter([normal_arch(platform.machine())])
    arch = arch or arches.most_common(1)[0][0]
    with client.cache.scratch() as scratch:
        managed = [*installed_rpms(survey, scratch), *installed_debs(survey), *installed_by_conda(survey)]
    pythons = find_pythons(survey, path_folders(survey.environment))
    owners = {survey.place(path): package for package in managed for path in package.contents.checksums}
    wheels = _wheels(survey, pythons, owners)
    # Where pip has written over another installer's files, they are the wheel's.
    places: dict[Supplier, dict[str, str]] = defaultdict(dict)
    for place, wheel, member in _wheel_files(survey, wheels, owners, {*files, *problems}):
        places[wheel.supplier][place] = member
    taken = {place for own in places.values() for place in own}
    unowned: dict[str, Package] = {}
    for place in sorted({*files, *problems, *links} - taken):
        owner = owners.get(place)
        if not owner and place not in links and not CACHES.search(place):
            owner = unowned.setdefault(posixpath.dirname(place), _folder_of(place))
        if owner:
            places[owner.supplier][place] = place

    def filled(package: Package) -> Package:
        own = places[package.supplier].items()
        contents = replace(
            package.contents,
            files=tuple(replace(files[place], path=member) for place, member in own if place in files),
            problems={member: problems[place] for place, member in own if place in problems},
            symlinks={place: links[place] for place, _ in own if place in links},
        )
        # rpm gives no mark to the files that it lists and doesn't install.
        listed = (
            path for path, mark in contents.checksums.items() if mark or package.supplier.kind is not RPM
        )
        libraries = (path for path in listed if ".so" in path and _LIBRARY.search(path))
        absent = (path for path in libraries if survey.place(package.path_of(path))[1:] not in survey.nodes)
        return replace(package, contents=contents, absent=tuple(absent))

    matching = cache(partial(_matching, survey))
    musl = musl_folders(survey.text, matching, arch)
    return System(
        arch,
        tuple(map(filled, [*managed, *unowned.values(), *wheels])),
        python=pythons[0].version if pythons else "",
        symlinks={path: target for path, target in links.items() if path not in owners},
        loader_folders=loader_folders(survey.text, matching, arch),
        loader_cache=loader_cache(survey.data("/etc/ld.so.cache"), survey.has, musl, arch),
        environment=survey.environment,
        pythons=tuple(pythons),
        distro=distro_in(survey.text("etc/os-release") or survey.text("usr/lib/os-release")),
        landmarks=_landmarks(survey),
        is_complete=True,
        diverted=tuple(diversions_in(survey.text(DIVERSIONS))),
        has_debs=any(package.supplier.kind is DEB for package in managed),
    )


def distro_in(os_release: str) -> str:
    settings = dict(_SETTING.findall(os_release))
    return "-".join(settings[key] for key in ("ID", "VERSION_ID") if key in settings)


def _landmarks(survey: Survey) -> dict[str, str]:
    paths = [path for path in survey.nodes if is_landmark(path) and survey.file(path)]
    return {f"/{path}": kept_text(path, survey.data(path)) for path in paths}


def _facts(survey: Survey) -> tuple[dict[str, ElfFile], dict[str, str], dict[str, str]]:
    """The ELF files, the damaged ones, and the targets of symbolic links, each by its whole path."""
    files, problems, links = {}, {}, {}
    for path, node in survey.nodes.items():
        if node.kind == "link":
            links[f"/{path}"] = node.target
        elif node.kind == "file" and node.member in survey.layers[node.layer].files:
            files[f"/{path}"] = survey.layers[node.layer].files[node.member]
        elif node.kind == "file" and node.member in survey.layers[node.layer].problems:
            problems[f"/{path}"] = survey.layers[node.layer].problems[node.member]
    return files, problems, links


def _wheels(survey: Survey, pythons: Sequence[Python], owners: Mapping[str, Package]) -> list[Package]:
    """The Python packages. Titles tell apart those of one name and version."""
    found = list(installed_wheels(survey, {site for python in pythons for site in python.sites}))
    counts = Counter(wheel.supplier for _, wheel in found)
    # A COPY over a site-packages leaves the old version's record. The one that the files fit goes first.
    records = Counter((wheel.folder, wheel.supplier.name) for _, wheel in found)
    found.sort(
        key=lambda one: _misfit(survey, *one) if records[one[1].folder, one[1].supplier.name] > 1 else (0, 0)
    )
    sites = {wheel.folder for _, wheel in found}
    modules = {site: _modules_in(survey, site) for site in sites}
    wheels = {}
    for path, wheel in found:
        members = wheel.contents.checksums
        if any(member.endswith(".py") and not member.startswith("/") for member in members):
            wheel = replace(wheel, is_emptied=modules[wheel.folder].isdisjoint(_modules(members)))
        if counts[wheel.supplier] > 1:
            title = f"{wheel.supplier.title} in {wheel.folder}"
            wheel = replace(wheel, supplier=replace(wheel.supplier, title=title))
        if owner := owners.get(path):
            record = replace(wheel.record, installed_by=owner.supplier, was_asked=owner.record.was_asked)
            wheel = replace(wheel, record=record, is_from_distribution=True)
        wheels[wheel.supplier] = replace(wheel, is_requested=bool(wheel.record.was_asked))
    return list(wheels.values())


def _misfit(survey: Survey, metadata: str, wheel: Package) -> tuple[int, int]:
    """How many files have another size than the record says, and then how low its layer is."""
    sizes = {member: mark >> 32 for member, mark in wheel.contents.checksums.items() if mark >> 32}
    nodes = ((survey.file(wheel.path_of(member)), size) for member, size in sizes.items())
    return sum(1 for node, size in nodes if node and node.size != size), -survey.nodes[metadata[1:]].layer


def _modules_in(survey: Survey, site: str) -> set[str]:
    inside = (path[len(site) :] for path in survey.nodes if path.startswith(f"{site[1:]}/"))
    return _modules(inside)


def _modules(members: Iterable[str]) -> set[str]:
    """The top-level modules that paths in site-packages belong to."""
    tops = {member.partition("/")[0] for member in members}
    return {top.partition(".")[0] for top in tops if not top.endswith("-info")} - {"", "__pycache__"}


def _wheel_files(
    survey: Survey, wheels: Sequence[Package], owners: Mapping[str, Package], compiled: set[str]
) -> list[tuple[str, Package, str]]:
    """Each compiled file of a Python package: where it is, the package, and its name in that."""
    claims: dict[str, list[tuple[Package, str]]] = defaultdict(list)
    for wheel in wheels:
        for member in wheel.contents.checksums:
            place = survey.place(member if member.startswith("/") else f"{wheel.folder}/{member}")
            if place in compiled:
                claims[place].append((wheel, member))
    # A distribution leaves RECORD out, since its own list has the files.
    by_installer = {wheel.record.installed_by: wheel for wheel in wheels}
    for place in sorted(compiled - claims.keys()):
        holder = by_installer.get(owners[place].supplier) if place in owners else None
        if holder and place.startswith(f"{holder.folder}/"):
            claims[place].append((holder, place.removeprefix(f"{holder.folder}/")))
    found = []
    for place, rivals in claims.items():
        size = survey.nodes[place[1:]].size
        fitting = (one for one in rivals if one[0].contents.checksums.get(one[1], 0) >> 32 == size)
        found.append((place, *next(fitting, rivals[-1])))
    return found


def _folder_of(path: str) -> Package:
    """The package that stands for the files which nothing owns in the folder of `path`."""
    folder = posixpath.dirname(path)
    return Package(Supplier(UNPACKAGED, folder, folder), Contents(), is_from_distribution=True)


def _matching(survey: Survey, pattern: str) -> list[str]:
    folder, glob = posixpath.split(pattern)
    return [f"{folder}/{name}" for name in survey.names_in(folder) if fnmatchcase(name, glob)]
