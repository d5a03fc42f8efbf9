"""What the whole node moved over its fabric and its shared file systems while a job ran."""

import os
from collections.abc import Mapping

from ...core.records import NodeTraffic
from ..sampler import Sampler

_METRICS = {
    "infiniband": ("infiniband_received", "infiniband_sent"),
    "nfs": ("nfs_received", "nfs_sent"),
    "lustre": ("lustre_read", "lustre_written"),
}


class TrafficMeter:
    """Adds up the growth of the node's counters, so that mounts may come and go."""

    def __init__(self, node_samplers: Mapping[str, Sampler]) -> None:
        self._samplers = [node_samplers[name] for name in _METRICS]
        self._last: dict[tuple[str, str], float] = {}
        self.record = NodeTraffic(os.urandom(4).hex(), {})

    def update(self) -> None:
        moved = self.record.bytes
        for sampler in self._samplers:
            if (latest := sampler.latest) is None or latest.totals is None:
                continue
            for metric, totals in zip(sampler.spec.metrics, latest.totals.T.tolist(), strict=True):
                if metric.name in _METRICS[sampler.spec.name]:
                    for row, total in zip(latest.rows, totals, strict=True):
                        if (growth := total - self._last.get((metric.name, row), total)) > 0:
                            moved[metric.name] = moved.get(metric.name, 0) + growth
                        self._last[metric.name, row] = total
