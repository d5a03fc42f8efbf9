"""Runs and jobs as the JSON that scripts rely on."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from ..core.cpulist import format_cpulist
from ..core.records import Action, Decision, Finding, Job, Note, Record, Task
from ..store.reader import Run
from .summary import advice


def describe_job(job: Job) -> dict[str, Any]:
    return {
        "id": job.key,
        "command": shlex.join(job.argv),
        "argv": job.argv,
        "host": job.host,
        "pid": job.root.id,
        "started": datetime.fromtimestamp(job.started_unix).astimezone().isoformat(timespec="seconds"),
        "mode": job.mode,
        "observe": not job.steer,
        "cpus": format_cpulist(job.cpus),
        "tags": job.tags,
        "slurm_job_id": job.slurm_job_id,
    }


def describe_run(run: Run) -> dict[str, Any]:
    ending = run.ending
    return describe_job(run.job) | {
        "state": run.state,
        "wall_seconds": ending.wall_seconds if ending else run.recorded_seconds(),
        "cpu_seconds": ending and ending.cpu_seconds,
        "exit_code": ending and ending.exit_code,
        "path": str(run.path),
    }


def task_names(tasks: list[Task]) -> dict[str, str]:
    """For each task's key, a name unique in its run: 'rank1:lmp:4242', or with '/4250' for a thread."""
    programs: dict[int, str] = {}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for task in tasks:  # a process comes before its threads
        if task.tid is None:
            name = f"{'' if task.rank is None else f'rank{task.rank}:'}{task.name}:{task.pid}"
        else:
            name = f"{programs.get(task.pid, task.pid)}/{task.tid}"
        if name in taken:  # a reused PID
            name += "@" + task.key.rpartition(".")[2]
        if task.tid is None:
            programs[task.pid] = name
        names[task.key] = name
        taken.add(name)
    return names


def _plain(record: Record, names: Mapping[str, str]) -> dict[str, Any]:
    fields = msgspec.structs.asdict(record)
    if "tasks" in fields:
        fields["tasks"] = [names.get(key, key) for key in fields["tasks"]]
    if "task" in fields:
        fields["task"] = names.get(fields["task"], fields["task"])
    return {"id": names.get(key := fields.pop("key"), key), **fields}


def full_report(run: Run) -> dict[str, Any]:
    tasks, findings, actions = run.records(Task), run.records(Finding), run.records(Action)
    names, described, ending = task_names(tasks), describe_run(run), run.ending
    return described | {
        "signal": ending and ending.signal,
        "totals_exact": bool(ending and ending.exact),
        "totals": ending.totals if ending else {},
        "findings": [_plain(finding, names) for finding in findings],
        "actions": [_plain(action, names) for action in actions],
        "decisions": [_plain(decision, names) for decision in run.records(Decision)],
        "advice": advice(findings, actions, described["wall_seconds"]),
        "notes": [note.text for note in run.records(Note)],
        "tasks": [_plain(task, names) for task in tasks],
        "phases": [],
        "files": [],
    }
