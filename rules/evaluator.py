"""From what is seen of a job's tasks to the outputs that fire, and why. It reads no clock."""

from collections.abc import Callable, Collection
from math import isnan
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ..core.phases import PHASES
from ..core.records import Decision
from ..core.samples import Floats
from .engine import Engine, Inference
from .model import Output, RuleBase, narrowed
from .triggers import Trigger


class TaskSignals(Protocol):
    """Some tasks, over one stretch of time."""

    start: float
    end: float
    keys: list[str]

    def value(self, name: str) -> Floats | float:
        """One value for each task, or one for all. NaN where it is unknown."""
        ...


S = TypeVar("S", bound=TaskSignals)


class Evaluation(NamedTuple, Generic[S]):
    """What the rules were given over one stretch of time, and what they made of it."""

    signals: S
    inputs: Floats
    inference: Inference
    firing: dict[str, list[int]]
    """For each output that is on, the tasks that it is on for."""


def _hold_seconds(output: Output, signals: TaskSignals) -> float:
    """It shortens with the trust that the actuator helps in this phase."""
    if output.rehold_seconds is None or not output.actuator:
        return output.hold_seconds
    trust = np.fmax(signals.value(f"helped_{output.actuator}"), 0)
    return float(trust * output.rehold_seconds + (1 - trust) * output.hold_seconds)


def phase_of(signals: TaskSignals) -> tuple[str | None, float | None]:
    """With its probability."""
    phase, probability = (float(np.max(signals.value(name))) for name in ("phase", "phase_probability"))
    return (PHASES[int(phase)], round(min(probability, 1), 4)) if 0 < phase < len(PHASES) else (None, None)


class Evaluator:
    """A rule base, with the state of its outputs' triggers."""

    def __init__(self, base: RuleBase, scopes: Collection[str]) -> None:
        """It keeps only the outputs of these scopes."""
        own = [name for name, output in base.outputs.items() if output.scope in scopes]
        base = self.base = narrowed(base, own)
        self.engine = Engine(base)
        self.triggers = {name: Trigger(output) for name, output in base.outputs.items()}
        self._row = {name: i for i, name in enumerate(base.outputs)}
        self._off = np.array([output.off for output in base.outputs.values()])[:, None]

    def evaluate(self, signals: S) -> Evaluation[S]:
        inputs = np.empty((len(self.base.inputs), len(signals.keys)))
        for i, variable in enumerate(self.base.inputs.values()):
            inputs[i] = signals.value(variable.metric)
        inference = self.engine.infer(inputs)
        above_off = (inference.outputs >= self._off).sum(axis=1).tolist()
        firing = {}
        for name, trigger in self.triggers.items():
            row = self._row[name]
            if above_off[row] or trigger.since:
                trigger.hold_seconds = _hold_seconds(self.base.outputs[name], signals)
                if on := trigger.update(signals.start, signals.end, signals.keys, inference.outputs[row]):
                    firing[name] = on
        return Evaluation(signals, inputs, inference, firing)

    def strongest(self, evaluation: Evaluation[S], output: str) -> tuple[int, float]:
        """The task on which a firing output is highest, and its value there."""
        values = evaluation.inference.outputs[self._row[output]]
        task = min(evaluation.firing[output], key=lambda i: (-values[i], evaluation.signals.keys[i]))
        return task, float(values[task])

    def values(self, evaluation: Evaluation[S], output: str) -> Floats:
        """For each task; NaN where no rule gave it one."""
        return evaluation.inference.outputs[self._row[output]]

    def degree(self, evaluation: Evaluation[S], output: str) -> float:
        """How strongly the strongest rule behind a firing output holds."""
        task, _ = self.strongest(evaluation, output)
        return max(self._strengths(evaluation, output, task).values())

    def _strengths(self, evaluation: Evaluation[S], output: str, task: int) -> dict[str, float]:
        strengths = evaluation.inference.strengths[:, task].tolist()
        return {
            rule.text: round(strength, 4)
            for rule, strength in zip(self.base.rules, strengths, strict=True)
            if any(name == output for name, _ in rule.conclusions)
        }

    def explain(self, evaluation: Evaluation[S], output: str, task: int, key: str, at: float) -> Decision:
        memberships: dict[str, dict[str, float]] = {}
        degrees = evaluation.inference.memberships[:, task].tolist()
        for (name, term), degree in zip(self.engine.terms, degrees, strict=True):
            if not isnan(degree):
                memberships.setdefault(name, {})[term] = round(degree, 4)
        values = zip(self.base.inputs, evaluation.inputs[:, task].tolist(), strict=True)
        phase, probability = phase_of(evaluation.signals)
        return Decision(
            key=key,
            at=at,
            output=output,
            task=evaluation.signals.keys[task],
            value=round(float(self.values(evaluation, output)[task]), 4),
            inputs={name: None if isnan(value) else round(value, 4) for name, value in values},
            memberships=memberships,
            strengths=self._strengths(evaluation, output, task),
            phase=phase,
            phase_probability=probability,
        )


OnEvaluation = Callable[[float, Evaluator, Evaluation[Any]], None]
"""Is told each evaluation, with its time from the job's start."""
