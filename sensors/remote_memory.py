"""How much of a job's memory lies on other NUMA nodes than its busy threads."""

import re
import time
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from ..core import clock
from ..core.metric import describe
from ..core.scopes import JOB
from ..core.topology import Cpu, read_topology
from .base import JobSensor, JobSources, Reading
from .files import read_once
from .handles import Process, Thread
from .node import PAGE_BYTES

# A smaller process may run from the caches.
MIN_RESIDENT_BYTES = 128 * 2**20
BUSY_SHARE = 0.5
# The kernel walks a process's page tables to write numa_maps, and its calls of mmap wait meanwhile.
# So the pause after a reading is this many times the CPU time that it took.
PAUSE_FACTOR = 1000
_PAGES_ON_NODE = re.compile(rb" N(\d+)=(\d+)")
_PAGE_KIB = re.compile(rb" kernelpagesize_kB=(\d+)")


def parse_numa_maps(data: bytes) -> Counter[int]:
    """The KiB on each node. Files' pages are left out, and so is what the job has chosen to interleave."""
    kib = Counter[int]()
    for line in data.splitlines():
        if b" anon=" in line and b"interleave" not in line and (size := _PAGE_KIB.search(line)):
            for node, pages in _PAGES_ON_NODE.findall(line):
                kib[int(node)] += int(pages) * int(size[1])
    return kib


def remote_share(memory: Mapping[int, float], work: Mapping[int, float]) -> float:
    """The share of the memory that is remote even if each thread uses an equal part, and the nearest."""
    all_memory, all_work = sum(memory.values()), sum(work.values())
    local = sum(min(size / all_memory, work.get(node, 0.0) / all_work) for node, size in memory.items())
    return max(1 - local, 0.0)


class RemoteMemory(JobSensor):
    """Compares where each large, busy process has its memory with where its threads run."""

    spec = describe("remote_memory", JOB, "slow",
        ("remote_share", "gauge", "ratio", 1, "Share of its busy processes' memory on other NUMA nodes"),
        may_block=True,
    )  # fmt: skip

    def __init__(self, job: JobSources) -> None:
        super().__init__(job)
        self._cpu_seconds: dict[Thread, float] = {}
        self._read_at = self._due = clock.now()
        self._reading: Reading = {}

    @cached_property
    def _places(self) -> dict[int, Cpu]:
        return read_topology(self.job.node.root).cpus

    def present(self) -> bool:
        return len(list(self.job.node.root.glob("sys/devices/system/node/node[0-9]*"))) > 1

    def read(self) -> Reading:
        now, work = clock.now(), self._work_by_node()
        if now < self._due:
            return self._reading if work else {}
        began, remote, total = time.thread_time(), 0.0, 0
        for process, nodes in work.items():
            maps = read_once(f"{self.job.node.root}/proc/{process.pid}/numa_maps")
            memory = parse_numa_maps(maps or b"")
            if 1024 * memory.total() >= MIN_RESIDENT_BYTES:
                remote += remote_share(memory, nodes) * memory.total()
                total += memory.total()
        self._due = now + PAUSE_FACTOR * (time.thread_time() - began)
        self._reading = {"job": [remote / total]} if total else {}
        return self._reading

    def _work_by_node(self) -> dict[Process, Counter[int]]:
        """How many busy threads each large process has had on each node, since the last call."""
        threads, before, now = list(self.job.tree.threads), self._cpu_seconds, clock.now()
        seconds, self._read_at = now - self._read_at, now
        self._cpu_seconds = {thread: thread.cpu_seconds for thread in threads}
        work: dict[Process, Counter[int]] = {}
        for thread in threads:
            large = thread.process.stat.resident_pages * PAGE_BYTES >= MIN_RESIDENT_BYTES
            busy = thread.cpu_seconds - before.get(thread, thread.cpu_seconds) > BUSY_SHARE * seconds
            if large and busy and (place := self._places.get(thread.stat.cpu)) and place.node is not None:
                work.setdefault(thread.process, Counter())[place.node] += 1
        return work
