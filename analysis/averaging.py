"""A Bayesian average of scaling laws, none of which need hold exactly.

The logarithm of a measurement is that of a law, plus a smooth departure from the law, plus scatter. The
departure is a Gaussian process over the logarithms of the parameters, so a law that is only roughly right
is bent through the nearest measurements: a power law becomes a local one. Each law is tried with several
sizes of departure and of scatter, and each of these hypotheses is weighed by its marginal likelihood.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from ..core.errors import UserError
from ..core.samples import Floats
from .laws import Law, LawSearch, LawSet, PowerLaw

MAX_PARAMETERS = 4
MAX_POINTS = 2000
# Standard deviations on the log scale, each with its cost: minus the logarithm of its prior probability.
DEPARTURES = {0.0: 0.0, 0.03: 0.0, 0.1: 1.5, 0.25: 1.5, 0.6: 2.5}
SCATTERS = {0.002: 0.0, 0.008: 0.0, 0.02: 0.0, 0.05: 1.0, 0.12: 1.0, 0.3: 1.5}
DEPARTURE_DOUBLINGS = 3.0
POWER_LAW_COST = 2.5
# Of taking a time's law for a rate, or a rate's for a time.
INVERSION_COST = 5.0
# Beyond the data, a law's slope on logarithmic axes may change by this much at no cost.
FREE_BEND = 0.6
BEND_COST = 6.0
# What no measurement can rule out: a standard deviation for each doubling beyond the data.
DRIFT = 0.03
# A series counts as strong scaling if it gets this many times faster.
SPEED_UP = 1.5
# A law holds closely if it needs no more scatter and departure than these.
CLOSE_SCATTER = 0.02
CLOSE_DEPARTURE = 0.1
# For each doubling, such a law may lead this many times beyond the local laws. Others stay between them.
CLOSE_REACH = 1.5
MAX_HYPOTHESES = 1000


class Estimate(NamedTuple):
    """The average at one point, with the 95% interval for one new run."""

    value: float
    low: float
    high: float
    law: Law
    """The likeliest."""
    weight: float
    """That law's share."""
    error: float
    """The root mean square of that law's relative errors on points left out."""


def _correlations(first: Floats, second: Floats) -> Floats:
    """Matérn's, of smoothness 3/2. Most of a departure at one value of a parameter recurs along the rest."""
    each = []
    for a, b in zip(np.log2(first).T, np.log2(second).T, strict=True):
        distances = 3**0.5 * abs(a[:, None] - b) / DEPARTURE_DOUBLINGS
        each.append((1 + distances) * np.exp(-distances))
    return 0.8 * np.mean(each, axis=0) + 0.2 * np.prod(each, axis=0)


class LawAverage:
    """The laws that fit some measurements, each with its weight."""

    def __init__(self, points: Floats, values: Floats, *, rate: bool = False) -> None:
        """`points` is rows by parameters, all positive. Rows at one point are replicates. A `rate` is more
        likely to be one over a sum of terms, as a time is to be such a sum."""
        self.points, places, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        if len(self.points) > MAX_POINTS or points.shape[1] > MAX_PARAMETERS:
            raise UserError(
                f"the limits are {MAX_PARAMETERS} parameters and {MAX_POINTS:,} distinct points; give fewer"
            )
        places = places.ravel()
        self.means = np.bincount(places, values) / counts
        # Values that reach zero have no logarithm, so their errors count as shares of the largest.
        self.logarithmic = bool(self.means.min() > 0)
        self._unit = float(abs(self.means).max()) or 1.0
        scales = self.means if self.logarithmic else np.full(len(self.means), self._unit)
        deviations = (values - self.means[places]) / scales[places]
        self.repeat_variance = float(deviations @ deviations) / max(len(values) - len(self.points), 1)
        """Relative, of one run about its point's mean."""
        self._noise = self.repeat_variance * float((1 / counts).mean())
        self._rate = rate
        self._laws = self._candidates(scales, rate)
        self._fit()

    def _candidates(self, scales: Floats, rate: bool) -> LawSet:
        direct = LawSearch(self.points, self.means, scales, self._noise).laws()
        if not self.logarithmic:
            return LawSet(direct, None)
        inverse = LawSearch(self.points, 1 / self.means, 1 / scales, self._noise).laws()
        sums = [
            law if law.reciprocal == rate else law._replace(cost=law.cost + INVERSION_COST)
            for law in (*direct, *(law._replace(reciprocal=True) for law in inverse))
        ]
        return LawSet(sums, PowerLaw.fit(self.points, self.means, POWER_LAW_COST))

    def _scaled(self, values: Floats) -> Floats:
        return np.log(values) if self.logarithmic else values / self._unit

    def _unscaled(self, value: float) -> float:
        if self.logarithmic:
            return float(np.exp(min(value, 690)))
        return max(value, 0.0) * self._unit if self.means.min() >= 0 else value * self._unit

    def _linearised(self, points: Floats) -> tuple[Floats, Floats]:
        """Each law's scaled values, which are not finite where it has none, and their derivatives by its
        coefficients. Those are laws by points by coefficients."""
        with np.errstate(all="ignore"):
            values, gradients = self._laws.at(points)
            gradients /= values[:, :, None] if self.logarithmic else self._unit
            return self._scaled(values), np.nan_to_num(gradients, posinf=0, neginf=0)

    def _fit(self) -> None:
        """Generalised least squares for every law under every covariance. In the basis of the correlations'
        eigenvectors all the covariances are diagonal. The arrays are laws by covariances by
        coefficients."""
        sizes = np.array(list(product(DEPARTURES, SCATTERS)))
        size_costs = np.array(list(product(DEPARTURES.values(), SCATTERS.values()))).sum(axis=1)
        self._departures, self._scatters = (sizes**2).T
        spectrum, self._basis = np.linalg.eigh(_correlations(self.points, self.points))
        variances = np.outer(self._departures, spectrum.clip(0)) + self._scatters[:, None] + self._noise
        self._precisions = 1 / variances

        fitted, gradients = self._linearised(self.points)
        usable = np.isfinite(fitted).all(axis=1)
        fitted[~usable] = 0
        # A coefficient's prior spread is what would change some point by its whole value.
        largest = abs(gradients).max(axis=1, keepdims=True)
        self._spans = np.where(largest > 0, largest, 1)
        self._residuals = (self._scaled(self.means) - fitted) @ self._basis
        self._gradients = self._basis.T @ (gradients / self._spans)
        own = self._gradients
        information = np.tensordot(self._precisions, own[..., None] * own[:, :, None], (1, 1)).swapaxes(0, 1)
        information += np.eye(own.shape[2])
        moments = self._precisions @ (own * self._residuals[:, :, None])
        self._covariances = np.linalg.inv(information)
        self._corrections = (self._covariances @ moments[..., None])[..., 0]
        misfits = self._residuals**2 @ self._precisions.T - (self._corrections * moments).sum(axis=2)
        evidence = -(misfits + np.log(variances).sum(axis=1) + np.linalg.slogdet(information)[1]) / 2
        law_costs = np.where(usable, [law.cost for law in self._laws.laws], np.inf)
        self._log_weights = evidence - size_costs - law_costs[:, None]

    def nearest(self, point: Floats) -> Floats:
        """The point itself, brought within the range of each parameter."""
        return point.clip(self.points.min(axis=0), self.points.max(axis=0))

    def doublings_beyond(self, point: Floats) -> float:
        return float(np.linalg.norm(np.log2(point / self.nearest(point))))

    def _hypotheses(self, point: Floats) -> tuple[Floats, Floats, Floats, NDArray[np.intp]]:
        """The weight, the scaled mean and variance at the point, and the law's place, of the likeliest."""
        edge = self.nearest(point)
        beyond = self.doublings_beyond(point)
        behind = edge * (edge / point) ** (0.5 / beyond) if beyond else edge
        values, gradients = self._linearised(np.array([point, edge, behind]))
        log_weights = np.where(np.isfinite(values[:, :1]), self._log_weights, -np.inf)
        if beyond and self.logarithmic:
            there, at_edge, before = np.nan_to_num(values, posinf=0, neginf=0).T / np.log(2)
            bends = abs((there - at_edge) / beyond - (at_edge - before) / 0.5)
            log_weights = log_weights - BEND_COST * (bends - FREE_BEND).clip(0)[:, None] ** 2
        best = np.argsort(-log_weights, axis=None)[:MAX_HYPOTHESES]
        best = best[log_weights.flat[best] > log_weights.max() - 15]
        law, size = np.unravel_index(best, log_weights.shape)
        weights = special.softmax(log_weights[law, size])

        shared = _correlations(point[None], self.points)[0] @ self._basis
        kriging = self._departures[:, None] * self._precisions * shared
        unexplained = (gradients[:, :1] / self._spans - kriging @ self._gradients)[law, size]
        means = values[law, 0] + (self._residuals @ kriging.T)[law, size]
        means += (unexplained * self._corrections[law, size]).sum(axis=1)
        variances = np.einsum("hi,hij,hj->h", unexplained, self._covariances[law, size], unexplained)
        variances += (self._departures * (1 - kriging @ shared).clip(0) + self._scatters)[size]
        if local := self._local_laws(point):
            close = (self._departures <= CLOSE_DEPARTURE**2) & (self._scatters <= CLOSE_SCATTER**2)
            slack = np.where(close[size], np.log(CLOSE_REACH), self._noise**0.5) * beyond
            means = means.clip(min(local) - slack, max(local) + slack)
        return weights, means, variances + self.repeat_variance + (DRIFT * beyond) ** 2, law

    def _local_laws(self, point: Floats) -> tuple[float, float] | None:
        """For strong scaling beyond the data: the scaled values of a power law and of Amdahl's law, each
        through the last two scales alone. What limits real programs changes with the scale, so these are
        better guides than a law that fits all the scales roughly."""
        if not self.logarithmic or self.points.shape[1] > 1 or point[0] <= self.points.max():
            return None
        scales = self.points[:, 0]
        times = 1 / self.means if self._rate else self.means
        if times[0] < SPEED_UP * times[-1]:
            return None
        # Scales that are close together would show mostly noise.
        before = max(int((scales <= scales[-1] / 1.5).sum()) - 1, 0)
        step, reach = scales[-1] / scales[before], point[0] / scales[-1]
        ratio = times[before] / times[-1]
        power = -np.log(ratio) * np.log(reach) / np.log(step)
        parallel_share = min((ratio - 1) / (step - 1), 1)
        amdahl = np.log(1 - parallel_share + parallel_share / reach)
        sign = -1 if self._rate else 1
        last = np.log(self.means[-1])
        return float(last + sign * power), float(last + sign * amdahl)

    def value(self, point: Floats) -> float:
        weights, means, _, _ = self._hypotheses(point)
        return self._unscaled(_interquartile_mean(means, weights))

    def estimate(self, point: Floats) -> Estimate:
        weights, means, variances, laws = self._hypotheses(point)
        centre = _interquartile_mean(means, weights)
        spreads = np.sqrt(variances)

        def quantile(share: float) -> float:
            def excess(x: float) -> float:
                return float(weights @ special.ndtr((x - means) / spreads)) - share

            found = optimize.brentq(excess, (means - 10 * spreads).min(), (means + 10 * spreads).max())
            return float(np.asarray(found))

        shares = np.bincount(laws.astype(int), weights)
        likeliest = int(shares.argmax())
        value, low, high = map(
            self._unscaled, (centre, min(quantile(0.025), centre), max(quantile(0.975), centre))
        )
        law = self._laws.laws[likeliest]
        return Estimate(value, low, high, law, float(shares[likeliest]), self._left_out_error(likeliest))

    def _left_out_error(self, law: int) -> float:
        gradients = self._basis @ self._gradients[law]
        leverages = (gradients * np.linalg.pinv(gradients).T).sum(axis=1)
        misses = self._basis @ self._residuals[law] / np.maximum(1 - leverages, 0.01)
        return float(np.sqrt((misses**2).mean()))


def _interquartile_mean(values: Floats, weights: Floats) -> float:
    """A few wild laws cannot move it."""
    order = np.argsort(values)
    middle = np.diff(weights[order].cumsum().clip(0.25, 0.75), prepend=0.25)
    return float(middle @ values[order] / middle.sum())
