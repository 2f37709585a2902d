"""Getting a locked wheel's bytes."""

from pathlib import Path

from cudalock.model.lock import LockedWheel
from cudalock.model.places import wheel_places
from cudalock.net.client import Checksum, Client


def fetch_wheel(client: Client, wheel: LockedWheel) -> Path:
    places = wheel_places(wheel, client.settings.snapshot)
    return client.download(places, Checksum("sha256", wheel.sha256), wheel.size)
