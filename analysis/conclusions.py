"""From a designed experiment to advice: the best settings, their equals, and what does not matter."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ..core.errors import UserError
from .anova import ALPHA, Anova, FactorLayout, analyse
from .cautions import cautions
from .data import Data
from .posthoc import levels_of
from .rankings import Ranking, rankings
from .selection import Selection, correlations_with, effects_on, select

# A factor whose levels are this close is not worth choosing, however sure the difference.
NEGLIGIBLE = 0.02
MAX_SELECTED = 30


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
    if np.isnan(data.numbers(response)).all():
        raise UserError(f"no run has a value of '{response}'; choose another response")
    logarithmic = usual_transform(data, response) == "log"
    ranked = rankings(data, response, layout, given, failed, maximised=maximised, logarithmic=logarithmic)
    layout = varying(data, layout)
    notes = []
    result = selection = None
    try:
        if layout.factors:
            result = analyse(data, response, layout, transform=usual_transform(data, response), lenient=True)
            notes += result.notes
        selection = select(data, response, "svd")
    except UserError as error:
        missing = "selection" if result or not layout.factors else "ANOVA"
        notes.append(f"No {missing}: {str(error).partition(';')[0]}.")
    notes += cautions(data, response, layout)
    influences = []
    effects = []
    leftovers = {}
    if result:
        tested = [factor for factor in layout.factors if factor in result.terms]
        influences = [_influence(result, factor, maximised, logarithmic) for factor in tested]
    if result and selection:
        effects = effects_on(data, selection.selected[:MAX_SELECTED], layout, [])
        leftovers = _leftovers(data, result, selection)
    return Conclusions(
        response, maximised, logarithmic, ranked, influences, result, selection, effects, leftovers, notes
    )


def usual_transform(data: Data, response: str) -> str | None:
    """For an experiment. Settings change times and rates by ratios."""
    values = data.numbers(response)
    return "log" if (values[~np.isnan(values)] > 0).all() else None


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


def _influence(result: Anova, factor: str, maximised: bool, logarithmic: bool) -> Influence:
    levels, test = levels_of(result, factor), result.terms[factor]
    gap = float(levels.means[0] - levels.means[-1])
    # An interaction must be large enough to notice, as well as sure, to count.
    least = len(result.y) * (NEGLIGIBLE / 2) ** 2 if logarithmic else 0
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
    rows = ~np.isnan(data.numbers(result.response))
    df = result.errors["residual"].df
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
