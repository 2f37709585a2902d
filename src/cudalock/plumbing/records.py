"""Dataclasses to and from TOML tables. Each field is a key, so a new key is one new field."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from typing import Any

from cudalock.plumbing.toml_tables import T, Table

# How to read and check a value: by its key, or else by the type of its field.
Readers = Mapping[object, Callable[[Table, str], Any]]

_PLAIN: Readers = {str: Table.text, bool: Table.flag, int: Table.number, tuple[str, ...]: Table.texts}


@cache
def keys_of(kind: type) -> dict[str, Field[Any]]:
    """A dataclass's fields by key. The key is the name with dashes, unless the field's metadata has one."""
    return {f.metadata.get("key", f.name.replace("_", "-")): f for f in fields(kind)}


def read_record(kind: type[T], table: Table, readers: Readers, /, **given: object) -> T:
    """A `kind` with the `given` fields, and the rest from `table`. A field with no default is required."""
    record_type: type = kind
    for key, field in keys_of(record_type).items():
        if field.name not in given and (key in table or field.default is MISSING):
            read = readers.get(key) or readers.get(field.type) or _PLAIN[field.type]
            given[field.name] = read(table, key)
    return kind(**given)


def as_table(record: object, usual: object = None) -> dict[str, Any]:
    """The keys in which `record` differs from the record `usual`, or else from its defaults."""
    record_type: type = type(record)
    table = {}
    for key, field in keys_of(record_type).items():
        value = getattr(record, field.name)
        if field.compare and value != getattr(usual, field.name, field.default):
            table[key] = _as_value(value)
    return table


def _as_value(value: object) -> object:
    if type(value) is tuple:  # a named tuple, such as a NEVRA, is written as text
        return [_as_value(item) for item in value]
    if is_dataclass(value):
        return as_table(value)
    return value if isinstance(value, int) else str(value)
