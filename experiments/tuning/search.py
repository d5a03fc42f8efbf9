"""Which candidates to run next, and whether the best of them wins. It reads no clock and starts nothing.

Each change is screened once. Those that findings point to go first, and one that clearly helps is kept under
all that follow, since a large fault hides small gains. The promising changes are then combined and raced.
None of those runs counts as proof: the finalist is timed afresh beside the baseline, in a number of pairs
that is fixed beforehand, so one test is made however many candidates there were.

The same outcomes always give the same rounds, which is how an interrupted search resumes.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .changes import StartChange

Candidate = tuple[str, ...]
"""The names of its changes. The baseline has none."""

USUAL_PAIRS = 4
FEWEST_PAIRS = 2
MOST_PAIRS = 6
RACED = 4
MOST_URGENT = 4
# Under Slurm, this many share a node with the candidate that they are compared with.
SPREAD_GROUP = 4
# A smaller gain is not worth a setting.
LEAST_GAIN = 1.02
CLEAR_GAIN = 1.25
# This is easy to prove, and the baseline's runs are then the costly ones.
LARGE_GAIN = 3.0
# A run has lost once it has taken this many times its rival's slowest run, and a little more.
CUT_OFF = 1.3
CUT_OFF_SECONDS = 0.2
# A slower run may still take less energy.
ENERGY_CUT_OFF = 2.5
# A run of the final pairs is stopped only as hung.
HUNG = 5.0
HUNG_SECONDS = 5.0


class Planned(NamedTuple):
    """One run to make."""

    candidate: Candidate
    block: int
    limit_seconds: float


class Outcome(NamedTuple):
    """What one run gave."""

    seconds: float | None
    """None if it failed, gave another answer or was cut off."""
    cost_seconds: float
    joules: float | None = None
    """Given when energy is the goal. It then ranks the candidates, and times only plan the rounds."""

    @property
    def score(self) -> float | None:
        return self.joules if self.seconds and self.joules else self.seconds


class SearchBudget(NamedTuple):
    """What a search may still spend."""

    runs: int
    seconds: float = math.inf


class Speedup(NamedTuple):
    """The baseline's time or energy over the finalist's, with its 95% interval."""

    value: float
    low: float
    high: float
    pairs: int

    @property
    def clear(self) -> bool:
        return self.low > 1 and self.value >= LEAST_GAIN


class Conclusion(NamedTuple):
    """How a search ended."""

    finalist: Candidate
    speedup: Speedup | None
    """None if no candidate was worth the final pairs, or if one of those failed."""
    gains: dict[str, float]
    """Of each change of the finalist, as far as the search's few runs show."""
    untried: list[str]

    @property
    def winner(self) -> Candidate:
        return self.finalist if self.speedup and self.speedup.clear else ()


def paired_speedup(baseline: Sequence[float], other: Sequence[float]) -> Speedup:
    """Student's interval on the logarithms of the pairs' ratios."""
    logs = [math.log(slow / fast) for slow, fast in zip(baseline, other, strict=True)]
    mean, half = fmean(logs), float(stdtrit(len(logs) - 1, 0.975)) * stdev(logs) / len(logs) ** 0.5
    return Speedup(math.exp(mean), math.exp(mean - half), math.exp(mean + half), len(logs))


class Search:
    """One search, over changes that are listed with the likeliest first."""

    def __init__(
        self, changes: Sequence[StartChange], baseline: Sequence[Outcome], budget: SearchBudget,
        measure: Callable[[list[Planned]], list[Outcome]], *, seed: int = 1, spread: bool = False,
    ) -> None:  # fmt: skip
        """The `baseline` runs are block 1. With `spread`, a round's blocks may run on different hosts."""
        self._changes = {change.name: change for change in changes}
        self._measure = measure
        self._scores: list[tuple[Candidate, int, float]] = []
        self._seconds: dict[Candidate, list[float]] = {}
        for outcome in baseline:
            self._note((), 1, outcome)
        self._tolerance = CUT_OFF if baseline[0].joules is None else ENERGY_CUT_OFF
        self._chance = random.Random(seed)
        self._spread = spread
        self._runs_left = budget.runs
        self._seconds_left = budget.seconds
        self._most_pairs = max(MOST_PAIRS, budget.runs // 4)
        # Proof gets at least the fewest pairs, and otherwise no more than half of the budget.
        affordable = min(budget.runs / 4, budget.seconds / (4 * fmean(self._seconds[()])))
        self._reserved_pairs = max(FEWEST_PAIRS, int(min(max(USUAL_PAIRS, budget.runs // 6), affordable)))
        self._block = 1
        self._overhead_seconds = 0.0
        self._lost: set[Candidate] = set()
        self._screened: dict[str, tuple[Candidate, Candidate]] = {}
        """For each change, the candidate without it and the one with it."""

    def run(self) -> Conclusion:
        urgent = [name for name, change in self._changes.items() if change.urgent][:MOST_URGENT]
        self._screen(urgent, ())
        leader = self._ranked()[0]
        base = leader if self._gain((), leader) >= CLEAR_GAIN else ()
        self._screen([name for name in self._changes if name not in self._screened], base)
        self._race(base)
        finalist = self._ranked()[0]
        return Conclusion(
            finalist,
            self._confirm(finalist) if finalist else None,
            self._gains(finalist),
            [name for name in self._changes if name not in self._screened],
        )

    def _note(self, candidate: Candidate, block: int, outcome: Outcome) -> None:
        if outcome.seconds and outcome.score:
            self._scores.append((candidate, block, outcome.score))
            self._seconds.setdefault(candidate, []).append(outcome.seconds)

    def _with(self, base: Candidate, name: str) -> Candidate:
        """The change replaces those that it cannot go with."""
        kept = {other for other in base if not self._changes[other].excludes(self._changes[name])}
        return tuple(other for other in self._changes if other in kept or other == name)

    def _estimates(self) -> dict[Candidate, float]:
        """Each candidate's score, freed of the blocks' drift. That is taken to be as large as a run's noise,
        which also settles a block that shares no candidate with the others."""
        candidates = list(dict.fromkeys(candidate for candidate, _, _ in self._scores))
        blocks = sorted({block for _, block, _ in self._scores})
        rows = [
            [own == candidate for own in candidates] + [own == block for own in blocks]
            for candidate, block, _ in self._scores
        ]
        prior = np.eye(len(blocks), len(candidates) + len(blocks), len(candidates))
        logs = [math.log(score) for _, _, score in self._scores] + [0.0] * len(blocks)
        fitted = np.linalg.lstsq(np.vstack([rows, prior]), logs, rcond=None)[0]
        # Rounded, so that another host's arithmetic replays the same search.
        return {own: math.exp(round(value, 9)) for own, value in zip(candidates, fitted, strict=False)}

    def _ranked(self) -> list[Candidate]:
        """Best first. Each change must earn its place."""
        estimates = self._estimates()
        standing = [candidate for candidate in estimates if candidate not in self._lost]
        return sorted(standing, key=lambda candidate: estimates[candidate] * LEAST_GAIN ** len(candidate))

    def _gain(self, without: Candidate, candidate: Candidate) -> float:
        estimates = self._estimates()
        return 0.0 if candidate in self._lost else estimates[without] / estimates[candidate]

    def _gains(self, finalist: Candidate) -> dict[str, float]:
        estimates, gains = self._estimates(), {}
        for name in finalist:
            without = tuple(other for other in finalist if other != name)
            slow, fast = (without, finalist) if without in estimates else self._screened[name]
            gains[name] = estimates[slow] / estimates[fast]
        return dict(sorted(gains.items(), key=lambda pair: -pair[1]))

    def _slowest(self, candidate: Candidate) -> float:
        return max(self._seconds[candidate])

    def _cut_off(self, rival: Candidate) -> float:
        return round(self._tolerance * self._slowest(rival) + CUT_OFF_SECONDS, 2)

    def _hung(self) -> float:
        return round(HUNG * self._slowest(()) + HUNG_SECONDS, 2)

    def _pair_seconds(self, candidate: Candidate) -> float:
        return 1.1 * (fmean(self._seconds[()]) + fmean(self._seconds[candidate])) + 2 * self._overhead_seconds

    def _room(self, rival: Candidate, pairs: int) -> int:
        """How many runs against that rival leave enough for so many final pairs."""
        seconds = self._seconds_left - pairs * self._pair_seconds(self._ranked()[0])
        each = self._cut_off(rival) + self._overhead_seconds
        return max(int(min(self._runs_left - 2 * pairs, seconds / each)), 0)

    def _round(self, blocks: Iterable[Iterable[Candidate]], limit_seconds: float) -> list[float | None]:
        """Each block is shuffled, but the scores come in the order in which the candidates were given."""
        hung, listed = self._hung(), []
        for own in blocks:
            self._block += 1
            listed += [Planned(one, self._block, limit_seconds if one else hung) for one in own]
        order = sorted(listed, key=lambda planned: (planned.block, self._chance.random()))
        outcomes = dict(zip(order, self._measure(order), strict=True))
        for planned, outcome in outcomes.items():
            self._runs_left -= 1
            self._seconds_left -= outcome.cost_seconds
            if outcome.seconds is not None:
                self._note(planned.candidate, planned.block, outcome)
                self._overhead_seconds = max(outcome.cost_seconds - outcome.seconds, 0.0)
            elif planned.candidate:
                self._lost.add(planned.candidate)
        return [outcomes[planned].score for planned in listed]

    def _screen(self, names: Sequence[str], base: Candidate) -> None:
        room = self._room(base, self._reserved_pairs)
        room -= min(RACED, room // 3)
        if self._spread:
            room -= math.ceil(room / (SPREAD_GROUP + 1)) if room > 1 else 0
        tried = {name: self._with(base, name) for name in names[:room]}
        if not tried:
            return
        candidates = list(tried.values())
        blocks = [candidates]
        if self._spread:
            starts = range(0, len(candidates), SPREAD_GROUP)
            blocks = [[base, *candidates[start : start + SPREAD_GROUP]] for start in starts]
        self._round(blocks, self._cut_off(base))
        self._screened |= {name: (base, candidate) for name, candidate in tried.items()}

    def _combinations(self, base: Candidate) -> list[Candidate]:
        """The two most promising changes that go together, and all that do."""
        gains = {name: self._gain(*pair) for name, pair in self._screened.items() if name not in base}
        promising = sorted((name for name in gains if gains[name] > LEAST_GAIN), key=lambda n: -gains[n])
        combined, added, steps = base, [], []
        for name in promising:
            # One that was screened before `base` was adopted has already lost to it.
            kept = added if self._screened[name][0] == base else [*added, *base]
            if not any(self._changes[name].excludes(self._changes[other]) for other in kept):
                added.append(name)
                combined = self._with(combined, name)
                steps.append(combined)
        known = self._lost | self._estimates().keys()
        return [one for one in dict.fromkeys([*steps[:2], *steps[-1:]]) if one not in known][-2:]

    def _race(self, base: Candidate) -> None:
        """The combinations join the leaders. Then the leaders go on alone, while there are runs to spare."""
        new, width, pairs = self._combinations(base), RACED, self._reserved_pairs
        while True:
            leader, *others = self._ranked()
            close = [one for one in others if self._gain(one, leader) < CLEAR_GAIN]
            rival = base if base not in self._lost else ()
            entrants = [leader, *new, *close][: min(width, self._room(rival, pairs))]
            if len(entrants) < 2:
                return
            self._round([entrants], self._cut_off(rival))
            new, width, pairs = [], max(width - 1, 2), max(self._most_pairs - 1, self._reserved_pairs)

    def _confirm(self, finalist: Candidate) -> Speedup | None:
        wanted = USUAL_PAIRS if self._gain((), finalist) > LARGE_GAIN else self._most_pairs
        pairs = int(min(wanted, self._runs_left // 2, self._seconds_left / self._pair_seconds(finalist)))
        pairs = max(pairs, FEWEST_PAIRS)
        scores = self._round([[(), finalist]] * pairs, self._hung())
        sound = [score for score in scores if score is not None]
        return paired_speedup(sound[::2], sound[1::2]) if len(sound) == len(scores) else None
