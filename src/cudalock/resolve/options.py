"""What the user lets a resolve move."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from cudalock.model.requirements import project_name


@dataclass(frozen=True, slots=True)
class ResolveOptions:
    upgrade: bool = False
    upgrade_packages: tuple[str, ...] = ()  # names or globs of RPMs, wheels and images
    replace_missing: bool = False
    solver: Literal["libsolv", "dnf"] = "libsolv"

    @property
    def asks_for_change(self) -> bool:
        return self.upgrade or self.replace_missing or bool(self.upgrade_packages)

    def names_rpm(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.upgrade_packages)

    def names_wheel(self, name: str) -> bool:
        return any(fnmatchcase(name, project_name(pattern)) for pattern in self.upgrade_packages)

    def names_image(self, image: str) -> bool:
        untagged = image.partition("@")[0].rsplit(":", 1)[0]
        return bool(image) and (self.names_rpm(image) or untagged in self.upgrade_packages)
