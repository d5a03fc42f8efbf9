"""Scaling laws: sums of products of powers and logarithms (Calotoiu et al.'s normal form), their
reciprocals, and plain power laws. Amdahl's and Gustafson's are among them.

This file finds the laws that are worth considering. `averaging` weighs them.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ..core.samples import Floats

MAX_TERMS = 3
BEAM = 12
KEPT = 100
LEAST_ERROR = 0.002
# A law's cost is minus the logarithm of its prior probability.
TERM_COST = 2.5
CONSTANT_COST = 0.8
NEGATIVE_COST = 3.5
LOG_COST = 0.7
RARE_LOG_COST = 1.5
AMDAHL_COST = 1.3
# Laws are mostly used beyond the largest scales, so the errors there count this many times.
EDGE_WEIGHT = 3.0
# The commonest come first.
_WRITTEN_POWERS = "0 1 -1 2 1/2 3 -1/2 3/2 1/3 2/3 -1/3 -2/3 4/3 1/4 3/4 5/4 7/4 5/2 -2 4"
_POWERS = [float(Fraction(text)) for text in _WRITTEN_POWERS.split()]


class Dependence(NamedTuple):
    """How a term depends on one parameter: by a power of it, and a power of its logarithm."""

    power: float
    logs: int = 0

    def _fraction(self) -> Fraction:
        return Fraction(self.power).limit_denominator(4)

    @cache  # noqa: B019 - there are only 60
    def cost(self) -> float:
        cost = {1: 0.0, 2: 1.4, 3: 2.4, 4: 3.0}[self._fraction().denominator] + LOG_COST * self.logs
        if self.power:
            cost += 1.6 if abs(self.power) > 1 else 1.0
        if self.logs > 1 or (self.logs and self.power not in (0, 1)):
            cost += RARE_LOG_COST
        return cost

    def words(self, name: str) -> str:
        text = ""
        if size := abs(self._fraction()):
            exponent = "" if size == 1 else f"^{size}" if size.denominator == 1 else f"^({size})"
            text = f" {'/' if self.power < 0 else '*'} {name}{exponent}"
        if self.logs:
            text += f" * log2({name})" if self.logs == 1 else f" * log2({name})^{self.logs}"
        return text


LawTerm = tuple[Dependence, ...]
"""A product, with one factor for each parameter."""

_CONSTANT, _INVERSE, _LINEAR = ((Dependence(power),) for power in (0, -1, 1))
_LOG = (Dependence(0, 1),)
# Amdahl's law, alone and with the usual costs of communication. With a linear one it is Gunther's.
_CLASSIC = [(_CONSTANT, _INVERSE), (_CONSTANT, _INVERSE, _LOG), (_CONSTANT, _INVERSE, _LINEAR)]


def _products(points: Floats, exponents: Floats) -> Floats:
    """Points by terms. `exponents` is terms by parameters by a Growth's two fields."""
    return np.prod(
        points[:, None] ** exponents[..., 0] * np.log2(points[:, None]) ** exponents[..., 1], axis=2
    )


class SumLaw(NamedTuple):
    """A sum of terms, or for a rate, one over such a sum."""

    terms: list[LawTerm]
    coefficients: Floats
    cost: float
    reciprocal: bool = False

    def words(self, names: Sequence[str]) -> str:
        parts = (
            f"{coefficient:.4g}{''.join(map(Dependence.words, term, names))}"
            for coefficient, term in zip(self.coefficients, self.terms, strict=True)
        )
        total = " + ".join(parts).replace("+ -", "- ")
        return f"1 / ({total})" if self.reciprocal else total

    def known_as(self) -> str | None:
        """Its name, if it has one."""
        if len(self.terms) != 2 or self.terms[0] != _CONSTANT or self.coefficients.min() <= 0:
            return None
        share = f"a serial share of {self.coefficients[0] / self.coefficients.sum():.1%}"
        if self.terms[1] == _INVERSE:
            return f"Amdahl's law, with {share}"
        if self.terms[1] == _LINEAR and not self.reciprocal:
            return f"Gustafson's law, if it is a speed-up, with {share}"
        return None


class PowerLaw(NamedTuple):
    """A straight line on logarithmic axes, with any exponents."""

    coefficients: Floats
    """The logarithm of its value at the centre, then the exponents."""
    centre: Floats
    """The mean logarithm of each parameter."""
    cost: float

    @classmethod
    def fit(cls, points: Floats, values: Floats, cost: float) -> "PowerLaw":
        centre = np.log(points).mean(axis=0)
        columns = np.column_stack([np.ones(len(points)), np.log(points) - centre])
        return cls(np.linalg.lstsq(columns, np.log(values))[0], centre, cost)

    def words(self, names: Sequence[str]) -> str:
        powers = (f" * {name}^{power:.3g}" for name, power in zip(names, self.coefficients[1:], strict=True))
        factor = np.exp(min(self.coefficients[0] - self.coefficients[1:] @ self.centre, 690))
        return f"{factor:.4g}{''.join(powers)}"

    def known_as(self) -> str | None:
        return None


Law = SumLaw | PowerLaw


class LawSet:
    """Many laws, evaluated all at once."""

    def __init__(self, sums: Sequence[SumLaw], power_law: PowerLaw | None) -> None:
        self.laws: list[Law] = [*sums, power_law] if power_law else [*sums]
        self._power_law = power_law
        places = {term: i for i, term in enumerate(dict.fromkeys(t for law in sums for t in law.terms))}
        self._exponents = np.array(list(places), float)
        width = max(MAX_TERMS, self._exponents.shape[1]) + 1
        # A law with fewer terms is padded with one that is always 0.
        self._places = np.full((len(sums), width), len(places))
        self._coefficients = np.zeros((len(sums), width))
        for i, law in enumerate(sums):
            self._places[i, : len(law.terms)] = [places[term] for term in law.terms]
            self._coefficients[i, : len(law.terms)] = law.coefficients
        self._reciprocal = np.array([law.reciprocal for law in sums])

    def at(self, points: Floats) -> tuple[Floats, Floats]:
        """Their values, as laws by points; and the derivatives of those by each coefficient."""
        columns = np.pad(_products(points, self._exponents), [(0, 0), (0, 1)])
        gradients = columns[:, self._places].transpose(1, 0, 2)
        values = np.einsum("lni,li->ln", gradients, self._coefficients)
        values[self._reciprocal] **= -1
        gradients[self._reciprocal] *= -(values[self._reciprocal, :, None] ** 2)
        if law := self._power_law:
            logs = np.zeros(gradients.shape[1:])
            logs[:, 0] = 1
            logs[:, 1 : len(law.coefficients)] = np.log(points) - law.centre
            own = np.exp(logs[:, : len(law.coefficients)] @ law.coefficients)
            values = np.vstack([values, own])
            gradients = np.vstack([gradients, [logs * own[:, None]]])
        return values, gradients


@cache
def _all_terms(parameters: int) -> tuple[list[LawTerm], Floats, Floats]:
    """With their costs, and their exponents as `_products` takes them. The first is the constant."""
    # Fewer for each parameter as they grow in number, so that the terms stay under 5,000.
    powers, logs = {1: (20, 3), 2: (16, 3), 3: (8, 2)}.get(parameters, (4, 2))
    growths = [Dependence(*pair) for pair in product(_POWERS[:powers], range(logs))]
    terms = list(product(growths, repeat=parameters))
    costs = np.array([sum(map(Dependence.cost, term)) + TERM_COST for term in terms])
    costs[0] = CONSTANT_COST
    return terms, costs, np.array(terms, float)


class LawSearch:
    """A beam search that adds one term at a time, by relative leave-one-out error and cost."""

    def __init__(self, points: Floats, means: Floats, scales: Floats, noise: float) -> None:
        """Errors count as shares of `scales`, and `noise` is the variance of a mean in those units."""
        self._noise = noise
        self._terms, self._costs, exponents = _all_terms(points.shape[1])
        weighted = _products(points, exponents) / scales[:, None]
        self._norms = np.maximum(np.linalg.norm(weighted, axis=0), 1e-300)
        self._design = weighted / self._norms
        self._target = means / scales
        self._weights = np.where(points == points.max(axis=0), EDGE_WEIGHT, 1.0).prod(axis=1)
        # On a grid, the misfit at one value of a parameter recurs all along the others, and is no new
        # evidence.
        self._evidence = min(len(points), sum(len(np.unique(column)) for column in points.T))

    def laws(self) -> list[SumLaw]:
        """The most promising, with the constant and the classic ones."""
        count = len(self._target)
        scores: dict[tuple[int, ...], float] = {}
        beam: list[tuple[int, ...]] = [(), (0,)]
        for size in range(1, MAX_TERMS + 1):
            # Besides the constant, each term needs two more points.
            if size > 1 and count < 2 * size + 1:
                break
            bases = [base for base in beam if len(base) < count - 1 or count < 3]
            fresh = {chosen: score for base in bases for score, chosen in self._extended(base)}
            scores |= fresh
            best = [chosen for chosen in sorted(fresh, key=fresh.__getitem__) if chosen != (0,)]
            beam = [
                *[chosen for chosen in best if 0 in chosen][:BEAM],
                *[chosen for chosen in best if 0 not in chosen][:BEAM],
            ]
        kept = [*sorted(scores, key=scores.__getitem__)[:KEPT], (0,)]
        if len(self._terms[0]) == 1:
            kept += [
                tuple(sorted(map(self._terms.index, terms)))
                for terms in _CLASSIC
                if len(terms) < max(count, 3)
            ]
        return [self._fitted(list(chosen)) for chosen in dict.fromkeys(kept)]

    def _fitted(self, chosen: list[int]) -> SumLaw:
        coefficients = np.linalg.lstsq(self._design[:, chosen], self._target)[0] / self._norms[chosen]
        terms = [self._terms[i] for i in chosen]
        cost = AMDAHL_COST if terms == [_CONSTANT, _INVERSE] else self._costs[chosen].sum()
        return SumLaw(terms, coefficients, float(cost + NEGATIVE_COST * (coefficients < 0).sum()))

    def _extended(self, base: tuple[int, ...]) -> Iterator[tuple[float, tuple[int, ...]]]:
        """The best laws that have one more term, all fitted at once, each with its score. Less is better."""
        design = self._design
        q, r = np.linalg.qr(design[:, base])
        rest = design - q @ (q.T @ design)
        left = self._target - q @ (q.T @ self._target)
        sizes = np.maximum((rest**2).sum(axis=0), 1e-300)
        added = left @ rest / sizes
        leverages = (q**2).sum(axis=1)[:, None] + rest**2 / sizes
        # A point's error when left out follows from its leverage, with no refit.
        misses = (left[:, None] - rest * added) / np.maximum(1 - leverages, 0.01)
        errors = np.average(misses**2, axis=0, weights=self._weights)
        negatives = (added < 0).astype(int)
        if base:
            earlier = np.linalg.solve(r, (q.T @ self._target)[:, None] - (q.T @ design) * added)
            negatives += (earlier < 0).sum(axis=0)
        # No law can truly do better than the noise.
        scores = max(self._evidence - 1, 1) / 2 * np.log(errors + self._noise + LEAST_ERROR**2)
        scores += self._costs + self._costs[list(base)].sum() + NEGATIVE_COST * negatives
        usable = np.flatnonzero(sizes > 1e-12)
        for i in usable[np.argsort(scores[usable])[:KEPT]].tolist():
            yield float(scores[i]), tuple(sorted((*base, i)))
