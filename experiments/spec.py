"""An experiment once its file has been read and checked. It is stored in this form."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

Design = Literal["factorial", "fractional", "screening", "split-plot", "split-split-plot"]
Setting = dict[str, str]
"""Each factor's level, by its label."""
METHOD, TIME = "method", "time"
STEERING = {"off": ["--observe"], "on": [], "exact": ["--exact"]}
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|(?<!\$)\{([^\W\d]\w*)\}")


class Method(msgspec.Struct):
    run: list[str]
    build: list[list[str]] = []
    environment: dict[str, str] = {}
    modules: list[str] = []


class Factor(msgspec.Struct):
    levels: dict[str, list[str]]
    """Each label with its arguments."""
    plot: Literal["whole", "sub", "run"] = "run"


class Response(msgspec.Struct):
    pattern: str | None = None
    """Its one group is a figure in the output. Without it, the response is the time or a metric."""
    maximised: bool = False


class Check(msgspec.Struct):
    command: list[str] = []
    pattern: str | None = None
    expected: str | None = None
    """What the pattern's group must be. Without it, runs of one problem must agree."""
    tolerance: float = 0.0


class Spec(msgspec.Struct, kw_only=True):
    name: str
    problem: str
    methods: dict[str, Method]
    factors: dict[str, Factor]
    """From the whole plot's inwards. The method is one, if there are several."""
    given: list[str] = []
    """The factors that describe the problem, and are no choice."""
    design: Design = "factorial"
    fraction: int = 1
    blocks: int = 3
    seed: int = 1
    warmups: int = 1
    timeout_seconds: float | None = None
    responses: dict[str, Response]
    check: Check | None = None
    files: list[str] = []
    slurm: list[str] = []

    def method(self, setting: Setting) -> Method:
        return self.methods[setting[METHOD]] if METHOD in setting else next(iter(self.methods.values()))


def placeholders(text: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(text) if name]


def filled(text: str, values: Mapping[str, Sequence[str]]) -> str:
    return _PLACEHOLDER.sub(lambda match: f"{{{match[1]}}}" if match[1] else " ".join(values[match[2]]), text)


def arguments(command: Sequence[str], values: Mapping[str, Sequence[str]]) -> list[str]:
    """A value is never split, nor seen by a shell. Only a level that is a list gives several arguments."""
    found: list[str] = []
    for word in command:
        whole = _PLACEHOLDER.fullmatch(word)
        found += values[whole[2]] if whole and whole[2] else [filled(word, values)]
    return found


def setting_words(setting: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={level}" for name, level in setting.items()) or "the one setting"
