"""Runs sensors, each at its own interval and with its own window."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from functools import partial
from typing import Any

import numpy as np

from ..core import clock
from ..core.records import AnyRecord
from ..core.samples import Samples
from ..core.settings import SensorSettings
from .base import JobSources, Sensor, Table
from .catalogue import SENSOR_CLASSES
from .node import Node
from .slow_reader import SlowReader
from .windows import Rates, Window

ABSENT_SECONDS = 60.0
HUNG_SECONDS = 10.0


class Sampler:
    """Runs one sensor, and turns its readings into samples. Nothing that the sensor raises gets out."""

    def __init__(
        self, kind: type[Sensor], source: Node | JobSources, settings: SensorSettings, zero_at: float | None
    ) -> None:
        self.spec = kind.spec
        self.settings = settings
        self.latest: Samples | None = None
        """Not reduced over the window: this is what the rules see."""
        self.failure: str | None = None
        self.pending: futures.Future[tuple[float, Table]] | None = None
        """The read that the sensor's own thread is making, with the time that it was made at."""
        self._open: Callable[[], Sensor] = partial[Any](kind, source)
        self._sensor: Sensor | None = None
        self._reader: SlowReader | None = None
        self._present = False
        self._rates = Rates(self.spec, zero_at)
        self._window = Window(settings.window, settings.reduce)
        self._sampled_at: float | None = None
        self._asked_at = 0.0

    def configure(self, settings: SensorSettings) -> None:
        if not settings.enabled:
            self.close()
            self._rates = Rates(self.spec)
            self.latest = self._sampled_at = None
        self.settings = settings
        self._window = Window(settings.window, settings.reduce)

    def due(self, tick_seconds: float) -> float:
        if not self.settings.enabled:
            return math.inf
        if self._sampled_at is None:
            return 0.0
        if not self._present:
            return clock.next_tick(self._sampled_at, ABSENT_SECONDS)
        paced = {"fast": tick_seconds, "steady": max(tick_seconds, 1.0), "slow": 10 * tick_seconds}
        return clock.next_tick(self._sampled_at, self.settings.interval or paced[self.spec.pace])

    def peek(self, now: float) -> Samples | None:
        """The totals, with no effect on what is recorded. A costly sensor gives its last sample."""
        if self.spec.pace != "fast" or self.spec.may_block:
            return self.latest
        try:
            rows, totals = self._read(self._sensor or self._open())
        except Exception:
            return None
        return Samples(self.spec.name, now, rows, totals, totals)

    def sample(self, now: float) -> Samples | None:
        """None if there is no data, or none yet. If the sensor failed, `failure` says how."""
        self._sampled_at = now
        try:
            sensor = self._sensor = self._sensor or self._open()
            self._present = self._present or sensor.present()
            if not self._present:
                return None
            if not self.spec.may_block:
                return self._take(now, now, self._read(sensor))
            if self.pending is None:
                self._read_off_the_loop(now, sensor)
            elif now - self._asked_at > HUNG_SECONDS:
                raise TimeoutError(f"a read has not returned for over {HUNG_SECONDS:g} s")
        except Exception as error:
            self._fail(error)
        return None

    def collect(self, now: float) -> Samples | None:
        """What the sensor's own thread has read since the last call."""
        if self.pending is None or not self.pending.done():
            return None
        done, self.pending = self.pending, None
        try:
            return self._take(now, *done.result())
        except Exception as error:
            self._fail(error)
            return None

    def finish(self) -> None:
        try:
            if self._sensor:
                self._sensor.finish()
        except Exception as error:
            self._fail(error)

    def why_absent(self) -> str:
        return self.failure or (self._sensor.why_absent() if self._sensor else "")

    def take_records(self) -> list[AnyRecord]:
        try:
            return list(self._sensor.take_records()) if self._sensor else []
        except Exception as error:
            self._fail(error)
            return []

    def close(self) -> None:
        if self._sensor and self._reader:
            self._reader.submit(self._sensor.close)
            self._reader.close()
        elif self._sensor:
            with contextlib.suppress(Exception):
                self._sensor.close()
        self._sensor = self._reader = self.pending = None
        self._present = False

    def _read(self, sensor: Sensor) -> Table:
        reading = sensor.read()
        rows, values = (list(reading), list(reading.values())) if isinstance(reading, dict) else reading
        return rows, np.asarray(values, float).reshape(len(rows), len(self.spec.metrics))

    def _read_off_the_loop(self, now: float, sensor: Sensor) -> None:
        future = self.pending = futures.Future[tuple[float, Table]]()
        self._asked_at, asked_clock = now, clock.now()

        def read() -> None:
            try:
                table = self._read(sensor)
                future.set_result((now + clock.now() - asked_clock, table))
            except Exception as error:
                future.set_exception(error)

        self._reader = self._reader or SlowReader()
        self._reader.submit(read)

    def _take(self, now: float, read_at: float, table: Table) -> Samples | None:
        """Rates are over the times of the reads. The sample is stamped `now`, to keep a run in order."""
        rows, totals = table
        self.failure = None
        if not rows:
            self.latest = None
            self._rates.pass_over(read_at)
            return None
        self.latest = Samples(self.spec.name, now, rows, self._rates.update(read_at, rows, totals), totals)
        return Samples(self.spec.name, now, rows, self._window.update(rows, self.latest.values), totals)

    def _fail(self, error: Exception) -> None:
        self.failure, self.latest = str(error) or type(error).__name__, None


class Samplers:
    """All the catalogue's sensors of the node, or of one job."""

    def __init__(
        self, source: Node | JobSources, settings: Mapping[str, SensorSettings], zero_at: float | None = None
    ) -> None:
        self.by_name = {
            kind.spec.name: Sampler(kind, source, settings.get(kind.spec.name, SensorSettings()), zero_at)
            for kind in SENSOR_CLASSES
            if kind.spec.of_job == isinstance(source, JobSources)
        }
        self._blocking = [sampler for sampler in self.by_name.values() if sampler.spec.may_block]
        self._tick_seconds = 1.0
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
        """Never waits: what a sensor reads off the loop comes from a later call."""
        taken = [sampler.collect(now) for sampler in self._blocking]
        if now >= self.next_due:
            taken += [self.by_name[name].sample(now) for name, due in self._due.items() if due <= now]
            self._plan()
        return [samples for samples in taken if samples]

    def poll_and_wait(self, now: float, seconds: float = HUNG_SECONDS) -> list[Samples]:
        """For a caller that has no loop."""
        taken = self.poll(now)
        futures.wait([sampler.pending for sampler in self._blocking if sampler.pending], seconds)
        return taken + self.poll(now)

    def finish(self) -> None:
        for sampler in self.by_name.values():
            sampler.finish()

    def take_records(self) -> Iterator[AnyRecord]:
        for sampler in self.by_name.values():
            yield from sampler.take_records()

    def close(self) -> None:
        for sampler in self.by_name.values():
            sampler.close()
