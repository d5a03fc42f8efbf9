"""Searches, while a job runs, for the best team size of each of its regions."""

from collections.abc import Hashable, Iterator, Mapping
from math import sqrt
from typing import NamedTuple

# A smaller team must be this much faster, and by this many standard errors.
TEAM_MARGIN = 0.05
TEAM_ERRORS = 3.0
MIN_CALLS = 10
ROUNDS = 2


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
