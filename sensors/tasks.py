"""The sensors of a job's threads and processes. They read what the tree holds as of this tick."""

from collections.abc import Callable
from math import nan

from ..core.clock import TICKS_PER_SECOND
from .files import read_once
from .node import PAGE_BYTES
from .procfs import parse_pid_io, parse_pid_status
from .sampler import Reading
from .tree import ProcessTree

_SWITCHES = (b"voluntary_ctxt_switches", b"nonvoluntary_ctxt_switches")
_FOOTPRINT = (b"RssAnon", b"RssFile", b"RssShmem", b"VmSwap")


class Tasks:
    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._threads: Reading = {}
        self._switches: dict[str, tuple[bytes, list[float]]] = {}
        self._departed_wait_seconds = 0.0

    def update(self) -> None:
        """Call once a tick, after the tree has been read."""
        before, self._threads = self._threads, {}
        for thread in self._tree.threads:
            stat = thread.stat
            self._threads[thread.key] = (
                *thread.seconds(), stat.system_ticks / TICKS_PER_SECOND, stat.minor_faults,
                stat.major_faults, stat.cpu, len(thread.mask), stat.state == b"D",
            )  # fmt: skip
        self._departed_wait_seconds += sum(before[key][1] for key in before.keys() - self._threads.keys())

    def threads(self) -> Reading:
        return self._threads

    def switches(self) -> Reading:
        known, self._switches = self._switches, {}
        for thread in self._tree.threads:
            entry = known.get(thread.key)
            if not entry or entry[0] != thread.times or not thread.has_schedstat:
                status = read_once(f"/proc/{thread.process.pid}/task/{thread.tid}/status") or b""
                entry = thread.times, parse_pid_status(status, _SWITCHES)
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
        return {
            process.key: parse_pid_io(data) if (data := process.read_io()) else [nan] * 6
            for process in self._tree.processes.values()
        }

    def wait_seconds(self) -> float:
        return self._departed_wait_seconds + sum(row[1] for row in self._threads.values())

    def resident_bytes(self) -> int:
        return sum(process.stat.resident_pages for process in self._tree.processes.values()) * PAGE_BYTES

    def job(self) -> Reading:
        tree = self._tree
        threads = sum(process.stat.threads for process in tree.processes.values())
        return {
            "job": [
                tree.cpu_seconds,
                self.wait_seconds(),
                self.resident_bytes(),
                len(tree.processes),
                threads,
            ]
        }

    def sensors(self) -> list[Callable[[], Reading]]:
        """Each is named as in the catalogue."""
        return [self.threads, self.switches, self.processes, self.footprint, self.io, self.job]
