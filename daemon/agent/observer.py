"""Builds the rules' signals from a job's tree and its node, over the time since the last evaluation."""

from math import exp, nan

import numpy as np

from ...core.records import Job
from ...core.samples import Floats, Samples
from ...sensors.catalogue import SENSORS
from ...sensors.cgroup import Cgroup
from ...sensors.own_time import OwnTime
from ...sensors.procfs import CpuTicks
from ...sensors.sampler import Samplers
from ...sensors.signals import Signals
from ...sensors.tree import ProcessTree
from ...sensors.windows import Rates, align
from .host import Host

# /proc/stat counts in ticks of 10 ms: over less time than this, it says nothing of how idle a CPU is.
MIN_SPAN_SECONDS = 0.06
BLOCKED_MEMORY_SECONDS = 1.0
MAX_BLOCKED_WEIGHT = 0.2
CPUSET_SECONDS = 5.0
_BLOCKED = [metric.name for metric in SENSORS["threads"].metrics].index("blocked")


class Observer:
    """It keeps its own rates, so the rules go on seeing contention whatever is being recorded."""

    def __init__(self, job: Job, host: Host, tree: ProcessTree, cgroup: Cgroup, samplers: Samplers) -> None:
        self._job, self._host, self._tree, self._cgroup = job, host, tree, cgroup
        self._samplers = [*samplers.by_name.values(), *host.samplers.by_name.values()]
        self._rates = Rates(SENSORS["threads"])
        self._ticks: dict[int, CpuTicks] = {}
        self._blocked: tuple[list[str], Floats] = [], np.empty(0)
        self._cpuset_due = self._blocked_at = 0.0
        self.given = frozenset(job.cpus)
        self.own_time = OwnTime(job.helpers)
        self._own_seconds = self._job_seconds = 0.0
        self._members: tuple[list[str], int] = [], 0

    def reread_cpus(self) -> None:
        """The job's CPUs have changed."""
        self._cpuset_due, self.given = 0.0, frozenset(self._job.cpus)

    def note_blocked(self, now: float, keys: list[str], totals: Floats) -> None:
        """The kernel shows only whether a thread is blocked at this instant, so every sample counts."""
        weight = min(1 - exp((self._blocked_at - now) / BLOCKED_MEMORY_SECONDS), MAX_BLOCKED_WEIGHT)
        before = align(self._blocked[1], self._blocked[0], keys, 0.0)
        self._blocked, self._blocked_at = (keys, before + weight * (totals[:, _BLOCKED] - before)), now

    def signals(self, now: float, keys: list[str], totals: Floats, cpu_seconds: float) -> Signals | None:
        """Call `note_blocked` with the same sample first."""
        start = self._rates.time
        if start is not None and now - start < MIN_SPAN_SECONDS:
            return None
        if now >= self._cpuset_due:
            self._cpuset_due = now + CPUSET_SECONDS
            cpus = frozenset(self._job.cpus)
            self.given = cpus & (self._cgroup.cpuset() or cpus) or cpus
        rates = self._rates.update(now, keys, totals)
        idle = self._idle_shares()
        self.own_time.find_children()
        own_before, self._own_seconds = self._own_seconds, self.own_time.seconds()
        whole_seconds = self._seconds_if_tasks_ended(keys, cpu_seconds)
        if start is None or not keys:
            return None
        mean_use = cpu_seconds / (now - self._job.started_clock) / len(self.given)
        return Signals(
            # To the millisecond, as they are stored, so that a replay counts each hold alike.
            start=round(start, 3),
            threads=Samples("threads", round(now, 3), keys, rates),
            masks=[thread.mask for thread in self._tree.threads],
            process_keys=[thread.process.key for thread in self._tree.threads],
            idle=idle,
            given=self.given,
            topology=self._host.topology,
            latest={sampler.spec.name: sampler.latest for sampler in self._samplers if sampler.latest},
            extra={
                "blocked_share": self._blocked[1],
                "mean_use": mean_use,
                "trimtab_cpus": (self._own_seconds - own_before) / (now - start),
                "whole_job_cpus": whole_seconds / (now - start),
            },
            runnable=[thread.runnable for thread in self._tree.threads],
        )

    def _seconds_if_tasks_ended(self, keys: list[str], cpu_seconds: float) -> float:
        """The job's CPU time since the last call, or NaN if its present threads account for all of that.

        It is counted in whole ticks, so their own times are better whenever they will do.
        """
        reaped_ticks = sum(process.stat.children_ticks for process in self._tree.processes.values())
        members, self._members = self._members, (keys, reaped_ticks)
        before, self._job_seconds = self._job_seconds, cpu_seconds
        return nan if members == self._members else cpu_seconds - before

    def _idle_shares(self) -> dict[int, float]:
        before = self._ticks
        try:
            self._ticks = self._host.node.stat().cpus
        except (OSError, ValueError, LookupError):
            self._ticks = {}
        shares = {}
        for cpu in self._ticks.keys() & before.keys():
            new, old = self._ticks[cpu], before[cpu]
            # iowait can go backwards, but only by becoming idle time.
            idle = max(new.idle + new.iowait - old.idle - old.iowait, 0)
            if total := idle + max(new.busy - old.busy, 0):
                shares[cpu] = idle / total
        return shares
