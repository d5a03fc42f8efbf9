"""Runs and jobs as the JSON that scripts rely on."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from ...control.advice import Next, next_time
from ...control.detectors.base import RunTotals
from ...control.detectors.efficiency import describe_efficiency
from ...control.detectors.memory import memory_use
from ...control.findings import SYMPTOMS, diagnose, saved_seconds
from ...core.cpulist import format_cpulist
from ...core.phases import phase_label
from ...core.records import (
    Decision,
    File,
    Gap,
    Job,
    Libraries,
    Mark,
    Note,
    Record,
    Region,
    Summary,
    Task,
)
from ...core.users import user_name
from ...store.reader import Run
from .devices import describe_energy, describe_gpus, describe_traffic
from .diagnosis import functions, time_split
from .efficiency import accounting_lines, describe_accounting, efficiency_lines
from .files import describe_files
from .names import in_natural_order, task_names
from .phases import describe_model, describe_phases
from .run_tables import bottlenecks, region_totals
from .savings import describe_reduction
from .summary import Sentence, summary_lines

REGION_HEADERS = ("CALLS", "TOTAL s", "MEAN ms", "MIN ms", "MAX ms", "PROCESSES", "REGION")
MAX_LISTED_REGIONS = 10

Rows = list[dict[str, Any]]


class Report(msgspec.Struct, kw_only=True):
    """All that `report --json` gives. docs/commands.md describes the keys."""

    run: dict[str, Any]
    """What `runs` gives. In JSON, its keys stand beside the rest."""
    signal: int | None
    totals_exact: bool
    totals: dict[str, float]
    findings: Rows
    actions: Rows
    decisions: Rows
    advice: list[str]
    next: Next
    memory: dict[str, int | None]
    time: dict[str, float]
    functions: Rows
    notes: list[str]
    tasks: Rows
    reduction: dict[str, Any]
    regions: Rows
    phases: Rows
    model: dict[str, Any]
    efficiency: dict[str, Any] | None
    gpus: Rows
    energy: dict[str, float | None] | None
    node_traffic: dict[str, float]
    marks: Rows
    provenance: dict[str, str]
    bottlenecks: Rows
    gaps: Rows
    files: Rows
    other_files: dict[str, float]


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
        "array_task": job.array_task,
    }


def describe_run(run: Summary) -> dict[str, Any]:
    return describe_job(run.job) | {
        "state": run.state,
        "wall_seconds": run.wall_seconds,
        "cpu_seconds": run.ending and run.ending.cpu_seconds,
        "exit_code": run.ending and run.ending.exit_code,
        "path": None if run.expired else run.path,
        "scheduler_record": run.accounting and describe_accounting(run.accounting),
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


def account(run: RunTotals) -> list[Sentence]:
    """The findings, the advice and the efficiency, in words."""
    diagnosis, used = diagnose(run), describe_efficiency(run)
    sizing = all(cause.kind in SYMPTOMS for cause in diagnosis.causes)
    return summary_lines(run, diagnosis) + [
        Sentence("command" if text.startswith(" ") else "plain", text)
        for text in (*efficiency_lines(run.job, used, sizing=sizing), *accounting_lines(run, used))
    ]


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


def region_rows(
    regions: list[Region], most: int = MAX_LISTED_REGIONS, least_seconds: float = 0
) -> list[list[object]]:
    """The longest, under REGION_HEADERS."""
    return [
        [
            row["calls"], f"{row['time']:.3f}", *(f"{1000 * row[key]:.3f}" for key in ("mean", "min", "max")),
            row["processes"], row["region"],
        ]
        for row in sorted(region_totals(regions), key=lambda row: -row["time"])[:most]
        if row["time"] >= least_seconds
    ]  # fmt: skip


def report_of(run: Run) -> Report:
    totals, described, ending = RunTotals.of_run(run), describe_run(run.summary()), run.ending
    tasks, wall_seconds = totals.records(Task), described["wall_seconds"]
    names, diagnosis = task_names(tasks), diagnose(totals)
    advice = next_time(totals, diagnosis)

    def listed(kind: type[Record]) -> Rows:
        return [_plain(record, names) for record in totals.records(kind)]

    return Report(
        run=described,
        signal=ending and ending.signal,
        totals_exact=bool(ending and ending.exact),
        totals=ending.totals if ending else {},
        findings=[_plain(finding, names) for finding in diagnosis.findings],
        actions=[_plain(a, names) | {"saved_seconds": saved_seconds(a, totals)} for a in totals.actions],
        decisions=listed(Decision),
        advice=advice.lines(totals),
        next=advice,
        memory=memory_use(totals)._asdict(),
        time=time_split(totals),
        functions=[function._asdict() for function in functions(totals)],
        notes=[*(note.text for note in run.records(Note)), *diagnosis.failures],
        tasks=[_plain(task, names) | {"totals": totals.totals[task.key]} for task in tasks],
        reduction=describe_reduction(run, names),
        regions=listed(Region),
        phases=describe_phases(run, wall_seconds),
        model=describe_model(run),
        efficiency=describe_efficiency(totals),
        gpus=describe_gpus(totals),
        energy=describe_energy(totals),
        node_traffic=describe_traffic(totals),
        marks=listed(Mark),
        provenance=provenance_of(run),
        bottlenecks=bottlenecks(totals),
        gaps=listed(Gap),
        **describe_files(totals.records(File), wall_seconds),
    )


def full_report(run: Run) -> dict[str, Any]:
    fields = msgspec.to_builtins(report_of(run))
    return fields.pop("run") | fields
