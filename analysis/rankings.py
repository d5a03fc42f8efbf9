"""The settings of an experiment in order, with which of them the runs can tell from the best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..core.samples import Floats
from .anova import ALPHA, FactorLayout
from .data import Data
from .linear import cells_of

# A setting is as good as the best only once the runs show it to be within this share of it.
MARGIN = 0.1
POWER = 0.8
MAX_BLOCKS = 1000


class RankedSetting(NamedTuple):
    """One combination of levels, with its mean and its interval."""

    levels: dict[str, str]
    mean: float
    low: float | None
    high: float | None
    runs: int
    equivalent: bool
    """Whether the runs cannot tell it from the best."""
    more_blocks: int | None = None
    """If they cannot show it to be within the margin either: about how many more blocks would decide."""


class Ranking(NamedTuple):
    """The settings for one problem, which the `given` levels name."""

    given: dict[str, str]
    settings: list[RankedSetting]
    """Best first. None of them has failed."""


class _Variance(NamedTuple):
    """Of one run, as it counts in a difference between two settings."""

    value: float
    df: float


def rankings(
    data: Data,
    response: str,
    layout: FactorLayout,
    given: Sequence[str],
    failed: Sequence[dict[str, str]],
    *,
    maximised: bool,
    logarithmic: bool,
) -> list[Ranking]:
    y = np.log(data.numbers(response)) if logarithmic else data.numbers(response)
    back = np.exp if logarithmic else float
    factors = {name: data.factor(name) for name in layout.factors}
    cells = cells_of(factors.values(), len(y))
    problems = cells_of((factors[name] for name in given), len(y))
    blocks = data.factor(layout.block).codes if layout.block else 0 * cells
    plots = [cells_of(list(factors.values())[:end], len(y)) for end in np.cumsum(layout.plots, dtype=int)]
    found = []
    for problem in np.unique(problems[~np.isnan(y)]):
        rows = np.flatnonzero((problems == problem) & ~np.isnan(y))
        _, first, own, counts = np.unique(cells[rows], True, True, True)
        means, residuals = _means(y[rows], own, blocks[rows])
        df = len(rows) - len(first) - len(set(blocks[rows].tolist())) + 1
        levels = [{name: f.levels[f.codes[rows[i]]] for name, f in factors.items()} for i in first]
        order = [
            i for i in np.argsort(-means if maximised else means, kind="stable") if levels[i] not in failed
        ]
        if not order:
            continue
        best = order[0]
        groups = [plot[rows] for plot in plots]
        variances = _variances(residuals, df, blocks[rows], groups) if df > 0 else []
        margin = float(np.log1p(MARGIN) if logarithmic else MARGIN * abs(means[best]))
        settings = []
        for i in order:
            chosen = {name: level for name, level in levels[i].items() if name not in given}
            setting = RankedSetting(
                chosen, float(back(means[i])), None, None, int(counts[i]), bool(i == best)
            )
            if variances:
                outermost = variances[0]
                half = stats.t.isf(ALPHA / 2, outermost.df) * (outermost.value / counts[i]) ** 0.5
                setting = setting._replace(
                    low=float(back(means[i] - half)), high=float(back(means[i] + half))
                )
            if variances and i != best:
                shared_plots = sum(group[first[i]] == group[first[best]] for group in groups)
                equivalent, more = _against_best(
                    float(abs(means[i] - means[best])),
                    variances[shared_plots],
                    float(2 / (1 / counts[i] + 1 / counts[best])),
                    len(order) - 1,
                    margin,
                )
                setting = setting._replace(equivalent=equivalent, more_blocks=more)
            settings.append(setting)
        found.append(Ranking({name: levels[0][name] for name in given}, settings))
    return found


def _means(y: Floats, settings: NDArray[np.intp], blocks: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """With the residuals. Settings and blocks are fitted in turn, since some runs may be missing."""
    counts = np.bincount(settings)
    sizes = np.maximum(np.bincount(blocks), 1)
    means = np.zeros(len(counts))
    shifts = np.zeros(len(sizes))
    for _ in range(50):
        means = np.bincount(settings, y - shifts[blocks]) / counts
        shifts = np.bincount(blocks, y - means[settings]) / sizes
    return means, y - means[settings] - shifts[blocks]


def _variances(
    residuals: Floats, df: int, blocks: NDArray[np.intp], plots: Sequence[NDArray[np.intp]]
) -> list[_Variance]:
    """For two settings that share no plot, that share the whole plot, and so on. Each mixes the mean squares
    of the strata from there inwards, with Satterthwaite's degrees of freedom."""
    total = float(residuals @ residuals)
    outer_ss = 0.0
    outer_df = 0
    strata = []  # the sum of squares, the degrees of freedom and the runs in one unit of each
    for plot in plots:
        units = np.unique(plot * (blocks.max() + 1) + blocks, return_inverse=True)[1]
        sizes = np.bincount(units)
        ss = float((np.bincount(units, residuals) ** 2 / sizes).sum())
        own_df = len(sizes) - len(set(plot.tolist())) - len(set(blocks.tolist())) + 1
        strata.append((ss - outer_ss, own_df - outer_df, float(sizes.mean())))
        outer_ss, outer_df = ss, own_df
    strata.append((total - outer_ss, df - outer_df, 1.0))
    variances = []
    for start in range(len(strata)):
        ss, dfs, sizes = np.array(strata[start:]).T
        known = dfs > 0
        parts = (np.diff(1 / sizes, prepend=0) * ss.clip(0))[known] / dfs[known]
        if parts.sum() > 0:
            variances.append(_Variance(parts.sum(), parts.sum() ** 2 / (parts**2 / dfs[known]).sum()))
        else:
            variances.append(_Variance(total / df, df))
    return variances


def _against_best(
    gap: float, variance: _Variance, blocks: float, rivals: int, margin: float
) -> tuple[bool, int | None]:
    """Whether the gap may be chance; and if it may also be past the margin, the blocks that would decide."""
    error = (2 * variance.value / blocks) ** 0.5
    # One-sided, with Bonferroni's allowance for comparing all the others with whichever came out best.
    level = ALPHA / rivals
    if gap > stats.t.isf(level, variance.df) * error:
        return False, None
    if gap + stats.t.isf(ALPHA, variance.df) * error <= margin:
        return True, None
    more = np.arange(1, MAX_BLOCKS + 1)
    dfs = variance.df * (blocks + more - 1) / max(blocks - 1, 1)
    errors = (2 * variance.value / (blocks + more)) ** 0.5
    luck = stats.t.ppf(POWER, dfs)
    shows_gap = (stats.t.isf(level, dfs) + luck) * errors <= gap
    shows_margin = (stats.t.isf(ALPHA, dfs) + luck) * errors <= margin - gap
    enough = more[shows_gap | shows_margin]
    return True, int(enough[0]) if enough.size else MAX_BLOCKS
