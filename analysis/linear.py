"""Least squares on the means of cells, so that its cost does not grow with the replicates.

A term is the set of its factors' places. Its columns sum to zero over each factor's levels.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import prod

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from ..core.errors import UserError
from ..core.samples import Floats
from .data import FactorColumn, renumbered

ModelTerm = frozenset[int]
MEAN: ModelTerm = frozenset()
MAX_PARAMETERS = 4000
MAX_ENTRIES = 6 * 10**7
TOLERANCE = 1e-9


def coding(factor: FactorColumn) -> Floats:
    """LevelMeans by columns. They are orthogonal, which keeps a balanced table's terms so."""
    return helmert(len(factor.levels)).T * len(factor.levels) ** 0.5


def cells_of(factors: Iterable[FactorColumn], rows: int) -> NDArray[np.intp]:
    cells = np.zeros(rows, np.intp)
    for factor in factors:
        cells = renumbered(cells * len(factor.levels) + factor.codes)[1]
    return cells


def _whitener(matrix: Floats, scale: float) -> Floats:
    """W, with a column for each dimension of the matrix, such that W Wᵀ is its pseudo-inverse."""
    diagonal = np.diag(matrix)
    plain = np.count_nonzero(abs(matrix) > 1e-14 * scale) == np.count_nonzero(abs(diagonal) > 1e-14 * scale)
    values, vectors = (diagonal, np.eye(len(matrix))) if plain else np.linalg.eigh(matrix)
    kept = values > TOLERANCE * scale
    return vectors[:, kept] / np.sqrt(values[kept])


class LinearModel:
    """The design matrix of some terms, from which any subset of them can be fitted."""

    def __init__(self, factors: Sequence[FactorColumn], terms: Sequence[ModelTerm], y: Floats) -> None:
        self.factors, self.cells = factors, cells_of(factors, len(y))
        self.counts = np.bincount(self.cells)
        widths = {term: prod(len(factors[i].levels) - 1 for i in term) for term in (MEAN, *terms)}
        if (size := sum(widths.values())) > MAX_PARAMETERS or size * len(self.counts) > MAX_ENTRIES:
            widest = max(factors, key=lambda factor: len(factor.levels))
            raise UserError(
                f"the model has {size:,} parameters for {len(self.counts):,} cells, past the limit;"
                f" '{widest.name}' has"
                f" {len(widest.levels):,} levels, so check that it is a factor, or lower --order"
            )
        ends = np.cumsum(list(widths.values()))
        self.columns = {
            term: np.arange(end - width, end) for (term, width), end in zip(widths.items(), ends, strict=True)
        }
        first = np.unique(self.cells, return_index=True)[1]
        coded = [coding(factor)[factor.codes[first]] for factor in factors]

        def cross(left: Floats, right: Floats) -> Floats:
            return (left[:, :, None] * right[:, None, :]).reshape(len(first), -1)

        ones = np.ones((len(first), 1))
        self._design = np.hstack([reduce(cross, (coded[i] for i in sorted(term)), ones) for term in widths])
        self._gram = (self._design.T * self.counts) @ self._design
        # Values such as 1000000000000.4 keep their digits only if the first subtraction is exact.
        self.offset = float(y[0] + (y - y[0]).mean())
        self.y = (y - y[0]) - (y - y[0]).mean()
        self._moments = self._design.T @ np.bincount(self.cells, self.y)

    def _of(self, terms: Iterable[ModelTerm]) -> NDArray[np.intp]:
        return np.concatenate([self.columns[term] for term in dict.fromkeys((MEAN, *terms))])

    def added(self, terms: Sequence[ModelTerm], given: Iterable[ModelTerm]) -> tuple[int, float]:
        """The degrees of freedom and the sum of squares that some terms add to others."""
        own = np.concatenate([self.columns[term] for term in terms])
        rest = self._of(given)
        scale = len(self.y)
        matrix = self._gram[np.ix_(own, own)]
        moments = self._moments[own]
        shared = self._gram[np.ix_(own, rest)]
        if abs(shared).max() > 1e-13 * scale:
            whitener = _whitener(self._gram[np.ix_(rest, rest)], scale)
            shared = shared @ whitener
            matrix = matrix - shared @ shared.T
            moments = moments - shared @ (whitener.T @ self._moments[rest])
        scores = moments @ _whitener(matrix, scale)
        return len(scores), float(scores @ scores)

    def fit(self, terms: Iterable[ModelTerm]) -> "Fit":
        columns = self._of(terms)
        whitener = np.zeros(
            (len(self._gram), (own := _whitener(self._gram[np.ix_(columns, columns)], len(self.y))).shape[1])
        )
        whitener[columns] = own
        return Fit(self, self._design, whitener)


class Fit:
    """A least-squares fit of some of a model's terms."""

    def __init__(self, model: LinearModel, design: Floats, whitener: Floats) -> None:
        self._model, self._design, self._whitener, self.rank = model, design, whitener, whitener.shape[1]

    def _coefficients(self, y: Floats) -> Floats:
        return self._whitener @ (self._whitener.T @ (self._design.T @ np.bincount(self._model.cells, y)))

    def residuals(self, y: Floats) -> Floats:
        return y - (self._design @ self._coefficients(y))[self._model.cells]

    def marginal_means(self, place: int) -> tuple[Floats, Floats]:
        """Of a factor's levels, with every other's weighted alike, and their covariance for an error of 1."""
        model = self._model
        weights = np.zeros((len(model.factors[place].levels), len(self._whitener)))
        weights[:, 0], weights[:, model.columns[frozenset([place])]] = 1, coding(model.factors[place])
        spread = weights @ self._whitener
        return weights @ self._coefficients(model.y), spread @ spread.T
