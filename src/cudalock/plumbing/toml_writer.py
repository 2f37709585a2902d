"""TOML for diffs: one value a line, and tables in full. General writers take ten times as long on a lock."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_quoted = json.JSONEncoder(ensure_ascii=False).encode  # JSON's escapes are all TOML's too


def dump_toml(document: Mapping[str, Any]) -> str:
    """Values are strings, numbers, booleans, lists of strings, tables and lists of tables."""
    return "\n".join(_lines(document, "")).lstrip("\n") + "\n"


def _lines(table: Mapping[str, Any], prefix: str) -> Iterator[str]:
    nested = []
    for name, value in table.items():
        key = name if _BARE_KEY.fullmatch(name) else _string(name)
        if isinstance(value, str):
            yield f"{key} = {_block(value) if _is_multiline(value) else _string(value)}"
        elif isinstance(value, int):
            yield f"{key} = {str(value).lower()}"
        elif isinstance(value, dict) or (value and isinstance(value[0], dict)):
            nested.append((prefix + key, value))
        else:
            yield "\n".join([f"{key} = [", *(f"  {_string(item)}," for item in value), "]"])
    for path, value in nested:
        for item in [value] if isinstance(value, dict) else value:
            if isinstance(value, list):
                yield f"\n[[{path}]]"
            elif not item or not all(isinstance(inner, dict) for inner in item.values()):
                yield f"\n[{path}]"
            yield from _lines(item, f"{path}.")


def _is_multiline(text: str) -> bool:
    return "\n" in text


def _string(text: str) -> str:
    return _quoted(text).replace("\x7f", "\\u007f")


def _block(text: str) -> str:
    return '"""\n' + "\n".join(_string(line)[1:-1] for line in text.split("\n")) + '"""'
