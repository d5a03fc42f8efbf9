"""What the rules of scope 'ranks' see of a job over one window, and the signals derived from it.

A rank's effort is the share of the time in which it has work of its own to do. In a job whose ranks wait for
each other, the one that holds the rest back has the most.
"""

from collections.abc import Collection, Mapping
from math import nan

import numpy as np

from ...core.frames.bits import Ints
from ...core.samples import Floats, middle
from ..reduction.recent import RecentTicks

# The peer to compare with is this far up the order, so that up to a quarter may lag together.
REFERENCE = 0.75


def _lead(values: Floats) -> Floats:
    """How far each is above its peers."""
    ordered = np.sort(values[values == values])
    if len(ordered) < 2:
        return np.zeros_like(values)
    return np.maximum(values - ordered[min(int(REFERENCE * (len(ordered) - 1)), len(ordered) - 2)], 0)


def column_means(window: RecentTicks, metric: str) -> Floats:
    """Each task's, over the window."""
    if metric not in window.metrics:
        return np.full(len(window.tasks), nan)
    values = window.values[:, :, window.metrics.index(metric)].astype(float)
    return np.nansum(values, axis=0) / (values == values).sum(axis=0)


class Ranks:
    """The signals of one job's ranks over one window."""

    def __init__(
        self, window: RecentTicks, rows: Ints, outliers: Collection[str], waits: Mapping[str, float]
    ) -> None:
        """`rows` are the ranks among the window's processes. `waits` has their waits for a CPU."""
        self._window, self._rows = window, rows
        self.start, self.end = window.times[[0, -1]].tolist()
        self.keys = [window.tasks[i] for i in rows.tolist()]
        self.evidence, effort, doubt = self._effort()
        starved = np.array([waits.get(key, 0.0) for key in self.keys]) if waits else np.zeros(len(rows))
        if self.evidence == "CPU time" and _lead(starved).max() > _lead(effort).max():
            # Ranks that poll are all busy, unless one cannot get its CPU.
            self.evidence, effort = "waits for a CPU", starved
        edges = rows.searchsorted([span.start for span in window.nodes.values()])
        groups = [group for group in np.split(effort, edges[1:]) if group.size]
        sizes = np.array([len(group) for group in groups])
        medians = np.array([middle(group, 0) for group in groups])
        lags = {
            "lag": _lead(effort),
            # A rank that is alone on its node is a straggler: nothing says that the node is to blame.
            "node_lag": np.repeat(_lead(medians) * (sizes > 1), sizes),
            "imbalance": np.nanmean(np.nanmax(effort) - effort),
        }
        self._known: dict[str, Floats | float] = {
            name: np.maximum(lag - doubt, 0) for name, lag in lags.items()
        }
        self._known["outlier"] = np.array([key in outliers for key in self.keys], float)

    def value(self, name: str) -> Floats | float:
        if name not in self._known:
            self._known[name] = self._mean(name)
        return self._known[name]

    def difference(self, rank: int) -> str:
        """The metric in which a rank is furthest from the others."""
        window = self._window
        means = np.array([self._mean(metric) for metric in window.metrics]).T
        apart = np.nan_to_num(abs(means[rank] - middle(means, 0)) / window.grains)
        return window.metrics[int(apart.argmax())]

    def _mean(self, metric: str) -> Floats:
        return column_means(self._window, metric)[self._rows]

    def _doubt(self, *metrics: str) -> float:
        """What a tolerance above the default could add to a difference."""
        window = self._window
        columns = [window.metrics.index(metric) for metric in metrics if metric in window.metrics]
        return 2 * float(np.maximum(window.bounds[:, columns].max(axis=0) - window.grains[columns], 0).sum())

    def _effort(self) -> tuple[str, Floats, float]:
        """From the best evidence that most ranks give."""

        def most(known: np.ndarray) -> bool:
            return 2 * known.sum() > len(known)

        if most((waited := self._mean("mpi_time")) >= 0):
            return "time in MPI", 1 - waited.clip(0, 1), self._doubt("mpi_time")
        if ((pace := self._mean("progress")) > 0).all():
            return "reported progress", pace.min() / pace, self._doubt("progress") / pace.min()
        if most((inside := self._mean("omp_time")) > 0):
            return "time in parallel regions", inside.clip(0, 1), self._doubt("omp_time")
        used = np.nan_to_num(self._mean("process_user") + self._mean("process_system"))
        return (
            "CPU time",
            used / (top := max(used.max(), 1)),
            self._doubt("process_user", "process_system") / top,
        )
