"""One process or thread, with its files in /proc held open.

A held descriptor fails once its task is gone, even if the PID has been reused, so a reading can never be
another task's. Each read raises OSError from then on, and also once the handle is closed.
"""

import contextlib
import os
from functools import lru_cache
from math import nan

from ..core.clock import TICKS_PER_SECOND
from ..core.identity import PidStat, TaskId, parse_pid_stat
from .procfs import parse_pid_io, parse_pid_schedstat

# One read is enough for these: the kernel writes each as one record, of well under this size.
RECORD_BYTES = 2048
_CLOSED = -1
_NO_IO = [nan] * 6


@lru_cache(maxsize=1024)
def _shared(mask: frozenset[int]) -> frozenset[int]:
    """One object for equal masks: a set of 128 CPUs takes 8 KiB."""
    return mask


@lru_cache(maxsize=1)
def has_schedstat() -> bool:
    """With the accounting compiled out the file is absent, and with it switched off it holds zeros."""
    with contextlib.suppress(OSError), open("/proc/self/schedstat", "rb") as file:  # noqa: PTH123
        return any(parse_pid_schedstat(file.read()))
    return False


def _close(*descriptors: int | None) -> None:
    for descriptor in descriptors:
        if descriptor is not None and descriptor != _CLOSED:
            os.close(descriptor)


class Thread:
    """One thread's latest times and details."""

    __slots__ = (
        "_cpu_at_details", "_demand_at_details", "_schedstat", "_stat", "active_at", "cpu_seconds",
        "details", "key", "mask", "process", "stat", "tid", "wait_seconds",
    )  # fmt: skip

    def __init__(self, process: "Process", tid: int) -> None:
        self.process, self.tid = process, tid
        self.mask: frozenset[int] = frozenset()
        self.cpu_seconds, self.wait_seconds = 0.0, nan
        self.active_at = 0.0
        """When the rules last saw it at work."""
        folder = f"/proc/{process.pid}/task/{tid}"
        self._stat = os.open(f"{folder}/stat", os.O_RDONLY)
        self._schedstat: int | None = None
        try:
            if has_schedstat():
                self._schedstat = os.open(f"{folder}/schedstat", os.O_RDONLY)
            self.read_times()
            self.read_details()
        except OSError:
            self.close()
            raise
        self.key = f"t{tid}.{self.stat.start_ticks}"

    def read_times(self) -> None:
        if self._schedstat is not None:
            run_ns, wait_ns, _ = parse_pid_schedstat(os.pread(self._schedstat, 96, 0))
            self.cpu_seconds, self.wait_seconds = run_ns / 1e9, wait_ns / 1e9

    def quiet(self, seconds: float) -> bool:
        """Whether it has run and waited no more than this since its details were read."""
        return self.cpu_seconds + self.wait_seconds - self._demand_at_details <= seconds

    @property
    def runnable(self) -> bool:
        """Whether it is known to want a CPU now. One that did cannot have stopped without running."""
        return self.stat.state == b"R" and self.cpu_seconds == self._cpu_at_details

    def read_mask(self) -> frozenset[int]:
        if (mask := os.sched_getaffinity(self.tid)) != self.mask:
            self.mask = _shared(frozenset(mask))
        return self.mask

    def read_details(self) -> None:
        """Several times the cost of `read_times`."""
        stat = self.stat = parse_pid_stat(os.pread(self._stat, RECORD_BYTES, 0))
        if self._schedstat is None:
            self.cpu_seconds = (stat.user_ticks + stat.system_ticks) / TICKS_PER_SECOND
        self._cpu_at_details = self.cpu_seconds
        self._demand_at_details = self.cpu_seconds + self.wait_seconds
        self.details = (
            stat.system_ticks / TICKS_PER_SECOND, stat.minor_faults, stat.major_faults, stat.cpu,
            len(self.read_mask()), float(stat.state == b"D"),
        )  # fmt: skip

    def close(self) -> None:
        _close(self._stat, self._schedstat)
        self._stat = self._schedstat = _CLOSED


class Process:
    """One process's latest stat, its threads, and its labels."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._stat = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            self.read()
        except OSError:
            os.close(self._stat)
            raise
        self.id = TaskId(pid, self.stat.start_ticks)
        self.key = self.id.process_key
        self.threads: dict[int, Thread] = {}
        self.rank: int | None = None
        self.environment: dict[str, str] = {}
        self._io_descriptor: int | None = None

    def read(self) -> None:
        self.stat: PidStat = parse_pid_stat(os.pread(self._stat, RECORD_BYTES, 0))
        self._io: list[int] | list[float] | None = None

    def io(self) -> list[int] | list[float]:
        """As fresh as `stat`. NaN if denied, as it is for another user's process or a setuid program."""
        if self._io is None:
            try:
                if self._io_descriptor is None:
                    self._io_descriptor = os.open(f"/proc/{self.pid}/io", os.O_RDONLY)
                self._io = parse_pid_io(os.pread(self._io_descriptor, RECORD_BYTES, 0))
            except OSError:
                self._io = _NO_IO
        return self._io

    @property
    def cpu_ticks(self) -> int:
        """With the children that it has reaped."""
        return self.stat.user_ticks + self.stat.system_ticks + self.stat.children_ticks

    def close(self) -> None:
        for thread in self.threads.values():
            thread.close()
        _close(self._stat, self._io_descriptor)
        self._stat = self._io_descriptor = _CLOSED
