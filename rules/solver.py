"""Searches for inputs under which some conditions hold, or fail, as strongly as asked.

Each input is tried at the corners of its terms and at points between them. `and` and `or` are taken as min
and max, which is exact for whether a rule fires at all.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.phases import PHASE_SIGNALS
from ..core.samples import Floats
from .engine import Memberships, corners, hedged
from .model import Clause, Input, Join, RuleBase

POINTS_BETWEEN_CORNERS = 8
MAX_STEPS = 20_000
MAX_TOTAL_STEPS = 2_000_000

Box = dict[str, NDArray[np.bool_]]
"""For each input that matters, which of its points will do."""


class Demand(NamedTuple):
    """A condition that must reach a level, or stay below it."""

    condition: Clause | Join
    level: float
    holds: bool = True
    """Whether its degree must reach the level, or stay under it."""


class TooHardError(Exception):
    """The search gave up."""


def _points(variable: Input) -> Floats:
    low, high = variable.range
    if variable.metric in PHASE_SIGNALS:
        return np.arange(np.ceil(low), min(high, low + 100) + 0.5)
    edges = sorted(
        {low, high, *(x for term in variable.terms.values() for x in corners(term) if low < x < high)}
    )
    between = (np.linspace(a, b, POINTS_BETWEEN_CORNERS, endpoint=False) for a, b in pairwise(edges))
    return np.concatenate([*between, [high]])


class Solver:
    """Finds values of the inputs that meet some demands."""

    def __init__(self, base: RuleBase) -> None:
        self.points = {name: _points(variable) for name, variable in base.inputs.items()}
        self._base, self._steps = base, 0
        self._degrees: dict[Clause, Floats] = {}

    def degrees(self, clause: Clause) -> Floats:
        """At each of its input's points."""
        if clause not in self._degrees:
            term = self._base.inputs[clause.input].terms[clause.term]
            self._degrees[clause] = hedged(
                Memberships([term])(self.points[clause.input][None])[0], clause.hedges
            )
        return self._degrees[clause]

    def find(self, demands: Sequence[Demand]) -> Box | None:
        """None if there are no such inputs. Raises TooHardError past the limits on the search."""
        limit = min(self._steps + MAX_STEPS, MAX_TOTAL_STEPS)
        # Each entry has what is narrowed so far, the demands to apply, and those that offer a choice.
        stack: list[tuple[Box, list[Demand], list[Demand]]] = [({}, list(demands), [])]
        while stack:
            box, pending, choices = stack.pop()
            while pending:
                self._steps += 1
                if self._steps > limit:
                    raise TooHardError
                condition, level, holds = demand = pending.pop()
                if isinstance(condition, Clause):
                    fits = ((self.degrees(condition) >= level) == holds) & box.get(condition.input, True)
                    if not fits.any():
                        break
                    box = box | {condition.input: fits}
                elif (condition.operator == "and") == holds:
                    pending += [Demand(part, level, holds) for part in condition.parts]
                else:
                    choices = [*choices, demand]
            else:
                if not choices:
                    return box
                condition, level, holds = choices[-1]
                parts = condition.parts if isinstance(condition, Join) else ()
                stack += [(box, [Demand(part, level, holds)], choices[:-1]) for part in reversed(parts)]
        return None

    def example(self, box: Box) -> dict[str, float]:
        """A point well inside it."""
        inside = {name: self.points[name][box[name]] for name in self.points if name in box}
        return {name: float(f"{points[len(points) // 2]:.4g}") for name, points in inside.items()}
