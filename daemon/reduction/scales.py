"""What a live metric's tolerance is a share of."""

import math
from itertools import chain

from ...core.metric import Metric
from ...sensors.catalogue import METRICS
from ...sensors.derived import RECORDED_INPUTS

MIB = 2.0**20
_LIMITS = ("node_memory_size", "cgroup_memory_limit")


def least_scale(metric: Metric) -> float:
    """0 for the metrics that are always exact: counts of things, limits, and the program's own values."""
    if metric.name in _LIMITS or (metric.kind == "gauge" and not metric.unit and metric.sensor != "counters"):
        return 0.0
    if metric.unit == "bytes":
        return 16 * MIB if metric.kind == "gauge" else MIB
    return (
        1.0
        if metric.unit in ("seconds", "ratio", "threads", "CPUs") or metric.sensor == "probe"
        else metric.scale / 100
    )


_LEAST = {
    m.name: least_scale(m)
    for m in chain(METRICS.values(), *(spec.metrics for spec in RECORDED_INPUTS.values()))
}


def live_scale(metric: str, peak: float) -> float:
    """The recent peak, rounded down to a power of two so that it seldom changes."""
    least = _LEAST[metric]
    return max(least, math.ldexp(0.5, math.frexp(peak)[1])) if least and least < peak < math.inf else least
