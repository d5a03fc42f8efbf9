"""Reads a job's stacks for a client, off the loop. The client asks until they are there."""

import threading

from ...core import clock
from ...core.snapshot import Stacks
from ...sensors.diagnosis.launchers import is_launcher
from ...sensors.handles import Process, Thread
from ...sensors.probes import Probes
from ...sensors.stacks.current import StackReader, mpi_call
from ...sensors.tree import ProcessTree

# However many clients ask, a reading serves for this long after it is done.
FRESH_SECONDS = 1.0


class StackCache:
    """The latest reading of one job's stacks."""

    def __init__(self, tree: ProcessTree, probes: Probes) -> None:
        self._tree, self._probes = tree, probes
        self._latest: Stacks | None = None
        self._stale_at = 0.0
        self._reader: threading.Thread | None = None

    def get(self, now: float) -> Stacks | None:
        """None while they are being read."""
        if self._reader and self._reader.is_alive():
            return None
        if now < self._stale_at:
            return self._latest
        processes = self._tree.processes
        calls = {
            processes[pid]: mpi_call(probed)
            for pid, probed in self._probes.live.items()
            if pid in processes and probed.header.mpi_since
        }
        threads = [thread for thread in self._tree.threads if not is_launcher(thread.process)]
        self._reader = threading.Thread(
            target=self._read, args=(threads or self._tree.threads, calls), name="stacks", daemon=True
        )
        self._reader.start()
        return None

    def _read(self, threads: list[Thread], mpi_calls: dict[Process, str]) -> None:
        reader = StackReader()
        try:
            self._latest = Stacks(reader.read(threads, mpi_calls), list(reader.refusals))
        except Exception as error:
            self._latest = Stacks([], [f"Reading the stacks failed: {error!r}."])
        self._stale_at = clock.now() + FRESH_SECONDS
