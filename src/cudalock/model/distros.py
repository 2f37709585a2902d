"""The distributions that `target.distro` can name. The facts are in data/distros.toml."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from cudalock.plumbing.data import packaged_table


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    releasever: str
    glibc: str
    release_package: str  # its version is the distribution's minor release
    repos: dict[str, dict[str, Any]]  # as the manifest's [repos] table has them
    own_repos: tuple[str, ...]  # those that the distribution publishes itself, unlike EPEL
    os_id: str
    content_sets: tuple[str, ...]
    vendor: str
    packages: str = "rpms"  # or debs
    codename: str = ""  # this and the next are known where it has debs
    python: str = ""  # that of its `python3`


@cache
def presets() -> dict[str, Preset]:
    data = packaged_table("distros")
    found = {}
    for name, distro in data["distro"].items():
        family_name, _, releasever = name.rpartition("-")
        family = data["family"].get(family_name, {})
        shared = data["shared"][distro["like"]] if "like" in distro else {"repos": {}}
        changed = {key: repo | distro["repos"].get(key, {}) for key, repo in shared["repos"].items()}
        own = {
            key: distro.get("all-repos", {}) | r for key, r in distro["repos"].items() if key not in changed
        }
        found[name] = Preset(
            name=name,
            releasever=releasever,
            glibc=(shared | distro)["glibc"],
            release_package=family.get("release-package", ""),
            repos=changed | own,
            own_repos=tuple(key for key in own if key != "cuda"),
            os_id=family.get("os-id", family_name),
            content_sets=tuple(family.get("content-sets", ())),
            vendor=family.get("vendor", family_name),
            packages=family.get("packages", "rpms"),
            codename=distro.get("codename", ""),
            python=distro.get("python", ""),
        )
    return found


def normal_distro(text: str) -> str:
    """`AlmaLinux 9`, `alma9` and `almalinux:9` all mean `almalinux-9`."""
    name = text.strip().lower()
    word = name.rstrip("0123456789.")
    version = name[len(word) :]
    word = word.rstrip("-_: ").replace(" ", "")
    families = packaged_table("distros")["family"]
    family = next((key for key, row in families.items() if word in row.get("aliases", ())), word)
    return f"{family}-{version}" if version else name


def presets_of_system(system: str) -> list[Preset]:
    """The presets for an os-release's ID and VERSION_ID, given as in `rocky-9.7`."""
    os_id, _, version = system.rpartition("-")
    releases = (version, version.partition(".")[0])
    return [
        preset
        for name, preset in presets().items()
        if name == system or (preset.os_id == os_id and preset.releasever in releases)
    ]


def distro_of_image(image: str) -> str | None:
    """The preset that an image's name points to, if there is one."""
    for family, row in packaged_table("distros")["family"].items():
        for pattern, release in row.get("images", {}).items():
            if (match := re.search(pattern, image)) and (
                name := f"{family}-{match.expand(release)}"
            ) in presets():
                return name
    return None
