"""Follows one job's phases: with the general model at first, and with the program's own once it has one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...control.events import InPhase
from ...core.phases import PHASES
from ...core.records import Hmm
from ...core.samples import Floats, Samples
from ...rules.phases.general import GENERAL
from ...rules.phases.timeline import MAX_PHASES, Timeline
from ...rules.phases.tracker import Seen, Tracker
from ...sensors.activity import Activity
from ...sensors.derived import ACTIVITY
from ...sensors.windows import align
from ..outbox import Outbox
from .recording import Recording
from .steering import Steering


class _Stretch(NamedTuple):
    """The activity of a job's tasks since the last update."""

    seconds: float
    seen: Seen
    keys: list[str]
    rows: NDArray[np.intp]
    """The threads, and the row of each one's process."""


class Phases:
    """One job's tracker and timeline."""

    def __init__(self, activity: Activity, outbox: Outbox, recording: Recording, steering: Steering) -> None:
        self.activity, self.timeline = activity, Timeline(outbox.write, outbox.new_key)
        self._outbox, self._recording, self._steering = outbox, recording, steering
        self._model, self._tracker = GENERAL, Tracker(GENERAL)
        self._latest: _Stretch | None = None
        self._since_evaluation: dict[int, _Stretch] = {}

    @property
    def next_phase(self) -> str:
        return PHASES[self._latest.seen.next_phase if self._latest else 0]

    def adopt(self, model: Hmm) -> None:
        try:
            if model != self._model:
                self._model, self._tracker = model, Tracker(model)
        except ValueError as error:
            self._outbox.note("phases", f"The program's own model of phases went unused: {error}.")

    def update(self, now: float, keys: list[str], totals: Floats) -> None:
        """Takes the threads' reading."""
        start, at = self.activity.time, self._outbox.at
        if (measures := self.activity.read(now, keys, totals)) is None or start is None:
            return
        seen = self._tracker.update(self.activity.rows, measures)
        seconds = (
            now
            - start
            + (self._since_evaluation[seen.phase].seconds if seen.phase in self._since_evaluation else 0)
        )
        self._latest = self._since_evaluation[seen.phase] = _Stretch(
            seconds, seen, keys, self.activity.row_of_thread
        )
        self._recording.reducer.add([Samples(ACTIVITY.name, now, ["job"], measures[:, :1].T.copy())])
        self._steering.send(now, InPhase(PHASES[seen.phase], start))
        self.timeline.add(at(start), at(now), seen, own=self._model is not GENERAL)

    def signals(self, keys: list[str]) -> dict[str, Floats | float]:
        """Like the rules' other inputs they describe a whole evaluation, so its longest phase counts."""
        stretches, self._since_evaluation = self._since_evaluation.values(), {}
        if not (longest := max(stretches, key=lambda stretch: stretch.seconds, default=self._latest)):
            return {}
        seen = longest.seen
        return {
            "phase": seen.phase,
            "phase_probability": seen.probability,
            "next_phase": seen.next_phase,
            "task_phase": align(seen.rows[longest.rows].astype(float), longest.keys, keys),
        }

    def close(self, wall_seconds: float) -> None:
        self.timeline.close(wall_seconds)
        if self.timeline.count > MAX_PHASES:
            self._outbox.note("phases", f"Only the first {MAX_PHASES:,} phases are listed.")
