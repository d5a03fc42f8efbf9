"""Soft analysis, after Truong and Fahringer's SCALEA: scores, ranks, classes, bottlenecks and similarity."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import UserError
from ..core.samples import Floats
from ..rules.engine import Memberships
from ..rules.model import Term
from .data import Data

TERMS = {
    "low": Term("triangle", (0, 0, 0.5)),
    "medium": Term("triangle", (0, 0.5, 1)),
    "high": Term("triangle", (0.5, 1, 1)),
}
"""Of a score."""
SEVERITIES = {
    "negligible": Term("trapezoid", (0.5, 0.8, 0.95, 1.05)),
    "mild": Term("trapezoid", (0.95, 1.05, 1.5, 2.5)),
    "serious": Term("trapezoid", (1.5, 2.5, 3, 5)),
    "severe": Term("trapezoid", (3, 5, 10, 10)),
}
"""Of a value over its threshold. A negligible bottleneck is a near miss, which a hard threshold would
hide."""
# With the usual 2, every degree comes out equal when there are many metrics.
FUZZINESS = 1.3
MAX_TRIED_CLUSTERS = 8


def score(values: Floats, curve: str = "linear", top: float | None = None) -> Floats:
    """From 0 to 1, over the range from 0, or from the least value if that is below 0, to the largest."""
    known = values[np.isfinite(values)]
    least, most = known.min(initial=0), known.max(initial=0) if top is None else top
    shares = np.clip((values - least) / ((most - least) or 1), 0, 1)
    return shares if curve == "linear" else np.where(shares <= 0.5, 2 * shares**2, 1 - 2 * (1 - shares) ** 2)


def degrees(values: Floats, terms: Mapping[str, Term]) -> dict[str, Floats]:
    return dict(zip(terms, Memberships(list(terms.values()))(np.tile(values, (len(terms), 1))), strict=True))


def rank(scores: Floats, weights: Floats) -> Floats:
    """The weighted mean of each row's scores, without those that it lacks."""
    return np.nansum(scores * weights, axis=1) / np.maximum(~np.isnan(scores) @ weights, 1e-300)


def severities(values: Floats, threshold: float) -> list[dict[str, float]]:
    """For each value, the terms that it belongs to, strongest first."""
    found = degrees(np.minimum(values / threshold, 10), SEVERITIES)
    rows = ({term: float(own[i]) for term, own in found.items() if own[i] > 0} for i in range(len(values)))
    return [dict(sorted(row.items(), key=lambda pair: -pair[1])) for row in rows]


def similarity(scores: Floats) -> Floats:
    """Of each pair of rows. The distance is scaled so that it cannot pass 1."""
    from scipy.spatial.distance import cdist  # which every report would otherwise wait for

    filled = np.nan_to_num(scores)
    return 1 - cdist(filled, filled) / scores.shape[1] ** 0.5


def likeness(first: Sequence[Mapping[str, float]], second: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """Of two sets of runs, by the means of the metrics that all have, with those that differ most."""
    shared = sorted(set(first[0]).intersection(*first, *second))
    means = {
        name: [float(np.mean([run[name] for run in side])) for side in (first, second)] for name in shared
    }
    if not (means := {name: pair for name, pair in means.items() if any(pair)}):
        return {"similarity": None, "unlike": {}}
    scores = np.column_stack([score(np.array(pair)) for pair in means.values()])
    gaps = dict(zip(means, abs(scores[0] - scores[1]).tolist(), strict=True))
    unlike = sorted((name for name, gap in gaps.items() if gap > 0.25), key=lambda name: -gaps[name])
    return {"similarity": float(similarity(scores)[0, 1]), "unlike": {name: means[name] for name in unlike}}


class Clusters(NamedTuple):
    """Fuzzy clusters: their centres, and each row's degree in each."""

    centres: Floats
    degrees: Floats
    """Rows by clusters."""


def clusters(scores: Floats, count: int | None = None) -> Clusters:
    """Fuzzy c-means. With no `count`, it is the one with the least Xie-Beni index: tight, and far apart."""
    from scipy.spatial.distance import cdist
    from skfuzzy.cluster import cmeans

    points = np.nan_to_num(scores)
    distinct = np.unique(points.round(2), axis=0)
    best, least = Clusters(points.mean(axis=0)[None], np.ones((len(points), 1))), np.inf
    for tried in (
        [min(count, len(distinct))]
        if count
        else range(2, min(MAX_TRIED_CLUSTERS, len(distinct), max(len(points) // 2, 2)) + 1)
    ):
        # It starts from points that are far apart, so that a small cluster is not missed.
        seeds = distinct[:1]
        while len(seeds) < tried:
            seeds = np.vstack([seeds, distinct[cdist(distinct, seeds).min(axis=1).argmax()]])
        nearest = cdist(seeds, points).argmin(axis=0) == np.arange(tried)[:, None]
        found: Any = cmeans(points.T, tried, FUZZINESS, 1e-6, 300, init=(nearest + 1e-6) / (1 + tried * 1e-6))
        centres, shares, _, distances, *_ = found
        apart = (cdist(centres, centres) + 1e9 * np.eye(tried)).min()
        if (index := (shares**FUZZINESS * distances**2).sum() / max(apart**2, 1e-12)) < least:
            order = np.argsort(-shares.sum(axis=1), kind="stable")
            best, least = Clusters(centres[order], shares[order].T), index
    return best


def row_names(data: Data) -> list[str]:
    """What tells each row from the others."""
    measured = data.numeric_columns()
    naming = data.origin.naming or [
        name
        for name in data.columns
        if name not in measured and not (name in ("rank", "kind") and data.columns[0] in ("task", "region"))
    ]
    cells = zip(*(data.texts(name) for name in naming[:6]), strict=True)
    return (
        [" ".join(filter(None, own)) for own in cells]
        if naming
        else [f"line {line}" for line in data.table.lines]
    )


def scores_of(data: Data, metrics: Sequence[str], curve: str) -> tuple[list[str], Floats]:
    columns = {data.name(name): data.numbers(name) for name in metrics} or {
        n: v for n, v in data.measurements().items() if np.nan_to_num(v).any()
    }
    if not columns:
        raise UserError(f"{data.table.path} has no column of numbers; check its separator and its header")
    return list(columns), np.column_stack([score(values, curve) for values in columns.values()])
