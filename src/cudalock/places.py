"""Where a locked file may be found. Its hash is its identity; these are only places to look."""

from cudalock.lock import LockedRepo, LockedRpm, LockedWheel
from cudalock.urls import join


def snapshot_file(snapshot: str, sha256: str, file_name: str) -> str:
    return join(snapshot, f"files/{sha256}/{file_name}")


def snapshot_repo(snapshot: str, release: str, repo_id: str, arch: str) -> str:
    """The base URL of a dnf repository in a snapshot."""
    return join(snapshot, f"releases/{release}/rpm/{arch}/{repo_id}")


def snapshot_index(snapshot: str, release: str) -> str:
    """The URL of a release's PEP 503 index in a snapshot."""
    return join(snapshot, f"releases/{release}/simple")


def rpm_origin(repo: LockedRepo, rpm: LockedRpm) -> str:
    return join(rpm.baseurl or repo.baseurl, rpm.path)


def rpm_places(repo: LockedRepo, rpm: LockedRpm, snapshot: str | None = None) -> list[str]:
    """The snapshot, the origin, then the archives."""
    saved = [snapshot_file(snapshot, rpm.sha256, rpm.nevra.file_name)] if snapshot else []
    return [*saved, rpm_origin(repo, rpm), *(join(archive, rpm.path) for archive in repo.archives)]


def wheel_places(wheel: LockedWheel, snapshot: str | None = None) -> list[str]:
    saved = [snapshot_file(snapshot, wheel.sha256, wheel.file_name)] if snapshot else []
    return [*saved, wheel.url]
