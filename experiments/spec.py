"""An experiment once its file has been read and checked. It is stored in this form."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Annotated, Literal

import msgspec

from ..actuators.start import PINNINGS
from ..core.errors import suggest

MAX_FACTORS = 16
MAX_LEVELS = 200
MAX_BLOCKS = 1000
BUILT_IN = ("build", "cpus")
"""The placeholders that are no factors."""
_SOME = msgspec.Meta(min_length=1)

Design = Literal["factorial", "fractional", "screening", "split-plot", "split-split-plot"]
Watch = Literal["apart", "timed", "never"]
Setting = dict[str, str]
"""Each factor's level, by its label."""
METHOD, TIME = "method", "time"
ENERGY = "energy_joules"
STEERING = {"off": ["--observe"], "on": ["--allow=threads"], "exact": ["--exact"]}
PLOTS = ("whole", "sub", "run")
_DESIGN_PLOTS = {"split-plot": ["whole", "run"], "split-split-plot": list(PLOTS)}
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|(?<!\$)\{([^\W\d]\w*)\}")


class Method(msgspec.Struct):
    """One way to solve the problem."""

    run: Annotated[list[str], _SOME]
    build: list[Annotated[list[str], _SOME]] = []
    environment: dict[str, str] = {}
    modules: list[str] = []
    unset: list[str] = []

    def placeholders(self) -> set[str]:
        texts = chain(self.run, *self.build, self.environment.values(), self.modules)
        return {name for text in texts for name in placeholders(text)}


class Factor(msgspec.Struct):
    """Something that the experiment varies."""

    levels: Annotated[dict[str, list[str]], msgspec.Meta(min_length=1, max_length=MAX_LEVELS)]
    """Each label with its arguments."""
    plot: Literal["whole", "sub", "run"] = "run"


class Response(msgspec.Struct):
    """Something that it measures."""

    pattern: str | None = None
    """Its one group is a figure in the output. Without it, the response is the time or a metric."""
    maximised: bool = False


class AnswerCheck(msgspec.Struct):
    """How a run's answer is checked."""

    command: list[str] = []
    pattern: str | None = None
    expected: str | None = None
    """What the pattern's group must be. Without it, runs of one problem must agree."""
    tolerance: float = 0.0


class PlannedTrial(msgspec.Struct):
    """One run of an adaptive design. Block 0 is a first run under watch, whose time is not compared."""

    block: Annotated[int, msgspec.Meta(ge=0, le=MAX_BLOCKS)]
    setting: Setting
    timeout_seconds: float | None = None


class Spec(msgspec.Struct, kw_only=True):
    """A whole experiment."""

    name: str
    problem: str
    methods: Annotated[dict[str, Method], _SOME]
    factors: Annotated[dict[str, Factor], msgspec.Meta(max_length=MAX_FACTORS + 1)]
    """From the whole plot's inwards. The method is one, if there are several."""
    given: list[str] = []
    """The factors that describe the problem, and are no choice."""
    design: Design | Literal["adaptive"] = "factorial"
    fraction: Annotated[int, msgspec.Meta(ge=1)] = 1
    blocks: Annotated[int, msgspec.Meta(ge=1, le=MAX_BLOCKS)] = 3
    seed: int = 1
    warmups: int = 1
    timeout_seconds: float | None = None
    responses: Annotated[dict[str, Response], _SOME]
    check: AnswerCheck | None = None
    files: list[str] = []
    slurm: list[str] = []
    watch: Watch | None = None
    """Whether sensors are read in a second run, in the timed one, or not at all. Left out, it is the first,
    unless there are no warm-ups: then the command must run no more often than it is timed."""
    trials: list[PlannedTrial] = []
    """Of an adaptive design, which `tune` adds to as it goes."""
    stdin: str | None = None
    outputs: list[str] = []
    """Files that each run must write. What is compared of them is kept with its logs."""

    def method(self, setting: Setting) -> Method:
        return self.methods[setting[METHOD]] if METHOD in setting else next(iter(self.methods.values()))

    def design_problem(self) -> str | None:
        varying = {name: factor for name, factor in self.factors.items() if len(factor.levels) > 1}
        plots = list(dict.fromkeys(factor.plot for factor in varying.values()))
        wanted = _DESIGN_PLOTS.get(self.design)
        for trial in self.trials:
            levels = trial.setting.items()
            if trial.setting.keys() != self.factors.keys() or any(
                level not in self.factors[name].levels for name, level in levels
            ):
                return f"{setting_words(trial.setting)} is no setting of its factors"
        if wanted and plots != wanted:
            marks = " and one with 'plot: sub'" if len(wanted) > 2 else ""
            return f"a {self.design} needs a varying factor with 'plot: whole'{marks}, and one with no plot"
        if not wanted and set(plots) - {"run"}:
            return "a factor has a 'plot', so the design must be split-plot or split-split-plot"
        if wanted and self.blocks < 2:
            return f"a {self.design} needs at least 2 blocks, or its whole plots have no replicates"
        if self.design == "fractional":
            if wide := [name for name, factor in varying.items() if len(factor.levels) != 2]:
                return f"a fractional design takes two levels of each factor, and {wide[0]} has more"
            if (
                self.fraction < 2
                or self.fraction.bit_count() != 1
                or 2 ** len(varying) // self.fraction <= len(varying)
            ):
                return (
                    f"with that 'fraction', {len(varying)} factors' main effects would be confounded;"
                    f" give a smaller one, such as 1/2, or more factors"
                )
        return None


def level_problem(name: str, levels: Collection[str], methods: Collection[str]) -> str | None:
    """Some factors have a meaning of their own."""
    allowed = {METHOD: methods, "pinning": PINNINGS, "steering": STEERING}.get(name)
    for level in levels:
        if allowed and level not in allowed:
            return f"'{level}' is no level of {name}; {suggest(level, allowed)}"
        if name in ("threads", "ranks") and not re.fullmatch(r"[1-9]\d{0,5}", level, re.ASCII):
            return f"each level of {name} is a whole number from 1 up, not '{level}'"
    return None


def placeholders(text: str) -> list[str]:
    return [name for _, name in _PLACEHOLDER.findall(text) if name]


def literal(text: str) -> str:
    """The template that gives this text."""
    return re.sub(r"\{\w+\}", lambda match: f"{{{match[0]}}}", text)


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
