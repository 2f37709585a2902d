"""The edits of a manifest that hints propose. Each is spelled one way, with TOML that can be pasted.

With no stage there is no manifest, and they say what to install.
"""

import json
import shlex
from collections.abc import Iterable


def add(stage: str, **lists: Iterable[str]) -> str:
    """Such as `add wheels = ["a"] and allow = ["b:c"] to stage s`."""
    entries = {key: list(dict.fromkeys(values)) for key, values in lists.items()}
    if not stage:
        return " and ".join(_without_a_manifest(key, values) for key, values in entries.items() if values)
    lines = (f"{key} = {json.dumps(values)}" for key, values in entries.items() if values)
    return f"add {' and '.join(lines)} to stage {stage}"


def pin(stage: str, requirement: str) -> str:
    if not stage:
        return add(stage, wheels=[requirement])
    return f"{add(stage, wheels=[requirement])}, in place of its other pins"


def remove(stage: str, project: str) -> str:
    if not stage:
        return f"uninstall both, and install only the one that isn't {project}"
    return f'remove "{project}" from the wheels of stage {stage}'


def allow(stage: str, code: str, package: str) -> str:
    return add(stage, allow=[f"{code}:{package}"])


def _without_a_manifest(key: str, values: list[str]) -> str:
    if key == "allow":
        return "add " + " ".join(f"--allow {shlex.quote(value)}" for value in values)
    return f"install {' '.join(map(shlex.quote, values))}"


def run_ldconfig(path: str) -> str:
    return f"/etc/ld.so.cache doesn't list {path}: run ldconfig after the line that adds it"


def add_loader(path: str) -> str:
    return f"a program can't start without its loader: take a build for this system, or add {path}"
