"""From each tick's phase to the stretches that a report lists, each dated back to when it began."""

from collections import defaultdict
from collections.abc import Callable

from ...core.phases import PHASES, activity_of
from ...core.records import Phase
from .tracker import Seen

# Anything shorter, such as the tick in which one phase turns into the next, joins a neighbour.
MIN_PHASE_SECONDS = 0.35
# The first phase is dated to the job's start, unless nothing was seen for this long.
MAX_LEAD_SECONDS = 5.0
MAX_PHASES = 100_000


class Timeline:
    """The phases of a job so far, with the time in each."""

    def __init__(self, write: Callable[[Phase], None], new_key: Callable[[], str]) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        """In each activity, over the phases that have ended."""
        self.count = 0
        self._write, self._new_key = write, new_key
        self._current: Phase | None = None
        self._left_at = 0.0
        self._rivals: defaultdict[str, float] = defaultdict(float)
        self._own = False

    def add(self, start: float, end: float, seen: Seen, *, own: bool) -> None:
        """Times count from the job's start. `own` says whether the program's own model saw it."""
        name, self._own = PHASES[seen.phase], own
        if not self._current and not self._rivals and start > MAX_LEAD_SECONDS:
            self._left_at = start
        if self._current and name == self._current.name:
            self._rivals.clear()
            if seen.looks_like == seen.phase:
                self._left_at = end
            return
        self._rivals[name] += end - start
        if self._rivals[name] >= MIN_PHASE_SECONDS:
            self._begin(name)
            self._left_at = end

    def close(self, end: float) -> None:
        if not self._current and self._rivals:
            self._begin(max(self._rivals, key=self._rivals.__getitem__))
        self._end(end)

    def _begin(self, name: str) -> None:
        self._end(self._left_at)
        self.count += 1
        self._current = Phase(self._new_key(), name, self._left_at, None, self._own)
        self._rivals.clear()
        self._tell(self._current)

    def _end(self, end: float) -> None:
        if phase := self._current:
            phase.end = max(end, phase.start)
            self.seconds[activity_of(phase.name)] += phase.end - phase.start
            self._tell(phase)

    def _tell(self, phase: Phase) -> None:
        if self.count <= MAX_PHASES:
            self._write(phase)
