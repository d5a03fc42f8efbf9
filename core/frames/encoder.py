"""Samples to frames. Each value is decoded again, and is sent whole if that misses its bound."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..samples import Floats
from .bits import Writer
from .layout import MAX_DIGITS, Layout, write_changes
from .model import ABSENT, BLANK, CODED, JUMP, KEY, NUMBERS, REPLAY, VOID, ZERO, Model
from .search import CodingSearch

# A frame that needs none before it comes this often, which limits what one damaged frame takes with it.
KEY_FRAMES = 360
# Past these, floats lose the precision that the codes need.
MAX_CODED_LEVEL = 2.0**36
MAX_CODED_TIME = 2.0**48


def _places(values: Floats, least: int, most_level: float) -> int:
    """The decimal places, from `least` up, that hold most of these values exactly."""
    values = values[values == values]
    values = values[:: len(values) // 64 + 1]
    scale = 10.0**least
    if (np.rint(values * scale) / scale == values).all():
        return least
    scales = 10.0 ** np.arange(least, MAX_DIGITS + 1)[:, None]
    levels = np.rint(values * scales)
    return least + int(((levels / scales == values) & (abs(levels) < most_level)).sum(axis=1).argmax())


class Encoder:
    """Turns one stream's samples into frames, within their tolerances."""

    def __init__(self, *, replay: bool = False) -> None:
        """A replay stands alone, and gives exact values for times that other frames cover."""
        self._flags = REPLAY if replay else 0
        self._model = Model()
        self._number = 0

    @property
    def rows(self) -> list[str]:
        """Rows that go on in this order are cheapest."""
        return self._model.layout.rows

    @property
    def widest_bounds(self) -> Floats:
        """Of each metric, in the last frame."""
        return self._model.bounds.max(axis=0)

    def restart(self) -> None:
        """Makes the next frame a key frame."""
        self._model = Model()

    @np.errstate(all="ignore")
    def encode(self, layout: Layout, times: Floats, values: Floats, present: NDArray[np.bool_]) -> bytes:
        """The shapes are those of a Block. The layout's digits and signs are filled in here."""
        if self._number % KEY_FRAMES == 0:
            self.restart()
        model, old = self._model, self._model.layout
        head = self._flags | (0 if old.rows else KEY) | self._number % NUMBERS
        self._number += 1
        layout = self._complete(layout, times, values)
        if changes := write_changes(old, layout):
            model.adopt(layout)
        ticks_change, model.ticks = len(times) - model.ticks, len(times)

        clock, raw_times = self._clock(times)
        missing = np.isnan(values)
        gaps = self._gaps(values, missing, present)
        levels = model.in_units(values)
        levels[~(abs(levels) < MAX_CODED_LEVEL) | (model.states != CODED)] = np.nan
        said = CodingSearch(model, levels).best()
        whole = ~(abs(model.advance(said) - values) <= model.bounds) & ~missing

        jumps, steps = said.picks == JUMP, said.steps.reshape(len(times), -1)
        apart = steps[:, model.apart]
        steps[:, model.apart] = 0
        arrays = [
            clock, *gaps, whole, said.modes, said.weights, said.picks, said.moves[~jumps], said.moves[jumps],
            apart, said.shifts.T, steps.reshape(-1, len(layout.metrics)).T,
        ]  # fmt: skip
        writer, jump_count = Writer(), int(jumps.sum())
        writer.numbers(
            np.array([len(changes), model.ticks * bool(ticks_change), bool(raw_times), jump_count])
        )
        writer.sparse([a.reshape(shape) for a, shape in zip(arrays, model.shapes(jump_count), strict=True)])
        return (
            head.to_bytes(2) + writer.finish() + raw_times + values[whole].astype("<f8").tobytes() + changes
        )

    def _complete(self, layout: Layout, times: Floats, values: Floats) -> Layout:
        old, units = self._model.layout, list(layout.units)
        for i, (mantissa, _) in enumerate(units):
            if not mantissa:
                least = -old.units[i][1] if old.units and not old.units[i][0] else 0
                units[i] = 0, -_places(values[:, :, i], least, MAX_CODED_LEVEL)
        below = np.flatnonzero((values < 0).any(axis=(0, 1))).tolist() if (values < 0).any() else []
        digits = _places(times, old.digits, MAX_CODED_TIME)
        return replace(layout, units=units, signed=sorted({*old.signed, *below}), digits=digits)

    def _clock(self, times: Floats) -> tuple[NDArray[np.int64], bytes]:
        """How each interval differs from the one before, or else the times whole."""
        model, scale = self._model, 10.0**self._model.layout.digits
        counts = np.rint(times * scale)
        if not ((counts / scale == times) & (abs(counts) < MAX_CODED_TIME)).all():
            return np.zeros(len(times), np.int64), times.astype("<f8").tobytes()
        last, interval = model.clock
        counts = np.concatenate([[last - interval, last], counts.astype(np.int64)])
        intervals = counts[1:] - counts[:-1]
        model.clock = int(counts[-1]), int(intervals[-1])
        return intervals[1:] - intervals[:-1], b""

    def _gaps(self, values: Floats, missing: NDArray[np.bool_], present: NDArray[np.bool_]) -> list[NDArray]:
        """What is missing, from the broadest statement to the narrowest: rows, series, metrics and cells."""
        model = self._model
        states = ZERO * (((values == 0) | missing).all(axis=0) & ~model.exact)
        rows, metrics, cells = np.zeros(present.shape, np.int64), missing[:, 0] & False, missing
        if missing.any():
            rows = np.where(present, BLANK * missing.all(axis=2), ABSENT)
            states[missing.all(axis=0)] = VOID
            cells = missing & (rows == 0)[:, :, None] & (states != VOID)
            metrics = missing.all(axis=1) & cells.any(axis=1)
            cells &= ~metrics[:, None]
        changes, model.states = states - model.states, states
        return [rows, changes, metrics, cells]
