"""The last few ticks of one job's tasks, over all its nodes and sensors, lined up in time."""

from collections import deque
from typing import NamedTuple

import numpy as np

from ...core.frames.layout import Block, Layout, loose_bounds
from ...core.samples import Floats

WINDOW_TICKS = 10
# Nodes send at different moments, so each keeps more than one window.
KEPT_TICKS = 2 * WINDOW_TICKS
# Far above any real metric, and safe to add up in single precision.
MAX_VALUE = 1e30


class Piece(NamedTuple):
    """One node's decoded frame."""

    layout: Layout
    times: Floats
    values: Floats
    bounds: Floats
    """Rows by metrics."""


class RecentTicks(NamedTuple):
    """The latest ticks of all of a scope's tasks, over all nodes."""

    times: Floats
    tasks: list[str]
    nodes: dict[str, slice]
    """Each node's tasks."""
    metrics: list[str]
    values: Floats
    """Ticks by tasks by metrics."""
    bounds: Floats
    """Tasks by metrics."""
    grains: Floats
    """Each metric's loose bound at the default tolerance."""
    promoted: list[str]
    """The tasks that their agents hold to be outliers."""


Snapshot = dict[str, list[list[Piece]]]
"""For each node, the pieces of each of its sensors."""


class Recent:
    """One scope."""

    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, deque[Piece]]] = {}
        self._through: dict[str, float] = {}
        self._reviewed: float | None = None

    def add(self, node: str, block: Block, zero: float) -> None:
        """`zero` is the job's start by that node's clock."""
        values = np.empty(block.values[-KEPT_TICKS:].shape, np.float32)
        np.clip(block.values[-KEPT_TICKS:], -MAX_VALUE, MAX_VALUE, out=values)
        piece = Piece(
            block.layout, block.times[-KEPT_TICKS:] - zero, values, block.bounds[0].astype(np.float32)
        )
        pieces = self._nodes.setdefault(node, {}).setdefault(block.layout.sensor, deque())
        pieces.append(piece)
        while sum(len(kept.times) for kept in pieces) - len(pieces[0].times) >= KEPT_TICKS:
            pieces.popleft()
        self._through[node] = max(self._through.get(node, -np.inf), float(piece.times[-1]))

    def remove(self, node: str) -> None:
        self._nodes.pop(node, None)
        self._through.pop(node, None)

    def take(self, *, final: bool = False) -> tuple[Snapshot, Floats] | None:
        """The pieces and the times of the next window, once a whole new one has come from every node."""
        if not self._nodes:
            return None
        times = self._times(max(self._through, key=self._through.__getitem__))
        # A node that has fallen out of reach is not waited for.
        near = {node: through for node, through in self._through.items() if through >= times[0]}
        if not final:
            times = self._times(min(near, key=near.__getitem__))
        times = times[-WINDOW_TICKS:]
        if not final and (
            len(times) < WINDOW_TICKS or (self._reviewed is not None and times[0] <= self._reviewed)
        ):
            return None
        self._reviewed = float(times[-1])
        return {node: [list(pieces) for pieces in self._nodes[node].values()] for node in near}, times

    def _times(self, node: str) -> Floats:
        """Those of the node's fastest sensor that is still on."""
        each = [np.concatenate([piece.times for piece in pieces]) for pieces in self._nodes[node].values()]
        if whole := [times for times in each if len(times) >= WINDOW_TICKS]:
            return max(whole, key=lambda times: times[-WINDOW_TICKS])
        return max(each, key=len)


def line_up(snapshot: Snapshot, times: Floats) -> RecentTicks:
    """Each sensor's latest sample as of each time. Metrics that are always exact are left out."""
    grains: dict[str, float] = {}
    tasks, nodes, promoted, position = [], {}, [], {}
    slack = float(np.diff(times).min()) / 2 if len(times) > 1 else 0.0
    picked = []
    for node, sensors in snapshot.items():
        rows: dict[str, None] = {}
        for pieces in sensors:
            own = np.concatenate([piece.times for piece in pieces])
            # A slow sensor's sample stands for its whole interval, but not for ever.
            stands = 1.5 * float(np.diff(own).max()) if len(own) > 1 else np.inf
            latest = own.searchsorted(times + slack, "right") - 1
            latest[times - own[-1] > stands] = -1
            for piece in pieces:
                ticks = np.flatnonzero((latest >= 0) & (latest < len(piece.times)))
                if ticks.size:
                    layout = piece.layout
                    rows |= dict.fromkeys(layout.rows)
                    promoted += [node + layout.rows[i] for i in layout.outliers]
                    picked.append((node, piece, ticks, latest[ticks]))
                latest = latest - len(piece.times)
        position[node] = {row: i for i, row in enumerate(rows, len(tasks))}
        nodes[node] = slice(len(tasks), len(tasks) + len(rows))
        tasks += [node + row for row in rows]
    scales = {
        (tuple(layout.metrics), tuple(layout.grains or layout.units))
        for layout in {id(piece.layout): piece.layout for _, piece, _, _ in picked}.values()
    }
    for metrics, units in sorted(scales):
        for metric, grain in zip(metrics, loose_bounds(list(units)).tolist(), strict=True):
            if grain:
                grains[metric] = min(max(grains.get(metric, 0), grain), MAX_VALUE)
    column = {metric: i for i, metric in enumerate(grains)}
    values = np.full((len(times), len(tasks), len(grains)), np.nan, np.float32)
    bounds = np.zeros(values.shape[1:], np.float32)
    for node, piece, ticks, own_ticks in picked:
        kept = [i for i, metric in enumerate(piece.layout.metrics) if metric in column]
        places = _index([position[node][row] for row in piece.layout.rows])
        into = _index([column[piece.layout.metrics[i]] for i in kept])
        if not isinstance(places, slice) and not isinstance(into, slice):
            places = places[:, None]
        values[ticks[0] : ticks[-1] + 1, places, into] = piece.values[own_ticks][:, :, _index(kept)]
        bounds[places, into] = np.maximum(bounds[places, into], piece.bounds[:, _index(kept)])
    return RecentTicks(
        times, tasks, nodes, list(grains), values, bounds, np.array([*grains.values()]), promoted
    )


def _index(places: list[int]) -> "slice | np.ndarray":
    """A slice copies far faster than a list."""
    if places and places == list(range(places[0], places[0] + len(places))):
        return slice(places[0], places[-1] + 1)
    return np.array(places, int)
