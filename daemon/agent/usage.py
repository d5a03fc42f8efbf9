"""What a job has used of its allocation on this node."""

import math
from collections import defaultdict

from ...core.records import Job, Usage
from ...sensors.cgroup import Cgroup
from ...sensors.demand import ThreadDemand
from ...sensors.tree import ProcessTree

# The job's width is the most that it reaches for this share of its busy time.
WIDE_SHARE = 0.1
_LAUNCHERS = (b"mpirun", b"mpiexec", b"orte", b"prte", b"hydra")
MIB = 2**20


class Meter:
    def __init__(self, job: Job, tree: ProcessTree, cgroup: Cgroup) -> None:
        self._tree, self._cgroup = tree, cgroup
        # A restarted agent gives the same key, and so replaces what the last one said.
        self._usage = Usage(f"{job.started_clock:.2f}", job.host)
        self._shapes: defaultdict[tuple[int, int, int], float] = defaultdict(float)
        """Seconds with each number of busy threads, processes and ranks."""

    def note(self, crowd: ThreadDemand) -> None:
        """Call with each look. The job's cgroup goes when the job does, so it is read as it runs."""
        usage, processes = self._usage, self._tree.processes
        if threads := round(crowd.asked):
            ranks = sum(
                member.process.rank is not None
                or (parent := processes.get(member.process.stat.ppid)) is None
                or parent.stat.name.startswith(_LAUNCHERS)
                for member in crowd.members
            )
            self._shapes[threads, len(crowd.members), ranks] += crowd.signals.end - crowd.signals.start
        if self._cgroup.is_the_jobs("cpuacct") and (cpu_seconds := self._cgroup.cpu_seconds()) > 0:
            usage.cpu_seconds = max(usage.cpu_seconds, cpu_seconds)
        if self._cgroup.is_the_jobs("memory"):
            view = crowd.signals
            # Ranks that share pages would each count them in their resident memory.
            held = view.number("cgroup_anonymous") + view.number("cgroup_shared")
            usage.peak_held_bytes = max(usage.peak_held_bytes, held if held > 0 else 0)
            if (limit := view.number("cgroup_memory_limit")) > 0:
                usage.memory_bytes = limit

    def usage(self, cpus: int, cpu_seconds: float, peak_resident: float) -> Usage:
        usage, enough = self._usage, WIDE_SHARE * sum(self._shapes.values())
        usage.cpus, usage.cpu_seconds = max(usage.cpus, cpus), round(max(usage.cpu_seconds, cpu_seconds), 3)
        usage.peak_resident_bytes = peak_resident
        for shape in sorted(self._shapes, reverse=True):
            usage.threads, usage.processes, usage.ranks = shape
            if (enough := enough - self._shapes[shape]) <= 0:
                break
        for process in self._tree.processes.values() if usage.memory_bytes is None else ():
            for name, count in (("SLURM_MEM_PER_CPU", usage.cpus), ("SLURM_MEM_PER_NODE", 1)):
                if (text := process.environment.get(name, "")).isdecimal() and 0 < float(text) < math.inf:
                    usage.memory_bytes = float(text) * count * MIB
        return usage
