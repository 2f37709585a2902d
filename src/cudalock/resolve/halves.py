"""What the two halves of a resolve give for one stage. `LockedStage` explains the fields."""

from dataclasses import dataclass

from cudalock.model.lock import LockedRpm, LockedWheel, OmittedWheel
from cudalock.model.nevra import Nevra


@dataclass(frozen=True, slots=True)
class StageRpms:
    cuda: str
    modules: tuple[str, ...]
    replaces: tuple[Nevra, ...] = ()
    erases: tuple[Nevra, ...] = ()
    rpms: tuple[LockedRpm, ...] = ()


@dataclass(frozen=True, slots=True)
class StageWheels:
    wheels: tuple[LockedWheel, ...] = ()
    omitted: tuple[OmittedWheel, ...] = ()

    @property
    def versions(self) -> dict[str, str]:
        return {wheel.name: wheel.version for group in (self.wheels, self.omitted) for wheel in group}
