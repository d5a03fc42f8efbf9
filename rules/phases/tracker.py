"""From the activity of a job and of its processes, tick by tick, to their phases."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.phases import PHASES
from ...core.records import Hmm
from ...core.samples import Floats
from ...sensors.derived import ACTIVITY
from ...sensors.windows import align
from .forward import ForwardFilter


class Seen(NamedTuple):
    """The job at one tick. Phases are places in PHASES."""

    phase: int
    probability: float
    next_phase: int
    """The likeliest other phase to follow."""
    looks_like: int
    """By this tick alone. It leads `phase` where the filter needs more than one tick to be sure."""
    rows: NDArray[np.intp]
    """The phase of every row."""


class Tracker:
    """Follows the phase of each task, tick by tick."""

    def __init__(self, model: Hmm) -> None:
        """Raises ValueError for a model that it cannot run."""
        self._filter = ForwardFilter(model)
        if self._filter.features != len(ACTIVITY.metrics) or not set(model.names) <= set(PHASES):
            raise ValueError("it is for another version of trimtab")
        self._phase_of = [PHASES.index(name) for name in model.names]
        self._states = np.equal.outer(range(len(PHASES)), self._phase_of).astype(float)
        moves = self._filter.transitions * np.not_equal.outer(self._phase_of, self._phase_of)
        self._exits = self._states @ (moves / np.maximum(moves.sum(axis=1, keepdims=True), 1e-300)).T
        self._rows: list[str] = []
        self._expected: Floats = np.empty((len(model.names), 0))

    def update(self, rows: list[str], activity: Floats) -> Seen:
        """`activity` is features by rows, and the first row is the whole job."""
        expected = self._expected
        if rows != self._rows:
            expected = align(expected.T, self._rows, rows).T
            expected = np.where(np.isnan(expected), self._filter.start[:, None], expected)
        densities = self._filter.log_densities(activity)
        now = self._filter.step(expected, densities)
        self._rows, self._expected = rows, self._filter.ahead(now)
        chances = self._states @ now
        phases = chances.argmax(axis=0)
        phase = int(phases[0])
        following = int((self._exits @ (now[:, 0] * self._states[phase])).argmax())
        return Seen(
            phase, float(chances[phase, 0]), following, self._phase_of[densities[:, 0].argmax()], phases
        )
