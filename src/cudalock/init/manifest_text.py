"""A manifest's tables as short, commented TOML."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from cudalock.findings import redact

_WIDTH = 100
_STAGE_KEYS = ("image", "parent", "from", "interpreter", "hold", "weak-deps", "allow-erasing", "modules")


def stage_table(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One stage from what each architecture has: the rest goes under [arch.NAME]."""
    keys = dict.fromkeys((*_STAGE_KEYS, "rpms", *(key for table in tables.values() for key in table)))
    shared: dict[str, Any] = {}
    extra: dict[str, dict[str, Any]] = {}
    for key in keys:
        values = {arch: table[key] for arch, table in tables.items() if key in table}
        if not values:
            continue
        first = next(iter(values.values()))
        if isinstance(first, list):
            common = set(first).intersection(*(table.get(key, ()) for table in tables.values()))
            shared[key] = [item for item in dict.fromkeys(first) if item in common]
            values = {
                arch: [i for i in dict.fromkeys(own) if i not in common] for arch, own in values.items()
            }
        else:
            shared[key] = first
            values = {arch: value for arch, value in values.items() if key == "image" and value != first}
        for arch, value in values.items():
            if value:
                extra.setdefault(arch, {})[key] = value
    return {key: value for key, value in (shared | {"arch": extra}).items() if value}


def merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`new` on top of `old`: tables merge, lists append, and the rest replaces."""
    result = dict(old)
    for key, value in new.items():
        before = old.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            value = merged(before, value)
        elif before and isinstance(value, list):
            value = list(dict.fromkeys([*([before] if isinstance(before, str) else before), *value]))
        result[key] = value
    return result


def comment(text: str) -> str:
    lines = textwrap.wrap(redact(text), _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def dump_manifest(document: Mapping[str, Any], comments: Mapping[tuple[str, ...], str]) -> str:
    """`comments` go by the path of a table or a key."""
    return "\n\n".join(_tables(document, (), comments)) + "\n"


def _tables(
    table: Mapping[str, Any], path: tuple[str, ...], comments: Mapping[tuple[str, ...], str]
) -> Iterator[str]:
    def commented(line: str, at: tuple[str, ...]) -> str:
        return f"{line}  # {' '.join(redact(comments[at]).split())}" if at in comments else line

    lines = [
        commented(f"{_key(key)} = {toml_value(value, len(key) + 3)}", (*path, key))
        for key, value in table.items()
        if not isinstance(value, dict)
    ]
    if lines or (path[:1] == ("stages",) and len(path) == 2):
        yield "\n".join([commented(f"[{'.'.join(map(_key, path))}]", path), *lines])
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _tables(value, (*path, key), comments)


def _key(text: str) -> str:
    return text if re.fullmatch(r"[\w-]+", text, re.ASCII) else toml_value(text)


def toml_value(value: object, indent: int = 0) -> str:
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, list) and indent + len(text) > _WIDTH:
        return "[\n" + "".join(f"  {toml_value(item)},\n" for item in value) + "]"
    return text
