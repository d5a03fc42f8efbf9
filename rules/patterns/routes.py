"""Predicts the next blocks of a route that repeats, with a hidden Markov model.

A state is a place on the route. It emits its block, and a block that is visited in several contexts has a
state
for each, which is what makes them hidden. There are tens of thousands, each with one or two successors, so
the
transitions are counted and kept sparse. hmmlearn's dense matrix would not fit in memory.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...core.records import RouteModel

Steps = NDArray[np.uint64]
"""As probe/src/page.h has them, with no file."""
BLOCK_MASK = np.uint64(2**40 - 1)
# A context is this many earlier blocks.
ORDER = 6
# The chance that a read is off the route, and also that the program moves to another part of it.
SURPRISE = 0.02
# The filter follows this many states, and does not start from a block that has more contexts.
BEAM = 32


def train(routes: Sequence[Steps]) -> RouteModel:
    steps = np.concatenate(routes)
    blocks, contexts = steps & BLOCK_MASK, np.zeros(len(steps), np.uint64)
    for lag in range(1, ORDER + 1):
        earlier = np.concatenate([np.r_[np.zeros(lag, np.uint64), route][: len(route)] for route in routes])
        contexts = (contexts ^ earlier & BLOCK_MASK) * np.uint64(0x9E3779B97F4A7C15)
    _, first, states = np.unique(blocks << np.uint64(24) | contexts >> np.uint64(40), True, True)
    within = np.ones(len(steps) - 1, bool)
    within[np.cumsum([len(route) for route in routes])[:-1] - 1] = False
    moves, counts = np.unique((states[:-1] * len(first) + states[1:])[within], return_counts=True)
    sources, targets = np.divmod(moves, len(first))
    order = np.lexsort((-counts, sources))
    return RouteModel(
        steps[first].astype("<u8").tobytes(),
        np.searchsorted(sources, np.arange(len(first) + 1)).astype("<u4").tobytes(),
        targets[order].astype("<u4").tobytes(),
        (counts / np.bincount(sources, counts)[sources])[order].astype("<f4").tobytes(),
    )


class Predictor:
    """Says which parts of a file come next, from a route through it."""

    def __init__(self, model: RouteModel) -> None:
        self._steps = np.frombuffer(model.steps, "<u8")
        self._blocks = self._steps & BLOCK_MASK
        self._starts: list[int] = np.frombuffer(model.starts, "<u4").tolist()
        self._targets: list[int] = np.frombuffer(model.targets, "<u4").tolist()
        self._chances = np.frombuffer(model.chances, "<f4")

    def locate(self, recent: Steps) -> tuple[int | None, float]:
        """A forward filter. Gives the likeliest state, and the mean chance that it gave each step
        beforehand."""
        belief: dict[int, float] = {}
        blocks, surprise, foreseen = recent & BLOCK_MASK, SURPRISE / len(self._steps), 0.0
        lows, highs = (np.searchsorted(self._blocks, blocks, side).tolist() for side in ("left", "right"))
        for low, high in zip(lows, highs, strict=True):
            weights = defaultdict(
                float, dict.fromkeys(range(low, high) if high - low <= BEAM else (), surprise)
            )
            for state, weight in belief.items():
                weights[state] += weight * surprise
                for move in range(self._starts[state], self._starts[state + 1])[:BEAM]:
                    if low <= (target := self._targets[move]) < high:
                        weights[target] += (chance := weight * float(self._chances[move]))
                        foreseen += chance
            kept = sorted(weights, key=weights.__getitem__, reverse=True)[:BEAM]
            total = sum(weights[state] for state in kept)
            belief = {state: weights[state] / total for state in kept}
        return next(iter(belief), None), foreseen / max(len(recent) - 1, 1)

    def forecast(self, state: int, most: int) -> Steps:
        """The state's own step, and then the likeliest that follow."""
        states, starts, targets = [state], self._starts, self._targets
        while len(states) < most and starts[state] < starts[state + 1]:
            states.append(state := targets[starts[state]])
        return self._steps[states]
