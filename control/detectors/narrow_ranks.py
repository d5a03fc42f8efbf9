"""Ranks bound by their launcher to so few CPUs that OpenMP started no threads, while other CPUs sat idle."""

from collections.abc import Iterator

from ...core.cpulist import name_cpus, parse_cpulist
from ...core.records import Finding, Region, Task
from ..cures.masks import launcher_of
from .base import RunTotals, finding

# Of the run. With less of it in parallel regions, more threads would gain little.
MIN_PARALLEL_SHARE = 0.5


def detect(run: RunTotals) -> Iterator[Finding]:
    regions = [region for region in run.records(Region) if region.kind == "openmp"]
    keys = {region.task for region in regions}
    ranks = [
        task for task in run.processes if task.key in keys and task.rank is not None and "/" not in task.key
    ]
    if not ranks or not (launcher := launcher_of(ranks[0].environment)):
        return
    if any("OMP_NUM_THREADS" in task.environment for task in ranks) or any(
        (r.team or 1) > 1 for r in regions
    ):
        return
    pids = {task.pid for task in ranks}
    masks = (task.allowed_cpus for task in run.records(Task) if task.tid in pids and "/" not in task.key)
    reach = frozenset().union(*map(parse_cpulist, masks))
    seconds = sum(region.total_seconds for region in regions) / len(keys)
    width = len(run.job.cpus) // len(ranks)
    if 0 < 2 * len(reach) <= len(run.job.cpus) and seconds > max(MIN_PARALLEL_SHARE * run.wall_seconds, 0.5):
        yield finding(
            "narrow_ranks",
            f"{launcher.name} bound it to {name_cpus(reach)} of its {len(run.job.cpus)}, so"
            " OpenMP ran its parallel regions on one thread.",
            seconds * (1 - 1 / max(width, 2)),
            evidence={"workers": len(ranks)},
            tasks=[task.key for task in ranks],
            explains=("serial",),
            unless=("stacked", "stacked_across_numa", "contended"),
        )
