"""Chooses the few metrics that carry a job's structure now.

PCA names the metric that weighs most in the leading direction. What that metric explains is taken out, and
the next is found in the rest, so that two metrics which say the same are not both chosen. Projection pursuit
then looks for directions that are far from Gaussian, however little variance they have.
"""

import warnings

import numpy as np

from ...core.frames.bits import Ints
from ...core.samples import Floats, middle
from .partition import evenly
from .recent import RecentTicks

MAX_PRINCIPAL = 4
MAX_PURSUED = 2
CLASS_SAMPLE_TASKS = 32
PURSUIT_TASKS = 256
MIN_PURSUIT_POINTS = 100
MAX_PURSUIT_METRICS = 64
# Metrics are added until this share of the variance is left, or none varies by this many grains.
LEFT_SHARE = 0.1
LEAST_GRAINS = 0.75
# They are chosen afresh when they leave this much more of the variance than the best choice does.
STALE_SHARE = 0.25
# While the chosen metrics explain as much as they did, better ones are looked for only this often.
SEARCH_WINDOWS = 6
MEMORY = 0.7
MAX_GRAINS = 1e4


def _points(window: RecentTicks, rows: Ints, origin: Floats) -> Floats:
    """Ticks by tasks by metrics, in grains from the origin. A gap takes its series' median."""
    points = (window.values.take(rows, axis=1) - origin) / window.grains
    if np.isnan(points).any():
        points = np.nan_to_num(np.where(np.isnan(points), middle(points, 0), points))
    return points.clip(-MAX_GRAINS, MAX_GRAINS)


def _without(covariance: Floats, metric: int) -> Floats:
    variance = covariance[metric, metric]
    return (
        covariance - np.outer(covariance[metric], covariance[metric]) / variance
        if variance > 1e-9
        else covariance
    )


def _left(covariance: Floats, metrics: list[int]) -> Floats:
    for metric in metrics:
        covariance = _without(covariance, metric)
    return covariance


def principal_metrics(covariance: Floats) -> list[int]:
    chosen: list[int] = []
    total = covariance.trace()
    while len(chosen) < MAX_PRINCIPAL and covariance.trace() > LEFT_SHARE * total:
        if chosen and covariance.diagonal().max() < LEAST_GRAINS**2:
            break
        chosen.append(int(abs(np.linalg.eigh(covariance).eigenvectors[:, -1]).argmax()))
        covariance = _without(covariance, chosen[-1])
    return chosen


def _cube(x: Floats) -> tuple[Floats, Floats]:
    """FastICA's own takes a power, which is many times slower than two products."""
    square = x * x
    return square * x, 3 * square.mean(axis=-1)


def pursued_metrics(points: Floats, resolutions: Floats, chosen: list[int]) -> list[int]:
    """Directions are fitted on the even ticks and judged on the odd, since some always look odd by chance."""
    flat = points.reshape(-1, points.shape[2])
    flat = flat - flat.mean(axis=0)
    if chosen:
        flat = flat - flat[:, chosen] @ np.linalg.lstsq(flat[:, chosen], flat)[0]
    # Steps of a series' own bound are not Gaussian either.
    reach = abs(flat).max(axis=0) / np.maximum(resolutions, LEAST_GRAINS)
    metrics = np.argsort(-reach)[: min((reach > 2).sum(), MAX_PURSUIT_METRICS)]
    if not metrics.size or len(points) < 2 or len(flat) < max(MIN_PURSUIT_POINTS, 4 * len(metrics)):
        return []
    from sklearn.decomposition import FastICA

    dither = np.random.default_rng(0).normal(size=(len(flat), len(metrics))) * (
        resolutions[metrics] / 2 + 0.01
    )
    cube = (flat[:, metrics] + dither).reshape(len(points), -1, len(metrics))
    fitted, held_out = (cube[first::2].reshape(-1, len(metrics)) for first in (0, 1))
    with warnings.catch_warnings(action="ignore"):  # Gaussian directions never converge, and need not
        pursuit = FastICA(fun=_cube, max_iter=30, whiten_solver="eigh", random_state=0).fit(fitted)  # pyright: ignore
    scores = np.asarray(pursuit.transform(held_out))
    scores = scores - scores.mean(axis=0)
    oddness = abs((scores**4).mean(axis=0) / (scores**2).mean(axis=0) ** 2 - 3)
    odd = [i for i in np.argsort(-oddness) if oddness[i] > max(1.0, 6 * (24 / len(scores)) ** 0.5)]
    weights = abs(pursuit.components_) * fitted.std(axis=0)
    return list(dict.fromkeys(int(metrics[weights[i].argmax()]) for i in odd))[:MAX_PURSUED]


class Projection:
    """Chooses the metrics that tell a scope's tasks apart."""

    def __init__(self) -> None:
        self.chosen: list[str] = []
        self._metrics: list[str] = []
        self._covariance: Floats = np.zeros((0, 0))
        self._left, self._unsearched = 0.0, 0

    def review(self, window: RecentTicks, members: dict[int, Ints], *, afresh: bool, pursue: bool) -> None:
        if not members or not window.metrics:
            return
        samples = [evenly(rows, CLASS_SAMPLE_TASKS) for rows in members.values()]
        rows = np.concatenate(samples)
        origin = middle(np.fmax.reduce(window.values.take(rows, axis=1)), 0)
        points = _points(window, rows, origin)
        # Each class counts the same, or a master would vanish among its workers.
        weights = np.concatenate([np.full(len(sample), 1 / len(sample) / len(samples)) for sample in samples])
        points = (points - weights @ points.mean(axis=0)) * np.sqrt(weights)[:, None]
        # Products of neighbouring ticks keep what lasts, and cancel noise.
        early, late = (part.reshape(-1, points.shape[2]) for part in (points[:-1], points[1:]))
        if len(points) < 2:
            early = late = points[0]
        products = early.T @ late / max(len(points) - 1, 1)
        covariance = (products + products.T) / 2
        if window.metrics == self._metrics and not afresh:
            covariance = MEMORY * self._covariance + (1 - MEMORY) * covariance
        self._metrics, self._covariance = window.metrics, covariance

        old = [window.metrics.index(metric) for metric in self.chosen if metric in window.metrics]
        left = _left(covariance, old).trace() / max(covariance.trace(), LEAST_GRAINS**2)
        self._unsearched += 1
        if old and not afresh and self._unsearched < SEARCH_WINDOWS and abs(left - self._left) < LEFT_SHARE:
            return
        self._left, self._unsearched = left, 0

        variances, directions = np.linalg.eigh(covariance)
        covariance = (directions * variances.clip(0)) @ directions.T
        best = principal_metrics(covariance)
        lost = _left(covariance, old).trace() - _left(covariance, best).trace()
        if lost > max(STALE_SHARE * covariance.trace(), LEAST_GRAINS**2) or (best and not old):
            old, afresh = best, True
        elif afresh and lost > LEFT_SHARE * covariance.trace():
            old = best
        if afresh and pursue:
            rows = np.unique(np.concatenate([rows, evenly(np.arange(len(window.tasks)), PURSUIT_TASKS)]))
            old = old[:MAX_PRINCIPAL]
            resolutions = window.bounds.max(axis=0) / window.grains
            old += pursued_metrics(_points(window, rows, origin), resolutions, old)
        self.chosen = [window.metrics[i] for i in dict.fromkeys(old)]
