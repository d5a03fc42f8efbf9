"""One job in an agent's care: when to look at it, and what follows from each look."""

import contextlib
import math

import numpy as np

from ...core.clock import next_tick
from ...core.records import Ending, Job
from ...core.samples import Samples
from ...rules.model import RuleBase
from ...sensors.cgroup import Cgroup
from ...sensors.handles import Thread, has_schedstat
from ...sensors.sampler import Samplers
from ...sensors.tasks import Tasks
from ...sensors.tree import ProcessTree
from .controller import Controller
from .findings import Findings
from .host import Host
from .logbook import Logbook
from .observer import Observer
from .roster import Roster
from .steering import Steering

WATCH_SECONDS = 0.1
YOUNG_SECONDS = 60.0
YOUNG_INTERVAL_SECONDS = 0.2
# The watch and the recording slow down in step with a job that has more threads than this.
THREADS_AT_FULL_RATE = 512
# The watch calls for the rules when a thread has waited this share of the time. Healthy ones wait less.
STIRRING_WAIT = 0.08
# However seldom the job is recorded, the rules see it this often; more at first, for short runs' sake.
JUDGE_SECONDS = 1.0
STARTING_JUDGE_SECONDS = 0.4
STARTING_SECONDS = 4.0
BUSY_DEMAND = 0.05


class JobWatch:
    def __init__(self, job: Job, base: RuleBase, host: Host) -> None:
        self.job, self.host = job, host
        self.interval_seconds = job.interval_seconds or host.interval_seconds
        self.logbook = Logbook(job.started_clock)
        self.logbook.write(job)
        launched = job.mode == "run"
        excluded = {job.owner.id, *job.helpers}
        self.tree = ProcessTree(job.root, job.owner.id if launched else None, excluded, host.max_threads)
        self._tasks, self._cgroup = Tasks(self.tree), Cgroup(job.root.id)
        sensors = [*self._tasks.sensors(), self._cgroup.cgroup]
        self.samplers = Samplers(sensors, host.sensor_settings, job.started_clock if launched else None)
        self._controller = Controller(base, job.key)
        self._roster = Roster(self.tree, self.logbook)
        self._findings = Findings(self._controller, self.logbook, job.argv)
        self.observer = Observer(job, host, self.tree, self._cgroup, self.samplers)
        self.steering = Steering(job, self._controller, self.logbook, host.runtime, host.shared_runtime)
        self.busy: list[Thread] = []
        self._cpu_before: float | None = 0.0 if launched else None
        self._peak_resident = 0.0
        self._waits: dict[Thread, float] = {}
        self._watched_at = self._judge_due = self._watch_due = 0.0

    @property
    def _slowdown(self) -> int:
        return max(math.ceil(len(self.tree.threads) / THREADS_AT_FULL_RATE), 1)

    def tick_seconds(self, now: float) -> float:
        if self.interval_seconds:
            return self.interval_seconds
        young = now - self.job.started_clock < YOUNG_SECONDS and self._slowdown == 1
        return YOUNG_INTERVAL_SECONDS if young else float(math.ceil(self._slowdown / 4))

    @property
    def next_due(self) -> float:
        watch_due = self._watch_due if self.steering.automatic else math.inf
        return min(self.samplers.next_due, self._judge_due, watch_due)

    @property
    def cpu_seconds(self) -> float:
        """Since trimtab began to watch."""
        return self.tree.cpu_seconds - (self._cpu_before or 0.0)

    def tick(self, now: float) -> list[Samples]:
        if now < self.next_due:
            return []
        newest_pid = self.host.node.newest_pid()
        self._watch_due = next_tick(now, WATCH_SECONDS * self._slowdown)
        self.tree.read_times()
        judging = (self.steering.automatic and self._stirring(now)) or now >= self._judge_due
        if not judging and now < self.samplers.next_due:
            self.tree.discover(newest_pid)
            return []
        self._read_details(now, newest_pid)
        self.samplers.set_tick(self.tick_seconds(now))
        samples = self.samplers.poll(now)
        self._peak_resident = max(self._peak_resident, self._tasks.resident_bytes())
        self.observer.note_blocked(now, *self._tasks.threads())
        if judging:
            self._judge(now)
        return samples

    def _stirring(self, now: float) -> bool:
        """The cheap watch: does a thread wait that is kept off some of the job's CPUs?

        It decides only that the rules are asked now, and not at their next turn.
        """
        before, most = self._waits, STIRRING_WAIT * (now - self._watched_at)
        self._waits, self._watched_at = {thread: thread.wait_seconds for thread in self.tree.threads}, now
        for thread, wait in self._waits.items():
            if wait - before.get(thread, 0.0) > most:
                with contextlib.suppress(OSError):
                    if self.host.topology.isolated or not thread.read_mask() >= self.observer.given:
                        return True
        return False

    def refresh(self, now: float) -> None:
        """Brings the tree up to date outside a tick."""
        self.tree.read_times()
        self._read_details(now, None)

    def _read_details(self, now: float, newest_pid: int | None) -> None:
        tree = self.tree
        tree.read_details(newest_pid)
        self._tasks.update()
        self._roster.update(now)
        if born := tree.take_born():
            births = [(p.id, p.stat.ppid if p.stat.ppid in tree.processes else None) for p in born]
            self.steering.pinner.note_births(births, tree.processes)
        if self._cgroup.pid not in tree.processes:
            self._cgroup.pid = next(iter(tree.processes), self._cgroup.pid)
        if self._cpu_before is None:
            self._cpu_before = tree.cpu_seconds

    def _judge(self, now: float) -> None:
        starting = now - self.job.started_clock < STARTING_SECONDS and not self.interval_seconds
        seconds = STARTING_JUDGE_SECONDS if starting else JUDGE_SECONDS
        self._judge_due = next_tick(now, seconds * math.ceil(self._slowdown / 8))
        if view := self.observer.view(now, *self._tasks.threads(), self.cpu_seconds, self._roster.gpu):
            threads = self.tree.threads
            verdict = self._controller.judge(view)
            self._findings.update(verdict, threads)
            self.steering.follow(verdict, threads, self._tasks.wait_seconds())
            self.busy = [threads[i] for i in np.flatnonzero(view.column("demand") > BUSY_DEMAND).tolist()]
        self.steering.expire(now)
        if not has_schedstat():
            self.logbook.note(
                "schedstat", "This kernel keeps no run-queue statistics, so contention went unseen."
            )
        if self.tree.truncated:
            self.logbook.note(
                "truncated", f"Some tasks went unwatched: the limit is {self.host.max_threads} threads."
            )

    def end(self, now: float, because: str, ending: Ending | None) -> None:
        """Undoes everything, then closes the books. Without an `ending`, the totals are those sampled."""
        try:
            self.refresh(now)
        finally:
            self.steering.undo(now, because)
            self._findings.close()
            if ending is None:
                ending = Ending(wall_seconds=self.logbook.at(now), cpu_seconds=round(self.cpu_seconds, 3))
                ending.totals["peak_resident_bytes"] = self._peak_resident
            for sampler in (*self.samplers.by_name.values(), *self.host.samplers.by_name.values()):
                if sampler.failure:
                    self.logbook.note(
                        sampler.spec.name, f"The {sampler.spec.name} sensor failed: {sampler.failure}."
                    )
            self.logbook.write(ending)
            self._roster.close()
            self._cgroup.close()
            self.tree.close()
