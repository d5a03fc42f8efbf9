"""Analysis of variance: factorials in blocks, split plots and split-split plots, balanced or not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from math import comb, prod
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from ..core.errors import UserError
from ..core.samples import Floats
from ..core.text import counted, series
from .data import Data, FactorColumn
from .linear import Fit, LinearModel, ModelTerm, cells_of

DESIGNS = ("factorial", "split-plot", "split-split-plot")
TRANSFORMS = {"log": np.log, "sqrt": np.sqrt, "inverse": np.reciprocal}
ALPHA = 0.05
MAX_TERMS = 1023
RESIDUAL = "residual"
_PLOTS = ("whole-plot", "sub-plot", "sub-sub-plot")


class FactorLayout(NamedTuple):
    """Which columns are the factors and the block, and how the runs were grouped in plots."""

    factors: Sequence[str]
    block: str | None = None
    plots: Sequence[int] = ()
    """How many of the factors are set for a whole plot, and how many more for a sub-plot."""
    order: int | None = None
    """The most factors in one interaction."""


class ErrorTerm(NamedTuple):
    """The variation that one stratum leaves unexplained, against which its terms are tested."""

    df: int
    ss: float

    @property
    def ms(self) -> float:
        return self.ss / self.df


class FTest(NamedTuple):
    """One term's row in the table."""

    df: int
    ss: float
    f: float
    p: float
    error: str
    share: float
    """Of the total sum of squares: eta squared."""
    partial_eta_squared: float
    partial_omega_squared: float


@dataclass
class Anova:
    """An analysis of variance: its tests, its errors and the fitted model."""

    response: str
    layout: FactorLayout
    model: LinearModel
    y: Floats
    terms: dict[str, FTest] = field(default_factory=dict)
    errors: dict[str, ErrorTerm] = field(default_factory=dict)
    members: dict[str, list[str]] = field(default_factory=dict)
    """The factors in each term."""
    balanced: bool = True
    confounded_with_block: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fit: Fit = field(init=False)
    """With the error terms of the plots."""
    treatments: Fit = field(init=False)
    """Without them."""


def _subsets(places: Sequence[int], most: int) -> Iterator[ModelTerm]:
    return (frozenset(some) for size in range(1, most + 1) for some in combinations(places, size))


def _complete_rows(
    data: Data, response: str, names: Sequence[str]
) -> tuple[Floats, list[FactorColumn], list[str]]:
    y = data.numbers(response)
    factors = [data.factor(name) for name in names]
    notes = []
    if len({data.name(response), *(factor.name for factor in factors)}) <= len(factors):
        raise UserError(
            "a column is named twice among the response, the factors and the block; name each once"
        )
    kept = np.ones(len(y), bool)
    for name, empty in (
        (data.name(response), np.isnan(y)),
        *((f.name, np.array([not level for level in f.levels])[f.codes]) for f in factors),
    ):
        if empty.any():
            lines = series([str(data.table.lines[i]) for i in np.flatnonzero(empty)[:100]])
            notes.append(
                f"Left out {counted(int(empty.sum()), 'row')} with an empty '{name}' (line {lines})."
            )
            kept &= ~empty
    if not kept.any():
        raise UserError(f"no row has both '{response}' and every factor; check the columns")
    factors = [factor.only(kept) for factor in factors]
    for factor in factors:
        if len(factor.levels) < 2:
            raise UserError(
                f"'{factor.name}' has only one level, '{factor.levels[0]}', so nothing can be"
                f" compared; leave it out"
            )
        if len({level.casefold() for level in factor.levels}) < len(factor.levels):
            notes.append(
                f"Some levels of '{factor.name}' differ only in letter case, and count as different."
            )
    return y[kept], factors, notes


def analyse(
    data: Data,
    response: str,
    layout: FactorLayout,
    *,
    ss_type: int = 2,
    transform: str | None = None,
    lenient: bool = False,
) -> Anova:
    """If `lenient`, a term that the table cannot support is left out with a note, and is no error."""
    count = len(layout.factors)
    if layout.plots and not layout.block:
        raise UserError("a split design needs its blocks, to tell one whole plot from another; give --block")
    if layout.plots and sum(layout.plots) >= count:
        raise UserError(
            f"that design needs at least {sum(layout.plots) + 1} factors, from the whole plot's inwards"
        )
    order = min(layout.order or count, count)
    if sum(comb(count, size) for size in range(1, order + 1)) > MAX_TERMS:
        raise UserError(f"{count} factors have more than the limit of {MAX_TERMS:,} terms; give --order 2")
    y, factors, notes = _complete_rows(data, response, [*layout.factors, *filter(None, [layout.block])])
    if transform:
        if y.min() < 0 or (y.min() == 0 and transform != "sqrt"):
            raise UserError(
                f"'{response}' has the value {y.min():g}, which {transform} cannot take; leave out"
                f" --transform"
            )
        y = TRANSFORMS[transform](y)
    if np.ptp(y) == 0:
        raise UserError(
            f"'{response}' is the same in every row, so there is nothing to explain; choose another response"
        )
    layout = layout._replace(
        factors=[f.name for f in factors[:count]], block=layout.block and factors[-1].name
    )
    treatments = list(_subsets(range(count), order))
    blocks = [frozenset([count])] if layout.block else []
    strata = _strata(layout)
    model = LinearModel(
        factors, [*blocks, *treatments, *(term for terms in strata.values() for term in terms)], y
    )
    result = Anova(data.name(response), layout, model, y, notes=notes)
    sizes = np.bincount(cells_of(factors[:count], len(y)))
    result.balanced = bool(np.ptp(model.counts) == 0 and np.ptp(sizes) == 0)
    treatments = _estimable(result, treatments, lenient=lenient)
    while not _test(result, blocks, treatments, strata, ss_type):
        if (highest := max(map(len, treatments))) == 1 or not lenient:
            pooling = ""
            if highest > 1:
                pooling = f", or give --order {highest - 1} to count the highest interaction as error"
            raise UserError(
                f"there are no replicates, so nothing is left to estimate the error from; repeat"
                f" the runs{pooling}"
            )
        treatments = [term for term in treatments if len(term) < highest]
        notes.append(f"With no replicates, the interactions of {highest} factors count as error.")
    if layout.plots and not result.balanced:
        notes.append("The split design is unbalanced, so the tests of its outer factors are approximate.")
    return result


def _strata(layout: FactorLayout) -> dict[str, list[ModelTerm]]:
    """The terms that make up each error but the residual: the block, crossed with what is set at that
    level."""
    strata = {}
    start = 0
    block = len(layout.factors)
    for name, size in zip(_PLOTS, layout.plots, strict=False):
        strata[name] = [
            term | {block} for term in _subsets(range(start + size), start + size) if max(term) >= start
        ]
        start += size
    return strata


def _name(result: Anova, term: ModelTerm) -> str:
    return ":".join(result.model.factors[i].name for i in sorted(term))


def _estimable(result: Anova, terms: Sequence[ModelTerm], *, lenient: bool) -> list[ModelTerm]:
    model = result.model
    kept = []
    if model.fit(terms).rank == 1 + sum(len(model.columns[term]) for term in terms):
        return list(terms)
    dropped = []
    for term in terms:
        marginal = all(term - {i} in kept for i in term if len(term) > 1)
        if marginal and model.added([term], kept)[0] == len(model.columns[term]):
            kept.append(term)
        elif not lenient:
            remedy = f"give --order {len(term) - 1}" if len(term) > 1 else "leave one of them out"
            raise UserError(f"{_obstacle(result, term, kept)}; add runs, or {remedy}")
        elif marginal:
            dropped.append(_obstacle(result, term, kept))
    if dropped:
        result.notes.append(f"Some terms are left out: {series(dropped, 8)}.")
    return kept


def _obstacle(result: Anova, term: ModelTerm, kept: Sequence[ModelTerm]) -> str:
    model, name = result.model, _name(result, term)
    factors, width = [model.factors[i] for i in sorted(term)], len(model.columns[term])
    if cells_of(factors, len(model.y)).max() + 1 < prod(len(factor.levels) for factor in factors):
        present = set(zip(*(factor.codes.tolist() for factor in factors), strict=True))
        empty = next(
            cell for cell in product(*(range(len(f.levels)) for f in factors)) if cell not in present
        )
        where = ", ".join(
            f"{factor.name}={factor.levels[i]}" for factor, i in zip(factors, empty, strict=True)
        )
        return f"the cell {where} is empty, so {name} cannot be estimated"
    others = [_name(result, other) for other in kept if model.added([term], [other])[0] < width]
    return f"{name} is confounded with {series(others) or 'the other terms together'}"


def _test(
    result: Anova,
    blocks: list[ModelTerm],
    treatments: list[ModelTerm],
    strata: dict[str, list[ModelTerm]],
    ss_type: int,
) -> bool:
    """False if no degree of freedom is left for the residual."""
    model = result.model
    total = float(model.y @ model.y)
    swallowed = [term for term in treatments if blocks and model.added([term], blocks)[0] == 0]
    free = [term for term in treatments if term not in swallowed]
    plots = [term for terms in strata.values() for term in terms]
    result.treatments = model.fit([*blocks, *treatments])
    result.fit = model.fit([*blocks, *treatments, *plots]) if plots else result.treatments
    if (df := len(model.y) - result.fit.rank) == 0:
        return False
    # A plot's error is adjusted for every treatment, and for the errors of the larger plots.
    sums = {}
    outer = [*blocks, *free]
    for name, terms in strata.items():
        result.errors[name] = ErrorTerm(*model.added(terms, outer))
        outer += terms
    if swallowed:
        result.errors["block"] = ErrorTerm(*model.added(blocks, treatments))
        sums = {term: (*model.added([term], set(treatments) - {term}), "block") for term in swallowed}
        result.confounded_with_block = [_name(result, term) for term in swallowed]
    residuals = result.fit.residuals(model.y)
    innermost = _split_residual(result, ErrorTerm(df, float(residuals @ residuals)))
    if result.errors[innermost].df == 0:
        result.errors.clear()
        return False
    tested = free if swallowed else [*blocks, *free]
    for i, term in enumerate(tested):
        given = [other for other in (*blocks, *free) if other != term]
        if ss_type == 1:
            given = [*(blocks if term in free else []), *tested[:i]]
        elif ss_type == 2:
            given = [other for other in given if not term < other]
        stratum = _stratum(result.layout, term) or innermost
        # It is adjusted for the plots that it varies within.
        larger = list(strata)[: [*strata, innermost].index(stratum)]
        within = [plot for name in larger for plot in strata[name]]
        sums[term] = (*model.added([term], [*given, *within]), stratum)
    for term, (df, ss, stratum) in sums.items():
        name, error = _name(result, term), result.errors[stratum]
        if df == 0 or error.df == 0:
            other = f"the block '{result.layout.block}'" if term not in blocks else "the factors"
            raise UserError(
                f"{name} is confounded with {other}; add blocks that each have several of its"
                f" levels, or leave one out"
            )
        if error.ss <= 1e-24 * total:
            raise UserError(
                f"'{result.response}' has no {stratum} error, since its replicates agree exactly;"
                f" measure it more finely"
            )
        f = ss / df / error.ms
        omega = max(
            df * (f - 1) / (df * (f - 1) + (len(model.y) if stratum == RESIDUAL else df + error.df + 1)), 0
        )
        result.terms[name] = FTest(
            df, ss, f, float(fdtrc(df, error.df, f)), stratum, ss / total, ss / (ss + error.ss), omega
        )
        result.members[name] = [model.factors[i].name for i in sorted(term)]
    return True


def _split_residual(result: Anova, residual: ErrorTerm) -> str:
    """Stores it, and names the error of the innermost factors. Repeats within the smallest plot of a split
    design share that plot's luck, so they are no replicates, and count apart."""
    model = result.model
    deviations = model.y - (np.bincount(model.cells, model.y) / model.counts)[model.cells]
    repeats = ErrorTerm(len(model.y) - len(model.counts), float(deviations @ deviations))
    between = ErrorTerm(residual.df - repeats.df, max(residual.ss - repeats.ss, 0))
    if result.layout.plots and repeats.df:
        name = _PLOTS[len(result.layout.plots)]
        result.errors |= {name: between, RESIDUAL: repeats}
        if between.df:
            result.notes.append(
                f"Repeats within a {name} are no replicates, so no term is tested against them."
            )
        return name
    result.errors[RESIDUAL] = residual
    if result.layout.block and between.df and repeats.df and repeats.ss:
        ratio = between.ms / repeats.ms
        if ratio > 2 and fdtrc(between.df, repeats.df, ratio) < 0.01:
            result.notes.append(
                f"Repeats within a block agree far better than the blocks do (F = {ratio:.3g}), so they are"
                f" no replicates, and the p values are too small. Analyse the mean of each setting in each"
                f" block."
            )
    return RESIDUAL


def _stratum(layout: FactorLayout, term: ModelTerm) -> str | None:
    """None for the innermost. The block is tested as the outermost factor is."""
    innermost = 0 if len(layout.factors) in term else max(term)
    bounds = zip(_PLOTS, np.cumsum(layout.plots), strict=False)
    return next((name for name, end in bounds if innermost < end), None)
