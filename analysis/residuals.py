"""Whether an ANOVA's residuals look as it assumes, and which transform would help if not."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from .anova import ALPHA, Anova

MAX_SHAPIRO = 5000
_POWERS = {None: 1.0, "sqrt": 0.5, "log": 0.0, "inverse": -1.0}


class ResidualChecks(NamedTuple):
    """The tests of an ANOVA's assumptions."""

    normality_p: float | None
    """Shapiro and Wilk's test."""
    spread_p: float | None
    """Spearman's test of the residuals' size against the fitted values."""
    transform: str | None
    """The Box-Cox power that fits clearly better than none."""

    def lines(self) -> list[str]:
        tests = (("are not normal", self.normality_p), ("change in size with the mean", self.spread_p))
        failed = [f"{what} (p = {p:.2g})" for what, p in tests if p is not None and p < ALPHA]
        said = "The residuals pass the checks of normality and spread."
        if self.normality_p is None:
            said = "The residuals are too few to check."
        elif failed:
            said = f"The residuals {' and '.join(failed)}."
        return [f"{said} Try --transform {self.transform}." if self.transform else said]


def check(result: Anova, *, transformed: bool = False) -> ResidualChecks:
    y = result.y
    residuals = result.fit.residuals(result.model.y)
    df = len(y) - result.fit.rank
    if df < 4:
        return ResidualChecks(None, None, None)
    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = [
            stats.shapiro(np.random.default_rng(0).permutation(residuals)[:MAX_SHAPIRO] / residuals.std()),
            stats.spearmanr(result.model.y - residuals, abs(residuals)),
        ]
    normality, spread = (float(test.pvalue) if np.isfinite(test.pvalue) else 1.0 for test in tests)
    if transformed or y.min() <= 0 or y.max() < 1.1 * y.min():
        return ResidualChecks(normality, spread, None)
    # Divided by their geometric mean, the powers' sums of squares can be compared as they are.
    scaled = y / np.exp(np.log(y).mean())
    sums = {
        name: float((result.fit.residuals(special.boxcox(scaled, power)) ** 2).sum())
        for name, power in _POWERS.items()
    }
    best = min(sums, key=sums.__getitem__)
    clear = sums[best] < sums[None] * np.exp(-stats.chi2.isf(ALPHA, 1) / df)
    return ResidualChecks(normality, spread, best if clear else None)
