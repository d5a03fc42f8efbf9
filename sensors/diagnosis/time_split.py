"""Where a job's threads' time goes.

Time on a CPU and time waiting for one are the kernel's own counts. The rest is sleep, which goes to whatever
the thread was last seen to wait for. A helper thread that has not run at all since the last reading is idle,
and is left out, unless it waits for storage or the network.
"""

import os
from collections import deque
from collections.abc import Iterator
from itertools import chain

import numpy as np

from ...core import clock
from ...core.metric import Kind, describe
from ...core.records import AnyRecord, Note, TimeSplit
from ...core.scopes import JOB
from ...core.text import decode
from ...core.time_uses import USES
from ..base import JobSensor, JobSources, Reading
from ..handles import Process, Thread
from ..stacks.python import what_would_allow
from ..waits import SIGNAL_WAIT, STORAGE_WAIT, Cause, Wait
from ..windows import align
from .faults import Faults
from .launchers import in_mpi, is_launcher
from .pacing import RecordPace
from .profiler import Profiler
from .sleepers import Sleepers
from .small_files import SmallFiles
from .spinning import Spinning
from .stretches import Interval, Stretches

MIN_INTERVAL_SECONDS = 0.15
# A thread with less demand than this has no part in the job's work.
WORKING_DEMAND = 0.05
# How long each kind of stretch lasts before functions are sampled.
SAMPLED_AFTER_SECONDS = {"gil": 0.8, "turns": 1.0, "refaults": 0.8, "serial": 1.5}
# And what share of the run, since a long healthy run gathers such moments too.
SAMPLED_AFTER_SHARE = 0.12
_USE = {name: index for index, name in enumerate(USES)}
_USE_OF_CAUSE = {cause: _USE.get(cause, _USE["other"]) for cause in Cause} | {Cause.CHANNEL: _USE["input"]}
_METRICS: list[tuple[str, Kind, str, float, str]] = [
    (f"time_{name}", "counter", "seconds", 64, f"Threads' time {words}") for name, words in USES.items()
]
_UNSEEN = len(USES)
_NEVER_IDLE = np.isin(np.arange(_UNSEEN + 1), [_USE["storage"], _USE["network"]])
# The columns of what is kept for each thread.
_CPU, _WAIT, _CAUSE, _UNCREDITED, _OWED = range(5)


class TimeSensor(JobSensor):
    """Keeps the job's TimeSplit record, and has its functions sampled when that calls for it."""

    spec = describe("time", JOB, "fast", *_METRICS)

    def __init__(self, job: JobSources) -> None:
        super().__init__(job)
        self._key = os.urandom(4).hex()
        self._seconds = np.zeros(_UNSEEN + 1)
        self._sleepers, self._faults, self._spinning = Sleepers(), Faults(), Spinning(job.probes)
        self._small_files, self._stretches = SmallFiles(), Stretches()
        self._profiler = Profiler(self._key)
        self._pace = RecordPace()
        self._threads: list[Thread] = []
        self._keys: list[str] = []
        self._kept = np.empty((0, 5))
        self._index: dict[Thread, int] = {}
        self._born = self._main = np.empty(0)
        self._on_mutexes: set[Thread] = set()
        self._waits: dict[Thread, Wait] = {}
        self._read_at, self._cpu_seconds = job.record.started_clock, 0.0
        self._files_opened = self._nested_regions = 0
        self._opened_lately: deque[int] = deque(maxlen=4)
        self._stepped = False
        self._ticks = job.node.stat().total
        self._cpus, self._cpus_due = 1.0, 0.0
        if not job.from_start:  # what came before is no part of this record
            self._read_at = clock.now() - MIN_INTERVAL_SECONDS
            self._step(clock.now())
            self._seconds[:] = self._kept[:, _UNCREDITED:] = 0
            self._stretches = Stretches()

    def read(self) -> Reading:
        if (now := clock.now()) - self._read_at >= MIN_INTERVAL_SECONDS:
            self._step(now)
        return {"job": self._seconds[:_UNSEEN].tolist()}

    def _follow_threads(self) -> None:
        threads = self.job.tree.threads
        if threads is self._threads:
            return
        keys = [thread.key for thread in threads]
        kept = align(self._kept, self._keys, keys, -1.0)
        kept[kept[:, _CAUSE] < 0] = 0, 0, _UNSEEN, 0, 0
        self._seconds[_USE["other"]] += max(self._kept[:, _UNCREDITED].sum() - kept[:, _UNCREDITED].sum(), 0)
        self._threads, self._keys, self._kept = threads, keys, kept
        self._index = {thread: index for index, thread in enumerate(threads)}
        self._waits = {thread: wait for thread, wait in self._waits.items() if thread in self._index}
        self._on_mutexes.intersection_update(threads)
        self._born = np.array([thread.stat.start_ticks for thread in threads]) / clock.TICKS_PER_SECOND
        self._main = np.array([thread.tid == thread.process.pid for thread in threads], bool)

    def _note_waits(self, age: float, blocked: np.ndarray) -> None:
        seen = self._sleepers.update(age, self._threads)
        for thread, wait in chain(seen, ((self._threads[i], STORAGE_WAIT) for i in np.flatnonzero(blocked))):
            if (index := self._index.get(thread)) is None:
                continue
            if is_launcher(thread.process) or (
                wait[:2] == SIGNAL_WAIT[:2] and self._has_child(thread.process)
            ):
                wait = Wait(Cause.CHILD, "a child to end")
            elif wait.cause == Cause.NETWORK and not self._main[index] and in_mpi(thread.process):
                wait = Wait(Cause.INPUT, "its launcher")
            self._waits[thread], use = wait, _USE_OF_CAUSE[wait.cause]
            (self._on_mutexes.add if wait.holder else self._on_mutexes.discard)(thread)
            self._seconds[use] += self._kept[index, _UNCREDITED]
            self._kept[index, _CAUSE], self._kept[index, _UNCREDITED] = use, 0

    def _has_child(self, process: Process) -> bool:
        return any(other.stat.ppid == process.pid for other in self.job.tree.processes.values())

    def _step(self, now: float) -> None:
        tree, age, seconds = self.job.tree, now - self.job.record.started_clock, now - self._read_at
        self._follow_threads()
        keys, totals = self.job.tasks.threads()
        totals = align(totals, keys, self._keys, 0.0)
        self._note_waits(age, totals[:, -1] > 0)
        kept = self._kept
        ran, waited = np.fmax(totals[:, :2] - kept[:, :2], 0).T
        kept[:, :2] = np.fmax(totals[:, :2], kept[:, :2])
        waited = waited + ran * self._stolen_per_second()
        # The kernel counts a wait for a CPU only when it ends, so what looked like sleep may be owed back.
        balance = np.minimum(now - self._born, seconds) - ran - waited + kept[:, _OWED]
        asleep, kept[:, _OWED] = np.maximum(balance, 0), np.minimum(balance, 0)
        causes = kept[:, _CAUSE].astype(int)
        # An idle helper waits on a condition. One that waits for a mutex has work to do.
        held_up = np.zeros(len(causes), bool)
        held_up[[self._index[thread] for thread in self._on_mutexes]] = True
        asleep *= (ran > 0) | self._main | _NEVER_IDLE[causes] | held_up
        kept[:, _UNCREDITED] += asleep * (causes == _UNSEEN)
        spent = np.bincount(causes, asleep, _UNSEEN + 1).astype(float)

        # Tasks that came and went unseen show only in the tree's total, which counts in whole ticks.
        on_cpu = max(float(ran.sum()), tree.cpu_seconds - self._cpu_seconds)
        kernel = self._faults.update(tree.processes.values(), seconds)
        spinning = min(self._spinning.update(tree.processes, seconds), on_cpu)
        spent[_USE["computing"]] = on_cpu - kernel.system_seconds - spinning
        spent[_USE["spinning"]] = spinning
        spent[_USE["kernel"]] = kernel.system_seconds - kernel.fault_seconds
        spent[_USE["page_faults"]] = kernel.fault_seconds
        spent[_USE["cpu_wait"]] = waited.sum()
        # The kernel's time is sampled by ticks, so an interval can have more of it than of CPU time.
        self._seconds += np.maximum(spent, 0)
        self._read_at, self._cpu_seconds = now, self._cpu_seconds + on_cpu

        load = (spent / seconds).tolist()
        demands = (ran + waited) / seconds
        working = (demands > WORKING_DEMAND) | held_up
        running = on_cpu / seconds
        demand = (running + load[_USE["cpu_wait"]]) * (1 - spinning / (on_cpu or 1))
        interval = Interval(
            seconds, self._usable_cpus(now), demand, running, int(working.sum()),
            gil_load=load[_USE["gil"]], storage_load=load[_USE["storage"]],
            kernel_load=kernel.system_seconds / seconds, refault_seconds=kernel.refault_seconds,
            refaulted_bytes=kernel.refaulted_bytes, offloads=self._spinning.uses_mpi or self.job.uses_gpu(),
        )  # fmt: skip
        if interval.working_threads:
            interval = interval._replace(
                busiest=decode(self._threads[int(demands.argmax())].process.stat.name),
                working_processes=len({self._threads[i].process for i in np.flatnonzero(working)}),
                lock_load=float(asleep[working & (causes == _USE["lock"])].sum()) / seconds,
            )
        if load[_USE["network"]]:
            interval = self._with_network(interval, load[_USE["network"]], causes, ran, asleep)
        self._stretches.add(self._with_files_and_regions(interval, age))
        if self.job.from_start or self._stepped:
            self._profile(interval, demands)
        self._stepped = True

    def _stolen_per_second(self) -> float:
        """What the hypervisor took, for each second of CPU time. A thread's own counts leave it out."""
        before, self._ticks = self._ticks, self.job.node.stat().total
        return max(self._ticks.steal - before.steal, 0) / max(self._ticks.busy - before.busy, 1)

    def _usable_cpus(self, now: float) -> float:
        """Those that its threads may run on, within its quota."""
        if now >= self._cpus_due:
            self._cpus_due = now + min((now - self.job.record.started_clock) / 4, 30)
            reachable = frozenset().union(*{thread.mask for thread in self._threads})
            self._cpus = min(len(reachable.intersection(self.job.record.cpus)), self.job.cgroup.quota_cpus())
        return self._cpus

    def _with_network(
        self, interval: Interval, load: float, causes: np.ndarray, ran: np.ndarray, asleep: np.ndarray
    ) -> Interval:
        waiting = np.flatnonzero(causes == _USE["network"])
        waits = [self._waits[self._threads[index]] for index in waiting]
        requests = float(np.dot([wait.requests for wait in waits], asleep[waiting])) / interval.seconds
        return interval._replace(
            network_load=load, requests=requests, replied=bool(ran[waiting].any()), peer=waits[0].what
        )

    def _with_files_and_regions(self, interval: Interval, age: float) -> Interval:
        counts = self.job.probes.progress()
        opened, self._files_opened = counts.files_opened - self._files_opened, counts.files_opened
        nested, self._nested_regions = counts.nested_regions - self._nested_regions, counts.nested_regions
        self._opened_lately.append(max(opened, 0))
        if nested > 0:
            team = max((probed.team(self._read_at) for probed in self.job.probes.live.values()), default=0)
            interval = interval._replace(nested_regions=nested, team=team)
        if interval.kernel_load + interval.storage_load > WORKING_DEMAND:
            moved = self._small_files.update(age, interval.seconds, self.job.tree.processes.values())
            if moved is not None:
                # It takes an interval or two to see that the files are small.
                files = sum(self._opened_lately) or moved / max(self._small_files.mean_bytes(), 1)
                self._opened_lately.clear()
                interval = interval._replace(small_files=files)
        return interval

    def _profile(self, interval: Interval, demands: np.ndarray) -> None:
        profiler, asked = self._profiler, self.job.record.profile
        if not profiler.started:
            least = SAMPLED_AFTER_SHARE * (self._read_at - self.job.record.started_clock)
            called_for = any(
                self._stretches.seconds(name) >= max(seconds, least)
                for name, seconds in SAMPLED_AFTER_SECONDS.items()
            )
            if not asked and not called_for:
                return
        busy = [self._threads[i] for i in np.argsort(-demands)[: interval.working_threads]]
        profiler.follow(busy, continuously=asked, cpu_to_spare=interval.cpus - interval.demand > 0.5)

    def finish(self) -> None:
        self.read()
        self._profiler.finish()
        self._pace = RecordPace()

    def take_records(self) -> Iterator[AnyRecord]:
        yield from self._profiler.take_records()
        if not self._pace.due(self._read_at - self.job.record.started_clock):
            return
        seconds = dict(zip(USES, self._seconds.tolist(), strict=False))
        seconds["other"] += float(self._kept[:, _UNCREDITED].sum())
        if small := self._stretches.by_name.get("small_files"):
            small.subject, small.size_bytes = self._small_files.folder(), self._small_files.mean_bytes()
        seconds = {name: round(amount, 3) for name, amount in seconds.items() if amount}
        yield TimeSplit(self._key, seconds, self._stretches.by_name)
        if self._sleepers.denied and seconds.get("other", 0) > sum(seconds.values()) / 2 > 1:
            yield Note("waits", f"What its threads waited for is partly unknown: {what_would_allow()}.")

    def close(self) -> None:
        self._sleepers.close()
        self._small_files.close()
        self._profiler.close()
