"""What is recorded of one job: its reduced samples, its tasks' exact totals, and the account of both."""

from collections.abc import Iterable, Sequence

from ...core.records import Bounds, Gap, Job, Totals, Volume
from ...core.samples import Samples
from ...sensors.catalogue import SENSORS
from ..outbox import Outbox
from ..reduction.reducer import Flush, Reducer
from ..reduction.stream import PLANNED_SCOPES


class Recording:
    """A job's samples on their way to becoming frames."""

    def __init__(self, job: Job, outbox: Outbox) -> None:
        self.reducer = Reducer(job.number, job.tolerances)
        self._outbox = outbox
        self._volume = Volume(outbox.new_key(), 0, 0, 0.0, 0)
        self._gap: Gap | None = None
        self._bounds: dict[str, dict[str, float]] = {}
        self._last: dict[str, Samples] = {}

    def add(self, samples: Sequence[Samples]) -> None:
        self.reducer.add(samples)
        for taken in samples:
            if taken.sensor == "threads" and taken.rows:
                self._volume.ticks = (self._volume.ticks or 0) + 1
            if SENSORS[taken.sensor].scope in PLANNED_SCOPES:
                last, self._last[taken.sensor] = self._last.get(taken.sensor), taken
                if last and last.rows != taken.rows:
                    self._write_totals(last, set(taken.rows))

    def count_bytes(self, now: float, flushes: Iterable[Flush]) -> None:
        """For the job's own frames and the node's, which its run holds too."""
        volume, self._gap = self._volume, None
        for flush in flushes:
            volume.values += flush.values
            volume.bytes += sum(len(frame) for _, frame in flush.frames)
            for sensor, bounds in flush.bounds.items():
                known = self._bounds.setdefault(sensor, {})
                if wider := {
                    metric: bound for metric, bound in bounds.items() if bound > known.get(metric, 0)
                }:
                    known |= wider
                    self._outbox.write(Bounds(sensor, known))
        volume.through = self._outbox.at(now)
        self._outbox.write(volume)

    def close(self) -> None:
        for last in self._last.values():
            self._write_totals(last, set())

    def drop(self, now: float, of_node: int) -> int:
        """In place of `count_bytes`, when nothing more can be held. Gives the number of samples lost."""
        dropped = self.reducer.discard()
        gap = self._gap = self._gap or Gap(self._outbox.new_key(), self._volume.through, 0.0, 0)
        gap.end, gap.samples = self._outbox.at(now), gap.samples + dropped + of_node
        self._outbox.write(gap)
        return dropped

    def _write_totals(self, last: Samples, living: set[str]) -> None:
        metrics = SENSORS[last.sensor].metrics
        for i, task in enumerate(last.rows):
            if task not in living and last.totals is not None:
                pairs = zip(metrics, last.totals[i].tolist(), strict=True)
                if counters := {m.name: total for m, total in pairs if m.kind == "counter" and total >= 0}:
                    self._outbox.write(Totals(f"{task}:{last.sensor}", task, counters))
