"""A run's samples, boiled down to a fixed number of steps in one pass, whatever its length."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from ...core.frames.layout import Block, Layout
from ...core.samples import Floats
from ...store.reader import Run

MAX_STEPS = 360
MAX_SERIES = 30000
SENSORS = ("job", "threads", "processes", "io", "probe", "job_gpus", "job_energy")
JOINED_VALUES = 2**17
_TIMED = (
    "job_cpu", "job_wait", "job_resident", "cpu", "wait", "progress", "omp_regions", "mpi_calls",
    "gpu_job_busy", "gpu_job_energy", "energy_job",
)  # fmt: skip
# Their means over the run place a task in the projection. The others say where it was, not what it did.
_NOT_BEHAVIOUR = ("current_cpu", "process_virtual")


class Binned:
    """The mean of one metric, for each task and step."""

    def __init__(self, steps: int) -> None:
        self.places: dict[str, int] = {}
        self._totals = np.zeros((2, 16, steps), np.float32)
        """Sums and counts. Row 0 takes the tasks that are past the limit."""

    def add(self, keys: list[str], steps: NDArray[np.intp], values: Floats) -> None:
        """`values` is times by tasks, in the order of time."""
        places = self.places
        rows = [
            places.get(key) or (places.setdefault(key, len(places) + 1) if len(places) < MAX_SERIES else 0)
            for key in keys
        ]
        if len(places) >= self._totals.shape[1]:
            self._totals = np.pad(self._totals, ((0, 0), (0, len(places)), (0, 0)))
        known, firsts = np.isfinite(values), np.flatnonzero(np.diff(steps, prepend=-1))
        for totals, amounts in zip(self._totals, (np.where(known, values, 0), known), strict=True):
            totals[np.ix_(rows, steps[firsts].tolist())] += np.add.reduceat(amounts, firsts, dtype=float).T

    def means(self) -> Floats:
        """In the order of `places`. A step with no sample, between two that have one, takes the later."""
        sums, counts = self._totals[:, 1 : len(self.places) + 1]
        means = np.divide(sums, counts, out=np.full(sums.shape, np.nan, np.float32), where=counts > 0)
        sampled = (counts > 0).any(axis=0)
        for step in range(len(sampled) - 2, -1, -1):
            if not sampled[step] and (sampled[step + 1] or sampled[max(step - 1, 0)]):
                means[:, step] = means[:, step + 1]
        return means


def _joined(run: Run) -> Iterator[tuple[str, Layout, Floats, Floats]]:
    """Each sensor's frames end to end, while its tasks stay the same. One by one they would cost far more."""
    held: dict[str, list[tuple[str, Floats, Block]]] = defaultdict(list)

    def release(sensor: str) -> tuple[str, Layout, Floats, Floats]:
        prefixes, times, blocks = zip(*held.pop(sensor), strict=True)
        return (
            prefixes[0],
            blocks[0].layout,
            np.concatenate(times),
            np.concatenate([b.values for b in blocks]),
        )

    for prefix, times, block in run.blocks(SENSORS):
        if frames := held.get(sensor := block.layout.sensor):
            node, earlier, last = frames[-1]
            alike = (node, last.layout.rows, last.layout.metrics) == (
                prefix,
                block.layout.rows,
                block.layout.metrics,
            )
            if not alike or earlier[-1] > times[0] or len(frames) * block.values.size > JOINED_VALUES:
                yield release(sensor)
        held[sensor].append((prefix, times, block))
    yield from map(release, list(held))


class Digest:
    """A run's samples, thinned to what a plot can show."""

    def __init__(self, run: Run, seconds: float, advance: Callable[[float], None]) -> None:
        self.seconds = max(seconds, 0.001)
        self.steps = steps = int(
            np.clip(self.seconds / (run.job.interval_seconds or (0.2 if seconds < 60 else 1)), 1, MAX_STEPS)
        )
        self.series: dict[str, Binned] = defaultdict(lambda: Binned(steps))
        self.overall: dict[str, dict[str, Binned]] = defaultdict(lambda: defaultdict(lambda: Binned(1)))
        """By scope and metric."""
        nodes, count = dict[str, int](), max(len(run.sources()), 1)
        for prefix, layout, times, values in _joined(run):
            self._add(prefix, layout, times, values)
            advance((nodes.setdefault(prefix, len(nodes)) * seconds + float(times[-1])) / count)

    def _add(self, prefix: str, layout: Layout, times: Floats, table: Floats) -> None:
        keys = [prefix + row for row in layout.rows]
        steps = np.clip((times / self.seconds * self.steps).astype(np.intp), 0, self.steps - 1)
        for i, metric in enumerate(layout.metrics):
            if np.isnan(values := table[:, :, i]).all():
                continue
            if metric in _TIMED:
                self.series[metric].add(keys, steps, values)
            if layout.scope != "job" and metric not in _NOT_BEHAVIOUR:
                self.overall[layout.scope][metric].add(keys, 0 * steps, values)

    def total(self, metric: str) -> Floats | None:
        """Over the tasks or nodes."""
        if metric not in self.series:
            return None
        means = self.series[metric].means()
        return np.where(np.isnan(means).all(axis=0), np.nan, np.nansum(means, axis=0))
