"""Getting a locked RPM's bytes."""

from pathlib import Path

from cudalock.lock import LockedRepo, LockedRpm
from cudalock.net.client import Checksum, Client
from cudalock.places import rpm_places


def fetch_rpm(client: Client, repo: LockedRepo, rpm: LockedRpm) -> Path:
    places = rpm_places(repo, rpm, client.settings.snapshot)
    return client.download(places, Checksum("sha256", rpm.sha256), rpm.size)
