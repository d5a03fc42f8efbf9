"""Turns a view of a job into instructions, by the rules alone. It reads no clock and changes nothing."""

import random
from collections.abc import Collection, Sequence

import numpy as np

from ...actuators.placement import Move, Runner, smallest_repair
from ...rules import evaluator
from ...rules.model import RuleBase
from ...sensors.signals import Signals

Evaluation = evaluator.Evaluation[Signals]


def runners(view: Signals) -> list[Runner]:
    use, demand = (np.nan_to_num(view.column(name)).tolist() for name in ("cpu", "demand"))
    return list(map(Runner, view.cpus, view.masks, use, demand))


class Controller(evaluator.Evaluator):
    def __init__(self, base: RuleBase, seed: str) -> None:
        super().__init__(base, ("thread", "job"))
        self._random = random.Random(seed)

    def renewed(self, verdict: Evaluation, actuator: str) -> set[int]:
        """The threads for which an actuator's leases are still wanted."""
        outputs = self.base.outputs
        return {
            i
            for name, on in verdict.firing.items()
            if actuator in outputs[name].renews or actuator == outputs[name].actuator
            for i in on
        }

    def plan(
        self, verdict: Evaluation, precedence: Sequence[int], held: Collection[str]
    ) -> tuple[str, list[Move]] | None:
        """The output that calls for a repair, and its moves. Threads early in `precedence` move last, and
        those whose keys are `held` do not move."""
        view = verdict.view
        for name, on in verdict.firing.items():
            if self.base.outputs[name].actuator == "pin":
                trigger = self.triggers[name]
                ready = {i for i in on if view.keys[i] not in held and trigger.ready(view.end, view.keys[i])}
                movable = [i for i in precedence if i in ready]
                if movable and (moves := smallest_repair(view.topology, view.idle, runners(view), movable)):
                    return name, moves
        return None

    def acted(self, verdict: Evaluation, output: str, threads: Collection[int]) -> None:
        # Uneven cool-downs part two agents that chose the same CPU at the same moment.
        keys = [verdict.view.keys[i] for i in threads]
        self.triggers[output].cool(verdict.view.end, keys, self._random.uniform(1, 1.5))
