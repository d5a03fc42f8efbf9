"""From a designed experiment to advice: the best settings, their equals, and what does not matter."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ..core.errors import UserError
from .anova import ALPHA, Anova, FactorLayout, analyse
from .data import Data
from .linear import cells_of
from .posthoc import levels_of
from .selection import Selection, correlations_with, effects_on, select

# A factor whose levels are this close is not worth choosing, however sure the difference.
NEGLIGIBLE = 0.02
MAX_SELECTED = 30


class RankedSetting(NamedTuple):
    """One combination of levels, with its mean and its interval."""

    levels: dict[str, str]
    mean: float
    low: float | None
    high: float | None
    runs: int
    equivalent: bool
    """Whether the runs cannot tell it from the best."""


class Ranking(NamedTuple):
    """The settings for one problem, which the `given` levels name."""

    given: dict[str, str]
    settings: list[RankedSetting]
    """Best first. None of them has failed."""


class Influence(NamedTuple):
    """How much one factor changes the response."""

    factor: str
    matters: bool
    best: str
    worst: str
    spread: float
    """The worst level's mean over the best's on the log scale, and otherwise their difference."""
    p: float
    depends_on: list[str]


class Conclusions(NamedTuple):
    """All that is concluded from an experiment."""

    response: str
    maximised: bool
    logarithmic: bool
    rankings: list[Ranking]
    influences: list[Influence]
    anova: Anova | None
    selection: Selection | None
    effects: list[dict[str, Any]]
    leftovers: dict[str, float]
    """The metrics that go with what the factors leave unexplained, and how closely."""
    notes: list[str]


def conclude(
    data: Data,
    response: str,
    layout: FactorLayout,
    given: Sequence[str],
    failed: Sequence[dict[str, str]],
    *,
    maximised: bool,
) -> Conclusions:
    """`data` has the runs that succeeded, and `failed` the settings of the others."""
    y, notes = data.numbers(response), []
    if np.isnan(y).all():
        raise UserError(f"no run has a value of '{response}'; choose another response")
    logarithmic = bool(np.nanmin(y) > 0)
    rankings = _rankings(data, np.log(y) if logarithmic else y, layout, given, failed, maximised, logarithmic)
    layout = varying(data, layout)
    result = selection = None
    try:
        if layout.factors:
            result = analyse(data, response, layout, transform="log" if logarithmic else None, lenient=True)
            notes += result.notes
        selection = select(data, response, "svd")
    except UserError as error:
        notes.append(
            f"No {'selection' if result or not layout.factors else 'ANOVA'}: {str(error).partition(';')[0]}."
        )
    influences = (
        [
            _influence(result, factor, maximised, logarithmic)
            for factor in layout.factors
            if factor in result.terms
        ]
        if result
        else []
    )
    effects = effects_on(data, selection.selected[:MAX_SELECTED], layout, []) if selection and result else []
    leftovers = _leftovers(data, result, selection) if result and selection else {}
    return Conclusions(
        response, maximised, logarithmic, rankings, influences, result, selection, effects, leftovers, notes
    )


def varying(data: Data, layout: FactorLayout) -> FactorLayout:
    """Failures, or an experiment that is not finished, can leave a factor or the block with one level."""
    varies = [len(data.factor(name).levels) > 1 for name in layout.factors]
    ends = np.cumsum([0, *layout.plots]).tolist()
    plots = [count for start, end in pairwise(ends) if (count := sum(varies[start:end]))]
    block = layout.block if layout.block and len(data.factor(layout.block).levels) > 1 else None
    plots = plots[:-1] if sum(plots) == sum(varies) else plots
    return FactorLayout(
        [name for name, own in zip(layout.factors, varies, strict=True) if own],
        block,
        plots if block else (),
        layout.order,
    )


def _rankings(
    data: Data,
    y: Any,
    layout: FactorLayout,
    given: Sequence[str],
    failed: Sequence[dict[str, str]],
    maximised: bool,
    logarithmic: bool,
) -> list[Ranking]:
    factors, back = {name: data.factor(name) for name in layout.factors}, np.exp if logarithmic else float
    cells, problems = cells_of(factors.values(), len(y)), cells_of((factors[name] for name in given), len(y))
    blocks = data.factor(layout.block).codes if layout.block else 0 * cells
    rankings = []
    for problem in np.unique(problems[~np.isnan(y)]):
        rows = np.flatnonzero((problems == problem) & ~np.isnan(y))
        _, first, own, counts = np.unique(
            cells[rows], return_index=True, return_inverse=True, return_counts=True
        )
        means, shifts, block = np.zeros(len(first)), np.zeros(blocks.max() + 1), blocks[rows]
        for _ in range(50):  # settings and blocks, fitted in turn, since some runs may be missing
            means = np.bincount(own, y[rows] - shifts[block]) / counts
            shifts = np.bincount(block, y[rows] - means[own], len(shifts)) / np.maximum(
                np.bincount(block, None, len(shifts)), 1
            )
        df = len(rows) - len(first) - len(set(block.tolist())) + 1
        variance = float(((y[rows] - means[own] - shifts[block]) ** 2).sum()) / df if df > 0 else np.nan
        levels = [{name: f.levels[f.codes[rows[i]]] for name, f in factors.items()} for i in first]
        sound = [
            i for i in np.argsort(-means if maximised else means, kind="stable") if levels[i] not in failed
        ]
        # One-sided, with Bonferroni's allowance for comparing all the others with whichever came out best.
        critical = stats.t.isf(ALPHA / max(len(sound) - 1, 1), df) if df > 0 else np.nan
        settings = []
        for i in sound:
            half = stats.t.isf(ALPHA / 2, df) * (variance / counts[i]) ** 0.5 if df > 0 else None
            gap = abs(means[i] - means[sound[0]])
            same = (
                i == sound[0] or gap <= critical * (variance * (1 / counts[i] + 1 / counts[sound[0]])) ** 0.5
            )
            low, high = (
                (None, None) if half is None else (float(back(means[i] - half)), float(back(means[i] + half)))
            )
            chosen = {name: level for name, level in levels[i].items() if name not in given}
            settings.append(
                RankedSetting(chosen, float(back(means[i])), low, high, int(counts[i]), bool(same))
            )
        rankings.append(Ranking({name: levels[0][name] for name in given}, settings))
    return [ranking for ranking in rankings if ranking.settings]


def _influence(result: Anova, factor: str, maximised: bool, logarithmic: bool) -> Influence:
    levels, test = levels_of(result, factor), result.terms[factor]
    gap = float(levels.means[0] - levels.means[-1])
    # An interaction must be large enough to notice, as well as sure, to count.
    least = len(result.y) * (NEGLIGIBLE / 2) ** 2 * logarithmic
    shared = [name for name, members in result.members.items() if factor in members and len(members) > 1]
    sure = [
        name
        for name in shared
        if result.terms[name].p < ALPHA / len(shared) and result.terms[name].ss > least
    ]
    partners = dict.fromkeys(other for name in sure for other in result.members[name] if other != factor)
    matters = bool(partners) or (test.p < ALPHA and (gap > NEGLIGIBLE or not logarithmic))
    best, worst = (levels.names[i] for i in ((0, -1) if maximised else (-1, 0)))
    return Influence(
        factor, matters, best, worst, float(np.exp(gap)) if logarithmic else gap, test.p, list(partners)
    )


def _leftovers(data: Data, result: Anova, selection: Selection) -> dict[str, float]:
    rows, df = ~np.isnan(data.numbers(result.response)), result.errors["residual"].df
    columns = {
        name: values for name in selection.metrics if not np.isnan(values := data.numbers(name)[rows]).any()
    }
    residuals = {
        name: own
        for name, values in columns.items()
        if (own := result.fit.residuals(values)).std() > 1e-9 * values.std()
    }
    t = stats.t.isf(ALPHA / 2 / max(len(residuals), 1), max(df - 1, 1))
    found = correlations_with(result.fit.residuals(result.model.y), residuals) if df > 2 else {}
    return {name: r for name, r in found.items() if abs(r) > t / (t * t + df - 1) ** 0.5}
