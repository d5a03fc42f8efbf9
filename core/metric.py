"""A metric's name, unit, kind and scale, and the description of the sensor that reads it.

A counter is sampled as its rate per second, so a counter of seconds reads as a number of CPUs or a
share of the time. `scale` is a large but ordinary value of the sample.
"""

from typing import Literal

import msgspec

from .scopes import Scope

Kind = Literal["counter", "gauge"]
Pace = Literal["fast", "steady", "slow"]
"""Fast sensors run every tick; steady ones at most once a second; slow ones every tenth tick."""

GIB = float(2**30)


class Metric(msgspec.Struct, frozen=True):
    """One column of a sensor's rows."""

    name: str
    kind: Kind
    unit: str
    scale: float
    help: str
    scope: str
    sensor: str


class SensorSpec(msgspec.Struct, frozen=True):
    """What a sensor reads, and how often."""

    name: str
    row_scope: Scope
    pace: Pace
    metrics: tuple[Metric, ...]
    may_block: bool = False
    """If a read can sleep or hang, it is made by a thread of the sensor's own."""

    @property
    def scope(self) -> str:
        return self.row_scope.name

    @property
    def of_job(self) -> bool:
        return self.row_scope.of_job


def describe(
    name: str, scope: Scope, pace: Pace, *metrics: tuple[str, Kind, str, float, str], may_block: bool = False
) -> SensorSpec:
    """Each metric is its name, kind, unit, scale and meaning."""
    return SensorSpec(name, scope, pace, tuple(Metric(*row, scope.name, name) for row in metrics), may_block)
