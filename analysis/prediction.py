"""A prediction from a table, checked on the table's own largest scale, with what should make one doubt it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.errors import UserError
from ..core.samples import Floats
from ..core.text import counted, series
from .averaging import Estimate, LawAverage
from .data import Data

ENOUGH_VALUES = 5
FAR = 4.0
POOR_FIT = 0.2
POOR_BACKTEST = 0.25
WIDE_INTERVAL = 3.0
UNLIKE_REPEATS = 0.25
# Programs often stop scaling with no sign of it at smaller counts. One doubling on, the interval always has
# room for a run this many times slower than predicted.
STALL = 1.5
# Past the count at which doubling it saves less of the time than this, more is waste.
WORTH_DOUBLING = 0.1
_COUNT = re.compile(
    r"(.*[^a-z]|n|num|alloc|req|mpi|omp)?"
    r"(p|threads?|ranks?|procs?|process(es|ors)|tasks?|cores?|cpus?|gpus?|nodes?|workers?|jobs)([^a-z].*)?"
)
_PER_TIME = re.compile(r"(/|per)[ _]?(s|sec|second|min|minute|h|hour|d|day)(?![a-z])")
_TIME = re.compile(r"time|second|elapsed|latency|duration|wall")
_RATE = re.compile(
    r"flops|throughput|bandwidth|speed|perf|(?<![a-z])(rate|fom|bw|[kmg]?(ops|lups|bps)|[fqtr]ps|iops)(?![a-z])"
)


class Backtest(NamedTuple):
    """The prediction of a parameter's largest measured value, from the smaller ones alone."""

    parameter: str
    up_to: float
    at: float
    error: float
    """The prediction over the measurement, less 1."""


class Prediction(NamedTuple):
    """What `predict` answers for one series."""

    value: float
    low: float
    high: float
    model: str
    """The likeliest law. The value is an average over all."""
    law: str | None
    weight: float
    cross_validated_error: float
    backtest: dict[str, str | float] | None
    points: int
    enough: dict[str, int]
    """For each parameter that counts threads or ranks, the count past which more is waste."""
    warnings: list[str]


def predict(data: Data, response: str, at: Mapping[str, float]) -> Prediction:
    names = [data.name(name) for name in at]
    if len({*names, data.name(response)}) <= len(names):
        raise UserError("a column is named twice among the response and --at; name each once")
    values = data.numbers(response)
    points = np.column_stack([data.numbers(name) for name in names])
    rows = ~np.isnan(points.sum(axis=1) + values)
    found = extrapolate(names, points[rows], response, values[rows], np.array([*at.values()]))
    if not rows.all():
        found.warnings.insert(0, f"Left out {counted(int((~rows).sum()), 'row')} with an empty cell.")
    return found


def extrapolate(
    names: Sequence[str], points: Floats, response: str, values: Floats, target: Floats
) -> Prediction:
    """`points` is rows by the named parameters, and `values` has the response in each row."""
    warnings = list(_check_parameters(names, points, response, target))
    varying = np.ptp(points, axis=0) > 0
    if not varying.any():
        raise UserError("no parameter varies, so there is no law to fit; measure at more points")
    names = [name for name, varies in zip(names, varying, strict=True) if varies]
    points, target = points[:, varying], target[varying]
    if np.linalg.matrix_rank(np.log(points / points[0]), tol=1e-6) < len(names):
        warnings.append(
            f"{series(names)} change together in the data, so their effects cannot be told apart."
        )
    counts = [i for i, name in enumerate(names) if _COUNT.fullmatch(name.lower())]
    rate = _is_rate(response, points[:, counts], values)
    average = LawAverage(points, values, rate=rate)
    estimate = average.estimate(target)
    backtest = None
    if average.logarithmic:
        backtest = _backtest(names, points, values, target, rate)
        estimate = _allow_for_backtest(estimate, backtest, average.doublings_beyond(target))
        estimate = _allow_for_stall(estimate, average, target, rate)
    warnings += _doubts(names, response, average, estimate, backtest, target)
    enough = {names[i]: count for i in counts if (count := _enough(average, target, i, rate))}
    return Prediction(
        value=estimate.value,
        low=estimate.low,
        high=estimate.high,
        model=estimate.law.words(names),
        law=estimate.law.known_as(),
        weight=estimate.weight,
        cross_validated_error=estimate.error,
        backtest=backtest._asdict() if backtest else None,
        points=len(average.points),
        enough=enough,
        warnings=warnings,
    )


def _check_parameters(names: Sequence[str], points: Floats, response: str, target: Floats) -> Iterator[str]:
    """Refuses what cannot be fitted, and yields warnings."""
    for name, values, wanted in zip(names, points.T, target, strict=True):
        distinct = np.unique(values)
        if len(distinct) < 2 and not (len(names) > 1 and [*distinct] == [wanted]):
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
            yield (
                f"Too few points: {name} has only {len(distinct)} values, and a law needs"
                f" {ENOUGH_VALUES} to be trusted."
            )
        if (beyond := max(wanted / distinct[-1], distinct[0] / wanted)) > FAR:
            yield (
                f"{name}={wanted:g} is far outside the data ({distinct[0]:g} to {distinct[-1]:g}):"
                f" {beyond:.3g}× beyond it."
            )


def _is_rate(response: str, counts: Floats, values: Floats) -> bool:
    """By its name. Failing that, a response that starts out in proportion to the CPUs is one."""
    name = response.lower()
    if _PER_TIME.search(name):
        return True
    if _TIME.search(name):
        return False
    if _RATE.search(name):
        return True
    if counts.shape[1] != 1:
        return False
    scales = np.unique(counts)
    first, second = (values[counts[:, 0] == scale].mean() for scale in scales[:2])
    return min(first, second) > 0 and 0.75 < np.log(second / first) / np.log(scales[1] / scales[0]) < 1.1


def _backtest(
    names: Sequence[str], points: Floats, values: Floats, target: Floats, rate: bool
) -> Backtest | None:
    """It reaches as far as the question does, if that leaves enough to fit."""
    reaches = target / points.max(axis=0)
    place = int(reaches.argmax())
    column = points[:, place]
    scales = np.unique(column)
    if reaches[place] <= 1 or len(scales) < 4:
        return None
    kept = int(np.clip((scales * reaches[place] <= scales[-1]).sum(), 4, None))
    up_to = scales[min(kept, len(scales) - 1) - 1]
    largest = points[column == scales[-1]]
    point = largest[np.linalg.norm(np.log(largest / target), axis=1).argmin()]
    truth = values[(points == point).all(axis=1)].mean()
    predicted = LawAverage(points[column <= up_to], values[column <= up_to], rate=rate).value(point)
    return Backtest(names[place], float(up_to), float(scales[-1]), float(predicted / truth - 1))


def _allow_for_backtest(estimate: Estimate, backtest: Backtest | None, doublings: float) -> Estimate:
    """The interval has room for as large a miss again, grown with the square root of the reach."""
    if not backtest:
        return estimate
    reach = doublings / np.log2(backtest.at / backtest.up_to)
    miss = abs(np.log(max(1 + backtest.error, 1e-9)))
    factor = float(np.exp(min(miss * reach**0.5, 50)))
    return estimate._replace(
        low=min(estimate.low, estimate.value / factor), high=max(estimate.high, estimate.value * factor)
    )


def _allow_for_stall(estimate: Estimate, average: LawAverage, target: Floats, rate: bool) -> Estimate:
    """For the parameters that have sped the program up, and are to go beyond the data."""
    edge = average.nearest(target)
    doublings = 0.0
    for place in np.flatnonzero(target > edge):
        start = edge.copy()
        start[place] = average.points[:, place].min()
        growth = average.value(edge) / average.value(start)
        if (growth if rate else 1 / growth) > STALL:
            doublings += float(np.log2(target[place] / edge[place]))
    factor = STALL ** (doublings**0.5)
    if rate:
        return estimate._replace(low=min(estimate.low, estimate.value / factor))
    return estimate._replace(high=max(estimate.high, estimate.value * factor))


def _doubts(
    names: Sequence[str],
    response: str,
    average: LawAverage,
    estimate: Estimate,
    backtest: Backtest | None,
    target: Floats,
) -> Iterator[str]:
    if (spread := average.repeat_variance**0.5) > UNLIKE_REPEATS:
        yield (
            f"Runs at the same {series(names)} differ by about {spread:.0%}. If they had different settings,"
            f" choose one with --where."
        )
    if estimate.error > POOR_FIT and len(average.points) > 2:
        yield f"No law fits well: the likeliest misses points that are left out by {estimate.error:.0%}."
    if backtest and abs(np.log(max(1 + backtest.error, 1e-9))) > np.log1p(POOR_BACKTEST):
        yield (
            f"The smaller runs did not foretell {backtest.parameter}={backtest.at:g} (off by"
            f" {backtest.error:+.0%}), so these may not foretell the next."
        )
    if len(names) == 1 and average.logarithmic and target[0] > average.points.max():
        steps = np.diff(np.log(average.means))
        if steps[-1] * steps[:-1].sum() < 0 and abs(steps[-1]) > max(0.05, 3 * spread):
            yield (
                f"{response} turns {'up' if steps[-1] > 0 else 'down'} at"
                f" {names[0]}={average.points.max():g}, and one point cannot show how that goes on."
            )
    if average.logarithmic and estimate.high > WIDE_INTERVAL * estimate.low:
        yield (
            f"The data cannot answer this: the interval spans more than {WIDE_INTERVAL:g}×. Measure nearer"
            f" to the point."
        )


def _enough(average: LawAverage, target: Floats, place: int, rate: bool) -> int | None:
    """None unless doubling the count pays at first, and stops paying within reach of the data."""
    if not average.logarithmic:
        return None

    def pays(count: int) -> bool:
        point = target.copy()
        point[place] = count
        before = average.value(point)
        point[place] = 2 * count
        after = average.value(point)
        return before < (1 - WORTH_DOUBLING) * after if rate else after < (1 - WORTH_DOUBLING) * before

    measured = average.points[:, place]
    low = max(round(measured.min()), 1)
    if not pays(low):
        return None
    while pays(2 * low):
        low *= 2
        if low > max(FAR * measured.max(), target[place]):
            return None
    high = 2 * low
    while high - low > max(1, low // 200):
        middle = (low + high) // 2
        low, high = (middle, high) if pays(middle) else (low, middle)
    return high
