"""What a scheduler's job used of its allocation, and what to ask for next time."""

from collections.abc import Iterator
from typing import Any

from ...core.records import Finding, JobGpus, Usage
from ...core.text import counted, series
from ...sensors.schedulers.catalogue import SCHEDULERS
from ..allocation import node_shares
from .base import RunTotals, finding
from .memory import memory_use, needed_bytes

MIN_SECONDS = 10.0


def describe_efficiency(run: RunTotals) -> dict[str, Any] | None:
    """None for a job that no scheduler ran."""
    usages = run.records(Usage)
    if not (usages or run.accounting) or not (shares := node_shares(run)):
        return None
    cpu_seconds = sum(share.cpu_seconds for share in shares)
    allocated = sum(share.cpus * share.seconds for share in shares)
    peaks, limits = [share.peak_bytes for share in shares], [share.memory_bytes or 0 for share in shares]
    if len(peaks) == 1:  # the reaper may know more than the agent saw
        peaks = [max(peaks[0], memory_use(run).peak_bytes or 0)]
    memory = sum(limits) if all(limits) else None
    widest = {usage.host: usage for usage in sorted(usages, key=lambda usage: usage.threads)}
    # The CPUs beside a GPU are there to feed it, and idle ones are no reason to ask for fewer.
    scheduler = None if run.records(JobGpus) else SCHEDULERS.get(run.job.scheduler or "")
    return {
        "nodes": sorted(share.node for share in shares),
        "cpus": round(sum(share.cpus for share in shares)),
        "cpu_seconds": round(cpu_seconds, 3),
        "allocated_cpu_seconds": round(allocated, 3),
        "cpu_efficiency": round(cpu_seconds / allocated, 4) if allocated > 0 else None,
        "peak_memory_bytes": sum(peaks),
        "allocated_memory_bytes": memory,
        "memory_efficiency": memory and round(sum(peaks) / memory, 4),
        "settings": scheduler.advice(list(widest.values()), max(*peaks, needed_bytes(run)))
        if scheduler
        else [],
    }


def detect(run: RunTotals) -> Iterator[Finding]:
    """The rules see one node at a time, and only while the job has a process there."""
    used = describe_efficiency(run)
    if not used or run.wall_seconds < MIN_SECONDS:
        return
    idle = [
        host for host in used["nodes"] if not any(u.threads for u in run.records(Usage) if u.host == host)
    ]
    if idle and len(idle) < len(used["nodes"]):
        yield finding(
            "unused_nodes",
            f"It did no work on {counted(len(idle), 'node')} of its {len(used['nodes'])}: {series(idle)}.",
            run.wall_seconds * len(idle) / len(used["nodes"]),
            advice="start it on every node (with srun or mpirun), or ask for fewer",
        )
