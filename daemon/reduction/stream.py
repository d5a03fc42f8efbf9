"""One sensor's samples on their way out of an agent: gathered, held to the plan, and encoded."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...core.frames.encoder import Encoder
from ...core.frames.layout import EXACT, MAX_CHOSEN, MAX_FRAME_VALUES, Layout, Unit, loose_bounds, unit_for
from ...core.messages import Plan
from ...core.samples import Floats, Samples
from ...core.tolerances import DEFAULT_TOLERANCE, Tolerances, tolerance_of
from .outliers import OutlierFinder

PLANNED_SCOPES = ("process", "thread", "task")
# These have a row or a few, so keeping them tight costs little.
TIGHT_SCOPES = ("node", "job")
# Enough to reach back before an outlier that only the aggregator could see.
RING_TICKS = 40
LEAD_TICKS = 10
PROMOTED_TICKS = 20
# Replays are the dearest thing sent. A stream may send a burst of this many rows, or of an eighth of its
# rows, and earns a whole burst back in so many ticks.
MIN_REPLAY_BURST = 8
REPLAY_REFILL_TICKS = 1000

Scale = Callable[[str, float], float]
"""What a metric's tolerance is a share of, given its recent peak."""


class Sent(NamedTuple):
    """The frames of one stream from one flush."""

    frames: list[bytes]
    values: int
    bounds: dict[str, float]
    """The widest in these frames, by metric."""


class _Span(NamedTuple):
    """Consecutive ticks with the same rows."""

    rows: list[str]
    times: Floats
    values: Floats
    present: NDArray[np.bool_]


def _gather(samples: Sequence[Samples], order: list[str]) -> list[_Span]:
    """Over every row that any sample has, in as many pieces as the limit on a frame asks for."""
    times, metrics = np.array([taken.time for taken in samples]), samples[0].values.shape[1]
    steady = all(taken.rows == order for taken in samples)
    rows = order
    if not steady:
        seen = dict.fromkeys(chain.from_iterable(taken.rows for taken in samples))
        rows = list(dict.fromkeys([*(row for row in order if row in seen), *seen]))
    if len(samples) > 1 and len(samples) * len(rows) * metrics > MAX_FRAME_VALUES:
        half = len(samples) // 2
        return _gather(samples[:half], order) + _gather(samples[half:], order)
    present = np.full((len(samples), len(rows)), steady)
    if steady:
        return [_Span(rows, times, np.array([taken.values for taken in samples], float), present)]
    position, values = {row: i for i, row in enumerate(rows)}, np.full((*present.shape, metrics), np.nan)
    for tick, taken in enumerate(samples):
        places = [position[row] for row in taken.rows]
        values[tick, places], present[tick, places] = taken.values, True
    return [_Span(rows, times, values, present)]


class Stream:
    """Turns one sensor's samples into frames, as its plan says."""

    def __init__(self, sensor: str, scope: str, metrics: list[str], scale: Scale) -> None:
        self.pending: list[Samples] = []
        self.sensor, self.scope = sensor, scope
        self.encoder = Encoder()
        self._blank = Layout(sensor=sensor, scope=scope, metrics=metrics, tight=scope in TIGHT_SCOPES)
        self._scale = scale
        self._ticks = 0
        self._peaks: deque[tuple[int, Floats]] = deque()
        self._units: tuple[list[tuple[float, float]], list[Unit], list[Unit]] = [], [], []
        self._ring: deque[_Span] = deque()
        self._outliers = OutlierFinder()
        self._promoted: dict[str, int] = {}
        """The tick at which each promotion lapses."""
        self._replays_owed = 0.0

    def flush(self, tolerances: Tolerances, plan: Plan | None) -> Sent:
        samples, self.pending, frames, values = self.pending, [], [], 0
        widest = np.zeros(len(self._blank.metrics))
        for stretch in _gather(samples, self.encoder.rows) if samples else ():
            self._ticks += len(stretch.times)
            values += int(np.count_nonzero(stretch.values == stretch.values))
            layout, replays = self._scaled(stretch, tolerances), []
            if plan:
                layout, replays = self._planned(layout, stretch, plan)
            frames += [self.encoder.encode(layout, *stretch[1:]), *replays]
            np.maximum(widest, self.encoder.widest_bounds, out=widest)
            if self.scope in PLANNED_SCOPES:
                self._ring.append(stretch)
                while sum(len(past.times) for past in self._ring) - len(self._ring[0].times) >= RING_TICKS:
                    self._ring.popleft()
        return Sent(frames, values, dict(zip(self._blank.metrics, widest.tolist(), strict=True)))

    def _scaled(self, stretch: _Span, tolerances: Tolerances) -> Layout:
        self._peaks.append((self._ticks, np.fmax.reduce(np.fmax.reduce(abs(stretch.values)))))
        while self._peaks[0][0] <= self._ticks - RING_TICKS:
            self._peaks.popleft()
        peaks = np.fmax.reduce([peak for _, peak in self._peaks]).tolist()
        asked = [
            (self._scale(metric, peak), tolerance_of(metric, tolerances))
            for metric, peak in zip(self._blank.metrics, peaks, strict=True)
        ]
        if asked != self._units[0]:
            units = [unit_for(scale * share) for scale, share in asked]
            grains = [unit_for(scale * DEFAULT_TOLERANCE) for scale, _ in asked]
            self._units = asked, units, grains if grains != units and self.scope in PLANNED_SCOPES else []
        return replace(self._blank, rows=stretch.rows, units=self._units[1], grains=self._units[2])

    def _planned(self, layout: Layout, stretch: _Span, plan: Plan) -> tuple[Layout, list[bytes]]:
        rows = stretch.rows
        classes = [plan.classes.get(row, plan.usual) for row in rows]
        position = {row: i for i, row in enumerate(rows)}
        # The aggregator has not yet classed a task that is new.
        old = set(self._ring[max(len(self._ring) - 2, 0)].rows if self._ring else ())
        labels = np.array([label if row in old else -1 for row, label in zip(rows, classes, strict=True)])
        promoted = {row: until for row, until in self._promoted.items() if until > self._ticks}
        known = np.array([row in promoted for row in rows], np.int64)
        departures = self._outliers.find(
            stretch.values, loose_bounds(layout.grains or layout.units), labels, known
        )
        # How many ticks back from the frame's end each outlier's replay would go.
        reach = {row: RING_TICKS + len(stretch.times) for row in plan.outliers if row in position}
        reach |= {rows[i]: LEAD_TICKS + len(stretch.times) - tick for i, tick in departures.items()}
        fresh = {row: ticks for row, ticks in reach.items() if row not in promoted}
        self._promoted = promoted | dict.fromkeys(reach, self._ticks + PROMOTED_TICKS + 1)
        layout = replace(
            layout,
            plan=plan.version,
            classes=classes if any(classes) else [],
            representatives=sorted(position[row] for row in plan.representatives if row in position),
            outliers=sorted(position[row] for row in self._promoted if row in position),
            chosen=[i for i, metric in enumerate(layout.metrics) if metric in plan.metrics][:MAX_CHOSEN],
        )
        return layout, self._replay(layout, stretch, fresh)

    def _replay(self, layout: Layout, stretch: _Span, reach: dict[str, int]) -> list[bytes]:
        burst = max(MIN_REPLAY_BURST, len(stretch.rows) // 8)
        self._replays_owed = max(self._replays_owed - burst * len(stretch.times) / REPLAY_REFILL_TICKS, 0)
        rows = list(reach)[: max(int(burst - self._replays_owed), 0)]
        if not rows or not any(mantissa for mantissa, _ in layout.units):
            return []
        self._replays_owed += len(rows)
        samples, wanted = [], set(rows)
        for past in (*self._ring, stretch):
            places = [i for i, row in enumerate(past.rows) if row in wanted]
            for time, values, present in zip(past.times.tolist(), past.values, past.present, strict=True):
                there = [i for i in places if present[i]]
                samples.append(Samples("", time, [past.rows[i] for i in there], values[there]))
        samples = [taken for taken in samples[-max(reach[row] for row in rows) :] if taken.rows]
        # The stream's own frames name the metrics.
        blank = Layout(metrics=[""] * len(layout.metrics), units=[EXACT] * len(layout.metrics))
        return [
            Encoder(replay=True).encode(replace(blank, rows=piece.rows), *piece[1:])
            for piece in (_gather(samples, []) if samples else ())
        ]
