"""What the user lets a resolve move."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class ResolveOptions:
    upgrade: bool = False
    upgrade_packages: tuple[str, ...] = ()  # names or globs of packages, files and images
    replace_missing: bool = False
    solver: Literal["libsolv", "dnf"] = "libsolv"
    security: str = ""  # fix the advisories of this severity or higher: one of severity.LEVELS
    recheck: bool = False  # solve again, keeping every pin that can be kept, even if the lock looks current

    @property
    def asks_for_change(self) -> bool:
        return (
            self.upgrade
            or self.replace_missing
            or self.recheck
            or bool(self.upgrade_packages or self.security)
        )
