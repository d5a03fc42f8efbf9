"""Searches, while a job runs, for the best value of a knob."""

import random
from collections.abc import Iterator, Sequence
from math import ceil, exp, sqrt
from statistics import fmean

import numpy as np

MAX_CANDIDATES = 7
REFINEMENTS = 2


def spread_over(low: float, high: float, *, whole: bool) -> list[float]:
    """Values to try: in even ratios over a wide range, and in even steps over a narrow one."""
    wide = low > 0 and high >= 8 * low
    values = (np.geomspace if wide else np.linspace)(low, high, MAX_CANDIDATES)
    return sorted({round(value) if whole else float(f"{value:.3g}") for value in values.tolist()})


class Tuner:
    """Successive halving: each round gives every candidate a window, and the slower half drop out. Over a
    range, the winner then meets values between it and its neighbours."""

    def __init__(
        self, candidates: Sequence[float], chance: random.Random, *, refine: bool, whole: bool
    ) -> None:
        self.best: float | None = None
        self.lost_seconds = 0.0
        """Against running at the best value all along."""
        self._chance, self._refine, self._whole = chance, refine, whole
        self._rates: dict[float, list[float]] = {}
        self._windows: list[tuple[float, float]] = []
        self._steps = self._search(list(candidates))
        self.value = next(self._steps)
        """What to set now."""

    def report(self, log_rate: float, seconds: float) -> None:
        """Takes the window at `value`."""
        self._rates.setdefault(self.value, []).append(max(log_rate, -50))
        self._windows.append((log_rate, seconds))
        self.value = next(self._steps, self.value)

    def _search(self, candidates: list[float]) -> Iterator[float]:
        tried = set(candidates)
        for _ in range(1 + REFINEMENTS * self._refine):
            self._rates = {}
            while len(candidates) > 1 or not self._rates:
                # The last two meet twice, as they are the hardest to tell apart.
                for _ in range(1 + (len(candidates) == 2)):
                    yield from self._chance.sample(candidates, len(candidates))
                candidates.sort(key=lambda value: -fmean(self._rates[value]))
                candidates = candidates[: ceil(len(candidates) / 2)]
            if not (between := self._between(candidates[0], sorted(tried)) - tried):
                break
            tried |= between
            candidates += sorted(between)
        top = fmean(self._rates[candidates[0]])
        self.lost_seconds = sum(seconds * max(1 - exp(rate - top), 0) for rate, seconds in self._windows)
        self.best = candidates[0]
        yield self.best

    def _between(self, best: float, tried: list[float]) -> set[float]:
        at = tried.index(best)
        middles = (
            sqrt(best * x) if min(best, x) > 0 else (best + x) / 2 for x in tried[max(at - 1, 0) : at + 2]
        )
        return {round(x) if self._whole else float(f"{x:.3g}") for x in middles} if self._refine else set()
