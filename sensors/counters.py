"""A job's performance counters, by perf_event_open(2), on a duty cycle.

Counters slow every context switch, so they are open for one interval in every few, on the busiest threads.
Their counts are scaled up for multiplexing, and by CPU time to the whole job.
"""

import ctypes
import os
import struct
from math import nan

from ..core import clock
from ..core.metric import describe
from ..core.records import Note
from ..core.scopes import JOB
from ..core.text import series
from .base import JobSensor, JobSources, Reading
from .handles import Thread
from .tree import ProcessTree

DUTY_INTERVALS = 5
MAX_THREADS = 32
_SYSCALL = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "s390x": 331}
_HARDWARE, _SOFTWARE = 0, 1
EVENTS = {
    "cycles": (_HARDWARE, 0), "instructions": (_HARDWARE, 1), "cache references": (_HARDWARE, 2),
    "cache misses": (_HARDWARE, 3), "task clock": (_SOFTWARE, 1), "page faults": (_SOFTWARE, 2),
}  # fmt: skip
"""In the order of the sensor's metrics."""
_TIMES_ENABLED_AND_RUNNING = 0b11
# exclude_kernel and exclude_hv, which is all that perf_event_paranoid = 2 allows.
_USER_ONLY = 0b1100000
_CLOSE_ON_EXEC = 8


def perf_event_open(attributes: bytes, tid: int) -> int:
    """For one thread, on any CPU."""
    words = map(ctypes.c_long, (tid, -1, -1, _CLOSE_ON_EXEC))
    number = ctypes.c_long(_SYSCALL.get(os.uname().machine, -1))
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(number, attributes, *words)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def open_event(kind: int, config: int, tid: int) -> int:
    attributes = struct.pack("IIQQQQQ16x", kind, 64, config, 0, 0, _TIMES_ENABLED_AND_RUNNING, _USER_ONLY)
    return perf_event_open(attributes, tid)


def scaled(data: bytes) -> float:
    """The count as if the event had had a counter all the time that it was enabled."""
    count, enabled, running = struct.unpack("3Q", data)
    return count * enabled / running if running else nan if enabled else 0.0


class EventCounters:
    """The open events of one process tree."""

    def __init__(self, tree: ProcessTree) -> None:
        self.absent: dict[str, str] = {}
        """Why each event that could not be opened was not."""
        self._tree = tree
        self._turn = 0
        self._open: dict[str, list[tuple[Thread, int]]] = {}
        self._cpu_before: dict[Thread, float] = {}
        self._opened_at = 0.0

    def counters(self) -> Reading:
        used = {
            t: t.cpu_seconds - self._cpu_before.get(t, 0.0) for t in {*self._tree.threads, *self._cpu_before}
        }
        self._cpu_before = {thread: thread.cpu_seconds for thread in self._tree.threads}
        reading: Reading = {"job": self._rates(used)} if self._open else {}
        self.close()
        # A young job is counted all the time, or a short run would have no counts.
        if self._turn < DUTY_INTERVALS or self._turn % DUTY_INTERVALS == 0:
            self._start(sorted(self._tree.threads, key=used.__getitem__, reverse=True)[:MAX_THREADS])
        self._turn += 1
        return reading

    def _start(self, threads: list[Thread]) -> None:
        self._opened_at = clock.now()
        for name, (kind, config) in EVENTS.items():
            for thread in threads if name not in self.absent else ():
                try:
                    self._open.setdefault(name, []).append((thread, open_event(kind, config, thread.tid)))
                except ProcessLookupError:
                    pass
                except OSError as error:
                    denied = isinstance(error, PermissionError)
                    self.absent[name] = (
                        "kernel.perf_event_paranoid forbids it" if denied else "this machine has none"
                    )
                    break

    def _rates(self, used: dict[Thread, float]) -> list[float]:
        seconds, rates = clock.now() - self._opened_at, []
        for name in EVENTS:
            opened = self._open.get(name, [])
            covered = sum(used[thread] for thread, _ in opened)
            count = sum(scaled(os.read(descriptor, 24)) for _, descriptor in opened) if opened else nan
            whole = count * sum(used.values()) / covered if covered else count
            rates.append(whole / seconds / (1e9 if name == "task clock" else 1))
        return rates

    def close(self) -> None:
        for opened in self._open.values():
            for _, descriptor in opened:
                os.close(descriptor)
        self._open = {}


class PerfCounters(JobSensor):
    """The job's counters, and a note on those that are absent."""

    spec = describe("counters", JOB, "steady",
        ("perf_cycles", "gauge", "", 1e11, "Cycles a second, in user code"),
        ("perf_instructions", "gauge", "", 1e11, "Instructions a second, in user code"),
        ("perf_cache_references", "gauge", "", 1e9, "Last-level cache references a second"),
        ("perf_cache_misses", "gauge", "", 1e9, "Last-level cache misses a second"),
        ("perf_cpus", "gauge", "", 64, "CPUs in use, by the task clock"),
        ("perf_faults", "gauge", "", 1e5, "Page faults a second, in user code"),
    )  # fmt: skip

    def __init__(self, job: JobSources) -> None:
        self._counters = EventCounters(job.tree)

    def read(self) -> Reading:
        return self._counters.counters()

    def take_records(self) -> list[Note]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self._counters.absent.items():
            by_reason.setdefault(reason, []).append(name)
        return [
            Note(f"counters: {reason}", f"Counters of {series(names, 6)} are absent: {reason}.")
            for reason, names in by_reason.items()
        ]

    def close(self) -> None:
        self._counters.close()
