"""What a scheduler's job used of its allocation, in words."""

from typing import Any

from ...control.detectors.base import RunTotals
from ...core.records import Accounting, Job
from ...core.text import counted, series
from ...sensors.schedulers.catalogue import SCHEDULERS

MIB = 2**20


def efficiency_lines(job: Job, found: dict[str, Any] | None, *, sizing: bool) -> list[str]:
    """`sizing` adds the settings that fit it, which mislead while something else holds the job back."""
    if not found or found["cpu_efficiency"] is None:
        return []
    name = SCHEDULERS[job.scheduler].title if job.scheduler in SCHEDULERS else "Batch"
    peak = f"{found['peak_memory_bytes'] / MIB:,.0f} MiB"
    memory = f"{peak} at its peak; the allocation is unknown."
    if found["allocated_memory_bytes"]:
        memory = (
            f"{found['memory_efficiency']:.0%} ({peak} of {found['allocated_memory_bytes'] / MIB:,.0f} MiB)."
        )
    settings = found["settings"] if sizing else []
    return [
        f"{name} job {job.batch_job_id} had {counted(found['cpus'], 'CPU')} on"
        f" {counted(len(found['nodes']), 'node')}.",
        f"CPU used: {found['cpu_efficiency']:.0%} ({found['cpu_seconds']:,.1f} of"
        f" {found['allocated_cpu_seconds']:,.1f} s).",
        f"Memory used: {memory}",
        *(["Settings that fit what it used:"] if settings else []),
        *(f"  {line}" for line in settings),
    ]


def describe_accounting(record: Accounting) -> dict[str, Any]:
    fields = (
        "name", "account", "partition", "state", "started_unix", "ended_unix", "limit_seconds", "nodes",
        "cpus", "memory_bytes", "restarts",
    )  # fmt: skip
    return {name: getattr(record, name) for name in fields}


def accounting_lines(run: RunTotals, used: dict[str, Any] | None) -> list[str]:
    if not (record := run.accounting):
        return []
    facts = {
        "name": record.name,
        "account": record.account,
        "partition": record.partition,
        "state": record.state,
    }
    lines = ["Slurm's record: " + ", ".join(f"{name} {fact}" for name, fact in facts.items() if fact) + "."]
    if record.restarts:
        lines.append(f"It had been requeued {counted(record.restarts, 'time')}. This is of this start alone.")
    if missing := [node for node in record.nodes if used and node not in used["nodes"]]:
        lines.append(
            f"These figures leave out {series(missing)}, for which no aggregator in reach has an agent."
        )
    return lines
