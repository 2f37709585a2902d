"""TOML text, and typed access to its tables. Each error names the file and the key's path."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import tomli

from cudalock.errors import InputError
from cudalock.plumbing.files import read_text, shown
from cudalock.plumbing.urls import has_control_characters, problem_with
from cudalock.plumbing.words import pasting_hint, suggest

T = TypeVar("T")

_TYPE_NAMES = {str: "a string", int: "a whole number", list: "a list", dict: "a table"}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


def is_name(text: str) -> bool:
    """Whether `text` can name a release, stage, repository or index, and so a file or a Docker stage."""
    return _NAME.fullmatch(text) is not None


def parse_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except RecursionError:
        raise InputError(f"{source} is nested too deeply", code="too-large") from None
    except ValueError as error:
        hint = _syntax_hint(error) or pasting_hint(text)
        raise InputError(f"{source} is not valid TOML: {error}", hint=hint) from None


def read_table(path: Path) -> "Table":
    return Table(parse_toml(read_text(path), shown(path)), shown(path))


def dump_toml(document: dict[str, Any]) -> str:
    import tomli_w

    return tomli_w.dumps(document, multiline_strings=True, indent=2)


def _syntax_hint(error: ValueError) -> str:
    character = error.doc[error.pos :][:1] if isinstance(error, tomli.TOMLDecodeError) else ""
    if not character.isascii():  # pasted from a web page or a word processor
        return f"the character there is a {unicodedata.name(character, 'special one').lower()}; retype it"
    is_unquoted = re.search(r"Invalid value|Expected newline|Unclosed array", str(error))
    return 'strings need quotes, versions too: cuda = "13.4.1"' if is_unquoted else ""


@dataclass(slots=True)
class Table:
    data: dict[str, Any]
    source: str  # the file's name
    path: str = ""  # the table's dotted path in the file
    strict: bool = True  # False ignores unknown keys, as a reader of locks must
    sources: Mapping[str, str] = field(default_factory=dict)  # if merged: each key's file, by dotted path

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def error(self, key: str, problem: str, hint: str = "") -> InputError:
        return InputError(f"{self.place(key)} {problem}", hint=hint)

    def place(self, key: str) -> str:
        """The file that has the key, or else the nearest table above it, and the key's path."""
        at = path = self._path_of(key)
        while at and at not in self.sources:
            at = re.sub(r"(^|\.|\[)[^.\[]*$", "", at)
        return f"{self.sources.get(at, self.source)}: {path}"

    def allow_only(self, keys: Iterable[str]) -> None:
        known = set(keys)
        for key in self.data:
            if self.strict and key not in known:
                raise self.error(key, "is not a known key", suggest(key, known))

    def text(self, key: str, default: str | None = None, *, multiline: bool = False) -> str:
        """The key is required unless it has a default."""
        value = self._typed(key, str, default)
        if not multiline and has_control_characters(value):
            raise self.error(key, "has a control character or a line break")
        return value

    def name(self, key: str, default: str | None = None) -> str:
        if (value := self.text(key, default)) != default:
            self._check_name(key, value)
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.data.get(key, default)
        if isinstance(value, int) and value in (0, 1):  # dnf's files say 0 and 1
            return bool(value)
        raise self.error(key, "must be true or false, without quotes")

    def number(self, key: str, default: int | None = None) -> int:
        value = self._typed(key, int, default)
        if isinstance(value, bool) or not 0 <= value < 1 << 63:
            raise self.error(key, "must be a whole number, 0 or more")
        return value

    def version(self, key: str, pattern: str, example: str) -> str:
        if isinstance(self.data.get(key), int | float):
            hint = f'write {key} = "{example}": without quotes, 3.10 reads as 3.1'
            raise self.error(key, "must be quoted", hint)
        value = self.text(key, "").strip()
        if key in self and not re.fullmatch(pattern, value, re.ASCII):
            raise self.error(key, f"is not a version: {value!r}", f'write it like {key} = "{example}"')
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of strings. A single string counts as a list of one."""
        value = self.data.get(key, ())
        values = (value,) if isinstance(value, str) else value
        if not isinstance(values, list | tuple):
            raise self.error(key, "must be a list of strings")
        for index, item in enumerate(values):
            if not isinstance(item, str) or not item.strip() or has_control_characters(item):
                raise self.error(f"{key}[{index}]", "must be a string of one line, and not empty")
        return tuple(item.strip() for item in values)

    def each(self, key: str, parse: Callable[[str], T], hint: str = "") -> tuple[T, ...]:
        """The strings of a list, each passed through `parse`, which raises ValueError for a bad one."""
        parsed = []
        for index, item in enumerate(self.texts(key)):
            try:
                parsed.append(parse(item))
            except ValueError as error:
                raise self.error(f"{key}[{index}]", f"is not valid: {error}", hint) from None
        return tuple(parsed)

    def location(self, key: str, default: str | None = None) -> str:
        value = self.text(key, default).strip()
        if value != default and (problem := problem_with(value)):
            raise self.error(key, problem)
        return value

    def locations(self, key: str) -> tuple[str, ...]:
        for index, value in enumerate(values := self.texts(key)):
            if problem := problem_with(value):
                raise self.error(f"{key}[{index}]", problem)
        return values

    def table(self, key: str) -> "Table":
        return Table(self._typed(key, dict, {}), self.source, self._path_of(key), self.strict, self.sources)

    def named_tables(self, key: str) -> Iterator[tuple[str, "Table"]]:
        parent = self.table(key)
        for name in sorted(parent.data):
            parent._check_name(name, name)
            yield name, parent.table(name)

    def tables(self, key: str) -> Iterator["Table"]:
        for index, item in enumerate(self._typed(key, list, [])):
            if not isinstance(item, dict):
                raise self.error(f"{key}[{index}]", "must be a table")
            yield Table(item, self.source, f"{self._path_of(key)}[{index}]", strict=self.strict)

    def with_texts(self, change: Callable[[str, str], str]) -> "Table":
        """A copy with every string in it changed. `change` gets its key's dotted path and the string."""

        def changed(value: Any, at: str) -> Any:
            if isinstance(value, dict):
                return {key: changed(item, f"{at}.{key}" if at else key) for key, item in value.items()}
            if isinstance(value, list):
                return [changed(item, at) for item in value]
            return change(at, value) if isinstance(value, str) else value

        return replace(self, data=changed(self.data, ""))

    def _check_name(self, key: str, value: str) -> None:
        if not is_name(value):
            raise self.error(key, "is not a usable name", "use letters, digits, dots, dashes and underscores")

    def _typed(self, key: str, kind: type[T], default: T | None) -> T:
        value = self.data.get(key, default)
        if value is None:
            raise self.error(key, "is missing")
        if not isinstance(value, kind):
            raise self.error(key, f"must be {_TYPE_NAMES[kind]}")
        return value

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key
