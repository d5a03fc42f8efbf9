"""YAML read with its line numbers kept, so that errors can point at them.

Scalars stay text until a reader asks for a type, so a term may be called `no` or `off`.
"""

import math
from collections.abc import Collection
from pathlib import Path

import yaml

from .errors import UserError, suggest
from .settings import read_small_file

MAX_DEPTH = 32
MAX_SETTINGS = 24
# A section that holds only values, such as a tolerance for each metric.
MAX_VALUES = 256


class Entry:
    """One value in a file."""

    def __init__(self, path: Path, node: yaml.Node, line: int | None = None) -> None:
        self._path, self._node = path, node
        self.line: int = line or node.start_mark.line + 1

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    def error(self, message: str) -> UserError:
        return UserError(f"{self._path}, line {self.line}: {message}")

    def mapping(
        self, what: str, allowed: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, "Entry"]:
        """With `allowed`, the keys are keywords, and their letter case does not matter."""
        empty = isinstance(self._node, yaml.ScalarNode) and not self._node.value
        if not empty and not isinstance(self._node, yaml.MappingNode):
            raise self.error(f"{what} must be written as 'name: value' pairs")
        entries: dict[str, Entry] = {}
        for key_node, value_node in self._node.value:
            key = Entry(self._path, key_node)
            name = key.text("a name") if allowed is None else key.choice(f"key of {what}", allowed)
            if name in entries:
                raise key.error(f"'{name}' is already on line {entries[name].line}; keep one of them")
            entries[name] = Entry(self._path, value_node, key.line)
        for name in required:
            if name not in entries:
                raise self.error(f"{what} has no '{name}'; add it")
        return entries

    def plain(self, depth: int = 4) -> object:
        """Nested dictionaries of text, for settings, with keys in lower case and no empty values."""
        if isinstance(self._node, yaml.ScalarNode):
            return self._node.value
        if isinstance(self._node, yaml.SequenceNode):
            return [entry.text("each item of a list") for entry in self.sequence("")]
        entries = self.mapping("a section")
        nested = sum(entry.is_mapping or entry.is_list for entry in entries.values())
        if depth == 0 or nested > MAX_SETTINGS or len(entries) > (MAX_SETTINGS if nested else MAX_VALUES):
            raise self.error("this is more than any setting takes")
        values = {name.lower(): entry.plain(depth - 1) for name, entry in entries.items()}
        return {name: value for name, value in values.items() if value != ""}

    def sequence(self, what: str) -> list["Entry"]:
        if not isinstance(self._node, yaml.SequenceNode):
            raise self.error(f"{what} must be a list")
        return [Entry(self._path, node) for node in self._node.value]

    def several(self) -> list["Entry"]:
        """A list, or a single value as a list of one."""
        return self.sequence("") if isinstance(self._node, yaml.SequenceNode) else [self]

    def text(self, what: str) -> str:
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.error(f"{what} must be plain text; put it in quotes")
        return self._node.value

    def choice(self, what: str, allowed: Collection[str]) -> str:
        word = self.text(f"a {what}")
        if word.lower() not in allowed:
            raise self.error(f"'{word}' is no {what}; {suggest(word, allowed)}")
        return word.lower()

    def number(self, what: str, low: float = -1e100, high: float = 1e100) -> float:
        try:
            value = float(self.text(what))
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise self.error(f"{what} must be a number such as 0.5, not '{self._node.value}'")
        if not low <= value <= high:
            raise self.error(f"{what} must be from {low:g} to {high:g}, not {value:g}")
        return value


def read_yaml(path: Path) -> Entry:
    data = read_small_file(path)
    try:
        depth = 0
        for event in yaml.parse(data, yaml.CSafeLoader):  # composing recurses in C, so measure first
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise UserError(f"{path} nests deeper than the limit of {MAX_DEPTH}; flatten it")
        node = yaml.compose(data, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not text; save it as UTF-8") from None
    return Entry(path, node) if node else Entry(path, yaml.MappingNode("", []), 1)
