"""Has a job take turns with others that also allow it."""

from pathlib import Path

from ....actuators.slices import SLICE_SECONDS, Slicer
from ....core.identity import TaskId
from ....core.records import Job
from ....core.text import counted
from ....sensors.demand import ThreadDemand
from ..ledger import Ledger
from .remedy import Remedy

ALONE_SECONDS = 1.0


def _groups(crowd: ThreadDemand) -> dict[str, list[TaskId]]:
    """The ranks of one launcher run together. Any other process with parallel threads is a group alone."""
    groups: dict[str, list[TaskId]] = {}
    for member in crowd.members:
        process = member.process
        if process.rank is not None:
            groups.setdefault(f"ranks{process.stat.ppid}", []).append(process.id)
        elif member.asked > 1.25:
            groups[str(process.pid)] = [process.id]
    return groups


class Slice(Remedy[ThreadDemand]):
    name = "slice"
    linger_seconds = 5.0
    tried = False  # a job that is stopped half the time has no steady progress to judge by

    def __init__(self, ledger: Ledger, folder: Path, job: Job) -> None:
        super().__init__(ledger)
        self._folder, self._job = folder, job
        self._slicers: dict[str, tuple[Slicer, list[TaskId]]] = {}
        self._rivals, self._rivalled_at = 0, 0.0

    def ability(self, crowd: ThreadDemand, /) -> float:
        return float("slice" in self._job.allow and bool(_groups(crowd)))

    def plan(self, crowd: ThreadDemand, /) -> None:
        for name, processes in _groups(crowd).items():
            if name not in self._slicers:
                self._slicers[name] = Slicer(self._folder, self._job.key, name, crowd.reach), []
            known = self._slicers[name][1]
            known += [process for process in processes if process not in known]

    def send(self, on: bool) -> None:
        while self._slicers and not on:
            self._slicers.popitem()[1][0].leave()

    def tick(self, now: float) -> None:
        if not self.engaged:
            return
        self._rivals = 0
        for name, (slicer, processes) in list(self._slicers.items()):
            try:
                if living := [process for process in processes if process.alive()]:
                    slicer.enrol(now, living)
                    self._rivals = max(self._rivals, slicer.take_turn(now))
                    continue
            except OSError as error:
                self._ledger.outbox.note("slice", f"Could not slice the job: {error.strerror}.")
            self._slicers.pop(name)[0].leave()
        super().tick(now)
        if self._rivals:
            self._rivalled_at = now
        elif self.action and now - self._rivalled_at > ALONE_SECONDS:
            self.stop(now, self.ended)

    def read_back(self) -> tuple[str, list[str]] | None:
        tasks = [p.process_key for _, processes in self._slicers.values() for p in processes]
        text = f"Took turns of {SLICE_SECONDS:g} s with {counted(self._rivals, 'rival')}"
        return (text, tasks) if self._rivals else None
