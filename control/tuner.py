"""Searches, while a job runs, for the best value of a knob and the best team size of each region."""

import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import ceil, exp, sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np

MAX_CANDIDATES = 7
REFINEMENTS = 2
# A smaller team must be this much faster, and by this many standard errors.
TEAM_MARGIN = 0.05
TEAM_ERRORS = 3.0
MIN_CALLS = 10
ROUNDS = 2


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


class Timing(NamedTuple):
    """Of one region's calls."""

    calls: float = 0
    total: float = 0
    squares: float = 0

    def plus(self, other: "Timing", sign: int = 1) -> "Timing":
        return Timing(*(a + sign * b for a, b in zip(self, other, strict=True)))

    @property
    def mean(self) -> float:
        return self.total / self.calls

    def beats(self, other: "Timing") -> bool:
        if min(self.calls, other.calls) < MIN_CALLS:
            return False
        error = sqrt(sum(max(t.squares / t.calls - t.mean**2, 0) / t.calls for t in (self, other)))
        return other.mean - self.mean > max(TEAM_ERRORS * error, TEAM_MARGIN * other.mean)


class TeamSearch:
    """Halves every team together for as long as some region gets faster, and then tries teams of one.

    libgomp ends and starts threads whenever two sizes above one alternate. So each region ends with either
    one thread or a size that all the others share.
    """

    def __init__(self, most: int) -> None:
        self.best: dict[Hashable, int] | None = None
        self._timings: dict[int, dict[Hashable, Timing]] = {}
        self._steps = self._search(most)
        self.size = next(self._steps)
        """What to give every region now."""

    def report(self, window: Mapping[Hashable, Timing]) -> None:
        """Takes the calls of one window at `size`."""
        known = self._timings.setdefault(self.size, {})
        for region, timing in window.items():
            known[region] = known.get(region, Timing()).plus(timing)
        self.size = next(self._steps, self.size)

    def _faster(self, size: int, than: int) -> list[Hashable]:
        timings = self._timings.get(size, {})
        return [
            region
            for region, other in self._timings[than].items()
            if timings.get(region, Timing()).beats(other)
        ]

    def _seconds(self, size: int, weights: Mapping[Hashable, Timing]) -> float:
        timings, alone = self._timings[size], set(self._faster(1, size))
        chosen = {r: self._timings[1][r] if r in alone else timings.get(r, Timing()) for r in weights}
        return sum(w.calls * chosen[r].mean if chosen[r].calls else w.total for r, w in weights.items())

    def _search(self, most: int) -> Iterator[int]:
        sizes = [most]
        while sizes[-1] > 1:
            gaining = len(sizes) == 1 or self._faster(sizes[-1], sizes[-2])
            smaller = sizes[-1] // 2 if gaining else 1
            yield from [sizes[-1], smaller] * ROUNDS
            sizes.append(smaller)
        weights, common = self._timings[most], most
        for size in sizes[1:-1]:
            if self._faster(size, common) and self._seconds(size, weights) < self._seconds(common, weights):
                common = size
        alone = set(self._faster(1, common))
        self.best = {region: 1 if region in alone else common for region in weights}
        yield common
