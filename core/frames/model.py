"""The prediction that both ends of a stream make, from decoded values alone and in integers.

A value is a whole number of its metric's units: a base, plus the series' anchor, plus some steps. A step is
twice the series' bound, so a value that is predicted within its bound takes no steps, and costs nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..samples import Floats
from .bits import Ints
from .layout import LOOSE_UNITS, Layout, loose_bounds

OWN, CENTRE, PROJECTION = range(3)
"""The bases: nothing; the centre of the row's class; a weighted sum of the row's chosen metrics.

A mode is twice its base, plus one if steps add up from tick to tick (a walk).
"""
CODED, VOID, ZERO = range(3)
"""A series in one frame: as usual, wholly missing, or zero wherever it is not missing."""
BLANK, ABSENT = 1, 2
"""A row at one tick: sampled with every value missing, or not sampled."""
JUMP = -1
"""A centre that starts a new entry in its class's book. Any other pick is the entry that it goes on from."""

KEY, REPLAY, NUMBERS = 0x8000, 0x4000, 0x4000
"""A frame's first two bytes: its flags, and its number in the stream."""
BOOK_ENTRIES = 32
WEIGHT_BITS = 6
MAX_LEVEL = 2**40


class Coding(NamedTuple):
    """What a frame says of the values. The first two are changes."""

    modes: Ints
    """Classes by metrics."""
    weights: Ints
    """Chosen metrics by metrics."""
    picks: Ints
    """Ticks by classes."""
    moves: Ints
    """Of the centres: ticks by classes by metrics."""
    shifts: Ints
    """Of the anchors: rows by metrics."""
    steps: Ints
    """Ticks by rows by metrics."""


def turn_book(book: list[Ints], pick: int, move: Ints) -> None:
    """A book holds a class's recent centres, the present one first, so a phase that returns is cheap."""
    book.insert(0, (book[0] if pick == JUMP else book.pop(pick)) + move)
    del book[BOOK_ENTRIES:]


def project(levels: NDArray[np.integer], weights: Ints) -> Ints:
    return np.minimum(np.maximum((levels @ weights) >> WEIGHT_BITS, -MAX_LEVEL), MAX_LEVEL)


class Model:
    """What the encoder and the decoder of a stream both remember between frames."""

    def __init__(self) -> None:
        self.layout = Layout()
        self.ticks = 0
        self.clock: tuple[int, int] = 0, 0
        """The last time, and the interval before it."""
        self.classes: list[int] = []
        self.books: dict[int, list[Ints]] = {}

    def adopt(self, new: Layout) -> None:
        """Carries over what still holds."""
        old, self.layout = self.layout, new
        shape = rows, metrics = len(new.rows), len(new.metrics)
        labels = np.array(new.classes or [0] * rows)
        if not old.rows:
            self._last, self._anchors = np.zeros((2, 0, metrics), np.int64)
            self._bases, self.states = np.zeros((2, 0, metrics), np.int8)
            self._labels, self.modes = labels[:0], self._last
        if new.rows != old.rows:
            position = {row: i for i, row in enumerate(old.rows)}
            take = [position.get(row, -1) for row in new.rows]
            self._last, self._anchors, self._bases, self.states, self._labels = (
                np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])[take]
                for array in (self._last, self._anchors, self._bases, self.states, self._labels)
            )
        self._bases[(self._bases == CENTRE) & (labels != self._labels)[:, None]] = -1

        modes, nothing = dict(zip(self.classes, self.modes, strict=True)), np.zeros(metrics, np.int64)
        self._labels, self.classes = labels, sorted(set(new.classes or [0]))
        self.member = np.searchsorted(self.classes, labels)
        self.modes = np.array([modes.get(label, nothing) for label in self.classes])
        self.books = {label: self.books.get(label, [nothing]) for label in self.classes}
        if not old.rows or new.chosen != old.chosen:
            self.weights = np.zeros((len(new.chosen), metrics), np.int64)
            self._bases[self._bases == PROJECTION] = -1
        if old.rows and new.units != old.units:
            stale = np.array([then != now for then, now in zip(old.units, new.units, strict=True)])
            self._last[:, stale] = self._anchors[:, stale] = 0

        self.exact = np.array([not mantissa for mantissa, _ in new.units])
        self._mantissas = np.array([mantissa or 1 for mantissa, _ in new.units])
        self._up = np.array([float(10 ** max(exponent, 0)) for _, exponent in new.units])
        self._down = np.array([float(10 ** max(-exponent, 0)) for _, exponent in new.units])
        self._lowest = np.zeros(metrics)
        self._lowest[new.signed] = -np.inf
        tight = np.full(shape, new.tight)
        tight[new.outliers] = True
        tight[np.ix_(new.representatives, new.chosen)] = True
        self.step = np.where(self.exact, 1, np.where(tight, 2, 2 * LOOSE_UNITS)).astype(np.int8)
        self.bounds = loose_bounds(new.units) / np.where(tight, LOOSE_UNITS, 1)
        self.apart = (tight & ~self.exact & (not new.tight)).ravel().nonzero()[0]
        """The tight series among loose ones. They take more steps, so theirs are coded apart."""

    def shapes(self, jumps: int) -> list[tuple[int, int]]:
        """Of a frame's arrays, in their order."""
        (rows, metrics), ticks, classes = self.step.shape, self.ticks, len(self.classes)
        series = rows * metrics
        singles = [
            ticks, ticks * rows, series, ticks * metrics, ticks * series, ticks * series,
            classes * metrics, self.weights.size, ticks * classes, (ticks * classes - jumps) * metrics,
            jumps * metrics, ticks * self.apart.size,
        ]  # fmt: skip
        return [*((1, size) for size in singles), (metrics, rows), (metrics, ticks * rows)]

    def in_units(self, values: Floats) -> Floats:
        levels = values * (self._down / self._up / self._mantissas)
        return np.where(self.exact, np.rint(levels), levels) if self.exact.any() else levels

    def anchors(self, base: int, weights: Ints) -> Ints:
        """Where each series starts from, if this is its base."""
        kept = self._bases == base
        if base == PROJECTION:
            fresh = self._last - project(self._last[:, self.layout.chosen], weights)
            return np.where(kept & (weights == self.weights).all(axis=0), self._anchors, fresh)
        return np.where(kept, self._anchors, self._last if base == OWN else 0)

    def centres(self, picks: Ints, moves: Ints) -> Ints:
        centres = np.empty_like(moves)
        stirred = np.ravel(picks.any(axis=0) | moves.any(axis=(0, 2))).tolist()
        for i, book in enumerate(self.books.values()):
            centres[:, i] = book[0]
            for tick, pick in enumerate(picks[:, i].tolist() if stirred[i] else ()):
                if not JUMP <= pick < len(book):
                    raise ValueError("the frame picks a centre that there never was")
                turn_book(book, pick, moves[tick, i])
                centres[tick, i] = book[0]
        return centres

    def advance(self, said: Coding) -> Floats:
        """A frame's values, with something in place of those that are missing."""
        self.modes = self.modes + said.modes
        modes, weights = self.modes[self.member], self.weights + said.weights
        bases, walks = (modes >> 1).astype(np.int8), modes & 1
        used = {mode >> 1 for mode in set(self.modes.ravel().tolist())}
        anchors = said.shifts.copy()
        for base in used & {OWN, CENTRE, PROJECTION}:
            anchors += self.anchors(base, weights) * (bases == base)
        levels = said.steps * self.step
        if walks.any():
            for tick in range(1, len(levels)):
                levels[tick] += levels[tick - 1] * walks
        self._anchors, self._bases, self.weights = anchors + levels[-1] * walks, bases, weights
        levels += anchors
        if CENTRE in used:
            levels += self.centres(said.picks, said.moves)[:, self.member] * (bases == CENTRE)
        if PROJECTION in used:
            levels += project(levels[:, :, self.layout.chosen], weights) * (bases == PROJECTION)
        self._last = np.minimum(np.maximum(levels[-1], -MAX_LEVEL), MAX_LEVEL)
        # Whole numbers, and then one rounding: the result prints as a short decimal.
        values = levels * (self._mantissas * (self.states != ZERO)).astype(float)
        if self._up.max() > 1:
            values *= self._up
        values /= self._down
        return np.maximum(values, self._lowest, out=values)
