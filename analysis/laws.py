"""Scaling laws: sums of products of powers and logarithms (Calotoiu et al.'s normal form), which include
Amdahl's and Gustafson's.

Errors are relative. A beam search adds one term at a time. Each law is scored by its leave-one-out error and
its complexity, and the interval is taken over all the laws that score nearly as well as the best.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from ..core.errors import UserError
from ..core.samples import Floats

MAX_PARAMETERS = 4
MAX_POINTS = 2000
MAX_TERMS = 3
BEAM = 12
KEPT = 300
LEAST_ERROR = 0.002
# In units of log likelihood.
TERM_COST = 3.0
CONSTANT_COST = 0.5
NEGATIVE_COST = 1.0
LOG_COST = 0.7
# The interval weighs laws by their scores, times one of these: with replicates, and without. They are set so
# that simulated laws are covered as claimed.
TEMPERINGS = 1.3, 0.7
# Laws are mostly used beyond the largest scales, so the errors there count this many times.
EDGE_WEIGHT = 3.0
NEGLIGIBLE_SCORE = 8.0
_POWERS = [
    Fraction(text)
    for text in [
        "0",
        "1",
        "-1",
        "2",
        "1/2",
        "3",
        "-1/2",
        "3/2",
        "1/3",
        "2/3",
        "-1/3",
        "-2/3",
        "4/3",
        "1/4",
        "3/4",
        "5/4",
        "7/4",
        "5/2",
        "-2",
        "4",
    ]
]

Shape = tuple[Fraction, int]
"""One parameter's power, and that of its logarithm."""


def _shapes(parameters: int) -> list[Shape]:
    """Fewer for each as the parameters grow, so that their products stay under 5,000."""
    powers, logs = {1: (20, 3), 2: (16, 3), 3: (8, 2)}.get(parameters, (4, 2))
    return list(product(_POWERS[:powers], range(logs)))


def _cost(shape: Shape) -> float:
    power, logs = shape
    return (
        0.5 * (power != 0)
        + {1: 0.0, 2: 0.7, 3: 1.2, 4: 1.5}[power.denominator]
        + 0.3 * (abs(power) > 1)
        + LOG_COST * logs
    )


def _columns(points: Floats, terms: Sequence[tuple[Shape, ...]]) -> Floats:
    """Points by terms."""
    powers, logs = (np.array([[float(shape[i]) for shape in term] for term in terms]) for i in (0, 1))
    return np.prod(points[:, None] ** powers * np.log2(points[:, None]) ** logs, axis=2)


class Law(NamedTuple):
    terms: list[tuple[Shape, ...]]
    coefficients: Floats
    score: float
    """Less is better."""
    error: float
    """The root mean square of its relative errors on points left out."""

    def at(self, points: Floats) -> Floats:
        return _columns(points, self.terms) @ self.coefficients

    def words(self, names: Sequence[str]) -> str:
        def factors(term: tuple[Shape, ...]) -> Iterator[str]:
            for name, (power, logs) in zip(names, term, strict=True):
                size = abs(power)
                exponent = "" if size == 1 else f"^{size}" if size.denominator == 1 else f"^({size})"
                yield f" {'/' if power < 0 else '*'} {name}{exponent}" * (power != 0)
                yield f" * log2({name}){'^2' * (logs == 2)}" * (logs > 0)

        parts = (
            f"{c:.4g}{''.join(factors(term))}" for c, term in zip(self.coefficients, self.terms, strict=True)
        )
        return " + ".join(parts).replace("+ -", "- ")

    def known_as(self) -> str | None:
        """Its name, if it has one."""
        shapes = {term: c for term, c in zip(self.terms, self.coefficients.tolist(), strict=True) if c > 0}
        constant, inverse, linear = (shapes.get(((Fraction(power), 0),), 0.0) for power in (0, -1, 1))
        if len(shapes) == len(self.terms) == 2 and constant and (inverse or linear):
            share = f"a serial share of {constant / (constant + inverse + linear):.1%}"
            return (
                f"Amdahl's law, with {share}"
                if inverse
                else f"Gustafson's law, if it is a speed-up, with {share}"
            )
        return None


class Laws:
    def __init__(self, points: Floats, values: Floats) -> None:
        """`points` is rows by parameters, all positive. Rows at one point are replicates."""
        self.points, places, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        if len(self.points) > MAX_POINTS or points.shape[1] > MAX_PARAMETERS:
            raise UserError(
                f"the limits are {MAX_PARAMETERS} parameters and {MAX_POINTS:,} distinct points; give fewer"
            )
        self.means = np.bincount(places.ravel(), values) / counts
        self._scales = np.maximum(abs(self.means), 1e-6 * abs(self.means).max() or 1)
        self._spare = len(values) - len(self.points)
        noise = (((values - self.means[places.ravel()]) / self._scales[places.ravel()]) ** 2).sum()
        self._noise = noise / max(self._spare, 1) * float((1 / counts).mean())
        """The relative variance of a point's mean."""
        self._replicates = 1 / float((1 / counts).mean())
        self._terms = list(product(_shapes(points.shape[1]), repeat=points.shape[1]))
        self._costs = np.array([sum(map(_cost, term)) + TERM_COST for term in self._terms])
        self._costs[0] = CONSTANT_COST
        weighted = _columns(self.points, self._terms) / self._scales[:, None]
        self._norms = np.maximum(np.linalg.norm(weighted, axis=0), 1e-300)
        self._design, self._target = weighted / self._norms, self.means / self._scales
        self._weights = np.where(self.points == self.points.max(axis=0), EDGE_WEIGHT, 1.0).prod(axis=1)
        # On a grid, the misfit at one value of a parameter recurs all along the others, and is no new
        # evidence.
        self._evidence = min(len(self.points), sum(len(np.unique(column)) for column in self.points.T))
        self.laws = self._search()
        """Best first."""

    def _search(self) -> list[Law]:
        count, found = len(self.points), dict[frozenset[int], tuple[float, float, tuple[int, ...]]]()
        beam: list[tuple[int, ...]] = [(), (0,)]
        for size in range(1, MAX_TERMS + 1):
            # Besides the constant, each term needs two more points.
            if size > 1 and count < 2 * size + 1:
                break
            fresh = {
                frozenset(entry[2]): entry
                for base in beam
                if len(base) < count - 1 or count < 3
                for entry in self._extended(base)
            }
            found |= fresh
            best = [chosen for *_, chosen in sorted(fresh.values()) if chosen != (0,)]
            beam = [
                *[chosen for chosen in best if 0 in chosen][:BEAM],
                *[chosen for chosen in best if 0 not in chosen][:BEAM],
            ]
        laws = []
        for score, error, chosen in sorted(found.values())[:KEPT]:
            columns = sorted(chosen)
            coefficients = np.linalg.lstsq(self._design[:, columns], self._target)[0] / self._norms[columns]
            laws.append(Law([self._terms[i] for i in columns], coefficients, score, error))
        return laws

    def _extended(self, base: tuple[int, ...]) -> Iterator[tuple[float, float, tuple[int, ...]]]:
        """The best laws that have one more term, all fitted at once."""
        design = self._design
        q, r = np.linalg.qr(design[:, base])
        rest, left = design - q @ (q.T @ design), self._target - q @ (q.T @ self._target)
        sizes = np.maximum((rest**2).sum(axis=0), 1e-300)
        added = left @ rest / sizes
        leverages = (q**2).sum(axis=1)[:, None] + rest**2 / sizes
        # A point's error when left out follows from its leverage, with no refit.
        misses = (left[:, None] - rest * added) / np.maximum(1 - leverages, 0.01)
        errors = np.average(misses**2, axis=0, weights=self._weights)
        earlier = (
            np.linalg.solve(r, (q.T @ self._target)[:, None] - (q.T @ design) * added)
            if base
            else added[None][:0]
        )
        negatives = (earlier < 0).sum(axis=0) + (added < 0)
        # No law can truly do better than the noise.
        scores = max(self._evidence - 1, 1) / 2 * np.log(errors + self._noise + LEAST_ERROR**2)
        scores += self._costs + self._costs[list(base)].sum() + NEGATIVE_COST * negatives
        usable = np.flatnonzero(sizes > 1e-12)
        for i in usable[np.argsort(scores[usable])[:KEPT]].tolist():
            yield float(scores[i]), float(errors[i]) ** 0.5, (*base, i)

    def choose(self, point: Floats) -> Law:
        """The best that stays positive there, if the data are."""
        return next(
            (law for law in self.laws if self.means.min() < 0 or law.at(point[None])[0] >= 0), self.laws[0]
        )

    def interval(self, point: Floats, level: float = 0.95) -> tuple[float, float]:
        """For one new run."""
        chosen, parts = self.choose(point), []
        for law in (law for law in self.laws if law.score < chosen.score + NEGLIGIBLE_SCORE):
            design, there = (
                _columns(self.points, law.terms) / self._scales[:, None],
                _columns(point[None], law.terms)[0],
            )
            if (value := float(there @ law.coefficients)) < 0 <= self.means.min():
                continue
            df = max(len(design) - len(law.terms), 1)
            misfit = float(((design @ law.coefficients - self._target) ** 2).sum())
            variance = max(
                misfit / df, (misfit + self._noise * self._spare) / (df + self._spare), LEAST_ERROR**2
            )
            norms = np.linalg.norm(design, axis=0)
            leverage = float((((there / norms) @ np.linalg.pinv(design / norms)) ** 2).sum())
            own = max(variance, self._noise * self._replicates) * value**2
            parts.append(
                (
                    np.exp(TEMPERINGS[not self._spare] * (chosen.score - law.score)),
                    value,
                    (variance * leverage + own) ** 0.5 + 1e-300,
                    df + self._spare,
                )
            )
        value = float(chosen.at(point[None])[0])
        if not parts:
            return value, value
        weights, centres, spreads, dfs = np.array(parts).T

        def quantile(share: float) -> float:
            def excess(x: float) -> float:
                return float(weights @ special.stdtr(dfs, (x - centres) / spreads) / weights.sum()) - share

            reach = 1000 * spreads + 1e-9 * abs(centres)
            return float(
                np.asarray(
                    optimize.brentq(
                        excess,
                        (centres - reach).min(),
                        (centres + reach).max(),
                        xtol=1e-300,
                        rtol=np.float64(1e-6),
                        maxiter=2000,
                    )
                )
            )

        low = min(quantile((1 - level) / 2), value)
        return max(low, 0.0) if self.means.min() >= 0 else low, max(quantile((1 + level) / 2), value)
