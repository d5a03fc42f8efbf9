"""Judges an action by the job's progress, in windows with the action on and off. No clock is read here.

1. The first windows with it on are compared with those just before it. If the job has clearly been lifted out
   of a collapse, the action is kept and never switched off. A reflex leaves no time before it, so one off
   window stands in for those. Pairs that each look like a collapse add their windows to this check.
2. Otherwise on and off windows are paired, in random order, which cancels drift. Student's t on
   the logarithms of the pairs' ratios gives the interval. It is checked for a gain only twice, so
   that a useless action passes less than one time in twenty.
3. If it seems to hurt, it is switched off at once. If the job then recovers, that is a loss. So is any
   interval of three or more pairs that lies clearly below 1.
4. While the action seems to help, off windows are spaced so that they cost under 2% of the run.
"""

import random
from collections.abc import Sequence
from math import exp, log, sqrt
from statistics import fmean, variance
from typing import Literal, NamedTuple

WINDOW_SECONDS = 0.19
MAX_WINDOW_SECONDS = 5.0
MIN_EVENTS = 5
# After a window with this many events, a switch is taken to act at once.
BRISK_EVENTS = 40
FIRST_WINDOWS = 5
# So many can show a loss.
EARLY_WINDOWS = 2
# Earlier ones may be from before the trouble began.
BEFORE_WINDOWS = 4
# A single one is mostly the program's start, which would pass for a collapse.
MIN_BEFORE_WINDOWS = 2
COLLAPSE_GAIN = 2.0
# Before and after are not randomised, so their interval must clear 1 by this much.
MARGIN = 1.3
# The least spread, in logarithms, that a window from before the action is trusted to have.
MIN_BEFORE_SD = 0.15
MIN_LOSS_SD = 0.05
RELIEF_WINDOWS = 2
MIN_LOSS_PAIRS = 3
# After how many pairs a gain is checked for.
CHECKS = (6, 12)
# The first check needs this much more evidence, which is about 99%.
EARLY_STRICTNESS = 1.5
BUDGET = 0.018


class ProgressReading(NamedTuple):
    """Progress so far, at some time."""

    time: float
    amount: float
    events: int


class Gain(NamedTuple):
    """Progress with an action over progress without it, and its 95% interval."""

    ratio: float
    low: float
    high: float


def student_t(freedom: int) -> float:
    """The 97.5% quantile, by its expansion in 1/df (Abramowitz and Stegun, 26.7.5).

    It is within 1% from 3 df, and 3% at 2.
    """
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3 + 1.59 / freedom**4


def _gain(difference: float, error: float, freedom: int) -> Gain:
    half = student_t(freedom) * error
    return Gain(*(round(exp(min(x, 20)), 3) for x in (difference, difference - half, difference + half)))


def log_rates(marks: Sequence[ProgressReading]) -> list[float]:
    """Cuts a history into the shortest windows that hold enough events."""
    rates, start = [], None
    for mark in marks:
        if start and mark.events - start.events >= MIN_EVENTS and mark.amount > start.amount:
            rates.append(log((mark.amount - start.amount) / (mark.time - start.time)))
            start = mark
        start = start or mark
    return rates


class ProgressMeter:
    """Measures one window after another, each long enough to hold some events."""

    def __init__(self, mark: ProgressReading) -> None:
        self._start, self._settling, self._brisk = mark, True, False
        self.seconds = WINDOW_SECONDS
        """The length of the last window."""

    def restart(self, mark: ProgressReading) -> None:
        """After a switch. The work in hand then was begun under the old setting, and is left out."""
        self._start, self._settling = mark, not self._brisk

    def read(self, mark: ProgressReading) -> float | None:
        """The logarithm of the rate, when a window is complete; -inf if it saw too little progress."""
        seconds, events = mark.time - self._start.time, mark.events - self._start.events
        late = seconds >= MAX_WINDOW_SECONDS
        if self._settling and not late:
            if events > 0:
                self._start, self._settling = mark, False
            return None
        if not late and (seconds < WINDOW_SECONDS or events < MIN_EVENTS):
            return None
        amount = mark.amount - self._start.amount
        self._start, self._settling, self._brisk, self.seconds = mark, False, events >= BRISK_EVENTS, seconds
        return log(amount / seconds) if events >= MIN_EVENTS and amount > 0 else float("-inf")


class LossBudget:
    """The time that one job's experiments may still lose it."""

    def __init__(self, started: float) -> None:
        self._started, self.spent = started, 0.0

    def allows(self, now: float, seconds: float) -> bool:
        return self.spent + seconds <= BUDGET * (now - self._started)

    def spend(self, now: float, seconds: float) -> bool:
        """False, and nothing is spent, if it does not allow that."""
        if allowed := self.allows(now, seconds):
            self.spent += seconds
        return allowed


class Trial:
    """The windows of one action, and what they show."""

    def __init__(
        self,
        mark: ProgressReading,
        before: Sequence[float],
        budget: LossBudget,
        chance: random.Random,
        *,
        urgent: bool = False,
    ) -> None:
        """It begins as the action is taken. `before` has the log rates of the windows that led to it.

        Without any, only an off window can show a loss, so an `urgent` trial has one early, at any cost.
        """
        if urgent and len(before) < MIN_BEFORE_WINDOWS:
            before = []
        self._needs_before = urgent and not before
        self._relief: list[float] | None = None
        """The off windows that follow a suspected loss."""
        self.on = True
        """Whether the action should be in force now."""
        self.result: Literal["keep", "no gain", "loss"] | None = None
        self.gain: Gain | None = None
        self._before, self._budget, self._chance = list(before[-BEFORE_WINDOWS:]), budget, chance
        self._meter = ProgressMeter(mark)
        self._first: list[float] = []
        self._schedule: list[bool] = []
        """What remains of the current pair."""
        self._pair: dict[bool, float] = {}
        self._paired: list[tuple[float, float]] = []
        """The on and the off window of each finished pair."""

    def observe(self, mark: ProgressReading) -> None:
        if self.result or (rate := self._meter.read(mark)) is None:
            return
        if self._checking_loss:
            self._check_loss(rate)
        elif self._needs_before and self._schedule:
            self._stand_in_for_before(rate)
        elif self._schedule:
            self._pair[self._schedule.pop(0)] = rate
            if not self._schedule:
                self._close_pair()
        elif len(self._first) < FIRST_WINDOWS and rate > float("-inf"):
            self._first.append(rate)
            self._compare_with_before()
            if self._needs_before and len(self._first) >= EARLY_WINDOWS:
                self._schedule = [False]
        ready = len(self._first) == FIRST_WINDOWS and rate > float("-inf")
        if ready and not self.result and not self._schedule and self._affordable(mark.time):
            self._schedule = self._chance.sample([True, False], 2)
        if self.on != (on := self._schedule[0] if self._schedule else True):
            self.on = on
            self._meter.restart(mark)

    def _stand_in_for_before(self, rate: float) -> None:
        self._needs_before, self._schedule = False, []
        if rate > float("-inf"):
            self._before = [rate]
            self._compare_with_before()

    @property
    def _differences(self) -> list[float]:
        return [on - off for on, off in self._paired]

    @property
    def _checking_loss(self) -> bool:
        return self._relief is not None and len(self._relief) < RELIEF_WINDOWS

    def _suspect_loss(self) -> None:
        if self._relief is None:
            self._relief, self._schedule = [], [False] * RELIEF_WINDOWS

    def _check_loss(self, rate: float) -> None:
        """It is a loss if the job was clearly slower with the action than both before and after it."""
        assert self._relief is not None
        self._relief.append(rate)
        self._schedule.pop()
        if self._checking_loss or min(self._relief) == float("-inf"):
            return
        on, off = self._first, [*self._before, *self._relief]
        pooled = ((len(on) - 1) * variance(on) + (len(off) - 1) * variance(off)) / (len(on) + len(off) - 2)
        error = sqrt(max(pooled, MIN_LOSS_SD**2) * (1 / len(on) + 1 / len(off)))
        gain = _gain(fmean(on) - fmean(off), error, max(len(on) + len(off) - 2, 3))
        if gain.high < 1 and fmean(self._relief) - fmean(on) > log(MARGIN):
            self.gain, self.result = gain, "loss"

    @property
    def measuring(self) -> bool:
        """Whether the present window counts. Between pairs, none does."""
        return bool(self._schedule) or len(self._first) < FIRST_WINDOWS

    def suspend(self, mark: ProgressReading) -> None:
        """In place of `observe`, while the job is in another phase. A pair that was begun is dropped."""
        if self._checking_loss:
            self._relief = None
        self._schedule, self.on = [], True
        self._meter.restart(mark)

    def _affordable(self, now: float) -> bool:
        if self._differences:
            guess = fmean(self._differences)
        else:
            guess = fmean(self._first) - fmean(self._before) if self._before else log(10)
        # If it seems to do harm, off windows cost nothing, and the result is urgent.
        return guess <= 0 or self._budget.allows(now, 1.5 * self._meter.seconds * (1 - exp(-guess)))

    def _compare_with_before(self) -> None:
        after, before = self._first, self._before
        if len(after) >= EARLY_WINDOWS and before and fmean(before) - fmean(after) > log(MARGIN):
            self._suspect_loss()
        if len(after) >= 3 and before:
            self._check_collapse(after, before)

    def _check_collapse(self, after: Sequence[float], before: Sequence[float]) -> None:
        spread = max(variance(after), variance(before) if len(before) > 1 else 0, MIN_BEFORE_SD**2)
        error = sqrt(spread / len(before) + variance(after) / len(after))
        gain = _gain(fmean(after) - fmean(before), error, max(len(after) + len(before) - 2, 3))
        self.gain = gain if gain.low > MARGIN else None
        if self.gain and gain.ratio >= COLLAPSE_GAIN:
            self.result = "keep"

    def _close_pair(self) -> None:
        on, off = self._pair[True], self._pair[False]
        if on == float("-inf"):  # the job is doing something else now
            return
        difference = min(on - off, log(100))
        self._budget.spent += 1.5 * self._meter.seconds * max(1 - exp(-difference), 0)
        self._paired.append((on, on - difference))
        if fmean(self._differences) >= log(COLLAPSE_GAIN):
            ons, offs = zip(*self._paired, strict=True)
            self._check_collapse([*self._first, *ons], [*self._before, *offs])
        if self.result or (pairs := len(self._differences)) < MIN_LOSS_PAIRS:
            return
        mean, error = fmean(self._differences), sqrt(variance(self._differences) / pairs)
        clear = abs(mean) > EARLY_STRICTNESS * student_t(pairs - 1) * error
        if pairs == CHECKS[-1] or (clear and (pairs in CHECKS or mean < -log(MARGIN))):
            self.gain = _gain(mean, error, pairs - 1)
            self.result = "keep" if self.gain.low > 1 else "loss" if self.gain.high < 1 else "no gain"
