"""What a job has used of its allocation on this node."""

import math
import os
from collections import defaultdict

from ..core.records import Job, Usage
from .cgroup import Cgroup
from .demand import ThreadDemand
from .schedulers.base import Scheduler
from .schedulers.catalogue import SCHEDULERS
from .tree import ProcessTree

# The job's width is the most that it reaches for this share of its busy time.
WIDE_SHARE = 0.1
_LAUNCHERS = (b"mpirun", b"mpiexec", b"orte", b"prte", b"hydra")


class UsageMeter:
    """Keeps the Usage record of a scheduler's job."""

    def __init__(self, job: Job, tree: ProcessTree, cgroup: Cgroup) -> None:
        self._tree, self._cgroup = tree, cgroup
        self._scheduler = SCHEDULERS.get(job.scheduler or "", Scheduler())
        self._quota_cpus = 0
        # A restarted agent gives the same key, and so replaces what the last one said.
        self._usage = Usage(f"{job.started_clock:.2f}", job.host)
        self._shapes: defaultdict[tuple[int, int, int], float] = defaultdict(float)
        """Seconds with each number of busy threads, processes and ranks."""

    def note(self, demand: ThreadDemand) -> None:
        """Call with each evaluation. The job's cgroup goes when the job does, so it is read as it runs."""
        usage, processes = self._usage, self._tree.processes
        if threads := round(demand.asked):
            ranks = sum(
                member.process.rank is not None
                or (parent := processes.get(member.process.stat.ppid)) is None
                or parent.stat.name.startswith(_LAUNCHERS)
                for member in demand.members
            )
            self._shapes[threads, len(demand.members), ranks] += demand.signals.end - demand.signals.start
        if (quota := demand.signals.number("cgroup_quota")) > 0:
            self._quota_cpus = math.ceil(quota)
        if self._cgroup.is_the_jobs("cpuacct") and (cpu_seconds := self._cgroup.cpu_seconds()) > 0:
            usage.cpu_seconds = max(usage.cpu_seconds, cpu_seconds)
        if self._cgroup.is_the_jobs("memory"):
            # Ranks that share pages would each count them in their resident memory.
            held = demand.signals.number("cgroup_anonymous") + demand.signals.number("cgroup_shared")
            usage.peak_held_bytes = max(usage.peak_held_bytes, held if held > 0 else 0)
            if (limit := demand.signals.number("cgroup_memory_limit")) > 0:
                usage.memory_bytes = limit

    def usage(self, cpus: int, cpu_seconds: float, peak_resident: float) -> Usage:
        usage, enough = self._usage, WIDE_SHARE * sum(self._shapes.values())
        if not self._scheduler.containers:
            usage.cpus = max(usage.cpus, cpus)
        elif self._quota_cpus:
            usage.cpus = min(cpus, self._quota_cpus)
        else:  # a container that shares every CPU with no quota was allotted none
            usage.cpus = cpus if cpus < (os.cpu_count() or 0) else 0
        usage.cpu_seconds = round(max(usage.cpu_seconds, cpu_seconds), 3)
        usage.peak_resident_bytes = peak_resident
        for shape in sorted(self._shapes, reverse=True):
            usage.threads, usage.processes, usage.ranks = shape
            if (enough := enough - self._shapes[shape]) <= 0:
                break
        for process in self._tree.processes.values():
            if usage.memory_bytes is None:
                usage.memory_bytes = self._scheduler.memory_bytes(process.environment, usage.cpus)
        return usage
