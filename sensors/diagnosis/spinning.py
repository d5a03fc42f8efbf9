"""CPU time that the probe shows to be spinning: in MPI calls, and in OpenMP workers between regions."""

from collections.abc import Mapping
from typing import NamedTuple

from ..handles import Process
from ..probed import Probed
from ..probes import Probes

# With fewer regions ending in an interval, the one under way would be taken for a gap.
MIN_REGIONS = 3


class _Totals(NamedTuple):
    """One process's, as last read."""

    mpi_seconds: float = 0.0
    regions: int = 0
    region_seconds: float = 0.0
    main_cpu_seconds: float = 0.0
    cpu_seconds: float = 0.0


class Spinning:
    """A lower bound. Only sampling shows the spinning at a barrier inside a region, or in another pool."""

    def __init__(self, probes: Probes) -> None:
        self.uses_mpi = False
        self._probes = probes
        self._totals: dict[Probed, _Totals] = {}

    def update(self, processes: Mapping[int, Process], seconds: float) -> float:
        """The CPU seconds since the last call."""
        before, self._totals, spun = self._totals, {}, 0.0
        for pid, probed in self._probes.live.items():
            process, header = processes.get(pid), probed.header
            if not process or pid not in process.threads or not (probed.mpi_seconds or header.regions):
                continue
            old, threads = before.get(probed), process.threads
            new = self._totals[probed] = _Totals(
                probed.mpi_seconds, header.regions, header.region_ns / 1e9, threads[pid].cpu_seconds,
                sum(thread.cpu_seconds for thread in threads.values()),
            )  # fmt: skip
            self.uses_mpi |= probed.mpi_seconds > 0
            if old is None:
                continue
            main = max(new.main_cpu_seconds - old.main_cpu_seconds, 0)
            spun += main * min((new.mpi_seconds - old.mpi_seconds) / seconds, 1)
            if new.regions - old.regions >= MIN_REGIONS and header.team > 1:
                in_regions = min(new.region_seconds - old.region_seconds, seconds)
                workers = min(new.cpu_seconds - old.cpu_seconds - main, (header.team - 1) * seconds)
                spun += max(workers - (header.team - 1) * in_regions, 0)
        return spun
