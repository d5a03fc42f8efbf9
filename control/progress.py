"""A job's latest progress, and the phase that it is in."""

from collections import deque
from typing import Literal

from ..core.phases import activity_of
from ..sensors.probes import Progress
from .trials import MIN_EVENTS, ProgressReading, log_rates

HISTORY_TICKS = 30
ProgressMetric = Literal["steps", "reports", "blas", "files"]
"""A hint changes how a job spends its time, and so its phase. So progress by 'files' ignores phases."""


class ProgressLog:
    """What trials and searches measure by."""

    def __init__(self, started: float) -> None:
        self.phase = "compute"
        """As `activity_of` has it."""
        self.phase_name: str | None = None
        self.phase_since = started
        self._history: deque[tuple[float, Progress]] = deque(maxlen=HISTORY_TICKS)

    def add(self, now: float, progress: Progress) -> None:
        self._history.append((now, progress))

    def enter(self, name: str, since: float) -> bool:
        """True if that is another phase."""
        self.phase_name = name
        if changed := activity_of(name) != self.phase:
            self.phase, self.phase_since = activity_of(name), since
        return changed

    @property
    def empty(self) -> bool:
        return not self._history

    @property
    def progressing(self) -> bool:
        return len(self._history) > 1 and self._history[0][1].work != self._history[-1][1].work

    @property
    def advanced_in_phase(self) -> bool:
        seen = [progress.work for time, progress in self._history if time > self.phase_since]
        return len(seen) > 2 and seen[1] != seen[-1]

    def metric(self, scope: str = "job") -> ProgressMetric:
        """What an actuator of that scope is judged by. The program's own reports come before its steps."""
        if scope == "file":
            return "files"
        if self.empty:
            return "steps"
        first, last = self._history[0][1], self._history[-1][1]
        often = last.reports - first.reports >= MIN_EVENTS
        if often or (last.reports > 0 and last.steps == first.steps):
            return "reports"
        return "blas" if last.openblas_calls and last.steps == first.steps else "steps"

    def latest(self, metric: ProgressMetric) -> ProgressReading:
        return _reading(*self._history[-1], metric)

    def rates(self, since: float, until: float, scope: str = "job") -> list[float]:
        """Logarithms, from the present phase only unless they are of files."""
        if (metric := self.metric(scope)) != "files":
            since = max(since, self.phase_since)
        # An evaluation's times are rounded to the millisecond.
        seen = [(time, done) for time, done in self._history if since - 0.001 <= time <= until + 0.001]
        return log_rates([_reading(time, done, metric) for time, done in seen])


def _reading(time: float, progress: Progress, metric: ProgressMetric) -> ProgressReading:
    if metric == "files":
        return ProgressReading(time, progress.file_bytes, progress.file_calls)
    if metric == "reports":
        return ProgressReading(time, progress.reported, progress.reports)
    if metric == "blas":
        return ProgressReading(time, progress.openblas_calls, progress.openblas_calls)
    return ProgressReading(time, progress.steps, progress.steps)
