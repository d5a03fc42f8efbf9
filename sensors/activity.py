"""What a job and each of its processes are doing, in the few measures that tell phases apart.

It keeps its own rates, so phases are followed whatever is being recorded.
"""

import numpy as np

from ..core.samples import Floats
from .catalogue import SENSORS
from .handles import Thread
from .probes import Probes
from .tree import ProcessTree
from .windows import align

# A process's time in the kernel counts in ticks of 10 ms.
MIN_SECONDS = 0.06
IO_KNEE_BYTES = 2**16
_NAMES = [metric.name for metric in SENSORS["threads"].metrics]
_COUNTERS, _BLOCKED = [_NAMES.index(name) for name in ("cpu", "wait", "system")], _NAMES.index("blocked")


def measures(sums: Floats) -> Floats:
    """The catalogue's ACTIVITY by rows, from rows of: CPU, wait, system, blocked, I/O bytes and MPI time."""
    cpu, wait, system, blocked, moved, mpi = sums
    demand = cpu + wait
    threads = np.maximum(demand, 1)
    stalled = blocked / np.maximum(blocked + demand - mpi, 1)
    found = np.array([
        demand, wait / np.maximum(demand, 0.5), system / np.maximum(cpu, 0.5),
        np.maximum(np.log10(1 + moved / IO_KNEE_BYTES) / 4, stalled), mpi / threads, np.log2(threads) / 4,
    ])  # fmt: skip
    np.minimum(found[:-1], 1, out=found[:-1])
    return found


class Activity:
    """What each task is doing, as the features that phases are told by."""

    def __init__(self, tree: ProcessTree, probes: Probes) -> None:
        self.rows = ["job"]
        """And then each process."""
        self.row_of_thread = np.empty(0, int)
        self.time: float | None = None
        self.io_bytes = 0.0
        """That the job has read and written, with its reaped children."""
        self._tree, self._probes = tree, probes
        self._threads: list[Thread] = []
        self._keys: list[str] = []
        self._of_threads: Floats = np.empty((0, len(_COUNTERS)))
        self._of_processes: Floats = np.empty((0, 2))
        self._cpu_seconds = self._io_held = 0.0

    def read(self, now: float, keys: list[str], totals: Floats) -> Floats | None:
        """Measures by rows, since `time`. It takes the threads' reading. None if it is too early to tell."""
        tree, live = self._tree, self._probes.live
        if self.time is not None and now - self.time < MIN_SECONDS:
            return None
        old_rows = self.rows
        if tree.threads is not self._threads:
            self._threads, self.rows = tree.threads, ["job", *(p.key for p in tree.processes.values())]
            row = {key: i for i, key in enumerate(self.rows)}
            self.row_of_thread = np.array([row.get(thread.process.key, 0) for thread in tree.threads], int)
        of_threads, of_processes = totals[:, _COUNTERS], np.zeros((len(self.rows) - 1, 2))
        of_processes[:, 0] = [(io := process.io())[0] + io[1] for process in tree.processes.values()]
        if live:
            of_processes[:, 1] = [live[pid].mpi_seconds if pid in live else 0 for pid in tree.processes]
        # What cannot be read, such as another user's I/O, counts as none.
        io_bytes, found = float(np.fmax(of_processes[:, 0], 0).sum()), None

        if self.time is not None and keys:
            seconds, sums = now - self.time, np.zeros((6, len(self.rows)))
            rates = np.fmax(of_threads - align(self._of_threads, self._keys, keys, 0.0), 0).T / seconds
            # The kernel shows only whether a thread is blocked now, which it was not while it ran.
            blocked = totals[:, _BLOCKED] * np.maximum(1 - rates[0] - rates[1], 0)
            for i, values in enumerate((*rates, blocked)):
                sums[i] = np.bincount(self.row_of_thread, values, len(self.rows))
            before = align(self._of_processes, old_rows[1:], self.rows[1:], 0.0)
            sums[4:, 1:] = np.fmax(of_processes - before, 0).T / seconds
            sums[:, 0] = sums.sum(axis=1)
            # Children that came and went unseen show only in the tree's totals.
            sums[0, 0] = max(sums[0, 0], (tree.cpu_seconds - self._cpu_seconds) / seconds)
            sums[4, 0] = max(io_bytes - self._io_held, 0) / seconds
            found = measures(sums)
        self.time, self._keys, self._of_threads, self._of_processes = now, keys, of_threads, of_processes
        self._cpu_seconds, self._io_held = tree.cpu_seconds, io_bytes
        self.io_bytes = max(self.io_bytes, io_bytes)
        return found
