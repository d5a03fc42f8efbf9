"""Finds the tasks that have just left their classmates, before any clustering can know."""

from collections import deque

import numpy as np

from ...core.frames.bits import Ints
from ...core.samples import Floats, middle

MIN_CLASSMATES = 3
# In grains: a moment this far from the class's median, or most of the time half as far.
LEAP = 2.0
# It must also be this many times further out than classmates get, and than the furthest usually gets.
PEER_FACTOR = 3.0
HABIT_FACTOR = 2.0
HABIT_REVIEWS = 5


class OutlierFinder:
    """Finds the tasks that leave their class, on the agent."""

    def __init__(self) -> None:
        self._habits: dict[tuple[int, int], deque[Floats]] = {}

    @np.errstate(all="ignore")
    def find(self, values: Floats, grains: Floats, labels: Ints, known: Ints) -> dict[int, int]:
        """Each outlier's row, with its first tick as one.

        `values` are ticks by rows by metrics. Rows labelled -1 are passed over. Those that are `known`
        outliers do not make straying a habit.
        """
        found: dict[int, int] = {}
        habits, self._habits = self._habits, {}
        for label in set(labels.tolist()) - {-1}:
            if (rows := np.flatnonzero(labels == label)).size < MIN_CLASSMATES:
                continue
            paths = values[:, rows]
            distances = np.fmax(abs(paths - middle(paths, 1)[:, None]), 0)
            peaks = distances.max(axis=0)
            key = label, len(grains)
            habit = self._habits[key] = habits.get(key, deque(maxlen=HABIT_REVIEWS))
            usual = np.where(grains > 0, grains * LEAP / 2, np.inf)
            if (peaks > usual).any():
                unusual = PEER_FACTOR * middle(peaks, 0)
                if habit:
                    unusual = np.maximum(unusual, HABIT_FACTOR * middle(np.array(habit), 0))
                astray = distances > np.maximum(usual, unusual)
                astray &= (2 * astray.sum(axis=0) > len(values)) | (peaks > 2 * usual)
                ticks = astray.any(axis=2)
                found |= {int(rows[i]): int(ticks[:, i].argmax()) for i in np.flatnonzero(ticks.any(axis=0))}
            habit.append(peaks[known[rows] == 0].max(axis=0, initial=0))
        return found
