"""Adds up the intervals in which a job lost time in one of the ways that the detectors know."""

from typing import NamedTuple

from ...core.records import Stretch

# With fewer threads than this wanting a CPU, the job is waiting, and not computing on one thread.
MIN_SERIAL_DEMAND = 0.7


class Interval(NamedTuple):
    """What a job did between two readings. Each load is in threads: seconds for each second."""

    seconds: float
    cpus: float
    """How many it could have used."""
    demand: float = 0.0
    """Running or waiting for a CPU, and not spinning."""
    running: float = 0.0
    working_threads: int = 0
    """How many had a part in that."""
    working_processes: int = 0
    busiest: str = ""
    """The name of the process that had the largest part."""
    lock_load: float = 0.0
    """Of the working threads."""
    gil_load: float = 0.0
    network_load: float = 0.0
    requests: float = 0.0
    replied: bool = False
    peer: str = ""
    storage_load: float = 0.0
    kernel_load: float = 0.0
    refault_seconds: float = 0.0
    refaulted_bytes: float = 0.0
    small_files: float | None = None
    """How many it opened, if it was going through small files."""
    nested_regions: int = 0
    team: int = 0
    offloads: bool = False
    """Whether other nodes or a GPU may be doing its work."""


class Stretches:
    """A stretch's `threads` is the mean over its seconds, and its `count` is a sum."""

    def __init__(self) -> None:
        self.by_name: dict[str, Stretch] = {}

    def seconds(self, name: str) -> float:
        return self.by_name[name].seconds if name in self.by_name else 0.0

    def _add(
        self,
        name: str,
        seconds: float,
        lost: float,
        threads: float = 0.0,
        count: float = 0.0,
        subject: str = "",
    ) -> None:
        if seconds <= 0:
            return
        stretch = self.by_name.setdefault(name, Stretch())
        stretch.threads += (threads - stretch.threads) * seconds / (stretch.seconds + seconds)
        stretch.seconds += seconds
        stretch.lost_seconds += max(lost, 0)
        stretch.count += count
        stretch.subject = subject or stretch.subject

    def add(self, interval: Interval) -> None:
        seconds, demand, cpus = interval.seconds, interval.demand, interval.cpus
        if interval.gil_load >= 0.4 and demand >= MIN_SERIAL_DEMAND:
            # A thread that wakes to ask for the GIL may wait for a CPU too, so demand overstates the work.
            wanting, working = demand + interval.gil_load, max(interval.running, interval.working_processes)
            self._add("gil", seconds, seconds * (1 - working / min(wanting, max(cpus, 1))), wanting)
        elif demand >= MIN_SERIAL_DEMAND and cpus >= 1.5 and not interval.offloads:
            self._add_width(interval)
        if interval.network_load >= 0.3 and demand < MIN_SERIAL_DEMAND:
            waited = seconds * min(1 - demand, interval.network_load)
            self._add("network", waited, waited, interval.requests, interval.replied, interval.peer)
        if interval.refault_seconds:
            lost = interval.refault_seconds / max(interval.running, 1)
            self._add("refaults", seconds, lost, count=interval.refaulted_bytes)
        if interval.small_files is not None:
            overhead = interval.storage_load + interval.kernel_load
            lost = seconds * overhead / max(interval.storage_load + demand, 1)
            self._add("small_files", seconds, lost, count=interval.small_files)
        if interval.nested_regions:
            useful = (interval.running - interval.kernel_load) / min(max(interval.team, 1), max(cpus, 1))
            self._add("nested", seconds, seconds * (1 - useful), interval.team, interval.nested_regions)

    def _add_width(self, interval: Interval) -> None:
        """An interval may mix both: with a team of 4 and a demand of 2, it was serial for two thirds."""
        seconds, cpus = interval.seconds, interval.cpus
        width = min(max(interval.working_threads, 2), cpus)
        share = min(max((width - interval.demand) / (width - 1), 0), 1)
        if interval.working_threads >= 2 and share < 0.9:
            self._add("parallel", seconds * (1 - share), 0.0, width)
        # Threads that each work a little, and otherwise wait for a lock, are taking turns.
        taking_turns = interval.working_threads >= 2 and share > 0.75 and interval.lock_load >= 0.6
        if taking_turns:
            self._add("turns", seconds * share, seconds * share * (1 - 1 / width), interval.working_threads)
        elif share > 0.25:
            self._add("serial", seconds * share, seconds * share * (1 - 1 / cpus), 1, 0, interval.busiest)
