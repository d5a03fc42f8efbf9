"""Runs sensors, each at its own interval and with its own window."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ..core.catalogue import SENSORS
from ..core.clock import next_tick
from ..core.samples import Floats, Samples
from ..core.settings import SensorSettings
from .windows import Rates, Window

Reading = dict[str, Sequence[float]]
"""Rows by name, with the sensor's metrics in the catalogue's order."""
Sensor = Callable[[], Reading | tuple[list[str], Floats]]
"""Named as in the catalogue. One with many rows may give their names and an array."""
_FAILURES = (OSError, ValueError, LookupError, TypeError)


class Sampler:
    def __init__(self, read: Sensor, settings: SensorSettings, zero_at: float | None) -> None:
        self.spec = SENSORS[read.__name__]
        self.settings = settings
        self.latest: Samples | None = None
        """Not reduced over the window: this is what the rules see."""
        self.failure: str | None = None
        self._read = read
        self._rates = Rates(self.spec, zero_at)
        self._window = Window(settings.window, settings.reduce)
        self._sampled_at: float | None = None

    def configure(self, settings: SensorSettings) -> None:
        if not settings.enabled:
            self._rates, self.latest, self._sampled_at = Rates(self.spec), None, None
        self.settings = settings
        self._window = Window(settings.window, settings.reduce)

    def due(self, tick_seconds: float) -> float:
        if not self.settings.enabled:
            return math.inf
        if self._sampled_at is None:
            return 0.0
        paced = {"fast": tick_seconds, "steady": max(tick_seconds, 1.0), "slow": 10 * tick_seconds}
        return next_tick(self._sampled_at, self.settings.interval or paced[self.spec.pace])

    def _table(self, reading: Reading | tuple[list[str], Floats]) -> tuple[list[str], Floats]:
        rows, values = (list(reading), list(reading.values())) if isinstance(reading, dict) else reading
        return rows, np.asarray(values, float).reshape(len(rows), len(self.spec.metrics))

    def peek(self, now: float) -> Samples | None:
        """The totals, with no effect on what is recorded. A costly sensor gives its last sample."""
        if self.spec.pace != "fast":
            return self.latest
        try:
            rows, totals = self._table(self._read())
        except _FAILURES:
            return None
        return Samples(self.spec.name, now, rows, totals, totals)

    def sample(self, now: float) -> Samples | None:
        """None if there is no data. If the source failed, `failure` says how."""
        self._sampled_at = now
        try:
            if not (reading := self._read()):
                self.failure = self.latest = None
                self._rates.pass_over(now)
                return None
            rows, totals = self._table(reading)
        except _FAILURES as error:
            self.failure, self.latest = str(error), None
            return None
        self.failure = None
        self.latest = Samples(self.spec.name, now, rows, self._rates.update(now, rows, totals), totals)
        if not rows:
            return None
        return Samples(self.spec.name, now, rows, self._window.update(rows, self.latest.values), totals)


class Samplers:
    """The sensors of the node, or of one job."""

    def __init__(
        self,
        sensors: Iterable[Sensor],
        settings: Mapping[str, SensorSettings],
        zero_at: float | None = None,
    ) -> None:
        self.by_name = {
            read.__name__: Sampler(read, settings.get(read.__name__, SensorSettings()), zero_at)
            for read in sensors
        }
        self._tick_seconds = 1.0
        self._due: dict[str, float] = dict.fromkeys(self.by_name, 0.0)
        self._plan()

    def _plan(self) -> None:
        self._due = {name: sampler.due(self._tick_seconds) for name, sampler in self.by_name.items()}
        self.next_due = min(self._due.values())

    def set_tick(self, tick_seconds: float) -> None:
        if tick_seconds != self._tick_seconds:
            self._tick_seconds = tick_seconds
            self._plan()

    def configure(self, name: str, settings: SensorSettings) -> None:
        self.by_name[name].configure(settings)
        self._plan()

    def poll(self, now: float) -> list[Samples]:
        if now < self.next_due:
            return []
        taken = [self.by_name[name].sample(now) for name, due in self._due.items() if due <= now]
        self._plan()
        return [samples for samples in taken if samples]
