"""From successive readings to rates, and to values over a sliding window."""

from collections import deque
from math import nan

import numpy as np

from ..core.metric import SensorSpec
from ..core.samples import Floats
from ..core.settings import Reducer


def align(values: Floats, rows: list[str], wanted: list[str], fill: float = nan) -> Floats:
    """`values` in the order of `wanted`, with `fill` for rows that it lacks."""
    if rows == wanted:
        return values
    position = {row: i for i, row in enumerate(rows)}
    padded = np.concatenate([values, np.full((1, *values.shape[1:]), fill)])
    return padded[[position.get(row, -1) for row in wanted]]


class Rates:
    """Turns a sensor's counters into rates. Its gauges pass through."""

    def __init__(self, spec: SensorSpec, zero_at: float | None = None) -> None:
        """`zero_at` is when the job began, if trimtab began it: its tasks' counters were zero then."""
        self._gauges = np.array([metric.kind == "gauge" for metric in spec.metrics])
        # A task that was not there last time has been born since. A disk that appears has a past.
        born_at_zero = spec.scope in ("process", "thread") or spec.name == "job"
        self._new_row = 0.0 if born_at_zero else nan
        self.time = zero_at
        self._rows: list[str] = []
        self._totals: Floats = np.empty((0, len(spec.metrics)))

    def pass_over(self, time: float) -> None:
        """There were no rows at this time."""
        self.time, self._rows, self._totals = time, [], self._totals[:0]

    def update(self, time: float, rows: list[str], totals: Floats) -> Floats:
        if self.time is None or time <= self.time:
            rates = np.full(totals.shape, nan)
        else:
            rates = (totals - align(self._totals, self._rows, rows, self._new_row)) / (time - self.time)
            # A counter that went backwards has wrapped or been reset: this one rate is unknown.
            rates[rates < 0] = nan
        self.time, self._rows, self._totals = time, rows, totals
        return np.where(self._gauges, totals, rates)


class Window:
    """Reduces each series over its last few samples, leaving out the missing ones."""

    def __init__(self, length: int, reducer: Reducer) -> None:
        self._reducer = reducer
        self._rows: list[str] = []
        self._past: deque[Floats] = deque(maxlen=length)

    def update(self, rows: list[str], values: Floats) -> Floats:
        if self._past.maxlen == 1 and self._reducer != "count":
            return values
        if rows != self._rows and self._past:
            moved = align(np.stack(self._past, axis=1), self._rows, rows)
            self._past = deque(moved.swapaxes(0, 1), self._past.maxlen)
        self._rows = rows
        self._past.append(values)
        stack = np.stack(self._past)
        if self._reducer in ("min", "max"):
            return (np.fmin if self._reducer == "min" else np.fmax).reduce(stack)
        count = (~np.isnan(stack)).sum(axis=0, dtype=float)
        return count if self._reducer == "count" else np.nansum(stack, axis=0) / np.where(count, count, nan)
