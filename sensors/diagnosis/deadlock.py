"""Decides from its threads' waits whether a job can ever go on. It reads nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...core.cpulist import name_ranks
from ...core.text import series
from ..waits import SIGNAL_WAIT, Cause, Wait

MAX_SENTENCES = 6


class Waiter(NamedTuple):
    """One thread of a job that has been quiet."""

    pid: int
    tid: int
    name: str
    """Of its process."""
    rank: int | None
    wait: Wait | None
    """None while it runs."""
    still: bool
    """Whether it has not run at all since the job went quiet."""
    has_child: bool = False
    mpi_call: str | None = None
    """For the main thread of a rank that has been in this one call, or polling, all the while."""
    place: str = ""
    """Where in the program's own code it is."""

    @property
    def main(self) -> bool:
        return self.pid == self.tid


def is_stuck(waiter: Waiter, inner_channels: Collection[str]) -> bool:
    """Whether only another of the job's own threads could wake it."""
    if waiter.mpi_call:
        return True
    wait = waiter.wait
    if wait is None or not waiter.still:
        return False
    if wait.cause == Cause.CHANNEL:
        return wait.endless and bool(wait.channels) and all(name in inner_channels for name in wait.channels)
    if wait.cause == Cause.CHILD or wait[:2] == SIGNAL_WAIT[:2]:
        return waiter.has_child
    return wait.cause == Cause.STOPPED or (wait.cause == Cause.LOCK and wait.endless)


def _in_mutex_deadlock(waiters: Sequence[Waiter]) -> bool:
    """Whether mutexes form a cycle. That is certain, whatever other threads do."""
    holders = {w.tid: w.wait.holder for w in waiters if w.still and w.wait and w.wait.holder}
    for tid in holders:
        seen = set()
        while tid in holders and tid not in seen:
            seen.add(tid)
            tid = holders[tid]
        if tid in seen:
            return True
    return False


def is_hung(waiters: Sequence[Waiter], inner_channels: Collection[str], *, child_killed: bool) -> bool:
    """`waiters` leaves out the threads that only do chores.

    One thread that sleeps, or waits for anything from outside, may be what the others are waiting for. Only
    after a child was killed are such threads passed over, and then not the main ones.
    """
    if _in_mutex_deadlock(waiters):
        return True
    in_mpi = {waiter.pid for waiter in waiters if waiter.mpi_call}
    blocked = False
    for waiter in waiters:
        cause = waiter.wait and waiter.wait.cause
        if is_stuck(waiter, inner_channels):
            blocked |= bool(waiter.mpi_call) or (waiter.main and cause in (Cause.LOCK, Cause.CHANNEL))
        elif waiter.main or waiter.wait is None:
            return False
        elif waiter.pid in in_mpi:  # MPI has threads of its own, which listen and keep time
            continue
        elif not (child_killed and cause in (Cause.TIMER, Cause.LOCK, Cause.UNKNOWN)):
            return False
    return blocked


def _name(waiters: Sequence[Waiter]) -> str:
    ranks = {waiter.rank for waiter in waiters if waiter.rank is not None}
    if len(ranks) == len(waiters):
        return name_ranks(ranks)
    pids = series([str(waiter.pid) for waiter in waiters])
    return f"{waiters[0].name} ({'PID' if len(waiters) == 1 else 'PIDs'} {pids})"


def who_waits(waiters: Sequence[Waiter]) -> list[str]:
    """A clause for each group of alike processes, and for each thread that waits for a mutex."""
    groups = defaultdict[tuple[str, str], list[Waiter]](list)
    mutexes = []
    known = {waiter.tid: waiter for waiter in waiters}
    for waiter in waiters:
        where = f", in {waiter.place}" if waiter.place else ""
        if waiter.mpi_call:
            groups["", f"in {waiter.mpi_call}{where}"].append(waiter)
        elif waiter.wait and (holder := waiter.wait.holder):
            if holder not in known:
                held = f"that thread {holder} never released before it ended"
            elif known[holder].pid != waiter.pid:
                held = "that was held when the process was forked"
            else:
                held = "that it holds itself" if holder == waiter.tid else f"that thread {holder} holds"
            mutexes.append(f"thread {waiter.tid} of {waiter.name} waits for a mutex {held}{where}")
        elif waiter.wait and (waiter.main or "full pipe" in waiter.wait.what):
            what = "a child to end" if waiter.wait[:2] == SIGNAL_WAIT[:2] else waiter.wait.what
            groups[waiter.name, f"for {what}{where}"].append(waiter)
    clauses = [
        f"{_name(group)} wait{'s' if len(group) == 1 else ''} {what}" for (_, what), group in groups.items()
    ]
    return [*mutexes, *clauses][:MAX_SENTENCES]
