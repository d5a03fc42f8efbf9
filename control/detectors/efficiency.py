"""What a scheduler's job used of its allocation, and what to ask for next time."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

from ...core.records import Finding, Job, Usage
from ...core.text import counted, series
from .base import RunTotals, finding

MIB = 2**20
MEMORY_MARGIN = 1.25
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
    return {
        "nodes": sorted(nodes),
        "cpus": cpus,
        "cpu_seconds": round(cpu_seconds, 3),
        "allocated_cpu_seconds": round(cpus * wall_seconds, 3),
        "cpu_efficiency": round(cpu_seconds / (cpus * wall_seconds), 4) if cpus * wall_seconds > 0 else None,
        "peak_memory_bytes": sum(peaks),
        "allocated_memory_bytes": allocated,
        "memory_efficiency": allocated and round(sum(peaks) / allocated, 4),
        "settings": _settings(widest, max(peaks)) if job.scheduler == "slurm" else [],
    }


def _settings(nodes: Sequence[Usage], peak_bytes: float) -> list[str]:
    """For as many CPUs as the job kept busy, but no more than it had."""
    if not (busy := [usage for usage in nodes if usage.threads]):
        return []
    tasks = sum(max(usage.ranks, 1) for usage in busy)
    per_task = max(max(min(ceil(u.threads / max(u.ranks, 1)), u.cpus // max(u.ranks, 1)), 1) for u in busy)
    team = min(max(per_task * max(usage.ranks, 1) // max(usage.processes, 1), 1) for usage in busy)
    mib = max(ceil(MEMORY_MARGIN * peak_bytes / MIB / 100) * 100, 100)
    memory = f"{mib}M" if mib < 4096 else f"{ceil(mib / 1024)}G"
    return [
        f"#SBATCH --nodes={len(busy)} --ntasks={tasks} --cpus-per-task={per_task} --mem={memory}",
        f"export OMP_NUM_THREADS={team}"
        + (" OMP_PLACES=cores OMP_PROC_BIND=close" if team == per_task > 1 else ""),
        f"srun --cpus-per-task={per_task} --cpu-bind=cores ...",
    ]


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
