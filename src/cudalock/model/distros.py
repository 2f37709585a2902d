"""The distributions that `target.distro` can name. The facts are in data/distros.toml."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import tomli

from cudalock.plumbing.data import DATA

_ALIASES = {"alma": "almalinux", "rockylinux": "rocky"}


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    releasever: str
    glibc: str
    release_package: str  # its version is the distribution's minor release
    repos: dict[str, dict[str, Any]]  # as the manifest's [repos] table has them


@cache
def presets() -> dict[str, Preset]:
    data = tomli.loads((DATA / "distros.toml").read_text(encoding="utf-8"))
    found = {}
    for name, distro in data["distro"].items():
        releasever = name.rpartition("-")[2]
        shared = data["el"][releasever]
        common = distro.get("all-repos", {})
        own = {repo_id: common | repo for repo_id, repo in distro["repos"].items()}
        found[name] = Preset(
            name, releasever, shared["glibc"], distro["release-package"], shared["repos"] | own
        )
    return found


def normal_distro(text: str) -> str:
    """`AlmaLinux 9`, `alma9` and `almalinux:9` all mean `almalinux-9`."""
    name = text.strip().lower()
    family = name.rstrip("0123456789.")
    version = name[len(family) :]
    family = family.rstrip("-_: ").replace(" ", "")
    return f"{_ALIASES.get(family, family)}-{version}" if version else name
