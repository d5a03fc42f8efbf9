"""How many times longer one set of runs takes than another, with a 95% interval."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Ratio(NamedTuple):
    """The second set's geometric mean over the first's, with its interval."""

    value: float
    low: float | None = None
    high: float | None = None

    def words(self) -> str:
        interval = (
            "no interval, with so few runs"
            if self.low is None
            else f"95% interval {self.low:.3g} to {self.high:.3g}"
        )
        return f"{self.value:.3g}× as long ({interval})"


def ratio(first: Sequence[float], second: Sequence[float], others: Sequence[Sequence[float]] = ()) -> Ratio:
    """Welch's interval on the logarithms. Where a side has one run, the spread is pooled from the other side
    and from `others`: sets of runs that vary as these would."""
    a, b = np.log(first), np.log(second)
    value = float(np.exp(b.mean() - a.mean()))
    if min(len(a), len(b)) > 1 and np.ptp(a) + np.ptp(b) > 0:
        test: Any = stats.ttest_ind(b, a, equal_var=False)
        return Ratio(value, *np.exp(test.confidence_interval()).tolist())
    sets = [own for own in (a, b, *map(np.log, others)) if len(own) > 1]
    if not (df := sum(len(own) - 1 for own in sets)):
        return Ratio(value)
    variance = sum(own.var() * len(own) for own in sets) / df * (1 / len(a) + 1 / len(b))
    half = float(np.exp(stats.t.isf(0.025, df) * variance**0.5))
    return Ratio(value, value / half, value * half)
