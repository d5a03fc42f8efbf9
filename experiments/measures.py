"""One number for each metric of a run."""

from collections import defaultdict

import numpy as np

from ..sensors.catalogue import METRICS, SENSORS
from ..store.reader import Run

TOTALS = (
    "cpu_seconds", "user_seconds", "system_seconds", "total_minor_faults", "total_major_faults",
    "total_voluntary_switches", "total_involuntary_switches", "disk_read_bytes", "disk_written_bytes",
    "largest_process_bytes",
)  # fmt: skip
# These say where or on what it ran, and not what it did.
_SKIPPED = ("current_cpu", "value", "node_load1", "node_load5", "node_load15")


def exact_totals(cpu_seconds: float, totals: dict[str, float]) -> dict[str, float]:
    return {"cpu_seconds": cpu_seconds} | {
        f"total_{name}" if name in METRICS else name: value for name, value in totals.items()
    }


def run_means(run: Run, start: float = 0.0, end: float = np.inf) -> dict[str, float]:
    """Rates and bytes are summed over tasks, CPUs and nodes; other gauges are averaged. Then over time."""
    sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0])
    for prefix, times, block in run.blocks(SENSORS):
        for i, name in enumerate(block.layout.metrics):
            values = block.values[(times >= start) & (times <= end), :, i]
            if (counts := np.isfinite(values).sum(axis=1)).any() and name in METRICS and name not in _SKIPPED:
                totals = np.nansum(values, axis=1)[counts > 0]
                own = sums[name, prefix]
                own[0] += float((totals if _adds(name) else totals / counts[counts > 0]).sum())
                own[1] += len(totals)
    by_node: dict[str, list[float]] = defaultdict(list)
    for (name, _), (total, count) in sums.items():
        by_node[name].append(total / count)
    return {name: sum(means) / (1 if _adds(name) else len(means)) for name, means in by_node.items()}


def _adds(name: str) -> bool:
    return METRICS[name].kind == "counter" or METRICS[name].unit == "bytes"
