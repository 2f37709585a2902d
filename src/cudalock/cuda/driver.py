"""The lowest NVIDIA driver that a stage runs on."""

from dataclasses import dataclass

from cudalock.cuda.inventory import Inventory
from cudalock.cuda.naming import CudaBuild
from cudalock.cuda.table import table
from cudalock.model.lock import Lock, LockedStage
from cudalock.plumbing.data import packaged_table


@dataclass(frozen=True, slots=True)
class Driver:
    """The driver versions that one CUDA version needs. Either is empty if drivers.toml lacks it."""

    cuda: CudaBuild
    lowest: str  # with minor-version compatibility
    native: str  # for PTX compilation and the minor's new features

    def __str__(self) -> str:
        if not self.lowest:
            return f"not known for CUDA {self.cuda}"
        if self.native in ("", self.lowest):
            return self.lowest
        return f"{self.lowest} ({self.native} for PTX and the features of CUDA {self.cuda})"


def driver_for(cuda: CudaBuild) -> Driver:
    versions = packaged_table("drivers")
    return Driver(cuda, versions["major"].get(str(cuda.major), ""), versions["minor"].get(str(cuda), ""))


def lowest_driver(lock: Lock, stage: LockedStage) -> Driver | None:
    """The driver for the newest CUDA that a package of the stage was built for. None without CUDA."""
    inventory = Inventory.of(lock, stage)
    builds = [user.cuda for user in inventory.cuda_users() if user.name not in table().any_driver]
    return driver_for(max(builds, key=lambda cuda: (cuda.major, cuda.minor or 0))) if builds else None
