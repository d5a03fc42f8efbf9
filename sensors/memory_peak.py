"""The most memory that a job's processes have held together, from the kernel's high-water mark of each.

A spike between two readings still moves a mark. Marks that rose in the same interval are taken to have peaked
together, so the estimate errs upward.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from .files import read_once
from .handles import Process
from .node import PAGE_BYTES
from .procfs import parse_pid_status, parse_vmstat

_KEYS = (b"VmHWM", b"VmRSS", b"RssFile")
HUGE_PAGE_BYTES = 2**21
# A node's other programs fault in this much between two readings as a matter of course.
NOISE_BYTES = 128 * 2**20
MIN_WORKER_TICKS = 50


class Footprint(NamedTuple):
    """One process's memory, as last read."""

    faults: int
    peak_bytes: float
    resident_bytes: float
    file_bytes: float
    inherited_bytes: float
    """What its parent held when it was forked. None of it counts after an exec."""


class MemoryPeak:
    """Reads a process again only when it has had page faults, since it cannot grow without them."""

    def __init__(self) -> None:
        self.peak_bytes = 0.0
        self.held_bytes = 0.0
        """Now, without the pages of mapped files."""
        self.largest: Process | None = None
        self._footprints: dict[Process, Footprint] = {}

    def update(self, processes: Mapping[int, Process]) -> None:
        before, self._footprints = self._footprints, {}
        held = highest = files = most = 0.0
        for process in processes.values():
            old = before.get(process)
            if (new := self._read(process, old, processes)) is None:
                continue
            self._footprints[process] = new
            rose = old is None or new.peak_bytes > old.peak_bytes
            # Each page that a forked child has made its own cost it a fault. It shares the rest.
            shared = max(new.inherited_bytes - new.faults * PAGE_BYTES, 0)
            own = max(new.resident_bytes - new.file_bytes - shared, 0)
            held += own
            highest += own + (new.peak_bytes - new.resident_bytes if rose else 0)
            # Mostly libraries, which the processes share.
            files = max(files, new.file_bytes)
            if own > most:
                most, self.largest = own, process
            self.peak_bytes = max(self.peak_bytes, new.peak_bytes)
        self.held_bytes = held
        self.peak_bytes = max(self.peak_bytes, highest + files)

    def _read(
        self, process: Process, old: Footprint | None, processes: Mapping[int, Process]
    ) -> Footprint | None:
        stat = process.stat
        faults = stat.minor_faults + stat.major_faults
        if old and old.faults == faults:
            return old._replace(resident_bytes=min(stat.resident_pages * PAGE_BYTES, old.peak_bytes))
        sizes = parse_pid_status(read_once(f"/proc/{process.pid}/status") or b"", _KEYS)
        peak, resident, files = (1024 * kib for kib in sizes)
        if not peak > 0:  # it is ending
            return None
        parent, inherited = processes.get(stat.ppid), 0.0
        if (
            old
            and old.inherited_bytes
            and (parent is None or parent.stat.stack_address == stat.stack_address)
        ):
            inherited = old.inherited_bytes
        elif not old and parent in self._footprints and parent.stat.stack_address == stat.stack_address:
            # Without the right to trace, every stack's address reads as 0.
            source = self._footprints[parent]
            inherited = source.resident_bytes - source.file_bytes if stat.stack_address != b"0" else 0.0
        return Footprint(faults, peak, resident, files, inherited)


class LastMoments:
    """A process's mark goes with it, so a spike just before its end is lost, unless a cgroup or its reaper
    has kept it. But it cannot have grown by more than the whole node faulted in meanwhile."""

    def __init__(self) -> None:
        self._workers: set[Process] = set()
        self._vmstat = b""

    def update(self, processes: Collection[Process], peak_bytes: float) -> float:
        """How much the job may have held since the last call; 0 if its peak so far stands."""
        living = {p for p in processes if not p.stat.exited and p.stat.resident_pages}
        ended, before = self._workers - living, self._vmstat
        self._workers = {p for p in living if p.stat.user_ticks + p.stat.system_ticks >= MIN_WORKER_TICKS}
        self._vmstat = (read_once("/proc/vmstat") or b"") if ended or self._workers else b""
        if not ended or not before:
            return 0.0
        old, new = parse_vmstat(before), parse_vmstat(self._vmstat)
        small, huge = (new.get(key, 0) - old.get(key, 0) for key in (b"pgfault", b"thp_fault_alloc"))
        unseen = small * PAGE_BYTES + huge * HUGE_PAGE_BYTES
        return peak_bytes + unseen if unseen > NOISE_BYTES or peak_bytes > NOISE_BYTES else 0.0
