"""What differs between two manifests, key by key."""

from collections.abc import Iterable
from typing import Any

from cudalock.model.manifest import Manifest
from cudalock.model.manifest_format import manifest_as_table


def manifest_differences(old: Manifest, new: Manifest) -> list[str]:
    """One line for each key whose meaning differs."""
    before, after = (dict(_flattened(manifest_as_table(manifest))) for manifest in (old, new))
    lines = []
    for key in sorted(before.keys() | after.keys()):
        was, now = before.get(key), after.get(key)
        if was == now:
            continue
        if isinstance(was, list) or isinstance(now, list):
            added = [f"+{item}" for item in now or () if item not in (was or ())]
            removed = [f"-{item}" for item in was or () if item not in (now or ())]
            lines.append(f"{key}: {', '.join(added + removed) or _list_change(was, now)}")
        else:
            lines.append(f"{key}: {'unset' if was is None else was} -> {'unset' if now is None else now}")
    return lines


def _list_change(was: object, now: object) -> str:
    return "unset -> []" if was is None else "[] -> unset" if now is None else "in another order"


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, "empty" if value == {} else value
