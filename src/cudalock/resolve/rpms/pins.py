"""The old lock's RPMs: finding them in today's repodata, and making the solver prefer them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cudalock.model.lock import LockedRpm
from cudalock.model.nevra import version_key
from cudalock.model.places import snapshot_repo
from cudalock.net.failures import MissingError
from cudalock.resolve.rpms.narrowing import Preference, Rank
from cudalock.resolve.rpms.repositories import FetchedRepo
from cudalock.rpm.repo.repodata import fetch_repodata
from cudalock.rpm.solve.catalog import Catalog, Package, PackageId


@dataclass(frozen=True, slots=True)
class Pins:
    found: Mapping[Package, LockedRpm]
    missing: tuple[LockedRpm, ...]  # no longer listed anywhere


def locate(catalog: Catalog, rpm: LockedRpm, hidden: Container[PackageId] = ()) -> Package | None:
    """The locked package in today's metadata. One NEVRA may be in two repositories, with other bytes."""
    offered = (p for p in catalog.named(rpm.name) if not p.is_installed and p.id not in hidden)
    same = [package for package in offered if package.nevra == rpm.nevra]
    return min(
        same, key=lambda p: (not _has_locked_hash(catalog, p, rpm), p.source != rpm.repo), default=None
    )


def _has_locked_hash(catalog: Catalog, package: Package, rpm: LockedRpm) -> bool:
    checksum = catalog.file(package).checksum
    return checksum is not None and (checksum.algorithm != "sha256" or checksum.value == rpm.sha256)


def recover_dropped(
    catalog: Catalog, repos: Sequence[FetchedRepo], rpms: Iterable[LockedRpm], release: str
) -> set[PackageId]:
    """Load the snapshot and the archives of each repository that no longer lists a pin.

    Returns their packages other than those pins. The solver must not be offered these.
    """
    dropped = defaultdict(list)
    for rpm in rpms:
        found = locate(catalog, rpm)
        if found is None or (found.source != rpm.repo and not _has_locked_hash(catalog, found, rpm)):
            dropped[rpm.repo].append(rpm)
    hidden: set[PackageId] = set()
    for fetched in repos:
        if fetched.previous is None or not (wanted := dropped[fetched.repo.id]):
            continue
        client, repo = fetched.data.client, fetched.repo
        snapshot = client.settings.snapshot
        places = [snapshot_repo(snapshot, release, repo.id, catalog.arch)] if snapshot else []
        places += (*fetched.previous.archives, *fetched.archives(""))
        for number, url in enumerate(dict.fromkeys(places)):
            if not wanted:
                break
            archive = replace(repo, baseurl=url, metalink="", mirrorlist="", repo_gpgcheck=False)
            try:
                data = fetch_repodata(client, archive)
            except MissingError:
                continue
            source = catalog.add_source(f"{repo.id}_archive{number}", data)
            same = ((p, rpm) for rpm in wanted for p in catalog.named(rpm.name) if p.nevra == rpm.nevra)
            recovered = {
                p.id: rpm for p, rpm in same if p.id in source.ids and _has_locked_hash(catalog, p, rpm)
            }
            hidden.update(package_id for package_id in source.ids if package_id not in recovered)
            wanted = [rpm for rpm in wanted if rpm not in recovered.values()]
            fetched.keeps_old_archives |= bool(recovered)
    return hidden


def find_pins(catalog: Catalog, rpms: Iterable[LockedRpm], hidden: set[PackageId]) -> Pins:
    found, missing = {}, []
    for rpm in rpms:
        if same := locate(catalog, rpm, hidden):
            found[same] = rpm
        else:
            missing.append(rpm)
    return Pins(found, tuple(missing))


def pin_preferences(
    catalog: Catalog, pins: Iterable[Package], staying: Iterable[str]
) -> Iterator[Preference]:
    """Preferences that allow a pinned name only its pin, and a name in `staying` no new build."""
    by_name: dict[str, set[Package]] = {name: set() for name in staying}
    for pin in pins:
        by_name.setdefault(pin.name, set()).add(pin)
    for name, own in sorted(by_name.items()):
        members = catalog.named(name)
        builds = {(pin.nevra.evr, pin.nevra.arch) for pin in own}
        # The same build for another architecture stays on offer, for multilib.
        twins = {
            p for p in members if (p.nevra.evr, p.nevra.arch) not in builds and p.nevra.evr in dict(builds)
        }
        option = frozenset(package.id for package in own | twins)
        yield Preference(name, Rank.OLD_PIN, frozenset(package.id for package in members), (option,))


def offered_builds(catalog: Catalog, name: str, excludes: Container[PackageId]) -> list[Package]:
    """The builds of `name` in the repositories of the best priority, which are all that dnf looks at."""
    offered = [p for p in catalog.named(name) if not p.is_installed and p.id not in excludes]
    best_priority = min((catalog.sources[p.source].data.repo.priority for p in offered), default=0)
    return [p for p in offered if catalog.sources[p.source].data.repo.priority == best_priority]


def upgrade_preference(catalog: Catalog, name: str, excludes: Container[PackageId]) -> Preference | None:
    """A preference for the newest build of `name`, even if other pins must move for it."""
    members, offered = catalog.named(name), offered_builds(catalog, name, excludes)
    versions = sorted({package.nevra.evr for package in offered}, key=version_key, reverse=True)
    options = tuple(frozenset(p.id for p in offered if p.nevra.evr == evr) for evr in versions)
    return Preference(name, Rank.UPGRADE, frozenset(p.id for p in members), options) if options else None
