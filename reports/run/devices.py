"""A run's GPUs, energy and the node's traffic, as JSON and in words. A run with none of them has no lines."""

from collections import Counter
from typing import Any

import msgspec

from ...control.detectors.base import RunTotals
from ...control.detectors.gpus import energy_joules, gpu_uses
from ...core.records import Energy, GpuUse, JobGpus, NodeTraffic
from ...core.text import series, size

MIB = 2**20
MAX_LISTED_GPUS = 4
MIN_TRAFFIC_BYTES = 100 * MIB
MIN_THROTTLED_SHARE = 0.1
JOULES_PER_KWH = 3.6e6
_TRAFFIC = {"infiniband": "over InfiniBand", "nfs": "to and from NFS", "lustre": "to and from Lustre"}


def describe_gpus(run: RunTotals) -> list[dict[str, Any]]:
    return [
        msgspec.to_builtins(use) | {"node": node.key.rpartition("/")[0] or run.job.host, "busy": _busy([use])}
        for node in run.records(JobGpus)
        for use in node.gpus
    ]


def describe_energy(run: RunTotals) -> dict[str, float | None] | None:
    if (joules := energy_joules(run)) is None:
        return None
    cpus = run.records(Energy)
    gpus = [use.energy_joules for use in gpu_uses(run) if use.energy_joules is not None]
    return {
        "joules": round(joules, 3),
        "cpu_joules": round(sum(record.joules for record in cpus), 3) if cpus else None,
        "gpu_joules": round(sum(gpus), 3) if gpus else None,
        "node_cpu_joules": round(sum(record.node_joules for record in cpus), 3) if cpus else None,
    }


def describe_traffic(run: RunTotals) -> dict[str, float]:
    """Bytes by metric, of the whole of the job's nodes."""
    return dict(sum((Counter(record.bytes) for record in run.records(NodeTraffic)), Counter[str]()))


def device_lines(run: RunTotals) -> list[str]:
    uses = gpu_uses(run)
    groups = [[use] for use in uses] if len(uses) <= MAX_LISTED_GPUS else [uses]
    return [*map(_gpu_line, groups), *_energy_lines(run), *_traffic_lines(run)]


def _busy(uses: list[GpuUse]) -> float | None:
    seconds = sum(use.measured_seconds for use in uses)
    return round(sum(use.busy_seconds for use in uses) / seconds, 4) if seconds else None


def _gpu_line(uses: list[GpuUse]) -> str:
    first, busy, facts = uses[0], _busy(uses), []
    facts.append("its use is not reported" if busy is None else f"busy {busy:.0%} of the time")
    fullest = max(uses, key=lambda use: use.peak_memory_bytes or 0)
    if fullest.peak_memory_bytes:
        of_size = f" of {size(fullest.memory_bytes)}" if fullest.memory_bytes else ""
        facts.append(f"at most {size(fullest.peak_memory_bytes)}{of_size}")
    throttled, seconds = sum(use.throttled_seconds for use in uses), sum(use.seconds for use in uses)
    if throttled > MIN_THROTTLED_SHARE * seconds:
        facts.append(f"slowed by power or heat {throttled / seconds:.0%} of the time")
    subject = f"{first.name} ({first.id[:12]})" if len(uses) == 1 else f"{len(uses)} GPUs"
    whole = " That is with any other program's use." if any(use.whole_device for use in uses) else ""
    return f"{subject}: {', '.join(facts)}.{whole}"


def _energy(joules: float) -> str:
    if joules >= JOULES_PER_KWH / 10:
        return f"{joules / JOULES_PER_KWH:,.2f} kWh"
    return f"{joules / 1000:,.1f} kJ" if joules >= 1000 else f"{joules:.0f} J"


def _energy_lines(run: RunTotals) -> list[str]:
    energy = describe_energy(run) or {}
    parts = [
        f"{_energy(joules)} in {place}"
        for key, place in (("cpu_joules", "CPUs"), ("gpu_joules", "GPUs"))
        if (joules := energy.get(key) or 0) >= 1
    ]
    return [f"Its share of the energy was about {series(parts)}."] if parts else []


def _traffic_lines(run: RunTotals) -> list[str]:
    moved = Counter[str]()
    for metric, count in describe_traffic(run).items():
        moved[metric.partition("_")[0]] += int(count)
    parts = [
        f"{size(moved[kind])} {way}" for kind, way in _TRAFFIC.items() if moved[kind] >= MIN_TRAFFIC_BYTES
    ]
    return [f"Meanwhile the node, with all its other programs, moved {series(parts)}."] if parts else []
