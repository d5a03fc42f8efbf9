"""What a job's threads were doing while its GPU had nothing to run."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..handles import Thread

SATURATED = 0.85
WAITING = 0.3
WORKING = 0.3


class CpuSide(NamedTuple):
    """Over one interval."""

    cause: str | None
    """As core.records.GpuUse has them."""
    saturated_processes: int
    cpus: list[int]
    """Where the threads that worked last ran."""


class CpuSideWatcher:
    """Keeps each thread's times from one call to the next."""

    def __init__(self) -> None:
        self._before: dict[Thread, tuple[float, float]] = {}

    def read(self, threads: Sequence[Thread], gpu_pids: Collection[int], seconds: float) -> CpuSide:
        before = self._before
        self._before = {thread: (thread.cpu_seconds, thread.wait_seconds) for thread in threads}
        waited, blocked, cpus, saturated = False, False, [], set[int]()
        for thread in before.keys() & self._before.keys():
            ran = (self._before[thread][0] - before[thread][0]) / seconds
            waited |= (self._before[thread][1] - before[thread][1]) / seconds > WAITING
            blocked |= thread.stat.state == b"D"
            if ran > WORKING:
                cpus.append(thread.stat.cpu)
            if ran > SATURATED:
                saturated.add(thread.process.pid)
        # The thread that drives a GPU often spins, so it is to blame only if nothing else is.
        workers = saturated.difference(gpu_pids)
        causes = {"cpu_wait": waited, "workers": workers, "storage": blocked, "main": saturated}
        return CpuSide(next((cause for cause, held in causes.items() if held), None), len(workers), cpus)
