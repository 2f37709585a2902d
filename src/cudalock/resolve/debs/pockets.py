"""What the security pockets say of a package. They stand in for the advisories that debs don't have."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from cudalock.deb.index import Index
from cudalock.deb.listing import listed_builds
from cudalock.deb.sources import AptFiles
from cudalock.model.lock import LockedFix
from cudalock.model.manifest import Manifest
from cudalock.net.client import Client
from cudalock.resolve.debs.repositories import AptRepos, fetch_apt_repos
from cudalock.resolve.fixes import Pockets
from cudalock.resolve.previous import Previous
from cudalock.rpm.installed import BaseSystem


def pockets_of(fetched: AptRepos) -> dict[str, Pockets]:
    """By base image."""
    return {image: partial(_fixes, fetched.indexes(image)) for image in fetched.suites}


def fetch_pockets(
    client: Client, manifest: Manifest, arch: str, bases: Mapping[str, BaseSystem], previous: Previous
) -> dict[str, Pockets]:
    """Those of base images whose debs were not solved."""
    files = [AptFiles.from_stored(image, base.apt) for image, base in bases.items()]
    return pockets_of(fetch_apt_repos(client, manifest, arch, files, previous))


def _fixes(indexes: Sequence[Index], name: str) -> Iterator[LockedFix]:
    pockets = (index for index in indexes if index.is_security)
    builds = ((build, pocket) for pocket in pockets for build, _ in listed_builds(pocket, [name]))
    for build, pocket in sorted(builds, key=lambda pair: pair[0].order):
        yield LockedFix(pocket.fix_name(name), name, build.evr)
