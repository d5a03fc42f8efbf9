"""How many threads each of a job's processes asks for, and how many there is room for."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from heapq import nlargest
from math import floor
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..core.topology import NOISE
from ..probe.page import State
from .handles import Process, Thread
from .probed import MAX_TEAM, Probed
from .signals import Signals

# A share this near the next whole CPU is rounded up to it.
ROUNDING = 0.45
# A BLAS pool is in use if its threads run or wait this much. They also spin for a moment after each call.
POOL_DEMAND = 0.6
# The name that probe/src/openblas.c gives its thread. On crowded CPUs its waits would pass for work.
PROBE_THREAD = b"trimtab-probe"


class BusyProcess(NamedTuple):
    """A busy process."""

    process: Process
    probed: Probed | None
    team: int
    """What its OpenMP regions ask for; 0 if it runs none now."""
    in_blas: bool
    asked: float


def _workers(member: BusyProcess, active: Collection[int]) -> list[Thread]:
    """Its active threads, and any that its team was shrunk away from. Idle helpers worked longer ago."""
    threads = member.process.threads.values()
    workers = [thread for thread in threads if thread.tid in active]
    asleep = (thread for thread in threads if thread.tid not in active)
    return workers + nlargest(round(member.asked) - len(workers), asleep, key=attrgetter("active_at"))


class ThreadDemand:
    """A job's busy processes, with the threads that each asks for and has room for."""

    def __init__(self, signals: Signals, threads: Sequence[Thread], probes: Mapping[int, Probed]) -> None:
        """`threads` are in the signals' order."""
        self.signals, self.threads = signals, threads
        demand = np.nan_to_num(signals.column("demand"))
        active: defaultdict[Process, dict[int, float]] = defaultdict(dict)
        for i in np.flatnonzero(demand > 0.02).tolist():
            if (thread := threads[i]).stat.name != PROBE_THREAD:
                active[thread.process][thread.tid] = float(demand[i])
                thread.active_at = signals.end
        self.members: list[BusyProcess] = []
        for process, demands in active.items():
            if (total := sum(demands.values())) > NOISE:
                probed = probes.get(process.pid)
                team = probed.team(signals.end) if probed else 0
                limited = probed is not None and probed.header.blas_state == State.ON
                pool = min(probed.header.blas_asked, MAX_TEAM) if probed and limited else 0
                pool = max(pool, probed.calling_pool(signals.end)) if probed else 0
                pooled = sum(demands.get(tid, 0) for tid in probed.blas_tids()) if probed else 0
                self.members.append(
                    BusyProcess(
                        process, probed, team, pool > 0 or pooled > POOL_DEMAND, max(total, team, pool)
                    )
                )
        self.asked = sum(member.asked for member in self.members)
        masks = {
            thread.mask for member in self.members for thread in _workers(member, active[member.process])
        }
        self.reach = frozenset().union(*masks) & signals.given or signals.given
        usable = float(np.fmin(min(self.asked, len(signals.given)), signals.number("cgroup_quota")))
        unexplained = self._unexplained_cpus()
        passing = min(self._passing_cpus(), unexplained)
        self.asked += passing
        signals.learn(
            {
                "asked_threads": self.asked,
                "reachable_cpus": len(self.reach),
                "confined_threads": max(usable - len(self.reach), 0),
                "foreign_cpus": unexplained - passing,
            }
        )

    def _passing_cpus(self) -> float:
        """What the job's tasks used that have ended, or that came and went unseen."""
        present = float(np.nansum(self.signals.column("cpu")))
        return float(np.fmax(self.signals.number("whole_job_cpus") - present, 0))

    def _unexplained_cpus(self) -> float:
        """Those within reach that neither the job's present threads nor trimtab kept busy."""
        signals = self.signals
        busy = sum(1 - signals.idle.get(cpu, 1.0) for cpu in self.reach)
        trimtabs = float(np.fmax(signals.number("trimtab_cpus"), 0))
        return max(busy - float(np.nansum(signals.column("cpu"))) - trimtabs, 0.0)

    def share(self, member: BusyProcess) -> int:
        """The threads that a process can run without crowding."""
        signals = self.signals
        room = float(
            np.fmin(len(self.reach) - signals.number("foreign_cpus"), signals.number("cgroup_quota"))
        )
        return max(floor(room * member.asked / self.asked + ROUNDING), 1)
