"""Which levels of a factor differ: five post hoc tests with their letter groups, and planned contrasts."""

import re
import string
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ..core.errors import UserError, suggest
from ..core.samples import Floats
from .anova import ALPHA, Anova, ErrorTerm

METHODS = ("lsd", "duncan", "snk", "tukey", "scheffe")
MAX_LEVELS = 52


class LevelMeans(NamedTuple):
    """The marginal means of one factor's levels, from the largest down."""

    names: list[str]
    means: Floats
    counts: list[int]
    covariance: Floats
    """Of the means, for an error of 1."""
    stratum: str
    error: ErrorTerm
    offset: float = 0.0
    """Add it to a mean. It is kept apart so that differences keep their digits."""

    def standard_error(self, weights: Floats) -> float:
        return float(np.sqrt(self.error.ms * weights @ self.covariance @ weights))


def levels_of(result: Anova, factor: str) -> LevelMeans:
    place = list(result.layout.factors).index(factor)
    (means, covariance), own = result.treatments.marginal_means(place), result.model.factors[place]
    order, stratum = np.argsort(-means, kind="stable"), result.terms[factor].error
    return LevelMeans(
        [own.levels[i] for i in order], means[order], np.bincount(own.codes)[order].tolist(),
        covariance[np.ix_(order, order)], stratum, result.errors[stratum], result.model.offset,
    )  # fmt: skip


@lru_cache(1024)
def _studentized(level: float, span: int, df: int) -> float:
    return float(stats.studentized_range.ppf(level, span, df))


def _critical(method: str, span: int, count: int, df: int, alpha: float) -> tuple[float, float]:
    """The method's own critical value, and that in standard errors of a difference."""
    if method == "lsd":
        return (t := float(stats.t.isf(alpha / 2, df))), t
    if method == "scheffe":
        return (f := float(stats.f.isf(alpha, count - 1, df))), ((count - 1) * f) ** 0.5
    q = _studentized(
        (1 - alpha) ** (span - 1 if method == "duncan" else 1), count if method == "tukey" else span, df
    )
    return q, q / 2**0.5


def _p(method: str, t: float, span: int, count: int, df: int) -> float:
    if method == "lsd":
        return float(2 * stats.t.sf(t, df))
    if method == "scheffe":
        return float(stats.f.sf(t * t / (count - 1), count - 1, df))
    below = float(stats.studentized_range.cdf(t * 2**0.5, count if method == "tukey" else span, df))
    return max(1 - below ** (1 / (span - 1) if method == "duncan" else 1), 0.0)


def letter_groups(count: int, different: Collection[tuple[int, int]]) -> list[str]:
    """Two levels share a letter if and only if they do not differ (Piepho's insert and absorb)."""
    groups = {frozenset(range(count))}
    for i, j in different:
        split = {
            part for group in groups for part in ((group - {i}, group - {j}) if {i, j} <= group else (group,))
        }
        groups = {group for group in split if not any(group < other for other in split)}
    letters = [*string.ascii_letters, *(f"({i})" for i in range(53, len(groups) + 1))]
    ordered = sorted(groups, key=sorted)
    return [
        "".join(letter for letter, group in zip(letters, ordered, strict=False) if i in group)
        for i in range(count)
    ]


def compare(levels: LevelMeans, method: str, alpha: float = ALPHA) -> dict[str, Any]:
    count, df, stepwise = len(levels.names), levels.error.df, method in ("duncan", "snk")
    critical = {span: _critical(method, span, count, df, alpha) for span in range(2, count + 1)}
    unit = np.eye(count)
    errors = {(i, j): levels.standard_error(unit[i] - unit[j]) for i, j in combinations(range(count), 2)}
    ts = {(i, j): float(levels.means[i] - levels.means[j]) / error for (i, j), error in errors.items()}
    different: set[tuple[int, int]] = set()
    for i, j in sorted(ts, key=lambda pair: pair[0] - pair[1]):
        # Stepping down, no pair differs inside a range that does not.
        around = [pair for pair in ((i - 1, j), (i, j + 1)) if stepwise and pair in ts]
        if ts[i, j] > critical[j - i + 1][1] and different.issuperset(around):
            different.add((i, j))
    even = np.ptp(list(errors.values())) < 1e-9 * errors[0, 1]
    values = {str(span): value for span, (value, _) in critical.items()}
    ranges = {str(span): t * errors[0, 1] for span, (_, t) in critical.items()}
    return {
        "critical_value": values if stepwise else values["2"],
        "critical_range": None if not even else ranges if stepwise else ranges["2"],
        "pairs": [
            {
                "a": levels.names[i], "b": levels.names[j], "diff": float(levels.means[i] - levels.means[j]),
                "p": _p(method, t, j - i + 1, count, df), "significant": (i, j) in different,
            }
            for (i, j), t in ts.items()
        ],
        "groups": dict(zip(levels.names, letter_groups(count, sorted(different)), strict=True)),
    }  # fmt: skip


def posthoc(result: Anova, factor: str, methods: Sequence[str], alpha: float = ALPHA) -> dict[str, Any]:
    levels = levels_of(result, factor)
    return {
        "error": levels.stratum, "df": levels.error.df, "mse": levels.error.ms, "alpha": alpha,
        "means": dict(zip(levels.names, (levels.means + levels.offset).tolist(), strict=True)),
        "n": dict(zip(levels.names, levels.counts, strict=True)),
    } | {method: compare(levels, method, alpha) for method in methods}  # fmt: skip


def contrast(result: Anova, text: str, alpha: float = ALPHA) -> dict[str, Any]:
    """Written 'FACTOR: a, b vs c', or with weights as 'FACTOR: a=-1, b=0, c=1'."""
    written, colon, body = (part.strip() for part in text.partition(":"))
    factor = next((name for name in result.layout.factors if name.casefold() == written.casefold()), None)
    if not colon or not factor or factor not in result.terms:
        raise UserError(
            f"the contrast '{text}' names no factor; write it like '{result.layout.factors[0]}: a, b vs c'"
        )
    levels, sides = levels_of(result, factor), [side.split(",") for side in re.split(r"\s+vs\.?\s+", body)]
    try:
        if len(sides) == 2:
            pairs = [
                (name, sign / len(side)) for side, sign in zip(sides, (1, -1), strict=True) for name in side
            ]
        else:
            pairs = [(item.rpartition("=")[0], float(item.rpartition("=")[2])) for item in body.split(",")]
    except ValueError:
        raise UserError(
            f"the contrast '{text}' needs one 'vs', or a weight for each level, like a=1, b=-1"
        ) from None
    weights = np.zeros(len(levels.names))
    for name, weight in pairs:
        if name.strip() not in levels.names:
            raise UserError(
                f"'{name.strip()}' is no level of {factor}; {suggest(name.strip(), levels.names)}"
            )
        weights[levels.names.index(name.strip())] += weight
    if not abs(weights.sum()) < 1e-9 * abs(weights).sum():
        raise UserError(f"the weights of '{text}' must sum to zero, and not all be zero")
    estimate, error, df = float(weights @ levels.means), levels.standard_error(weights), levels.error.df
    half = float(stats.t.isf(alpha / 2, df)) * error
    return {
        "contrast": text,
        "estimate": estimate,
        "se": error,
        "low": estimate - half,
        "high": estimate + half,
        "t": estimate / error,
        "df": df,
        "p": float(2 * stats.t.sf(abs(estimate) / error, df)),
        "error": levels.stratum,
    }
