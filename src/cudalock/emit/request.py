"""What every format is rendered from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cudalock.lock import Lock, LockedRpm, LockedStage, LockedWheel
from cudalock.urls import absolute


@dataclass(frozen=True, slots=True)
class EmitRequest:
    release: str
    lock: Lock
    folder: Path  # where the lock's relative locations start
    stage: str | None = None
    arch: str | None = None
    only: Literal["rpms", "wheels"] | None = None
    snapshot: str | None = None  # with no credentials in it
    others: tuple["EmitRequest", ...] = ()  # more releases, for a format that compares them

    def url(self, location: str) -> str:
        return absolute(location, self.folder)

    def rpms(self, stage: LockedStage) -> tuple[LockedRpm, ...]:
        return () if self.only == "wheels" else stage.rpms

    def wheels(self, stage: LockedStage) -> tuple[LockedWheel, ...]:
        return () if self.only == "rpms" else stage.wheels
