"""Finding the file of each Python package that an image has, on the index that serves its project."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cudalock.model.artifacts import wheel_artifact
from cudalock.model.lock import LockedStage, LockedWheel, OmittedWheel, SeenPackage
from cudalock.model.manifest import Manifest
from cudalock.model.sdists import sdist_version
from cudalock.model.specs import wheel_version
from cudalock.net.client import Client
from cudalock.net.parallel import parallel_map
from cudalock.verify.builds import build_digest
from cudalock.wheels.indexes import Indexes
from cudalock.wheels.pages import Link
from cudalock.wheels.platform import Platform, parse_wheel_name


def project_and_version(seen: SeenPackage) -> tuple[str, str]:
    name, _, version = seen.package.partition("==")
    return name, version


def find_wheels(
    client: Client, manifest: Manifest, arch: str, stages: Sequence[LockedStage]
) -> tuple[Sequence[LockedStage], list[str]]:
    """The stages with their pins, and a line for each package that has no wheel on its index."""
    wanted = list(dict.fromkeys(one for stage in stages for one in stage.seen if one.kind == "wheel"))
    if not wanted or not manifest.target.python:
        return stages, []
    asked = (text for stage in manifest.stages.values() for text in stage.for_arch(arch).wheels)
    at_urls = {text.partition("@")[0].partition("[")[0].strip() for text in asked if "@" in text}
    wanted = [seen for seen in wanted if project_and_version(seen)[0] not in at_urls]
    indexes, platform = (
        Indexes(client, manifest),
        Platform(manifest.target.python, manifest.target.glibc, arch),
    )
    pins = dict(zip(wanted, parallel_map(partial(_pin, indexes, platform), wanted), strict=True))

    def pinned(stage: LockedStage) -> LockedStage:
        own = [seen for seen in stage.seen if seen in pins]
        # An entry with no file still keeps its version, as for a project that is built from its sdist.
        versions = (OmittedWheel(*project_and_version(seen)) for seen in own if not pins[seen])
        return replace(stage, wheels=tuple(filter(None, map(pins.get, own))), omitted=tuple(versions))

    return list(map(pinned, stages)), [_why_not(indexes, platform, seen) for seen in wanted if not pins[seen]]


def _pin(indexes: Indexes, platform: Platform, seen: SeenPackage) -> LockedWheel | None:
    """The wheel that the image has, or else the best of its version. The finished lock is checked too."""
    project, version = project_and_version(seen)
    ranked = []
    for link in indexes.links(project, platform.fits):
        name = parse_wheel_name(link.file_name)
        # A wheel may have a local part in its file's name alone.
        if name and wheel_version(version) in (name.version, wheel_version(name.version.public)):
            merit = (name.version != wheel_version(version), platform.rank(name), link.url)
            ranked.append((merit, str(name.version), link))
    copies = (_entry(indexes, project, named, link) for _, named, link in sorted(ranked))
    best = None
    for copy in copies:
        if (
            not seen.build
            or len(ranked) == 1
            or build_digest(indexes.client, wheel_artifact(copy)) == seen.build
        ):
            return copy
        best = best or copy
    return best


def _entry(indexes: Indexes, project: str, version: str, link: Link) -> LockedWheel:
    sha256, size = link.sha256, link.size or indexes.client.size(link.url) or 0
    if not (sha256 and size):
        path = indexes.client.download([link.url])
        sha256, size = sha256 or path.name, path.stat().st_size
    return LockedWheel(project, version, link.url, sha256, size, indexes.index_of(project).name)


def _why_not(indexes: Indexes, platform: Platform, seen: SeenPackage) -> str:
    project, version = project_and_version(seen)
    place = f"{project} {version}: the index `{indexes.index_of(project).name}`"
    if seen.from_base:
        return f"{place} lacks the base's build; to keep that, list it in `keep-wheels`"
    if indexes.links(project, lambda name: sdist_version(project, name) == wheel_version(version)):
        return f"{place} has only an sdist that fits; list the project in the stage's `sdists`"
    return f"{place} has no wheel of it for {platform}"
