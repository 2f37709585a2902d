"""A manifest's tables as short, commented TOML."""

import textwrap
from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Item

from cudalock.findings import redact

Comments = dict[tuple[str, ...], str]  # by the path of a table or a key

_WIDTH = 100
_FIRST_KEYS = (
    *("image", "parent", "from", "interpreter", "hold"),
    *("weak-deps", "docs", "allow-erasing", "modules"),
)


def stage_table(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """A stage's table, from one table for each architecture. What differs goes under [arch.NAME]."""
    keys = dict.fromkeys((*_FIRST_KEYS, "rpms", "debs", *(key for table in tables.values() for key in table)))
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
    return {key: value for key, value in (shared | {"arch": extra}).items() if value or key == "docs"}


def comment(text: str) -> str:
    lines = textwrap.wrap(redact(text), _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def edited(text: str, tables: Mapping[str, Any], comments: Comments) -> str:
    """The manifest `text`, which may be empty, with `tables` added. Its comments and layout stay."""
    document, unused = tomlkit.parse(text), dict(comments)
    # New tables go at the end, since tomlkit misplaces a table that is added among dotted keys.
    new_tables = _update(document, tables, unused, ())
    ending = tomlkit.dumps({key: _item(table, unused, (key,)) for key, table in new_tables.items()})
    return f"{document.as_string().rstrip()}\n\n{ending}".lstrip() if ending else document.as_string()


def _update(into: Any, tables: Mapping[str, Any], comments: Comments, at: tuple[str, ...]) -> dict[str, Any]:
    """Returns the tables that `into` lacks. Lists outside [target] grow, and None removes a key."""
    new_tables = {}
    for key, value in tables.items():
        old, path = into.get(key), (*at, key)
        if isinstance(old, dict):
            comments.pop(path, None)
            if inner := _update(old, value, comments, path):
                new_tables[key] = inner
        elif value is None:
            into.pop(key, None)
        elif old and isinstance(value, list) and at != ("target",):
            into[key] = [old] if isinstance(old, str) else old
            into[key].extend(item for item in value if item not in into[key])
        elif isinstance(into, InlineTable):
            into[key] = value
        elif isinstance(value, dict):
            if value or path in comments:
                new_tables[key] = value
        elif value != old:
            into[key] = _item(value, comments, path)
    return new_tables


def _item(value: Any, comments: Comments, path: tuple[str, ...]) -> Item:
    item: Item
    if isinstance(value, dict):
        item = tomlkit.table(is_super_table=False if path in comments else None)
        item.update({key: _item(v, comments, (*path, key)) for key, v in value.items() if v is not None})
    elif isinstance(value, list) and len(tomlkit.dumps({path[-1]: value}).rstrip()) > _WIDTH:
        item = tomlkit.array()
        for entry in value:
            item.add_line(entry, indent="  ")
        item.add_line(indent="")
    else:
        item = tomlkit.item(value)
    if path in comments:
        item.comment(" ".join(redact(comments[path]).split()))
        item.trivia.comment_ws = "  "
    return item
