"""What a scheduler's job used of its allocation, and what to ask for next time."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...core.records import Finding, Job, Usage
from ...core.text import counted, series
from ...sensors.schedulers.catalogue import SCHEDULERS
from .base import RunTotals, finding

MIN_SECONDS = 10.0


def describe_efficiency(job: Job, usages: Sequence[Usage], wall_seconds: float) -> dict[str, Any] | None:
    """A node has a usage for each stretch in which it ran the job."""
    if not usages:
        return None
    nodes: dict[str, list[Usage]] = {}
    for usage in usages:
        nodes.setdefault(usage.host, []).append(usage)
    cpus = sum(max(usage.cpus for usage in own) for own in nodes.values())
    peaks = [max(u.peak_held_bytes or u.peak_resident_bytes for u in own) for own in nodes.values()]
    limits = [max(usage.memory_bytes or 0 for usage in own) for own in nodes.values()]
    cpu_seconds, allocated = sum(usage.cpu_seconds for usage in usages), sum(limits) if all(limits) else None
    widest = [max(own, key=lambda usage: usage.threads) for own in nodes.values()]
    scheduler = SCHEDULERS.get(job.scheduler or "")
    return {
        "nodes": sorted(nodes),
        "cpus": cpus,
        "cpu_seconds": round(cpu_seconds, 3),
        "allocated_cpu_seconds": round(cpus * wall_seconds, 3),
        "cpu_efficiency": round(cpu_seconds / (cpus * wall_seconds), 4) if cpus * wall_seconds > 0 else None,
        "peak_memory_bytes": sum(peaks),
        "allocated_memory_bytes": allocated,
        "memory_efficiency": allocated and round(sum(peaks) / allocated, 4),
        "settings": scheduler.advice(widest, max(peaks)) if scheduler else [],
    }


def detect(run: RunTotals) -> Iterator[Finding]:
    """The rules see one node at a time, and only while the job has a process there."""
    used = describe_efficiency(run.job, run.records(Usage), run.wall_seconds)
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
