"""The CPU time of trimtab's own processes, which must never count as a job's contention."""

import contextlib
import os
import time
from collections.abc import Collection

from .files import read_once


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) gives on Linux."""
    return ~pid << 3 | 2


class OwnTime:
    """Of this process, a job's helpers, and their children."""

    def __init__(self, helpers: Collection[int]) -> None:
        children = b" ".join(read_once(f"/proc/{pid}/task/{pid}/children") or b"" for pid in helpers)
        self._seconds = dict.fromkeys({os.getpid(), *helpers, *map(int, children.split())}, 0.0)

    def seconds(self) -> float:
        for pid in self._seconds:
            with contextlib.suppress(OSError):  # one that has ended keeps its last reading
                self._seconds[pid] = time.clock_gettime(_cpu_clock(pid))
        return sum(self._seconds.values())
