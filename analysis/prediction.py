"""A prediction from a table, with what should make one doubt it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..core.errors import UserError
from ..core.samples import Floats
from ..core.text import counted, series
from .data import Data
from .laws import Law, Laws

ENOUGH_VALUES = 5
FAR = 4.0
POOR_FIT = 0.2
# Past the count at which doubling it saves less of the time than this, more is waste.
WORTH_DOUBLING = 0.1
COUNTS = ("p", "np", "threads", "ranks", "procs", "processes", "tasks", "cores", "cpus", "nodes", "workers")


class Prediction(NamedTuple):
    value: float
    low: float
    high: float
    model: str
    law: str | None
    cross_validated_error: float
    points: int
    enough: dict[str, int]
    """For each parameter that counts threads or ranks, the count past which more is waste."""
    warnings: list[str]


def predict(data: Data, response: str, at: Mapping[str, float]) -> Prediction:
    names, y, target = [data.name(name) for name in at], data.numbers(response), np.array([*at.values()])
    if len({*names, data.name(response)}) <= len(names):
        raise UserError("a column is named twice among the response and --at; name each once")
    points = np.column_stack([data.numbers(name) for name in names])
    rows, warnings = ~np.isnan(points.sum(axis=1) + y), []
    if not rows.all():
        warnings.append(f"Left out {counted(int((~rows).sum()), 'row')} with an empty cell.")
    points, y = points[rows], y[rows]
    for name, values, wanted in zip(names, points.T, target, strict=True):
        if len(distinct := np.unique(values)) < 2 and not (len(names) > 1 and [*distinct] == [wanted]):
            raise UserError(
                f"'{name}' has {counted(len(distinct), 'value')}, so nothing shows how {response}"
                f" depends on it; measure more"
            )
        if not 1e-12 <= min(distinct[0], wanted) <= max(distinct[-1], wanted) <= 1e15:
            raise UserError(
                f"'{name}' must lie between 1e-12 and 1e15, since laws take its powers and"
                f" logarithm; rescale it"
            )
        if 1 < len(distinct) < ENOUGH_VALUES:
            warnings.append(
                f"Too few points: {name} has only {len(distinct)} values, and a law needs"
                f" {ENOUGH_VALUES} to be trusted."
            )
        if (beyond := max(wanted / distinct[-1], distinct[0] / wanted)) > FAR:
            warnings.append(
                f"{name}={wanted:g} is far outside the data ({distinct[0]:g} to {distinct[-1]:g}):"
                f" {beyond:.3g}× beyond it."
            )
    varying = np.ptp(points, axis=0) > 0
    names, points, target = (
        [name for name, own in zip(names, varying, strict=True) if own],
        points[:, varying],
        target[varying],
    )
    if not names:
        raise UserError("no parameter varies, so there is no law to fit; measure at more points")
    if np.linalg.matrix_rank(np.log(points / points[0]), tol=1e-6) < len(names):
        warnings.append(
            f"{series(names)} change together in the data, so their effects cannot be told apart."
        )
    law = (laws := Laws(points, y)).choose(target)
    if law.error > POOR_FIT and len(laws.points) > 2:
        warnings.append(f"No law fits well: the best misses points that are left out by {law.error:.0%}.")
    enough = {
        name: count
        for i, name in enumerate(names)
        if name.lower() in COUNTS and (count := _enough(law, target, i, points[:, i]))
    }
    return Prediction(
        float(law.at(target[None])[0]), *laws.interval(target), law.words(names), law.known_as(), law.error,
        len(laws.points), enough, warnings,
    )  # fmt: skip


def _enough(law: Law, target: Floats, place: int, measured: Floats) -> int | None:
    """None unless the response falls at first, as a time does, and then stops falling."""
    counts = np.unique(
        np.geomspace(measured.min(), 64 * max(measured.max(), target[place]), 4000).round().clip(1)
    )
    points = np.tile(target, (2, len(counts), 1))
    points[:, :, place] = counts, 2 * counts
    worth = law.at(points[1]) < (1 - WORTH_DOUBLING) * law.at(points[0])
    return int(counts[worth.argmin()]) if worth[0] and not worth.all() else None
