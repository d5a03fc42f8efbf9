"""The inputs that a run's rules were given, rebuilt from what it stored."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from math import nan

import numpy as np

from ...core.frames.playback import Tick
from ...core.records import Task
from ...core.samples import Floats, Samples
from ...sensors.catalogue import METRICS
from ...sensors.derived import FILE_INPUTS, JOB_INPUTS, OTHER_INPUTS, PROGRAM_SENSOR, THREAD_INPUTS
from ...sensors.file_signals import FileSignals
from ...sensors.signals import sampled
from ...store.reader import Run
from ..agent.rule_inputs import uncommon_inputs


def _samples(tick: Tick) -> Samples:
    block, rows = tick.block, np.flatnonzero(tick.block.present[tick.at])
    names = [block.layout.rows[i] for i in rows.tolist()]
    return Samples(block.layout.sensor, float(block.times[tick.at]), names, block.values[tick.at, rows])


class RuleInputs:
    """Stored TaskSignals. A metric that the run's own rules did not read comes from its latest sample."""

    def __init__(
        self, ticks: dict[str, Tick], latest: dict[str, Samples], processes: dict[str, Task]
    ) -> None:
        of_job, of_threads = ticks[JOB_INPUTS.name], _samples(ticks[THREAD_INPUTS.name])
        self.at, self.end, self.keys = of_job.time, of_threads.time, of_threads.rows
        self._known: dict[str, Floats | float] = {
            **dict(zip(of_job.block.layout.metrics, _samples(of_job).values[0].tolist(), strict=True)),
            **dict(zip(ticks[THREAD_INPUTS.name].block.layout.metrics, of_threads.values.T, strict=True)),
        }
        self.start = round(self.end - float(self._known["span_ms"]) / 1000, 3)
        others = _samples(ticks[OTHER_INPUTS.name]) if OTHER_INPUTS.name in ticks else None
        self._others = dict(zip(others.rows, others.values[:, 0].tolist(), strict=True)) if others else {}
        self._latest, self._processes = latest, processes

    def value(self, name: str) -> Floats | float:
        if name not in self._known:
            self._known[name] = self._find(name)
        return self._known[name]

    def _find(self, name: str) -> Floats | float:
        if f"job {name}" in self._others:
            return self._others[f"job {name}"]
        if f"{self.keys[0]} {name}" in self._others:
            return np.array([self._others.get(f"{key} {name}", nan) for key in self.keys])
        processes = [self._processes.get(key) for key in self.keys]
        if name.startswith(PROGRAM_SENSOR) and (program := self._latest.get("program")):
            values = dict(zip(program.rows, program.values[:, 0].tolist(), strict=True))
            own = name.removeprefix(PROGRAM_SENSOR)
            return np.array([values.get(f"sensor:{own}:{p and p.pid}", nan) for p in processes])
        if name not in METRICS:
            return nan
        cpus = np.nan_to_num(self.value("current_cpu") if METRICS[name].scope == "cpu" else 0, nan=-1)
        return sampled(
            self._latest, name, self.keys, [p.key if p else "" for p in processes],
            np.broadcast_to(cpus, len(self.keys)).astype(int).tolist(),
        )  # fmt: skip


def file_inputs(run: Run) -> Iterator[tuple[float, FileSignals]]:
    """On the job's first node, each with its time. One that saw no busy file left only a gap."""
    first, last = {i for i, source in enumerate(run.sources()) if not source.prefix}, None
    for tick in (tick for tick in run.ticks([FILE_INPUTS.name]) if tick.source in first):
        samples = _samples(tick)
        known = dict(zip(tick.block.layout.metrics, samples.values.T, strict=True))
        start = round(samples.time - float(known["span_ms"][0]) / 1000, 3)
        if last is not None and start > last:
            yield tick.time - (samples.time - start), FileSignals(last, start, [], {})
        yield tick.time, FileSignals(start, last := samples.time, samples.rows, known)


def _processes(tasks: Iterable[Task]) -> dict[str, Task]:
    """By the key of each of their threads."""
    by_pid: dict[int, Task] = {}
    found = {}
    for task in tasks:  # a process comes before its threads
        if "/" not in task.key and task.tid is None:
            by_pid[task.pid] = task
        elif "/" not in task.key and task.pid in by_pid:
            found[task.key] = by_pid[task.pid]
    return found


def rule_inputs(run: Run, metrics: Collection[str]) -> Iterator[RuleInputs]:
    """On the job's first node. They can give these metrics, besides the signals."""
    wanted = uncommon_inputs(metrics)
    sensors = {METRICS[name].sensor if name in METRICS else "program" for name in wanted}
    first = {i for i, source in enumerate(run.sources()) if not source.prefix}
    samples = (tick for tick in (run.ticks({*sensors, "threads"}) if wanted else ()) if tick.source in first)
    recorded = (
        t for t in run.ticks([JOB_INPUTS.name, THREAD_INPUTS.name, OTHER_INPUTS.name]) if t.source in first
    )
    processes, latest, ahead = _processes(run.records(Task)), {}, next(samples, None)
    for time, same in groupby(recorded, key=lambda tick: tick.time):
        ticks = {tick.block.layout.sensor: tick for tick in same}
        while ahead and ahead.time <= time:
            latest = latest | {ahead.block.layout.sensor: _samples(ahead)}
            ahead = next(samples, None)
        if JOB_INPUTS.name in ticks and THREAD_INPUTS.name in ticks:
            yield RuleInputs(ticks, latest, processes)
