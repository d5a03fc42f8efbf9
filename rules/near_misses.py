"""For each output, the moment at which it came closest to firing, and what held it back."""

from math import isnan
from typing import Any, NamedTuple

import numpy as np

from .evaluator import Evaluation, Evaluator
from .model import Clause, Join, Output, Rule, clauses

# A clause that holds less than this is in the way.
WEAK = 0.5


class Blocker(NamedTuple):
    """A clause that kept a rule from holding."""

    clause: Clause
    value: float | None
    degree: float


class Closest(NamedTuple):
    """The moment at which an output came nearest to firing."""

    at: float
    task: str
    value: float | None
    fired: bool
    on_seconds: float
    """The longest that it was on, which counts only once that reaches `hold_seconds`."""
    hold_seconds: float
    rule: Rule | None
    """The strongest that calls for it."""
    strength: float
    blockers: list[Blocker]
    against: Rule | None
    """The strongest that pulls it down, if any fired."""


def calls_for(rule: Rule, name: str, output: Output) -> bool:
    """Whether the rule draws the output to where it is on."""
    terms = (output.terms[term] for concluded, term in rule.conclusions if concluded == name)
    return any(term.peak >= output.on for term in terms)


class NearMisses:
    """Is told each of one evaluator's evaluations."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, base = evaluator, evaluator.base
        self._for = {
            name: [i for i, rule in enumerate(base.rules) if calls_for(rule, name, output)]
            for name, output in base.outputs.items()
        }
        self._row = {clause: i for i, clause in enumerate(evaluator.engine.clauses)}
        # Among moments at which its rules do not fire at all, the closest has most of their clauses true.
        self._shares = np.zeros((len(base.outputs), len(self._row)))
        for i, rules in enumerate(self._for.values()):
            asked = [self._row[clause] for j in rules for clause in clauses(base.rules[j].condition)]
            np.add.at(self._shares[i], asked, 1e-3 / max(len(asked), 1))
        self._low, self._high = (
            np.array([o.range for o in base.outputs.values()]).reshape(-1, 2).T[:, :, None]
        )
        self._scores = np.full(len(base.outputs), -1.0)
        self._best: dict[str, tuple[float, Evaluation[Any], int]] = {}
        self._longest: dict[str, tuple[float, float]] = {}
        self._fired: set[str] = set()

    def note(self, at: float, evaluation: Evaluation[Any]) -> None:
        levels = np.fmax((evaluation.inference.outputs - self._low) / (self._high - self._low), 0)
        scores, names = levels + self._shares @ evaluation.inference.degrees, list(self._for)
        best = scores.max(axis=1)
        for i in np.flatnonzero(best > self._scores + 1e-9).tolist():
            self._scores[i], self._best[names[i]] = best[i], (at, evaluation, int(scores[i].argmax()))
        self._fired.update(evaluation.firing)
        for name, trigger in self._evaluator.triggers.items():
            if trigger.since:
                on = round(evaluation.signals.end - min(trigger.since.values()), 3), trigger.hold_seconds
                self._longest[name] = max(on, self._longest.get(name, on))

    def closest(self) -> dict[str, Closest]:
        return {name: self._closest(name, *self._best[name]) for name in self._for if name in self._best}

    def _closest(self, name: str, at: float, evaluation: Evaluation[Any], task: int) -> Closest:
        base = self._evaluator.base
        degrees, strengths = (rows[:, task].tolist() for rows in evaluation.inference[1:3])
        values = dict(zip(base.inputs, evaluation.inputs[:, task].tolist(), strict=True))

        def blockers(condition: Clause | Join) -> list[Blocker]:
            if isinstance(condition, Clause):
                value, degree = values[condition.input], degrees[self._row[condition]]
                return [Blocker(condition, None if isnan(value) else value, degree)] if degree <= WEAK else []
            parts = [blockers(part) for part in condition.parts]
            return (
                [] if condition.operator == "or" and not all(parts) else [b for part in parts for b in part]
            )

        own = [i for i, rule in enumerate(base.rules) if any(out == name for out, _ in rule.conclusions)]
        best = max(
            self._for[name],
            key=lambda i: (strengths[i], -len(blockers(base.rules[i].condition))),
            default=None,
        )
        against = max(
            (i for i in own if i not in self._for[name] and strengths[i]),
            key=strengths.__getitem__,
            default=None,
        )
        value = float(evaluation.inference.outputs[list(self._for).index(name), task])
        return Closest(
            at, evaluation.signals.keys[task], None if isnan(value) else round(value, 4), name in self._fired,
            *self._longest.get(name, (0.0, base.outputs[name].hold_seconds)),
            None if best is None else base.rules[best], 0.0 if best is None else strengths[best],
            [] if best is None else blockers(base.rules[best].condition),
            None if against is None else base.rules[against],
        )  # fmt: skip
