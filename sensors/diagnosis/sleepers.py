"""Keeps what each of a job's sleeping threads was last seen to wait for, within a budget of CPU time."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from ..handles import Thread
from ..mappings import AddressSpace
from ..slow_reader import SlowReader
from ..waits import Wait, WaitReader

THREADS_A_ROUND = 12
# The share of one CPU that the reads may take: more at first, for short runs' sake.
EARLY_SHARE, EARLY_SECONDS, LATE_SHARE = 0.01, 4.0, 0.0002


class Inspector:
    """Runs the time sensor's reads off the loop, one round at a time."""

    def __init__(self) -> None:
        self._reader: SlowReader | None = None
        self._busy = False
        self._due_age = 0.0

    def ready(self, age: float) -> bool:
        return not self._busy and age >= self._due_age

    def submit(self, age: float, work: Callable[[], None]) -> None:
        self._busy, self._reader = True, self._reader or SlowReader()
        self._reader.submit(partial(self._run, age, work))

    def _run(self, age: float, work: Callable[[], None]) -> None:
        began = time.thread_time()
        try:
            work()
        finally:
            share = max(EARLY_SHARE * min(EARLY_SECONDS / max(age, 0.1), 1) ** 2, LATE_SHARE)
            self._due_age = age + min((time.thread_time() - began) / share, 1 + age / 4)
            self._busy = False

    def close(self) -> None:
        if self._reader:
            self._reader.close()


class Sleepers:
    """A thread that has not run since its wait was read still has that wait, and is not read again."""

    def __init__(self) -> None:
        self.denied = False
        self._inspector = Inspector()
        self._read_at: dict[Thread, tuple[float, float]] = {}
        """The job's age, and the thread's CPU time."""
        self._seen: deque[tuple[Thread, Wait]] = deque()
        self._spaces: dict[int, AddressSpace] = {}
        self._programs: dict[int, tuple[str, bytes]] = {}

    def update(self, age: float, threads: list[Thread]) -> Iterator[tuple[Thread, Wait]]:
        """Gives what has been read since the last call, and asks for more."""
        while self._seen:
            yield self._seen.popleft()
        if not self._inspector.ready(age):
            return
        read_at, never = self._read_at, (-1.0, -1.0)
        stale = [t for t in threads if t.stat.state == b"S" and read_at.get(t, never)[1] != t.cpu_seconds]
        if stale:
            stale.sort(key=lambda thread: (read_at.get(thread, never)[0], -thread.cpu_seconds))
            self._read_at = {thread: read_at[thread] for thread in threads if thread in read_at}
            self._read_at |= {thread: (age, thread.cpu_seconds) for thread in stale[:THREADS_A_ROUND]}
            self._inspector.submit(age, partial(self._read, stale[:THREADS_A_ROUND]))

    def _read(self, threads: list[Thread]) -> None:
        programs = {t.process.pid: (t.process.key, t.process.stat.stack_address) for t in threads}
        same = (pid for pid, program in programs.items() if self._programs.get(pid) == program)
        self._spaces = {pid: self._spaces[pid] for pid in same if pid in self._spaces}
        self._programs, reader = programs, WaitReader(self._spaces)
        for thread in threads:
            if wait := reader.read(thread):
                self._seen.append((thread, wait))
        self.denied |= reader.denied

    def close(self) -> None:
        self._inspector.close()
