"""Turns a view of a job into instructions, by the rules alone. It reads no clock and changes nothing."""

import random
from collections.abc import Collection, Sequence
from math import isnan
from typing import NamedTuple

import numpy as np

from ...actuators.placement import Move, smallest_repair
from ...core.records import Decision
from ...core.samples import Floats
from ...rules.engine import Engine, Inference
from ...rules.model import RuleBase
from ...rules.triggers import Trigger
from .view import View


class Verdict(NamedTuple):
    view: View
    inputs: Floats
    inference: Inference
    firing: dict[str, list[int]]
    """For each output that is on, the threads that it is on for."""


class Controller:
    def __init__(self, base: RuleBase, seed: str) -> None:
        self.base = base
        self._engine = Engine(base)
        self.triggers = {name: Trigger(output) for name, output in base.outputs.items()}
        self._row = {name: i for i, name in enumerate(base.outputs)}
        self._off = np.array([[output.off] for output in base.outputs.values()])
        self._random = random.Random(seed)

    def judge(self, view: View) -> Verdict:
        inputs = np.empty((len(self.base.inputs), len(view.keys)))
        for i, variable in enumerate(self.base.inputs.values()):
            inputs[i] = view.value(variable.metric)
        inference = self._engine.infer(inputs)
        stirring = (inference.outputs >= self._off).sum(axis=1).tolist()
        firing = {}
        for (name, trigger), values, stirs in zip(
            self.triggers.items(), inference.outputs, stirring, strict=True
        ):
            if (stirs or trigger.since) and (on := trigger.update(view.start, view.end, view.keys, values)):
                firing[name] = on
        return Verdict(view, inputs, inference, firing)

    def renewed(self, verdict: Verdict, actuator: str) -> set[int]:
        """The threads for which an actuator's leases are still wanted."""
        outputs = self.base.outputs
        return {
            i
            for name, on in verdict.firing.items()
            if actuator in outputs[name].renews or actuator == outputs[name].actuator
            for i in on
        }

    def hurry(self, helped: Collection[str]) -> None:
        """Shortens the holds of the actuators that have been seen to help."""
        for name, output in self.base.outputs.items():
            if output.rehold_seconds is not None:
                quick = output.actuator in helped
                self.triggers[name].hold_seconds = output.rehold_seconds if quick else output.hold_seconds

    def plan(
        self, verdict: Verdict, precedence: Sequence[int], held: Collection[str]
    ) -> tuple[str, list[Move]] | None:
        """The output that calls for a repair, and its moves. Threads early in `precedence` move last, and
        those whose keys are `held` do not move."""
        view = verdict.view
        for name, on in verdict.firing.items():
            if self.base.outputs[name].actuator == "pin":
                trigger = self.triggers[name]
                ready = {i for i in on if view.keys[i] not in held and trigger.rested(view.end, view.keys[i])}
                movable = [i for i in precedence if i in ready]
                if movable and (moves := smallest_repair(view.topology, view.idle, view.runners(), movable)):
                    return name, moves
        return None

    def acted(self, verdict: Verdict, output: str, threads: Collection[int]) -> None:
        # Uneven cool-downs part two agents that chose the same CPU at the same moment.
        keys = [verdict.view.keys[i] for i in threads]
        self.triggers[output].cool(verdict.view.end, keys, self._random.uniform(1, 1.5))

    def strongest(self, verdict: Verdict, output: str) -> tuple[int, float]:
        """The thread on which a firing output is highest, and its value there."""
        values = verdict.inference.outputs[self._row[output]]
        thread = max(verdict.firing[output], key=values.__getitem__)
        return thread, float(values[thread])

    def degree(self, verdict: Verdict, output: str) -> float:
        """How strongly the strongest rule behind a firing output holds."""
        thread, _ = self.strongest(verdict, output)
        return max(self._strengths(verdict, output, thread).values())

    def _strengths(self, verdict: Verdict, output: str, thread: int) -> dict[str, float]:
        return {
            rule.text: round(strength, 4)
            for rule, strength in zip(
                self.base.rules, verdict.inference.strengths[:, thread].tolist(), strict=True
            )
            if any(name == output for name, _ in rule.conclusions)
        }

    def explain(self, verdict: Verdict, output: str, thread: int, key: str, at: float) -> Decision:
        memberships: dict[str, dict[str, float]] = {}
        degrees = verdict.inference.memberships[:, thread].tolist()
        for (name, term), degree in zip(self._engine.terms, degrees, strict=True):
            if not isnan(degree):
                memberships.setdefault(name, {})[term] = round(degree, 4)
        values = zip(self.base.inputs, verdict.inputs[:, thread].tolist(), strict=True)
        return Decision(
            key=key,
            at=at,
            output=output,
            task=verdict.view.keys[thread],
            value=round(float(verdict.inference.outputs[self._row[output], thread]), 4),
            inputs={name: None if isnan(value) else round(value, 4) for name, value in values},
            memberships=memberships,
            strengths=self._strengths(verdict, output, thread),
        )
