"""The schedulers' jobs on this node: when each begins and ends, whose it is, and what it was given."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...core.clock import TICKS_PER_SECOND
from ...core.identity import TaskId, boot_id, identify, read_task_stat
from ...core.provenance import system_facts
from ...core.records import Job
from ...core.text import decode
from ...sensors.cgroup import Cgroup
from ...sensors.schedulers.scan import Member, Scanner, member_of

SCAN_SECONDS = 0.45
# A job that has no process here may only be between steps.
EMPTY_SECONDS = 60.0
# The name that examples/slurm/task-epilog.sh gives itself.
EPILOG = b"trimtab-epilog"


def key_of(member: Member) -> str:
    """The same on every node, which makes the job one run."""
    return member.place.scheduler.id_prefix + re.sub(r"[^0-9a-z]+", "x", member.job).strip("x")[:24]


@dataclass
class Allocation:
    """One job's share of this node."""

    first: Member
    cpus: set[int] = field(default_factory=set)
    busy_at: float = 0.0


class Allocations:
    """The live ones, by the ids of their runs."""

    def __init__(self, host: str, *, everyones: bool) -> None:
        self.live: dict[str, Allocation] = {}
        self._over: dict[str, TaskId] = {}
        """The jobs whose epilogs are running, with those."""
        self._host, self._everyones, self._scanner, self._due = host, everyones, Scanner(), 0.0

    def arrivals(self, now: float, newest_pid: Callable[[], int | None]) -> Iterator[tuple[str, Member]]:
        """Each new process of a job, with the job's key."""
        if now >= self._due:
            self._due = now + SCAN_SECONDS
            self._over = {key: epilog for key, epilog in self._over.items() if epilog.alive()}
            for member in self._scanner.scan(newest_pid()):
                if key := self._admit(now, member):
                    yield key, member

    def around(self, now: float, pid: int) -> tuple[str, Member] | None:
        """The job that a process is in, without waiting for a scan."""
        member = member_of(pid)
        key = member and self._admit(now, member)
        return (key, member) if key and member else None

    def _admit(self, now: float, member: Member) -> str | None:
        key = key_of(member)
        if _is_epilog(member):
            self._over.setdefault(key, member.process)
        if key in self._over:
            return None
        if (allocation := self.live.get(key)) is None:
            # Slurm's extern step holds root's `sleep`, which would be taken for the job's owner.
            if member.uid == 0 and member.place.scheduler.is_visitor(member.place):
                return None
            if not self._everyones and member.uid != os.geteuid():
                return None
            allocation = self.live[key] = Allocation(member, busy_at=now)
        if member.uid != allocation.first.uid:
            return None
        allocation.cpus |= _given(member, first=not allocation.cpus)
        return key

    def describe(self, now: float, key: str, *, steer: bool) -> Job:
        allocation = self.live[key]
        first = allocation.first
        started = min(first.process.start_ticks / TICKS_PER_SECOND, now)
        scheduler = first.place.scheduler
        return Job(
            key,
            argv=[decode(first.stat.name)],
            mode="batch",
            host=self._host,
            boot_id=boot_id(),
            uid=first.uid,
            started_unix=time.time() - (now - started),
            started_clock=started,
            root=first.process,
            owner=identify(os.getpid()),
            cpus=sorted(allocation.cpus),
            steer=steer,
            exact=True,
            provenance=system_facts(),
            tags=scheduler.tags(first.place.parts),
            **scheduler.job_fields(first.job),
        )

    def has_ended(self, now: float, key: str, *, empty: bool) -> bool:
        allocation = self.live[key]
        if key in self._over:
            return True
        if not empty:
            allocation.busy_at = now
        return empty and (not allocation.first.folder.exists() or now - allocation.busy_at > EMPTY_SECONDS)


def _is_epilog(member: Member) -> bool:
    parent = read_task_stat(member.stat.ppid) if member.stat.name == EPILOG else None
    return parent is not None and member.place.scheduler.is_own(parent)


def _given(member: Member, *, first: bool) -> frozenset[int]:
    """The job's cpuset. With none, all that marks out the allocation is where the scheduler bound its
    tasks."""
    if not first and member_of(member.stat.ppid):
        return frozenset()
    cgroup = Cgroup(member.process.id, job=member.folder.name)
    cpuset = cgroup.cpuset()
    own = cpuset if cgroup.is_the_jobs("cpuset") else None
    cgroup.close()
    if own or member.place.scheduler.is_visitor(member.place):
        return own or frozenset()
    with contextlib.suppress(OSError):
        return frozenset(os.sched_getaffinity(member.process.id))
    return frozenset()
