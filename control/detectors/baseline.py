"""A command's baseline from its earlier runs, and how far a run departs from it.

Each measure has a band around its usual value: Student's prediction interval on logarithms, widened so that
all of them together seldom flag a normal run, and never narrower than a change that is worth a word.
"""

from collections.abc import Mapping, Sequence
from math import log, sqrt
from statistics import fmean, stdev
from typing import NamedTuple

from ...core.records import Band, Baseline, Difference, RunMeasures
from ...core.text import counted, series
from ..trials import student_t

MIN_RUNS = 3
MAX_RUNS = 20
MIB = 2**20


class Measure(NamedTuple):
    """How one of a run's totals is named, and how far it must move to count."""

    words: str
    least_ratio: float
    least_amount: float
    least_share: float = 0.0
    """Of the usual wall time."""
    strictness: float = 2.0
    """Times the 95% interval."""
    more_is_worse: bool = True


MEASURES = {
    "wall_seconds": Measure("wall time", 1.14, 0.15, strictness=1.2),
    "cpu_seconds": Measure("CPU time", 1.2, 0.3, 0.1),
    "wait_seconds": Measure("waiting for a CPU", 2, 1, 0.25),
    "compute_seconds": Measure("time computing", 1.2, 1, 0.15),
    "io_seconds": Measure("time in I/O", 1.3, 1, 0.15),
    "waiting_seconds": Measure("time idle", 1.3, 1, 0.15),
    "peak_resident_bytes": Measure("peak memory", 1.3, 128 * MIB),
    "io_bytes": Measure("data read and written", 1.5, 64 * MIB),
    "progress": Measure("progress", 1.14, 10, strictness=1.2, more_is_worse=False),
}


def baseline_of(profiles: Sequence[RunMeasures]) -> Baseline | None:
    """From earlier runs, oldest first. Those that departed are left out, until they have become the rule."""
    usual: list[RunMeasures] = []
    streak: list[RunMeasures] = []
    for profile in profiles:
        if not profile.departed:
            usual, streak = [*usual, profile], []
        elif len(streak := [*streak, profile]) == MIN_RUNS:
            usual, streak = streak, []
    if len(usual := usual[-MAX_RUNS:]) < MIN_RUNS:
        return None
    wall, bands = fmean(profile.values.get("wall_seconds", 0) for profile in usual), {}
    for name, measure in MEASURES.items():
        values = [profile.values[name] for profile in usual if profile.values.get(name, -1) >= 0]
        if len(values) >= MIN_RUNS:
            bands[name] = _band(values, measure, max(measure.least_amount, measure.least_share * wall))
    return Baseline(len(usual), bands)


def _band(values: list[float], measure: Measure, least: float) -> Band:
    # The offset keeps values near zero from looking wildly spread.
    logs, count = [log(value + least) for value in values], len(values)
    spread = measure.strictness * student_t(count - 1) * stdev(logs) * sqrt(1 + 1 / count)
    usual = fmean(values)
    worse = max((usual + least) * (min(spread, 10) + spread**2 / 2), usual * (measure.least_ratio - 1), least)
    # A run that does better must differ twice as much to be worth a word.
    return Band(usual, 2 * worse, worse) if measure.more_is_worse else Band(usual, worse, 2 * worse)


def differences(baseline: Baseline, values: Mapping[str, float], *, final: bool) -> list[Difference]:
    """The largest first. Every measure only grows, so a job that still runs can only have too much."""
    found = []
    for name, band in baseline.bands.items():
        if name in values and name in MEASURES:
            excess = values[name] - band.usual
            if (widths := max(excess / band.above, -excess / band.below * final)) > 1:
                degree = round(min(widths / 2, 1), 3)
                found.append(Difference(name, round(values[name], 3), round(band.usual, 3), degree))
    return sorted(found, key=lambda difference: -difference.degree)


def _amount(name: str, value: float) -> str:
    if name.endswith("_bytes"):
        return f"{value / MIB:,.0f} MiB"
    return f"{value:,.1f} s" if name.endswith("_seconds") else f"{value:,.0f}"


def in_words(baseline: Baseline, found: Sequence[Difference]) -> str:
    parts = [
        f"{MEASURES[d.metric].words} was {_amount(d.metric, d.value)} (usually {_amount(d.metric, d.usual)})"
        for d in found
    ]
    runs = counted(baseline.runs, "earlier run")
    return f"It departed from the {runs} of this command: {series(parts, len(MEASURES))}."
