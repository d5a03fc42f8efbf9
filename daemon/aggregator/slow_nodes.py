"""Finds the nodes on which the same work steadily takes longer than on their peers."""

from collections import defaultdict
from collections.abc import Iterable
from math import exp, log, sqrt
from statistics import NormalDist, median

import numpy as np

from ...core.usage import NodePace

MIN_SLOWDOWN = 1.1
# The chance of naming any node at all, in a cluster whose nodes are alike.
FALSE_ALARMS = 0.01


def compare_nodes(jobs: Iterable[tuple[str, str, float]]) -> list[NodePace]:
    """From each job's work, node and seconds.

    A node's times are ranked among all those of the same work, and its ranks are added over all works: van
    Elteren's test. So no assumption is made about how times vary, and one long job proves nothing.
    """
    by_work = defaultdict[str, list[tuple[str, float]]](list)
    for work, node, seconds in jobs:
        by_work[work].append((node, log(seconds)))
    excess, variance = defaultdict[str, float](float), defaultdict[str, float](float)
    differences = defaultdict[str, list[float]](list)
    for group in by_work.values():
        rows = defaultdict[str, list[int]](list)
        for row, (node, _) in enumerate(group):
            rows[node].append(row)
        if len(rows) < 2:
            continue
        times = np.array([time for _, time in group])
        ordered, count = np.sort(times), len(times)
        ranks = (ordered.searchsorted(times, "left") + ordered.searchsorted(times, "right") + 1) / 2
        for node, own in rows.items():
            excess[node] += float(ranks[own].sum()) / (count + 1) - len(own) / 2
            variance[node] += len(own) * (count - len(own)) / (12 * (count + 1))
            # Among very many peers, its own jobs hardly move the median.
            peers = np.median(np.delete(times, own)) if len(rows) < 50 else ordered[count // 2]
            differences[node] += (times[own] - peers).tolist()
    threshold = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(len(differences), 1))
    paces = []
    for node, own in differences.items():
        slowdown = exp(median(own))
        slow = slowdown >= MIN_SLOWDOWN and excess[node] / sqrt(variance[node]) > threshold
        paces.append(NodePace(node, len(own), round(slowdown, 3), slow))
    return paces
