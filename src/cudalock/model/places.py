"""The places of locked files, and the layout of a snapshot. Only the hash identifies a file."""

import hashlib
import re

from cudalock.model.lock import LockedDeb, LockedRepo, LockedRpm, LockedWheel
from cudalock.model.nevra import Nevra
from cudalock.plumbing.urls import join, stays_inside

# PyTorch's two hosts serve the same paths, and its index links now to one and now to the other.
_PYTORCH_HOSTS = ("https://download.pytorch.org/", "https://download-r2.pytorch.org/")
SNAPSHOT_ID = "@SNAPSHOTID@"  # as Release files and apt spell it
SNAPSHOT_TIME = "%Y%m%dT%H%M%SZ"
_FILE = "@FILE@"
_NO_SOURCE = re.compile(r"\.nosrc\.rpm$")


def snapshot_file(snapshot: str, sha256: str, file_name: str) -> str:
    return join(snapshot, f"files/{sha256}/{file_name}")


def snapshot_modules(snapshot: str, repo: LockedRepo) -> str:
    """The place of a repository's module metadata, under a name that createrepo_c recognises."""
    return snapshot_file(snapshot, modules_sha256(repo), "modules.yaml")


def modules_sha256(repo: LockedRepo) -> str:
    return hashlib.sha256(repo.modulemd.encode()).hexdigest()


def snapshot_release(snapshot: str, release: str) -> str:
    return join(snapshot, f"releases/{release}")


def snapshot_repo(snapshot: str, release: str, repo_id: str, arch: str) -> str:
    """The base URL of a dnf repository in a snapshot."""
    return join(snapshot_release(snapshot, release), f"rpm/{arch}/{repo_id}")


def snapshot_apt(snapshot: str, release: str, arch: str) -> str:
    """The URL of the flat apt repository that has a release's debs in a snapshot."""
    return join(snapshot_release(snapshot, release), f"apt/{arch}")


def snapshot_deb(deb: LockedDeb) -> str:
    """A deb's path in that repository."""
    return f"pool/{deb.sha256[:12]}/{deb.nevra.file_name}"


def snapshot_key(repo_url: str, fingerprint: str) -> str:
    """The place of a signing key in a snapshot's dnf repository."""
    return join(repo_url, f"keys/{fingerprint}.asc")


def snapshot_index(snapshot: str, release: str) -> str:
    """The URL of a release's PEP 503 index in a snapshot."""
    return join(snapshot_release(snapshot, release), "simple")


def package_origin(repo: LockedRepo, rpm: LockedRpm) -> str:
    return repo.url or join(rpm.baseurl or repo.baseurl, rpm.path)


def package_places(repo: LockedRepo, rpm: LockedRpm) -> list[str]:
    """An RPM's or a deb's places, in order: the origin, the archives, Koji's signed copies."""
    if isinstance(rpm, LockedDeb):
        return [package_origin(repo, rpm), *_deb_archives(repo, rpm)]
    archived = [join(archive, rpm.path) for archive in repo.archives]
    return [package_origin(repo, rpm), *archived, *_koji_by_key(repo, rpm, "signed")]


def _deb_archives(repo: LockedRepo, deb: LockedDeb) -> list[str]:
    """An archive is a copy of the repository, perhaps as of a time, or else a place for each file's name."""
    usable = (url for url in repo.archives if deb.snapshot or SNAPSHOT_ID not in url)
    dated = (url.replace(SNAPSHOT_ID, deb.snapshot) for url in usable)
    name = deb.path.rpartition("/")[2]
    return [join(url.removesuffix(_FILE), name if url.endswith(_FILE) else deb.path) for url in dated]


def koji_unsigned(repo: LockedRepo, rpm: LockedRpm) -> str | None:
    """The URL of the unsigned RPM in Koji, Fedora's build system, which keeps it after signed copies go."""
    build = _koji_build(repo, rpm)
    return join(build, f"{rpm.nevra.arch}/{rpm.nevra.file_name}") if build else None


def koji_signatures(repo: LockedRepo, rpm: LockedRpm) -> list[str]:
    """The URLs of the signature headers that turn Koji's unsigned file into a signed one."""
    return [f"{place}.sig" for place in _koji_by_key(repo, rpm, "sigcache")]


def _koji_build(repo: LockedRepo, rpm: LockedRpm) -> str | None:
    if not repo.koji:
        return None
    try:
        source = Nevra.parse(_NO_SOURCE.sub(".src", rpm.sourcerpm).removesuffix(".rpm"))
    except ValueError:
        return None
    if ".." in (source.version, source.release):
        return None
    return join(repo.koji, f"{source.name}/{source.version}/{source.release}")


def _koji_by_key(repo: LockedRepo, rpm: LockedRpm, kind: str) -> list[str]:
    build = _koji_build(repo, rpm)
    file = f"{rpm.nevra.arch}/{rpm.nevra.file_name}"
    return [join(build, f"data/{kind}/{key.fingerprint[-8:].lower()}/{file}") for key in repo.keys if build]


def wheel_places(wheel: LockedWheel) -> list[str]:
    """A wheel's places, in order: the origin, another host that serves the same paths."""
    return [] if wheel.git else [wheel.url, *twins(wheel.url)]


def forbids_what_it_lacks(url: str) -> bool:
    """Whether the host is an object store that answers 403, not 404, for a file that it doesn't have."""
    return url.startswith(_PYTORCH_HOSTS)


def twins(url: str) -> list[str]:
    pairs = (_PYTORCH_HOSTS, _PYTORCH_HOSTS[::-1])
    return [other + url.removeprefix(host) for host, other in pairs if url.startswith(host)]


def is_apt_folder(name: str) -> bool:
    """Whether a suite or a component stays inside its repository. A flat one's suite may be `/` or `./`."""
    return stays_inside(name.strip("/") or ".")
