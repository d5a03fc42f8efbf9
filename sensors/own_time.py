"""The CPU time of trimtab's own processes, which must never count as a job's contention."""

import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from .files import read_once


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) gives on Linux."""
    return ~pid << 3 | 2


def _children(tasks: Iterable[Path]) -> list[int]:
    return [int(pid) for task in tasks for pid in (read_once(f"{task}/children") or b"").split()]


class OwnTime:
    """Of this process, a job's helpers, and their children."""

    def __init__(self, helpers: Collection[int]) -> None:
        children = _children(Path(f"/proc/{pid}/task/{pid}") for pid in helpers)
        self._seconds = dict.fromkeys({os.getpid(), *helpers, *children}, 0.0)
        self._ended_seconds = 0.0

    def find_children(self) -> None:
        """Those that any thread of this process has started, such as a profiler."""
        for pid in _children(Path("/proc/self/task").iterdir()):
            self._seconds.setdefault(pid, 0.0)

    def seconds(self) -> float:
        for pid in list(self._seconds):
            try:
                self._seconds[pid] = time.clock_gettime(_cpu_clock(pid))
            except OSError:
                self._ended_seconds += self._seconds.pop(pid)
        return self._ended_seconds + sum(self._seconds.values())
