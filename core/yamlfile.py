"""YAML read with its line numbers kept, so that errors can point at them.

Scalars stay text until a reader asks for a type, so a term may be called `no` or `off`.
"""

import math
import re
from collections.abc import Collection
from pathlib import Path

import yaml

from .errors import UserError, suggest
from .settings import MAX_FILE_BYTES, read_small_file

MAX_DEPTH = 32
MAX_EXPANDED = 2 * MAX_FILE_BYTES
"""Characters and values, with each alias written out."""
# Not 1,234, which may be a thousand.
_DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d+,\d+")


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

    @property
    def _is_empty(self) -> bool:
        return self._node.value == "" or self._node.tag == "tag:yaml.org,2002:null"

    def error(self, message: str) -> UserError:
        return UserError(f"{self._path}, line {self.line}: {message}")

    def mapping(
        self, what: str, allowed: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, "Entry"]:
        """With `allowed`, the keys are keywords, and their letter case does not matter."""
        if not self._is_empty and not self.is_mapping:
            raise self.error(f"{what} must be written as 'name: value' pairs")
        entries: dict[str, Entry] = {}
        for key_node, value_node in self._node.value if self.is_mapping else ():
            key = Entry(self._path, key_node)
            if value_node.value == "" and re.fullmatch(r"\d+ ?%?", key.text("a name")):  # as in {a: 0,5}
                raise key.error(f"'{key_node.value}' is a name with no value; write decimals with a point")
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
        if self.is_list:
            return [entry.text("each item of a list") for entry in self.sequence("")]
        if not self.is_mapping:
            return {} if self._is_empty else self._node.value
        if depth == 0:
            raise self.error("this nests deeper than any setting does; check its indentation")
        entries: dict[str, Entry] = {}
        for name, entry in self.mapping("a section").items():
            if (first := entries.setdefault(name.lower(), entry)) is not entry:
                raise entry.error(f"'{name}' is already on line {first.line}; keep one of them")
        return {name: entry.plain(depth - 1) for name, entry in entries.items() if not entry._is_empty}

    def sequence(self, what: str) -> list["Entry"]:
        if not self.is_list:
            raise self.error(
                f"{what} must be a list; write it like [a, b], or start each item's line with '- '"
            )
        return [Entry(self._path, node) for node in self._node.value]

    def several(self) -> list["Entry"]:
        """A list, or a single value as a list of one."""
        return self.sequence("") if self.is_list else [self]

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
            value = float(with_point(self.text(what)))
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise self.error(f"{what} must be a number such as 0.5, not '{self._node.value}'")
        if not low <= value <= high:
            raise self.error(f"{what} must be from {low:g} to {high:g}, not {value:g}")
        return value


def with_point(text: str) -> str:
    """A number as Python spells it. Other text stays as it is."""
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def _measure(path: Path, data: bytes) -> None:
    """Before composing, which recurses in C. And readers follow aliases, which can multiply a file's size."""
    size, opened, anchored = 0, list[tuple[str | None, float]](), dict[str | None, float]()
    for event in yaml.parse(data, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = len(event.value) + 1
            size += len(event.value) + 1
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            anchored[event.anchor], size = math.inf, size + 1  # if it holds itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchored[anchor] = size - start
        if len(opened) > MAX_DEPTH:
            raise UserError(f"{path} nests deeper than the limit of {MAX_DEPTH}; flatten it")
        if size > MAX_EXPANDED:
            raise UserError(f"{path} is past the limit of 2 MiB once its aliases are written out; use fewer")


def _remedy(data: bytes, line: int) -> str:
    """The parser may notice a mistake only on the next line."""
    near = b"\n".join(data.splitlines()[max(line - 2, 0) : line])
    for sign, remedy in (
        ("\xa0", "replace the no-break spaces there with plain ones"),
        ("\t", "indent with spaces, and no tabs"),
        ("```", "remove the line of backticks"),
    ):
        if sign.encode() in near:
            return remedy
    return "check the indentation and brackets there, and put text with signs in quotes"


def read_yaml(path: Path) -> Entry:
    data = read_small_file(path)
    try:
        _measure(path, data)
        node = yaml.compose(data, yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{path}, line {line}: not valid YAML: {error.problem}; {_remedy(data, line)}"
        ) from None
    except (yaml.YAMLError, UnicodeDecodeError):
        raise UserError(f"{path} is not text; save it as UTF-8") from None
    return Entry(path, node) if node else Entry(path, yaml.MappingNode("", []), 1)
