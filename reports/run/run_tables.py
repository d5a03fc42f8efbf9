"""A run's threads, processes and regions as tables, and its bottlenecks."""

from collections import defaultdict
from typing import Any

import numpy as np

from ...analysis.data import Data
from ...analysis.soft import severities
from ...control.detectors.base import RunTotals
from ...control.detectors.bottlenecks import THRESHOLDS, shares
from ...core.records import Region, Task
from ...store.reader import Run
from .names import region_name, task_names

KINDS = ("threads", "processes", "ranks", "regions")


def _task_rows(run: Run) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Threads and processes, with exact totals. `time` is how long each ran or wanted to."""
    tasks, totals = run.records(Task), RunTotals.of_run(run).totals
    names, threads, processes = task_names(tasks), [], {}
    for task in tasks:
        own, place = totals[task.key], (task.key.rpartition("/")[0], task.pid)
        if task.tid is None:
            processes[task.key] = processes[place] = {
                "task": names[task.key],
                "rank": task.rank,
                "time": 0.0,
                "cpu": 0.0,
                "wait": 0.0,
                "system": 0.0,
            } | own
        elif own:
            process = processes.get(place, {})
            threads.append(
                {
                    "task": names[task.key],
                    "rank": process.get("rank"),
                    "time": own.get("cpu", 0) + own.get("wait", 0),
                }
                | own
            )
            for metric in ("time", "cpu", "wait", "system"):
                process[metric] = process.get(metric, 0) + threads[-1].get(metric, 0)
    return threads, [row for key, row in processes.items() if isinstance(key, str)]


def region_totals(regions: list[Region]) -> list[dict[str, Any]]:
    """Each over all its processes."""
    by_name: dict[str, list[Region]] = defaultdict(list)
    for region in regions:
        by_name[region_name(region)].append(region)
    rows = []
    for name, group in by_name.items():
        times, calls = [region.total_seconds for region in group], sum(region.count for region in group)
        rows.append(
            {
                "region": name,
                "kind": group[0].kind,
                "time": sum(times),
                "calls": calls,
                "mean": sum(times) / calls,
                "min": min(r.min_seconds for r in group),
                "max": max(r.max_seconds for r in group),
                "bytes": sum(r.bytes for r in group),
                "processes": len({region.task for region in group}),
                "imbalance": max(times) - sum(times) / len(times),
            }
        )
    return rows


def run_table(run: Run, kind: str) -> Data:
    rows = region_totals(run.records(Region)) if kind == "regions" else _task_rows(run)[kind != "threads"]
    rows = [row for row in rows if kind != "ranks" or row["rank"] is not None]
    return Data.of(f"run {run.job.key}'s {kind}", rows, ["task", "rank", "region", "kind"])


def bottlenecks(run: RunTotals) -> list[dict[str, Any]]:
    """Worst first, with near misses."""
    found = [
        {"what": what, "share": round(share, 4), "threshold": THRESHOLDS[kind], "degrees": terms}
        for kind, what, share in shares(run)
        if (terms := severities(np.array([share]), THRESHOLDS[kind])[0])
    ]
    return sorted(found, key=lambda one: -one["share"] / one["threshold"])
