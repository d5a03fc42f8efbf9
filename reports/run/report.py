"""Runs and jobs as the JSON that scripts rely on."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from ...core.cpulist import format_cpulist
from ...core.phases import phase_label
from ...core.records import (
    Action,
    Decision,
    File,
    Finding,
    Gap,
    Job,
    Libraries,
    Mark,
    Note,
    Record,
    Region,
    Summary,
    Task,
    Usage,
)
from ...core.users import user_name
from ...store.reader import Run
from .efficiency import describe_efficiency, efficiency_lines
from .files import describe_files
from .names import in_natural_order, task_names
from .phases import describe_model, describe_phases
from .run_tables import bottlenecks, region_totals, task_totals
from .savings import describe_reduction
from .summary import advice, summarise

REGION_HEADERS = ("CALLS", "TOTAL s", "MEAN ms", "MIN ms", "MAX ms", "PROCESSES", "REGION")
MAX_LISTED_REGIONS = 10


def describe_job(job: Job) -> dict[str, Any]:
    return {
        "id": job.key,
        "command": shlex.join(job.argv),
        "argv": job.argv,
        "program": job.program,
        "host": job.host,
        "pid": job.root.id,
        "started": datetime.fromtimestamp(job.started_unix).astimezone().isoformat(timespec="seconds"),
        "mode": job.mode,
        "observe": not job.steer,
        "exact": job.exact,
        "allow": job.allow,
        "probe": job.probe,
        "cpus": format_cpulist(job.cpus),
        "tags": job.tags,
        "user": user_name(job.uid),
        "scheduler": job.scheduler,
        "batch_job_id": job.batch_job_id,
        "slurm_job_id": job.slurm_job_id,
    }


def describe_run(run: Summary) -> dict[str, Any]:
    return describe_job(run.job) | {
        "state": run.state,
        "wall_seconds": run.wall_seconds,
        "cpu_seconds": run.ending and run.ending.cpu_seconds,
        "exit_code": run.ending and run.ending.exit_code,
        "path": run.path,
    }


def provenance_of(run: Run) -> dict[str, str]:
    libraries = " ".join(sorted({name for record in run.records(Libraries) for name in record.names}))
    processes = [task for task in run.records(Task) if task.tid is None]
    settings = {
        f"{name}={value}"
        for task in processes
        for name, value in task.environment.items()
        if "THREADS" in name or "OMP_" in name or "KMP_" in name
    }
    own = {
        "libraries": libraries,
        "variables": shlex.join(sorted(settings)),
        "cpus": format_cpulist(run.job.cpus),
    }
    return run.job.provenance | {name: fact for name, fact in own.items() if fact}


def account(run: Run) -> list[str]:
    """The verdict and the advice, in words."""
    summary = run.summary()
    running = summary.state == "running"
    records = [record for kind in (Finding, Action, Note, Gap, Mark, File) for record in run.records(kind)]
    used = describe_efficiency(run.job, run.records(Usage), summary.wall_seconds)
    job = msgspec.structs.replace(run.job, cpus=list(range(used["cpus"]))) if used else run.job
    ended = [run.ending] if run.ending and not running else []
    return [*summarise(job, [*records, *ended], running=running), *efficiency_lines(job, used)]


def _plain(record: Record, names: Mapping[str, str]) -> dict[str, Any]:
    fields = msgspec.to_builtins(record)
    del fields["record"]
    if fields.get("phase"):
        fields["phase"] = phase_label(fields["phase"])
    if "tasks" in fields:
        fields["tasks"] = in_natural_order(names.get(key, key) for key in fields["tasks"])
    if "task" in fields:
        fields["task"] = names.get(fields["task"], fields["task"])
    return {"id": names.get(key := fields.pop("key"), key), **fields}


def region_rows(regions: list[Region], most: int = MAX_LISTED_REGIONS) -> list[list[object]]:
    """The longest, under REGION_HEADERS."""
    return [
        [
            row["calls"], f"{row['time']:.3f}", *(f"{1000 * row[key]:.3f}" for key in ("mean", "min", "max")),
            row["processes"], row["region"],
        ]
        for row in sorted(region_totals(regions), key=lambda row: -row["time"])[:most]
    ]  # fmt: skip


def full_report(run: Run) -> dict[str, Any]:
    tasks, findings, actions = run.records(Task), run.records(Finding), run.records(Action)
    names, described, ending = task_names(tasks), describe_run(run.summary()), run.ending
    totals = task_totals(run)
    return described | {
        "signal": ending and ending.signal,
        "totals_exact": bool(ending and ending.exact),
        "totals": ending.totals if ending else {},
        "findings": [_plain(finding, names) for finding in findings],
        "actions": [_plain(action, names) for action in actions],
        "decisions": [_plain(decision, names) for decision in run.records(Decision)],
        "advice": advice(findings, actions, described["wall_seconds"]),
        "notes": [note.text for note in run.records(Note)],
        "tasks": [_plain(task, names) | {"totals": totals[task.key]} for task in tasks],
        "reduction": describe_reduction(run, names),
        "regions": [_plain(region, names) for region in run.records(Region)],
        "phases": describe_phases(run, described["wall_seconds"]),
        "model": describe_model(run),
        "efficiency": describe_efficiency(run.job, run.records(Usage), described["wall_seconds"]),
        "marks": [_plain(mark, names) for mark in run.records(Mark)],
        "provenance": provenance_of(run),
        "bottlenecks": bottlenecks(run),
        "gaps": [_plain(gap, names) for gap in run.records(Gap)],
        **describe_files(run.records(File), described["wall_seconds"]),
    }
