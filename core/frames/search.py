"""The encoder's choice, for each class and metric, of the prediction that takes fewest bits.

Nothing here bears on accuracy or on the format: the encoder checks the result by decoding it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..samples import Floats, middle
from .bits import Ints, bit_lengths
from .model import CENTRE, JUMP, OWN, PROJECTION, WEIGHT_BITS, Coding, Model, project, turn_book

SWITCH_BITS = 8
WEIGHT_COST_BITS = 8
# Shifts and centres go on paying in later frames, so only this much of their cost counts.
INVESTMENT = 0.7
# A centre is left alone while it is within this many units of its class's median.
CENTRE_SLACK = 0.75
MAX_WEIGHT = 16 << WEIGHT_BITS


class _Fit(NamedTuple):
    """One base, with a mode chosen for each class and metric."""

    bits: Floats
    modes: Ints
    shifts: Floats
    steps: Floats
    levels: Floats
    """As they would be decoded."""


def _bits(numbers: Floats | Ints, axis: int) -> Ints:
    lengths = bit_lengths(numbers)
    return (2 * lengths + 3 * np.minimum(lengths, 1)).sum(axis=axis)


class CodingSearch:
    """Finds the cheapest way to predict a frame's values."""

    def __init__(self, model: Model, levels: Floats) -> None:
        """`levels` are the values in units, with NaN for those that need no code."""
        self._model, self._levels = model, levels
        self._in_class = (model.member == np.arange(len(model.classes))[:, None]).astype(float)

    def best(self) -> Coding:
        model, ticks = self._model, len(self._levels)
        weights, picks = model.weights, np.zeros((ticks, len(model.classes)), np.int64)
        moves = np.zeros((ticks, *model.modes.shape), np.int64)
        best = self._fit(OWN, 0, weights, wanted=True)
        if len(model.member) > len(model.classes) and best.bits.any():
            medians = np.stack([middle(self._levels[:, rows > 0], 1) for rows in self._in_class], axis=1)
            present = np.array([book[0] for book in model.books.values()])
            changes = np.diff(medians, axis=0, prepend=present[None])
            price = INVESTMENT * _bits(np.trunc(np.nan_to_num(changes)), 0)
            if (worth := (price < best.bits) & (self._in_class.sum(axis=1) > 1)[:, None]).any():
                centres = self._follow(np.where(worth, medians, np.nan), picks, moves)
                fit = self._fit(CENTRE, centres[:, model.member], weights, worth.any(axis=0))
                best = self._better(best, fit, np.where(worth, INVESTMENT * _bits(moves, 0), np.inf))
        chosen = model.layout.chosen
        price = np.full(len(model.layout.metrics), float(WEIGHT_COST_BITS * len(chosen)))
        price[chosen] = np.inf
        if chosen and (best.bits > price).any():
            known = best.levels[:, :, chosen]
            weights = self._regress(known)
            price[np.isfinite(price) & (weights == model.weights).all(axis=0)] = 0
            fit = self._fit(PROJECTION, project(known.astype(np.int64), weights), weights, np.isfinite(price))
            best = self._better(best, fit, price)
        centred, projected = best.modes >> 1 == CENTRE, (best.modes >> 1 == PROJECTION).any(axis=0)
        return Coding(
            best.modes - model.modes, (weights - model.weights) * projected, picks * centred.any(axis=1),
            moves * centred, best.shifts.astype(np.int64), best.steps.astype(np.int64),
        )  # fmt: skip

    def _better(self, old: _Fit, new: _Fit, price: Floats) -> _Fit:
        wins = new.bits + price < old.bits
        series = wins[self._model.member]
        return _Fit(
            np.where(wins, new.bits + price, old.bits), np.where(wins, new.modes, old.modes),
            *(np.where(series, ours, theirs) for ours, theirs in zip(new[2:], old[2:], strict=True)),
        )  # fmt: skip

    def _fit(self, base: int, values: Ints | int, weights: Ints, wanted: NDArray[np.bool_] | bool) -> _Fit:
        """Only the `wanted` metrics that miss their prediction are searched. Most never do."""
        model = self._model
        predicted = values + model.anchors(base, weights)
        errors = self._levels - predicted
        busy = np.flatnonzero((2 * np.fmax.reduce(abs(errors)) > model.step).any(axis=0) & wanted)
        modes = np.where(model.modes >> 1 == base, model.modes, 2 * base)
        fit = _Fit(
            SWITCH_BITS * (modes != model.modes).astype(float), modes, np.zeros(model.step.shape),
            np.zeros(errors.shape), predicted + np.zeros(errors.shape if model.layout.chosen else 1),
        )  # fmt: skip
        if busy.size:
            *parts, offsets = self._search(base, errors[:, :, busy], busy)
            for whole, part in zip(fit, parts, strict=False):
                whole[..., busy] = part
            if model.layout.chosen:
                fit.levels[:, :, busy] += offsets
        return fit

    def _search(self, base: int, errors: Floats, busy: Ints) -> _Fit:
        """For these metrics alone, and with levels counted from their prediction."""
        model, step = self._model, self._model.step[:, busy]
        shifts = np.zeros((2, *step.shape))
        shifts[1] = np.rint(middle(errors, 0))
        # By whether it walks, whether its anchor shifts, and then tick, row and metric.
        steps = np.empty((2, 2, *errors.shape))
        np.rint((errors - shifts[:, None]) / step, out=steps[0])
        held = steps[0]
        if (gaps := np.isnan(errors)).any():
            shifts[np.isnan(shifts)] = steps[0][:, gaps] = 0
            held = held.copy()
            for tick in range(1, len(errors)):
                np.copyto(held[:, tick], held[:, tick - 1], where=gaps[tick])
        steps[1] = held
        steps[1, :, 1:] -= held[:, :-1]
        bits = _bits(steps, 2).astype(float)
        bits[:, 1] += INVESTMENT * (6 + 2 * bit_lengths(shifts[1]))
        shifted = bits[:, 1] < bits[:, 0]
        totals = self._in_class @ bits.min(axis=1)
        totals += SWITCH_BITS * (model.modes[:, busy] != np.array([2 * base, 2 * base + 1])[:, None, None])
        walks = totals[1] < totals[0]
        walking = walks[model.member]
        shifted = np.where(walking, shifted[1], shifted[0])
        steps = np.where(shifted, steps[:, 1], steps[:, 0])
        taken = np.where(walking, steps[1].cumsum(axis=0), steps[0]) if model.layout.chosen else 0
        shifts = shifts[1] * shifted
        chosen = np.where(walking, steps[1], steps[0])
        return _Fit(totals.min(axis=0), 2 * base + walks, shifts, chosen, shifts + step * taken)

    def _follow(self, medians: Floats, picks: Ints, moves: Ints) -> Ints:
        """Fills in the picks and moves that keep each centre near its median, and gives the centres."""
        centres = np.empty_like(moves)
        for i, book in enumerate(map(list, self._model.books.values())):
            centres[:, i] = book[0]
            if not (abs(medians[:, i] - book[0]) > CENTRE_SLACK).any():
                continue
            for tick, median in enumerate(medians[:, i]):
                errors = median - np.array(book)
                needed = np.where(abs(errors) > CENTRE_SLACK, np.rint(errors), 0)
                bits = _bits(needed, 1)
                bits[1:] += SWITCH_BITS
                pick = int(bits.argmin())
                if 4 * (abs(needed[pick]) > 2).sum() > (median == median).sum():
                    pick = JUMP
                    needed[0] = np.nan_to_num(np.rint(errors[0]))
                picks[tick, i], moves[tick, i] = pick, needed[max(pick, 0)]
                turn_book(book, pick, moves[tick, i])
                centres[tick, i] = book[0]
        return centres

    def _regress(self, known: Floats) -> Ints:
        """Least squares of every metric on the chosen ones. Old weights stay if they do about as well."""
        model = self._model
        usable = ~np.isnan(self._levels[:, :, model.layout.chosen]).any(axis=2, keepdims=True)
        x = ((known - middle(np.where(usable, known, np.nan), 0)) * usable).reshape(-1, known.shape[2])
        y = ((self._levels - middle(self._levels, 0)) * usable).reshape(len(x), -1)
        x, y = np.nan_to_num(x), np.nan_to_num(y)
        gram = x.T @ x
        fitted = np.linalg.solve(gram + (1 + 1e-9 * gram.max()) * np.eye(len(gram)), x.T @ y)
        new = np.rint(fitted * 2**WEIGHT_BITS).clip(-MAX_WEIGHT, MAX_WEIGHT).astype(np.int64)
        now, before = (abs(y - x @ (w / 2**WEIGHT_BITS)).mean(axis=0) for w in (new, model.weights))
        return np.where(before <= 1.15 * now + 0.25, model.weights, new)
