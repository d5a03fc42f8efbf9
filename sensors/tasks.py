"""The sensors of a job's threads and processes. They read what the tree holds as of this tick."""

from itertools import chain

import numpy as np

from ..core.clock import TICKS_PER_SECOND
from ..core.metric import GIB, describe
from ..core.samples import Floats
from ..core.scopes import JOB, PROCESS, THREAD
from .base import JobSensor, JobSources, Reading, Table
from .files import read_once
from .handles import Thread
from .node import PAGE_BYTES
from .procfs import parse_pid_status
from .tree import ProcessTree

_SWITCHES = (b"voluntary_ctxt_switches", b"nonvoluntary_ctxt_switches")
_FOOTPRINT = (b"RssAnon", b"RssFile", b"RssShmem", b"VmSwap")


class Tasks:
    """The totals of a job's threads as one array, which the rules read whatever is being recorded."""

    def __init__(self, tree: ProcessTree) -> None:
        self._tree = tree
        self._threads: list[Thread] = []
        self._keys: list[str] = []
        self._totals: Floats = np.empty((0, _COLUMNS))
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

    def wait_seconds(self) -> float:
        return self._departed_wait_seconds + float(self._totals[:, 1].sum())

    def resident_bytes(self) -> int:
        return sum(process.stat.resident_pages for process in self._tree.processes.values()) * PAGE_BYTES


class Threads(JobSensor):
    """Each thread's schedstat and stat."""

    spec = describe("threads", THREAD, "fast",
        ("cpu", "counter", "seconds", 1, "Time on a CPU"),
        ("wait", "counter", "seconds", 1, "Time runnable but waiting for a CPU"),
        ("system", "counter", "seconds", 1, "Time in the kernel"),
        ("minor_faults", "counter", "", 1e5, "Page faults served from memory"),
        ("major_faults", "counter", "", 1e3, "Page faults that read from disk"),
        ("current_cpu", "gauge", "", 1, "The CPU that it last ran on"),
        ("allowed_cpus", "gauge", "", 1, "How many CPUs it may run on"),
        ("blocked", "gauge", "", 1, "1 in uninterruptible sleep, which is mostly I/O"),
    )  # fmt: skip

    def read(self) -> Table:
        return self.job.tasks.threads()


class Switches(JobSensor):
    """Context switches, from each thread's status."""

    spec = describe("switches", THREAD, "slow",
        ("voluntary_switches", "counter", "", 1e4, "Times that it gave up its CPU"),
        ("involuntary_switches", "counter", "", 1e3, "Times that it was preempted"),
    )  # fmt: skip

    def __init__(self, job: JobSources) -> None:
        super().__init__(job)
        self._switches: dict[str, tuple[float, list[float]]] = {}
        self._switches_read = 0

    def read(self) -> Reading:
        known, self._switches = self._switches, {}
        self._switches_read += 1
        quiet = self.job.tree.quiet_seconds(self._switches_read)
        for thread in self.job.tree.threads:
            entry = known.get(thread.key)
            if not entry or thread.cpu_seconds - entry[0] > quiet:
                status = read_once(f"/proc/{thread.process.pid}/task/{thread.tid}/status") or b""
                entry = thread.cpu_seconds, parse_pid_status(status, _SWITCHES)
            self._switches[thread.key] = entry
        return {key: row for key, (_, row) in self._switches.items()}


class Processes(JobSensor):
    """Each process's stat."""

    spec = describe("processes", PROCESS, "fast",
        ("process_user", "counter", "seconds", 8, "Time in user code, over all threads"),
        ("process_system", "counter", "seconds", 8, "Time in the kernel, over all threads"),
        ("process_minor_faults", "counter", "", 1e5, "Page faults served from memory"),
        ("process_major_faults", "counter", "", 1e3, "Page faults that read from disk"),
        ("process_threads", "gauge", "", 8, "Threads"),
        ("process_resident", "gauge", "bytes", 4 * GIB, "Resident memory"),
        ("process_virtual", "gauge", "bytes", 16 * GIB, "Address space"),
    )  # fmt: skip

    def read(self) -> Reading:
        rows: Reading = {}
        for process in self.job.tree.processes.values():
            stat = process.stat
            rows[process.key] = (
                stat.user_ticks / TICKS_PER_SECOND, stat.system_ticks / TICKS_PER_SECOND, stat.minor_faults,
                stat.major_faults, stat.threads, stat.resident_pages * PAGE_BYTES, stat.virtual_bytes,
            )  # fmt: skip
        return rows


class FootprintSensor(JobSensor):
    """Kinds of memory, from each process's status."""

    spec = describe("footprint", PROCESS, "slow",
        ("process_anonymous", "gauge", "bytes", 4 * GIB, "Resident anonymous memory"),
        ("process_mapped", "gauge", "bytes", GIB, "Resident pages of mapped files"),
        ("process_shared", "gauge", "bytes", GIB, "Resident shared memory"),
        ("process_swapped", "gauge", "bytes", GIB, "Memory in swap"),
    )  # fmt: skip

    def read(self) -> Reading:
        return {
            process.key: [
                kib * 1024 for kib in parse_pid_status(read_once(f"/proc/{pid}/status") or b"", _FOOTPRINT)
            ]
            for pid, process in self.job.tree.processes.items()
        }


class Io(JobSensor):
    """Each process's io file."""

    spec = describe("io", PROCESS, "steady",
        ("process_read", "counter", "bytes", GIB, "Data read by system calls, with reaped children's"),
        ("process_written", "counter", "bytes", GIB, "Data written by system calls, with reaped children's"),
        ("process_read_calls", "counter", "", 1e5, "Calls that read"),
        ("process_write_calls", "counter", "", 1e5, "Calls that write"),
        ("process_disk_read", "counter", "bytes", GIB, "Data fetched from storage"),
        ("process_disk_written", "counter", "bytes", GIB, "Data sent to storage"),
    )  # fmt: skip

    def read(self) -> Reading:
        return {process.key: process.io() for process in self.job.tree.processes.values()}


class Tree(JobSensor):
    """The totals of the whole process tree."""

    spec = describe("job", JOB, "fast",
        ("job_cpu", "counter", "seconds", 64, "CPU time of the process tree, with exited children"),
        ("job_wait", "counter", "seconds", 64, "Time that its threads waited for a CPU"),
        ("job_resident", "gauge", "bytes", 256 * GIB, "Resident memory, summed over processes"),
        ("job_processes", "gauge", "", 64, "Processes"),
        ("job_threads", "gauge", "", 64, "Threads"),
    )  # fmt: skip

    def read(self) -> Reading:
        tree = self.job.tree
        threads = sum(process.stat.threads for process in tree.processes.values())
        sizes = self.job.tasks.resident_bytes(), len(tree.processes), threads
        return {"job": [tree.cpu_seconds, self.job.tasks.wait_seconds(), *sizes]}


_COLUMNS = len(Threads.spec.metrics)
