"""Mamdani inference, vectorised over tasks: min implication, max aggregation, and the centroid."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from math import ceil, nan
from typing import NamedTuple

import numpy as np

from ..core.samples import Floats
from .model import HEDGE_POWERS, Clause, Join, Output, RuleBase, Term, clauses

# The centroid is a midpoint sum whose cells never straddle a corner of a term. Within each stretch
# between corners there are at least this many cells, and about CELLS over the whole range.
CELLS = 128
MIN_CELLS_PER_STRETCH = 16
# Tasks per block: its work arrays stay in the cache.
BLOCK = 128
# A rule weaker than this has not fired. Without a floor, a gaussian's tail would fire everywhere.
MIN_STRENGTH = 1e-6

_OPERATORS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "min": np.minimum,
    "max": np.maximum,
    "product": np.multiply,
    "probor": lambda a, b: a + b - a * b,
}


class Memberships:
    """Evaluates many terms at once, each on its own row of values."""

    def __init__(self, terms: Sequence[Term]) -> None:
        edges = np.array([corners(term) for term in terms], float).reshape(-1, 4)
        self._a, self._b, self._c, self._d = edges.T[:, :, None]
        # An upright edge has no slope: the membership is 0 right up to it.
        self._rise = np.where(self._b > self._a, self._b - self._a, np.inf)
        self._fall = np.where(self._d > self._c, self._d - self._c, np.inf)
        self._gaussians = [(i, *term.points) for i, term in enumerate(terms) if term.shape == "gaussian"]

    def __call__(self, x: Floats) -> Floats:
        rising = np.where(x >= self._b, 1.0, (x - self._a) / self._rise)
        falling = np.where(x <= self._c, 1.0, (self._d - x) / self._fall)
        degrees = np.maximum(np.minimum(rising, falling), 0.0)
        for i, mean, sd in self._gaussians:
            degrees[i] = np.exp(-0.5 * np.minimum(np.abs(x[i] - mean) / sd, 40) ** 2)
        return degrees


def corners(term: Term) -> tuple[float, ...]:
    if term.shape == "gaussian":
        mean, sd = term.points
        return mean - 5.5 * sd, mean - 2 * sd, mean + 2 * sd, mean + 5.5 * sd
    return term.points if term.shape == "trapezoid" else (*term.points[:2], *term.points[1:])


def hedged(degrees: Floats, hedges: Sequence[str]) -> Floats:
    for hedge in reversed(hedges):
        degrees = 1 - degrees if hedge == "not" else degrees ** HEDGE_POWERS[hedge]
    return degrees


class _Centroid:
    """Turns the strengths of one output's terms into its value."""

    def __init__(self, name: str, output: Output, base: RuleBase) -> None:
        low, high = output.range
        terms = list(output.terms.values())
        knots = sorted({low, high, *(x for term in terms for x in corners(term) if low < x < high)})
        stretches = [
            np.linspace(
                a, b, max(MIN_CELLS_PER_STRETCH, ceil(CELLS * (b - a) / (high - low))), endpoint=False
            )
            for a, b in pairwise(knots)
        ]
        edges = np.concatenate([*stretches, [high]])
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / (high - low)
        shapes = Memberships(terms)(np.tile(middles, (len(terms), 1)))
        self._weights = np.stack([widths, widths * middles])
        self._terms: list[tuple[list[int], slice, Floats]] = []
        """For each term that a rule concludes: those rules, the cells that it covers, and its shape there."""
        for term, shape in zip(output.terms, shapes, strict=True):
            rules = [i for i, rule in enumerate(base.rules) if (name, term) in rule.conclusions]
            if rules and (covered := np.flatnonzero(shape)).size:
                cells = slice(covered[0], covered[-1] + 1)
                self._terms.append((rules, cells, shape[cells, None]))
        self._rules = np.array([i for rules, _, _ in self._terms for i in rules], int)
        self._last_key: object = None

    def __call__(self, strengths: Floats) -> Floats:
        # When one output stirs, the others mostly have the very strengths that they had last time.
        if (key := (strengths.shape, strengths[self._rules].tobytes())) != self._last_key:
            blocks = range(0, max(strengths.shape[1], 1), BLOCK)
            self._last = np.concatenate([self._of(strengths[:, start : start + BLOCK]) for start in blocks])
            self._last_key = key
        return self._last

    def _of(self, strengths: Floats) -> Floats:
        union = np.zeros((self._weights.shape[1], strengths.shape[1]))
        for rules, cells, shape in self._terms:
            height = reduce(np.maximum, (strengths[i] for i in rules))
            np.maximum(union[cells], np.minimum(shape, height), out=union[cells])
        area, moment = self._weights @ union
        return moment / np.where(area > 0, area, nan)


class Inference(NamedTuple):
    """Each has a column for each task."""

    memberships: Floats
    """A row for each of `Engine.terms`."""
    degrees: Floats
    """A row for each of `Engine.clauses`."""
    strengths: Floats
    """A row for each rule."""
    outputs: Floats
    """A row for each output; NaN where no rule fired."""


class Engine:
    """Mamdani inference for one rule base, over many tasks at once."""

    def __init__(self, base: RuleBase) -> None:
        self.base = base
        inputs = base.inputs
        self.terms = [(name, term) for name, variable in inputs.items() for term in variable.terms]
        self._memberships = Memberships([inputs[name].terms[term] for name, term in self.terms])
        position = {name: i for i, name in enumerate(inputs)}
        self._input_of_term = np.array([position[name] for name, _ in self.terms], int)
        self._low, self._high = np.array([v.range for v in inputs.values()]).reshape(-1, 2).T[:, :, None]
        self._missing = np.array([nan if v.missing is None else v.missing for v in inputs.values()])[:, None]

        used = dict.fromkeys(clause for rule in base.rules for clause in clauses(rule.condition))
        self.clauses = list(used)
        clause_row = {clause: i for i, clause in enumerate(used)}
        term_row = {pair: i for i, pair in enumerate(self.terms)}
        self._term_of_clause = np.array([term_row[clause.input, clause.term] for clause in used], int)
        self._hedged = {
            hedges: np.array([i for clause, i in clause_row.items() if clause.hedges == hedges])
            for hedges in {clause.hedges for clause in used if clause.hedges}
        }
        self._conditions = [self._compile(rule.condition, clause_row) for rule in base.rules]
        self._weights = np.array([[rule.weight] for rule in base.rules])
        self._centroids = [_Centroid(name, output, base) for name, output in base.outputs.items()]
        self._last: tuple[Floats, Floats, Floats] | None = None

    def _compile(self, condition: Clause | Join, row: dict[Clause, int]) -> Callable[[list[Floats]], Floats]:
        if isinstance(condition, Clause):
            index = row[condition]
            return lambda degrees: degrees[index]
        operator = _OPERATORS[self.base.conjunction if condition.operator == "and" else self.base.disjunction]
        parts = [self._compile(part, row) for part in condition.parts]
        return lambda degrees: reduce(operator, [part(degrees) for part in parts])

    def infer(self, inputs: Floats) -> Inference:
        """`inputs` has a row for each input and a column for each task. Values are clipped to their range."""
        if not self._conditions:
            nothing = np.empty((0, inputs.shape[1]))
            return Inference(nothing, nothing, nothing, np.full((len(self._centroids), inputs.shape[1]), nan))
        x = np.minimum(np.maximum(np.where(np.isnan(inputs), self._missing, inputs), self._low), self._high)
        memberships = self._memberships(x[self._input_of_term])
        degrees = memberships[self._term_of_clause]
        for hedges, rows in self._hedged.items():
            degrees[rows] = hedged(degrees[rows], hedges)
        # Of an unknown value, neither "is high" nor "is not high" holds.
        degrees = np.fmax(degrees, 0.0)
        # In a steady job, every clause mostly holds wholly or not at all, just as it did last time.
        if self._last is None or not np.array_equal(degrees, self._last[0]):
            known = list(degrees)
            strengths = np.array([condition(known) for condition in self._conditions]) * self._weights
            strengths[strengths < MIN_STRENGTH] = 0
            self._last = degrees, strengths, self._defuzzify(strengths)
        return Inference(memberships, *self._last)

    def _defuzzify(self, strengths: Floats) -> Floats:
        # Neighbouring threads mostly fire the same rules as strongly, so do each such stretch once.
        differs = np.ones(strengths.shape[1], bool)
        differs[1:] = (strengths[:, 1:] != strengths[:, :-1]).any(axis=0)
        distinct = strengths[:, differs]
        return np.array([centroid(distinct) for centroid in self._centroids])[:, differs.cumsum() - 1]
