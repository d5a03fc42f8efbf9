"""A run in the JSON trace event format, which Perfetto opens."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from math import isfinite
from typing import Any, TextIO

from ...core.metric import Metric
from ...core.phases import phase_label
from ...core.records import Action, Finding, Mark, Phase, Task
from ...store.reader import Run
from .names import task_names

Event = dict[str, Any]
JOB = 1


def _named(kind: str, name: str, pid: int, tid: int = 0) -> Event:
    return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _story(run: Run) -> Iterator[Event]:
    """Slices on one track must nest, so each that overlaps another gets a further track."""
    wall, tids = run.summary().wall_seconds, count(JOB + 1)
    spans = {
        "phases": [(p.start, p.end, phase_label(p.name)) for p in run.records(Phase) if "/" not in p.key],
        "findings": [(f.at, f.end, f.text) for f in run.records(Finding)],
        "actions": [(a.at, a.undone_at, a.text) for a in run.records(Action)],
    }
    yield _named("process", f"run {run.job.key}", JOB)
    for title, own in spans.items():
        free_at: dict[int, float] = {}
        for start, end, text in sorted(own, key=lambda span: span[0]):
            if (tid := next((tid for tid, then in free_at.items() if then <= start), None)) is None:
                yield _named("thread", title, JOB, tid := next(tids))
            free_at[tid] = max(wall if end is None else end, start)
            at, until = round(start * 1e6), round(free_at[tid] * 1e6)
            yield {"ph": "X", "name": text, "cat": title, "pid": JOB, "tid": tid, "ts": at, "dur": until - at}
    for mark in run.records(Mark):
        where = {"pid": JOB, "tid": 0, "ts": round(mark.at * 1e6)}
        yield {"ph": "i", "s": "p", "name": mark.text, "cat": "notes", "args": {"who": mark.who}, **where}


def _counters(run: Run, metrics: Sequence[Metric], advance: Callable[[float], None]) -> Iterator[Event]:
    """A group of tracks for each process, with its threads'. A value is written only when it changes."""
    tasks, wanted = run.records(Task), {metric.name for metric in metrics}
    names, pids, last = task_names(tasks), dict[str, int](), dict[tuple[str, str], float]()
    threads = {task.key: task.tid for task in tasks if task.tid}
    for prefix, times, block in run.blocks({metric.sensor for metric in metrics}):
        advance(float(times[-1]))
        for i, row in enumerate(block.layout.rows):
            group, part = names.get(key := prefix + row, key), ""
            if key in threads:
                group, part = group.rpartition("/")[0], f" of thread {threads[key]}"
            if group not in pids:
                yield _named("process", group, pids.setdefault(group, 10**6 + len(pids)))
            for metric, values in zip(block.layout.metrics, block.values[:, i].T.tolist(), strict=True):
                for time, value in zip(times.tolist(), values, strict=True) if metric in wanted else ():
                    if isfinite(value) and value != last.get((key, metric)):
                        last[key, metric] = value
                        where = {"pid": pids[group], "ts": max(round(time * 1e6), 0)}
                        yield {"ph": "C", "name": metric + part, "args": {"value": value}, **where}


def write_perfetto(
    run: Run, metrics: Sequence[Metric], out: TextIO, advance: Callable[[float], None]
) -> None:
    out.write('{"displayTimeUnit": "ms", "traceEvents": [')
    separator = "\n"
    for events in (_story(run), _counters(run, metrics, advance)):
        for event in events:
            out.write(separator + json.dumps(event, separators=(",", ":")))
            separator = ",\n"
    out.write("\n]}\n")
