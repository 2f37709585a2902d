"""A YAML file as nodes, which know their lines and leave versions such as 3.10 as text."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from cudalock.dockerfile.words import Word
from cudalock.errors import InputError
from cudalock.plumbing.files import read_text, shown
from cudalock.plumbing.words import pasting_hint

MAX_YAML_BYTES = 16 << 20
MAX_YAML_NESTING = 32

Keys = dict[str, yaml.Node]


class YamlFile:
    """A reader pops the keys that it takes, so that `unread` can name the others."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, shown(path)
        self._mappings: dict[int, Keys] = {}
        text = read_text(path, MAX_YAML_BYTES)
        try:
            self._check_nesting(text)
            self.keys = self.mapping(yaml.compose(text, yaml.CSafeLoader))
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            place = f"{self.name}:{mark.line + 1}" if mark else self.name
            problem = getattr(error, "problem", "bad character")
            is_tab = mark and text[mark.index :].startswith("\t")
            hint = "indent with spaces, not tabs" if is_tab else pasting_hint(text)
            raise InputError(f"{place}: not valid YAML: {problem}", hint=hint) from None

    def _check_nesting(self, text: str) -> None:
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_NESTING:
                raise InputError(f"{self.name} is nested too deeply", code="too-large")

    def place(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def mapping(self, node: yaml.Node | None, short: str = "") -> Keys:
        """The node's keys. A string in its place stands for the key `short`, if there is one."""
        if node is None or node.value == "":
            return {}
        if short and isinstance(node, yaml.ScalarNode):
            return {short: node}
        if not isinstance(node, yaml.MappingNode):
            if short:
                raise InputError(f"{self.place(node)}: a string is expected here")
            raise InputError(f"{self.place(node)}: `key: value` pairs are expected here")
        keys = self._mappings[id(node)] = {self.word(key).text: value for key, value in node.value}
        return keys

    def items(self, node: yaml.Node | None) -> list[yaml.Node]:
        if node is None or node.tag.endswith(":null"):
            return []
        return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]

    def word(self, node: yaml.Node) -> Word:
        if not isinstance(node, yaml.ScalarNode):
            raise InputError(f"{self.place(node)}: a string is expected here")
        return Word(node.value.strip(), self.place(node))

    def texts(self, node: yaml.Node | None) -> list[str]:
        return [self.word(item).text for item in self.items(node)]

    def text(self, node: yaml.Node | None) -> str:
        return " ".join(self.texts(node))

    def flag(self, node: yaml.Node | None, default: bool) -> bool:
        return (self.text(node) or str(default)).lower() in ("true", "yes", "on")

    def unread(self) -> Iterator[Word]:
        """The keys that were not popped, unless their values are empty."""
        for keys in self._mappings.values():
            yield from (Word(key, self.place(node)) for key, node in keys.items() if node.value)
