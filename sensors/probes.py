"""A job's probes, and the job's progress."""

from typing import NamedTuple

from ..probe.page import Page
from .probed import Probed


class Progress(NamedTuple):
    """Totals since the job began."""

    steps: int = 0
    """Parallel regions, their barriers, and MPI calls other than polls."""
    reports: int = 0
    reported: float = 0.0
    """The sum of the amounts that the program itself has reported."""
    file_calls: int = 0
    file_bytes: int = 0
    files_opened: int = 0
    nested_regions: int = 0
    openblas_calls: int = 0
    """Counted only once a process has been crowded, and so kept apart from the steps."""

    @property
    def work(self) -> tuple[int, int, float, int]:
        """Without its files, which show progress only to a trial of a hint."""
        return self.steps, self.reports, self.reported, self.openblas_calls


def _progress(start: Progress, probes: list[Probed]) -> Progress:
    headers = [probed.header for probed in probes]
    return Progress(
        start.steps + sum(header.regions + header.barriers + header.mpi_steps for header in headers),
        start.reports + sum(header.reports for header in headers),
        start.reported + sum(header.progress for header in headers if 0 < header.progress < 1e200),
        start.file_calls + sum(header.file_calls for header in headers),
        start.file_bytes + sum(header.file_bytes for header in headers),
        start.files_opened + sum(header.files_opened for header in headers),
        start.nested_regions + sum(header.nested_regions for header in headers),
        start.openblas_calls + sum(header.openblas_calls for header in headers),
    )


class Probes:
    """The probes of one job."""

    def __init__(self) -> None:
        self.live: dict[int, Probed] = {}
        """By PID."""
        self.attached = 0
        self._ended: list[Probed] = []
        self._past = Progress()

    def attach(self, pid: int, page: Page) -> Probed:
        if pid in self.live:
            self._retire(pid)
        self.attached += 1
        self.live[pid] = Probed(pid, page, self.attached)
        return self.live[pid]

    def read(self, now: float) -> None:
        for probed in self.live.values():
            probed.read(now)

    def take_ended(self, followed: set[int]) -> list[Probed]:
        """Those whose processes have gone. The PIDs in `followed` are known to be alive."""
        for pid in self.live.keys() - followed:
            if not self.live[pid].id.alive():
                self._retire(pid)
        ended, self._ended = self._ended, []
        return ended

    def _retire(self, pid: int) -> None:
        probed = self.live.pop(pid)
        probed.read(0.0)
        self._past = _progress(self._past, [probed])
        self._ended.append(probed)

    def progress(self) -> Progress:
        return _progress(self._past, list(self.live.values()))

    def value_of(self, name: str) -> dict[str, float]:
        """One of the program's own sensors, by the key of each process that has it."""
        return {
            probed.key: float(probed.page.variables["value"][index])
            for probed in self.live.values()
            for index, known in probed.sensors.items()
            if known == name
        }
