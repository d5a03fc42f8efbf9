"""A rule base once it has been read and checked. Agents get it in this form, and never parse rules."""

from collections.abc import Collection
from string import Template
from typing import Literal

import msgspec

Shape = Literal["triangle", "trapezoid", "gaussian"]
HEDGE_POWERS = {"very": 2.0, "extremely": 3.0, "slightly": 0.5, "somewhat": 0.5}
START_PREFIXES = ("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "MKL_", "BLIS_")
"""The variables that a rule file may set: only those of threading libraries."""
TEXT_FIELDS = (
    "tasks",
    "sharers",
    "cpus",
    "idle_cpus",
    "given",
    "given_count",
    "binding",
    "share",
    "crowd",
    "cure",
)
"""What `finding` and `advice` may name after a '$', besides the inputs."""
RANK_TEXT_FIELDS = ("tasks", "nodes", "evidence", "difference")
"""The same, in scope 'ranks'."""
FILE_TEXT_FIELDS = ("files",)


class Term(msgspec.Struct, frozen=True):
    """A named fuzzy set of an input or an output."""

    shape: Shape
    points: tuple[float, ...]

    @property
    def peak(self) -> float:
        if self.shape == "gaussian":
            return self.points[0]
        return (self.points[1] + self.points[-2]) / 2


class Input(msgspec.Struct, kw_only=True):
    """A metric, as the rules see it."""

    range: tuple[float, float]
    terms: dict[str, Term]
    metric: str
    missing: float | None = None
    """Stands in where the metric has no value. Without it, no clause on this input holds there."""
    line: int = 0


class Output(msgspec.Struct, kw_only=True):
    """What the rules conclude: a finding, an action, or both."""

    range: tuple[float, float]
    terms: dict[str, Term]
    on: float
    off: float
    """It turns on at `on`, and stays on until it falls below `off`."""
    hold_seconds: float = 0.0
    rehold_seconds: float | None = None
    """The hold, once its actuator has been seen to help in this phase."""
    cooldown_seconds: float = 0.0
    scope: Literal["thread", "job", "ranks", "file"] = "thread"
    """The aggregator judges 'ranks', over all of a job's nodes."""
    finding: str | None = None
    advice: str = ""
    unless: tuple[str, ...] = ()
    """Findings that explain this one. If the run has any of them, this advice is withheld."""
    actuator: str | None = None
    renews: tuple[str, ...] = ()
    depth: str | None = None
    """The output whose value says how many reads ahead to prefetch."""
    line: int = 0


class Clause(msgspec.Struct, frozen=True, tag="is"):
    """`INPUT IS TERM`, with its hedges."""

    input: str
    term: str
    hedges: tuple[str, ...] = ()
    """As written; the one nearest the term applies first."""

    def __str__(self) -> str:
        return " ".join([self.input, "is", *self.hedges, self.term])


class Join(msgspec.Struct, frozen=True, tag="join"):
    """Conditions joined by AND or OR."""

    operator: Literal["and", "or"]
    parts: tuple["Clause | Join", ...]

    def __str__(self) -> str:
        return f" {self.operator} ".join(f"({p})" if isinstance(p, Join) else str(p) for p in self.parts)


class Rule(msgspec.Struct):
    """A condition, and the terms of outputs that it supports."""

    condition: Clause | Join
    conclusions: list[tuple[str, str]]
    """Pairs of an output and its term."""
    weight: float = 1.0
    text: str = ""
    line: int = 0


class StartSettings(msgspec.Struct):
    """What `run` starts the job with."""

    threads: int | None
    pinning: str
    environment: dict[str, str]


class RuleBase(msgspec.Struct):
    """A rule file, parsed and checked."""

    inputs: dict[str, Input]
    outputs: dict[str, Output]
    rules: list[Rule]
    conjunction: Literal["min", "product"] = "min"
    disjunction: Literal["max", "probor"] = "max"
    start: StartSettings | None = None


def narrowed(base: RuleBase, outputs: Collection[str]) -> RuleBase:
    """With only these outputs, their rules, and the inputs that those and their texts read."""
    kept = {name: output for name, output in base.outputs.items() if name in outputs}
    rules = [
        msgspec.structs.replace(rule, conclusions=conclusions)
        for rule in base.rules
        if (conclusions := [pair for pair in rule.conclusions if pair[0] in kept])
    ]
    texts = Template(" ".join(f"{output.finding or ''} {output.advice}" for output in kept.values()))
    read = {clause.input for rule in rules for clause in clauses(rule.condition)}.union(
        texts.get_identifiers()
    )
    inputs = {name: variable for name, variable in base.inputs.items() if name in read}
    return msgspec.structs.replace(base, inputs=inputs, outputs=kept, rules=rules)


def negated(condition: Clause | Join) -> Clause | Join:
    """By De Morgan's laws, which hold for both pairs of operators."""
    if isinstance(condition, Join):
        return Join("or" if condition.operator == "and" else "and", tuple(map(negated, condition.parts)))
    hedges = condition.hedges
    return Clause(condition.input, condition.term, hedges[1:] if hedges[:1] == ("not",) else ("not", *hedges))


def clauses(condition: Clause | Join) -> list[Clause]:
    if isinstance(condition, Clause):
        return [condition]
    return [clause for part in condition.parts for clause in clauses(part)]
