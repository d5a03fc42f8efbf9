"""Splits tasks into groups by their paths, with no number of groups given.

Two paths are as far apart as the metric in which they differ most: its mean absolute difference over the
window, divided by that metric's limit. The limit is what like tasks differ by, through noise or their
bounds. Tasks are in one group if a chain of paths, each within the limits of the next, joins them.
"""

import numpy as np

from ...core.frames.bits import Ints
from ...core.samples import Floats, middle

SAMPLE_TASKS = 32
# A limit is this many times the usual distance between like tasks.
SPREADS = 4.0
# Among fewer tasks than this, a steady difference is no proof that such differences are usual.
CROWD = 8
MAX_EXEMPLARS = 64
# Tasks at a time, so that the work arrays stay in the cache.
BLOCK = 256


def evenly(items: Ints, most: int) -> Ints:
    return items if len(items) <= most else items[np.arange(most) * len(items) // most]


def _mean_over_ticks(differences: Floats) -> Floats:
    np.abs(differences, out=differences)
    means = differences.sum(axis=0) / len(differences)
    if np.isnan(means).any():
        means = np.fmax(differences, 0).sum(axis=0) / (differences == differences).sum(
            axis=0, dtype=means.dtype
        )
    return means


def distances(values: Floats, rows: Ints, path: Floats) -> Floats:
    """From each of these tasks to one path, by metric. NaN where they have no tick in common."""
    blocks = (values.take(rows[start : start + BLOCK], axis=1) for start in range(0, len(rows), BLOCK))
    return np.concatenate(
        [_mean_over_ticks(np.subtract(block, path[:, None], out=block)) for block in blocks]
    )


def misfits(apart: Floats, limits: Floats) -> Floats:
    """Above 1 for a task that is beyond its limits, or has nothing to compare."""
    worst = np.fmax.reduce(apart / limits, axis=-1)
    return np.where(np.isnan(worst), np.inf, worst)


def centre(values: Floats, rows: Ints) -> Floats:
    return middle(values.take(evenly(rows, 2 * SAMPLE_TASKS - 1), axis=1), 1)


def spread_limits(values: Floats, rows: Ints, floors: Floats) -> Floats:
    """For each metric, from the distances between like tasks, however many kinds of task there are.

    It starts from the distance to the nearest neighbour, and widens while the pairs within reach fill it.
    """
    sample = values.take(evenly(rows, SAMPLE_TASKS), axis=1)
    if (count := sample.shape[1]) < 2:
        return np.zeros_like(floors)
    first, second = np.triu_indices(count, 1)
    pairs = _mean_over_ticks(sample.take(first, axis=1) - sample.take(second, axis=1))
    square = np.full((count, count, pairs.shape[1]), np.nan, pairs.dtype)
    square[first, second] = square[second, first] = pairs
    limits = SPREADS * middle(np.fmin.reduce(square), 0)
    ordered, metrics = np.sort(pairs, axis=0), np.arange(pairs.shape[1])
    for _ in range(6):
        within = (ordered <= np.fmax(limits, floors)).sum(axis=0)
        limits = SPREADS * ordered[np.maximum(within - 1, 0) // 2, metrics] * (within > 0)
    if count < CROWD:
        jitter = abs(np.diff(sample, axis=0)).reshape(-1, len(floors))
        limits = np.fmin(limits, SPREADS * middle(jitter, 0)) if len(jitter) else 0 * limits
    return np.fmax(limits, 0)


def partition(values: Floats, rows: Ints, floors: Floats, *, chain: bool) -> list[Ints]:
    """Largest first. `floors` are every task's least limits. Chains load scikit-learn, which is slow."""
    groups = _groups(values, rows, floors, chain)
    # A few noisy tasks among many quiet ones are held to the quiet ones' limits, and so fall apart.
    crumbs = [group for group in groups[1:] if len(group) < 3]
    if len(crumbs) >= CROWD // 2:
        whole = [groups[0], *(group for group in groups[1:] if len(group) >= 3)]
        groups = whole + _groups(values, np.sort(np.concatenate(crumbs)), floors, chain)
    return sorted(groups, key=len, reverse=True)


def _groups(values: Floats, rows: Ints, floors: Floats, chain: bool) -> list[Ints]:
    limits = np.maximum(floors[rows], spread_limits(values, rows, floors[rows].max(axis=0)))
    # Exemplars cover the tasks, each taking those within its reach. That keeps the cost linear.
    central = misfits(distances(values, rows, centre(values, rows)), limits)
    labels, reaches = np.full(len(rows), -1), []
    while (left := np.flatnonzero(labels < 0)).size and len(reaches) < MAX_EXEMPLARS:
        exemplar = left[central[left].argmin()]
        reach = misfits(distances(values, rows, values[:, rows[exemplar]]), limits)
        reach[exemplar] = 0
        labels[left[reach[left] <= 1]] = len(reaches)
        reaches.append(reach)
    table = np.array(reaches)
    covered = labels >= 0
    if chain and len(table) > 1:
        from sklearn.cluster import AgglomerativeClustering

        gaps = np.array([table[:, labels == label].min(axis=1) for label in range(len(table))]).clip(max=2)
        linkage = AgglomerativeClustering(None, metric="precomputed", linkage="single", distance_threshold=1)  # pyright: ignore[reportArgumentType]
        merged = linkage.fit_predict(np.minimum(gaps, gaps.T))
    else:
        merged = np.arange(len(table))
    labels = merged[np.where(covered, labels, table.argmin(axis=0))]
    return sorted((rows[labels == label] for label in sorted(set(labels.tolist()))), key=len, reverse=True)
