"""How many metrics a set of runs needs, and which: by entropy (Dash, Liu and Yao), or by SVD with pivoted QR
(Vélez-Reyes and Jiménez)."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from ..core.errors import UserError
from ..core.samples import Floats
from ..core.text import counted, series
from .anova import ALPHA, FactorLayout, analyse
from .data import Data

NORMALISATIONS = ("unit", "minmax", "log", "none")
TIMES = ("time", "seconds", "wall_seconds", "runtime", "run_time", "elapsed")
COLLINEAR_BELOW = 0.05
VARIANCE_SHARE = 0.95
MAX_METRICS = 500
# A column with more gaps than this, beyond the fullest column's, is dropped so that its rows need not be.
MAX_EMPTY_SHARE = 0.1
# Past this many pairs of runs, a seeded sample of them stands for all.
MAX_PAIRS = 2**21
# When a step would weigh more distances than this, a sample of pairs first picks a short list of candidates.
MAX_EXACT_DISTANCES = 3 * 10**7
SCREENING_PAIRS = 2**16
SHORT_LIST = 3
_PIECE = 2**15

Track = Callable[[range], Iterable[int]]


class Selection(NamedTuple):
    """The metrics that were chosen, and the evidence for how many."""

    dimension: int
    selected: list[str]
    method: str
    normalisation: str
    runs: int
    metrics: list[str]
    eigenvalues: list[float]
    estimates: dict[str, int]
    collinear: bool
    response: str | None
    correlations: dict[str, float]
    """With the response, strongest first."""
    notes: list[str]


def normalised(values: Floats, how: str) -> Floats:
    if how == "unit":
        return values / np.linalg.norm(values, axis=0)
    if how == "minmax":
        return (values - values.min(axis=0)) / np.ptp(values, axis=0)
    if how == "log":  # a column that reaches zero or less is first moved to start at one
        least = values.min(axis=0)
        return np.log(np.where(least > 0, values, values - least + 1))
    return values


def entropy(distances: Floats) -> float:
    """For each pair, on average. It is low when runs lie in tight groups that are far apart."""
    if not (mean := float(distances.mean(dtype=float))):
        return np.inf
    total = 0.0
    for start in range(0, len(distances), _PIECE):
        logs = distances[start : start + _PIECE] * np.float32(-np.log(2) / mean)
        alike = np.exp(logs)
        unlike = np.maximum(1 - alike, np.float32(1e-30))
        total -= float(alike @ logs) + float(unlike @ np.log(unlike))
    return total / len(distances)


def _by_entropy(values: Floats, count: int, track: Track) -> list[int]:
    runs, chance = len(values), np.random.default_rng(0)
    if runs * (runs - 1) // 2 <= MAX_PAIRS:
        first, second = np.triu_indices(runs, 1)
    else:
        second = ((first := chance.integers(0, runs, MAX_PAIRS)) + chance.integers(1, runs, MAX_PAIRS)) % runs
    columns, everything = np.ascontiguousarray(normalised(values, "minmax").T, np.float32), slice(None)
    some, squares = chance.integers(0, len(first), SCREENING_PAIRS), np.zeros(len(first), np.float32)
    left, chosen = (values - values.mean(axis=0)) / values.std(axis=0), list[int]()

    def ranked(candidates: Iterable[int], pairs: Any) -> list[int]:
        a, b, so_far = first[pairs], second[pairs], squares[pairs]
        return sorted(
            candidates,
            key=lambda i: entropy(np.sqrt(so_far + (columns[i].take(a) - columns[i].take(b)) ** 2)),
        )

    for _ in track(range(count)):
        # A copy of a chosen metric would leave the entropy as low as it is, and tell nothing new.
        candidates = np.flatnonzero(left.var(axis=0) > 1e-6).tolist()
        if len(candidates) * len(first) > MAX_EXACT_DISTANCES:
            candidates = ranked(candidates, some)[:SHORT_LIST]
        if not candidates:
            break
        chosen.append(best := ranked(candidates, everything)[0])
        squares += (columns[best].take(first) - columns[best].take(second)) ** 2
        left = left - np.outer(unit := left[:, best] / np.linalg.norm(left[:, best]), unit @ left)
    return chosen


def _by_svd(values: Floats, count: int) -> list[int]:
    leading = np.linalg.svd(values, full_matrices=False)[2][:count]
    return np.asarray(linalg.qr(leading, mode="r", pivoting=True)[-1])[:count].tolist()


def _usable(columns: Mapping[str, Floats], notes: list[str]) -> tuple[dict[str, Floats], Any]:
    """The columns that vary, and the rows that have them all."""

    def without(names: Sequence[str], why: str) -> dict[str, Floats]:
        if names:
            notes.append(f"Dropped {counted(len(names), 'column')} {why}: {series(names, 12)}.")
        dropped = set(names)
        return {name: values for name, values in columns.items() if name not in dropped}

    gaps = {name: np.isnan(values).mean() for name, values in columns.items()}
    most = min(gaps.values(), default=0) + MAX_EMPTY_SHARE
    columns = without([name for name, share in gaps.items() if share > most], "with many empty cells")
    if not columns:
        raise UserError(
            "the table has no column of numbers to choose among; check its separator and its header"
        )
    rows = ~np.isnan(np.column_stack(list(columns.values()))).any(axis=1)
    if rows.sum() < 3:
        raise UserError(
            f"only {counted(int(rows.sum()), 'row')} have every metric, and selection needs 3; add runs"
        )
    if not rows.all():
        notes.append(f"Left out {counted(int((~rows).sum()), 'row')} with an empty cell.")
    steady = [
        name for name, values in columns.items() if np.ptp(values[rows]) <= 1e-13 * abs(values[rows]).max()
    ]
    if not (columns := without(steady, "with a constant value")):
        raise UserError("every column is constant, so there is nothing to select; add runs that differ")
    if len(columns) > MAX_METRICS:
        raise UserError(
            f"the table has more than the limit of {MAX_METRICS} metrics; leave some out with --ignore"
        )
    return columns, rows


def select(
    data: Data, response: str | None = None, method: str = "entropy", normalisation: str = "unit",
    ignored: Collection[str] = (), count: int | None = None, track: Track = iter,
) -> Selection:  # fmt: skip
    """With no `response`, a column named as a time is taken for it. The response is never selected."""
    data.labels.update(map(data.name, ignored))
    columns, notes = data.measurements(), []
    response = (
        data.name(response)
        if response
        else next((name for name in columns if name.lower() in TIMES and len(columns) > 1), None)
    )
    if others := [name for name in data.columns if name not in columns and name != response]:
        notes.append(f"Not metrics: {series(others, 12)}.")
    columns, rows = _usable({name: values for name, values in columns.items() if name != response}, notes)
    names, values = list(columns), normalised(np.column_stack(list(columns.values()))[rows], normalisation)
    eigenvalues = np.maximum(np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(values.T)))[::-1], 0)
    shares, steps = eigenvalues.cumsum() / len(names), np.arange(len(names))
    estimates = {
        "variance": int(np.searchsorted(shares, VARIANCE_SHARE - 1e-12)) + 1,
        "kaiser": int((eigenvalues > 1 + 1e-12).sum()),
        # How many come before the point that lies furthest below the scree's chord.
        "elbow": max(int(np.argmax(np.interp(steps, [0, steps[-1]], eigenvalues[[0, -1]]) - eigenvalues)), 1),
    }
    dimension = max(estimates["variance"], estimates["kaiser"])
    wanted = min(count or dimension, len(names), len(values))
    chosen = _by_svd(values, wanted) if method == "svd" else _by_entropy(values, wanted, track)
    correlations = (
        correlations_with(data.numbers(response)[rows], dict(zip(names, values.T, strict=True)))
        if response
        else {}
    )
    return Selection(
        dimension,
        [names[i] for i in chosen],
        method,
        normalisation,
        len(values),
        names,
        eigenvalues.tolist(),
        estimates,
        bool(eigenvalues[-1] < COLLINEAR_BELOW),
        response,
        correlations,
        notes,
    )


def correlations_with(y: Floats, columns: Mapping[str, Floats]) -> dict[str, float]:
    found = {}
    for name, values in columns.items():
        if (rows := ~np.isnan(y + values)).sum() > 2 and np.ptp(y[rows]) and np.ptp(values[rows]):
            found[name] = float(np.corrcoef(y[rows], values[rows])[0, 1])
    return dict(sorted(found.items(), key=lambda pair: -abs(pair[1])))


def effects_on(
    data: Data, metrics: Iterable[str], layout: FactorLayout, notes: list[str]
) -> list[dict[str, Any]]:
    """Each term's test on each metric. `q` is its p, adjusted over all the tests by Benjamini and
    Hochberg."""
    tests = []
    for metric in metrics:
        try:
            terms = analyse(data, metric, layout, lenient=True).terms
        except UserError as error:
            notes.append(f"No ANOVA of {metric}: {str(error).partition(';')[0]}.")
        else:
            tests += [
                (metric, name, test)
                for name, test in terms.items()
                if name.casefold() != (layout.block or "").casefold()
            ]
    adjusted = stats.false_discovery_control([test.p for *_, test in tests]).tolist() if tests else []
    return [
        {
            "metric": metric,
            "term": name,
            "f": test.f,
            "p": test.p,
            "q": q,
            "share": test.share,
            "significant": q < ALPHA,
        }
        for (metric, name, test), q in zip(tests, adjusted, strict=True)
    ]
