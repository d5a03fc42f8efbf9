"""The sensors of a job's threads and processes. They read what the tree holds as of this tick."""

from itertools import chain

import numpy as np

from ..core.catalogue import SENSORS
from ..core.clock import TICKS_PER_SECOND
from ..core.samples import Floats
from .files import read_once
from .handles import Thread
from .node import PAGE_BYTES
from .procfs import parse_pid_status
from .sampler import Reading, Sensor
from .tree import ProcessTree

_SWITCHES = (b"voluntary_ctxt_switches", b"nonvoluntary_ctxt_switches")
_FOOTPRINT = (b"RssAnon", b"RssFile", b"RssShmem", b"VmSwap")
_COLUMNS = len(SENSORS["threads"].metrics)


class Tasks:
    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._threads: list[Thread] = []
        self._keys: list[str] = []
        self._totals: Floats = np.empty((0, _COLUMNS))
        self._switches: dict[str, tuple[float, list[float]]] = {}
        self._switches_read = 0
        self._departed_wait_seconds = 0.0

    def update(self) -> None:
        """Call once a tick, after the tree has been read."""
        threads = self._tree.threads
        if threads is not self._threads:
            self._departed_wait_seconds += sum(t.wait_seconds for t in set(self._threads).difference(threads))
            self._threads, self._keys = threads, [thread.key for thread in threads]
        self._totals = np.empty((len(threads), _COLUMNS))
        self._totals[:, 0] = [thread.cpu_seconds for thread in threads]
        self._totals[:, 1] = [thread.wait_seconds for thread in threads]
        details = np.fromiter(chain.from_iterable([thread.details for thread in threads]), float)
        self._totals[:, 2:] = details.reshape(-1, _COLUMNS - 2)

    def threads(self) -> tuple[list[str], Floats]:
        return self._keys, self._totals

    def switches(self) -> Reading:
        known, self._switches = self._switches, {}
        self._switches_read += 1
        quiet = self._tree.quiet_seconds(self._switches_read)
        for thread in self._tree.threads:
            entry = known.get(thread.key)
            if not entry or thread.cpu_seconds - entry[0] > quiet:
                status = read_once(f"/proc/{thread.process.pid}/task/{thread.tid}/status") or b""
                entry = thread.cpu_seconds, parse_pid_status(status, _SWITCHES)
            self._switches[thread.key] = entry
        return {key: row for key, (_, row) in self._switches.items()}

    def processes(self) -> Reading:
        rows: Reading = {}
        for process in self._tree.processes.values():
            stat = process.stat
            rows[process.key] = (
                stat.user_ticks / TICKS_PER_SECOND, stat.system_ticks / TICKS_PER_SECOND, stat.minor_faults,
                stat.major_faults, stat.threads, stat.resident_pages * PAGE_BYTES, stat.virtual_bytes,
            )  # fmt: skip
        return rows

    def footprint(self) -> Reading:
        return {
            process.key: [
                kib * 1024 for kib in parse_pid_status(read_once(f"/proc/{pid}/status") or b"", _FOOTPRINT)
            ]
            for pid, process in self._tree.processes.items()
        }

    def io(self) -> Reading:
        return {process.key: process.io() for process in self._tree.processes.values()}

    def wait_seconds(self) -> float:
        return self._departed_wait_seconds + float(self._totals[:, 1].sum())

    def resident_bytes(self) -> int:
        return sum(process.stat.resident_pages for process in self._tree.processes.values()) * PAGE_BYTES

    def job(self) -> Reading:
        tree = self._tree
        threads = sum(process.stat.threads for process in tree.processes.values())
        sizes = self.resident_bytes(), len(tree.processes), threads
        return {"job": [tree.cpu_seconds, self.wait_seconds(), *sizes]}

    def sensors(self) -> list[Sensor]:
        """Each is named as in the catalogue."""
        return [self.threads, self.switches, self.processes, self.footprint, self.io, self.job]
