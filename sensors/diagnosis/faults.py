"""The share of the kernel's time that went to page faults, and whether the same memory keeps faulting.

The kernel counts faults, but does not time them. So one fault is timed on this machine.
"""

import mmap
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...core.clock import TICKS_PER_SECOND
from ..files import read_once
from ..handles import Process
from ..memory_peak import HUGE_PAGE_BYTES
from ..node import PAGE_BYTES
from ..procfs import parse_vmstat

TIMED_PAGES = 256
# A job's faults meet colder caches than the timed ones do.
COLD_FACTOR = 1.5
# To clear one at 10 GB/s.
HUGE_FAULT_SECONDS = 2e-4
# A process that has faulted in this many times its largest size is giving memory back and taking it again.
REFAULT_FACTOR = 2.5


@cache
def fault_seconds() -> float:
    """To map, touch and unmap one fresh page."""
    began = time.thread_time()
    with mmap.mmap(-1, TIMED_PAGES * PAGE_BYTES, mmap.MAP_PRIVATE) as pages:
        pages[::PAGE_BYTES] = bytes(TIMED_PAGES)
    return COLD_FACTOR * (time.thread_time() - began) / TIMED_PAGES


class KernelTime(NamedTuple):
    """CPU seconds since the last reading."""

    system_seconds: float
    fault_seconds: float
    refault_seconds: float
    """Of those, in processes that fault the same memory again. It comes late for one that is new."""
    refaulted_bytes: float


@dataclass(slots=True)
class _Counts:
    """One process's, as last read."""

    system_ticks: int = 0
    faults: int = 0
    largest_pages: int = 0
    watch_huge_faults: bool = False
    """Set while it has them, since the kernel's time alone does not always show that."""
    faulted_bytes: float = 0.0
    uncredited_seconds: float = 0.0
    uncredited_bytes: float = 0.0


class Faults:
    """Follows each process's time in the kernel, which includes that of its threads that have ended."""

    def __init__(self) -> None:
        self._counts: dict[Process, _Counts] = {}
        self._huge_faults: int | None = None

    def update(self, processes: Iterable[Process], seconds: float) -> KernelTime:
        before, self._counts = self._counts, {}
        system = faulting = refaulting = refaulted = 0.0
        huge_faults = None
        for process in processes:
            stat, counts = process.stat, before.get(process) or _Counts()
            self._counts[process] = counts
            if stat.system_ticks == counts.system_ticks:
                continue
            in_kernel = (stat.system_ticks - counts.system_ticks) / TICKS_PER_SECOND
            faults = stat.minor_faults + stat.major_faults - counts.faults
            counts.system_ticks, counts.faults = stat.system_ticks, counts.faults + faults
            counts.largest_pages = max(counts.largest_pages, stat.resident_pages)
            spent, size = faults * fault_seconds() if faults else 0.0, faults * PAGE_BYTES
            may_be_huge = counts.watch_huge_faults or in_kernel - spent > seconds / 10
            if may_be_huge and faults and counts.largest_pages * PAGE_BYTES > 2**25:
                # Huge pages are counted only for the whole node.
                counting = self._huge_faults is not None
                huge_faults = self._new_huge_faults() if huge_faults is None else huge_faults
                huge = min(huge_faults, faults)
                counts.watch_huge_faults = huge > 0 or not counting
                huge_faults -= huge
                spent, size = spent + huge * HUGE_FAULT_SECONDS, size + huge * HUGE_PAGE_BYTES
            spent = min(spent, in_kernel)
            system, faulting = system + in_kernel, faulting + spent
            counts.faulted_bytes += size
            counts.uncredited_seconds += spent
            counts.uncredited_bytes += size
            if counts.faulted_bytes > REFAULT_FACTOR * counts.largest_pages * PAGE_BYTES > 0:
                once = (
                    counts.largest_pages * PAGE_BYTES
                    if counts.uncredited_bytes == counts.faulted_bytes
                    else 0
                )
                refaulting += counts.uncredited_seconds * (1 - once / max(counts.uncredited_bytes, 1))
                refaulted += counts.uncredited_bytes - once
                counts.uncredited_seconds = counts.uncredited_bytes = 0.0
        if huge_faults is None:
            self._huge_faults = None
        return KernelTime(system, faulting, refaulting, refaulted)

    def _new_huge_faults(self) -> int:
        """Since the reading before, if they were read then."""
        before = self._huge_faults
        self._huge_faults = parse_vmstat(read_once("/proc/vmstat") or b"").get(b"thp_fault_alloc", 0)
        return 0 if before is None else self._huge_faults - before
