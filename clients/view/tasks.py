"""The rows of one node: its classes and processes, and a process's threads and regions."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from math import nan

import numpy as np

from ...core.records import Region
from ...core.snapshot import LiveTask
from ...core.text import counted
from ...reports.run.names import region_name
from ..feed import NodeFeed, column
from .picture import Location, Row, figure, percent, sparkline
from .story import SPARK_SNAPSHOTS

JOB_SENSORS = ("job", "time", "job_gpus", "job_energy")
SENSORS = (*JOB_SENSORS, "threads", "processes", "probe")
PROCESS_HEADERS = ("TASK", ">PID", ">THR", ">CPU", ">WAIT", ">MPI", ">MiB", "RECENT CPU")
THREAD_HEADERS = ("THREAD OR REGION", ">ID/CALLS", ">CPU", ">WAIT", ">ON", ">MAY USE", "RECENT CPU")
ORDERS = ("rank", "CPU", "wait")
BUSY_DEMAND = 0.2


def _by_row(node: NodeFeed, sensor: str, metric: str) -> dict[str, float]:
    samples = node.samples.get(sensor)
    return dict(zip(samples.rows, column(samples, metric).tolist(), strict=True)) if samples else {}


class TaskTable:
    """One node's tasks in one snapshot. `past` has the CPU use of each process and thread at the last few."""

    def __init__(self, node: NodeFeed, past: deque[dict[str, float]]) -> None:
        self._node, self.processes = node, [task for task in node.snapshot.tasks if task.tid is None]
        self._threads: dict[int, list[LiveTask]] = defaultdict(list)
        self._cpu, self._wait = _by_row(node, "threads", "cpu"), _by_row(node, "threads", "wait")
        self._on, self._mpi = _by_row(node, "threads", "current_cpu"), _by_row(node, "probe", "mpi_time")
        self._resident = _by_row(node, "processes", "process_resident")
        for task in node.snapshot.tasks:
            if task.tid is not None:
                self._threads[task.pid].append(task)
        for process in self.processes:
            for values in (self._cpu, self._wait):
                values[process.key] = sum(
                    values.get(thread.key, nan) for thread in self._threads[process.pid]
                )
        past.append(self._cpu)
        self._past = list(past)

    def _spark(self, key: str) -> str:
        return sparkline([values.get(key, nan) for values in self._past], 1).rjust(SPARK_SNAPSHOTS)

    def _ordered(self, tasks: Sequence[LiveTask], order: str) -> list[LiveTask]:
        if order == "rank":
            return sorted(
                tasks, key=lambda task: (task.rank is None, task.rank or 0, task.pid, task.tid or 0)
            )
        values = self._cpu if order == "CPU" else self._wait
        return sorted(tasks, key=lambda task: -value if (value := values.get(task.key, 0)) > 0 else 0)

    def cpu_map(self) -> list[tuple[int, list[str]]]:
        on: dict[int, list[str]] = {cpu: [] for cpu in self._node.snapshot.cpus}
        for threads in self._threads.values():
            for thread in threads:
                if self._cpu.get(thread.key, 0) + self._wait.get(thread.key, 0) > BUSY_DEMAND:
                    name = str(thread.tid) if thread.rank is None else f"rank{thread.rank}"
                    on.setdefault(int(self._on[thread.key]), []).append(name)
        return sorted(on.items())

    def process_rows(self, place: Location, order: str) -> list[Row]:
        groups: dict[int | None, list[LiveTask]] = defaultdict(list)
        for process in self._ordered(self.processes, order):
            if place.group in (None, process.group):
                groups[process.group].append(process)
        rows, headed = [], place.group is None and len(groups) > 1
        for group in sorted(groups, key=lambda group: group or 0):
            if headed:
                cells = partial(self._class_cells, group, groups[group])
                rows.append(Row(f"class {group}", cells, place._replace(group=group), "bold"))
            rows += [
                Row(
                    p.key,
                    partial(self._process_cells, p, headed),
                    Location(*place[:3], p.pid),
                    "yellow" if p.role == "outlier" else "",
                )
                for p in groups[group]
            ]
        return rows

    def _class_cells(self, group: int | None, members: list[LiveTask]) -> list[str]:
        cpu, wait = (float(np.mean([values[p.key] for p in members])) for values in (self._cpu, self._wait))
        return [
            f"class {group}: {counted(len(members), 'task')}",
            "",
            "",
            percent(cpu),
            percent(wait),
            "",
            "",
            "",
        ]

    def _process_cells(self, process: LiveTask, indented: bool) -> list[str]:
        key, rank = process.key, "" if process.rank is None else f"rank {process.rank} "
        return [
            f"{'  ' if indented else ''}{rank}{process.name}"
            + (" (outlier)" if process.role == "outlier" else ""),
            str(process.pid),
            str(len(self._threads[process.pid])),
            percent(self._cpu[key]),
            percent(self._wait[key]),
            percent(self._mpi.get(key, nan)),
            f"{self._resident.get(key, 0) / 2**20:,.0f}",
            self._spark(key),
        ]

    def thread_rows(self, place: Location, order: str) -> list[Row]:
        threads = self._ordered(self._threads[place.pid or 0], order)
        regions = sorted(self._node.snapshot.regions, key=lambda region: -region.total_seconds)
        return [
            *(Row(thread.key, partial(self._thread_cells, thread)) for thread in threads),
            *(
                Row(r.key, partial(self._region_cells, r), place._replace(region=r.key), "cyan")
                for r in regions
            ),
        ]

    def _thread_cells(self, thread: LiveTask) -> list[str]:
        cpu, wait, on = (values.get(thread.key, nan) for values in (self._cpu, self._wait, self._on))
        return [
            thread.name,
            str(thread.tid),
            percent(cpu),
            percent(wait),
            f"{on:.0f}",
            thread.cpus,
            self._spark(thread.key),
        ]

    def _region_cells(self, region: Region) -> list[str]:
        share = region.total_seconds / max(self._node.snapshot.at, 1e-3)
        return [
            region_name(region, short=True),
            f"{region.count:,}",
            percent(share),
            "",
            "",
            "",
            f"{figure(1000 * region.mean_seconds)} ms each",
        ]


def region_rows(region: Region) -> list[Row]:
    facts = {
        "Kind": region.kind,
        "Function": region.function,
        "Source": region.file and f"{region.file}:{region.line}",
        "Library": region.library,
        "Calls": f"{region.count:,}",
        "Total": f"{region.total_seconds:.3f} s",
        "Mean": f"{1000 * region.mean_seconds:.4f} ms, with a deviation of {1000 * region.sd_seconds:.4f}",
        "Range": f"{1000 * region.min_seconds:.4f} to {1000 * region.max_seconds:.4f} ms",
        "Team": region.team and f"{counted(region.team, 'thread')}, shrunk in {region.shrunk:,} calls",
        "Sent": region.bytes and f"{region.bytes:,} bytes",
    }
    return [Row(name, partial(list, (name, str(value)))) for name, value in facts.items() if value]
