"""What is known of a device at one time. The node's sensors leave it for the jobs' sensors to share out."""

from dataclasses import dataclass, field
from math import nan
from typing import Generic, NamedTuple, TypeVar

from ...core import clock

T = TypeVar("T")
# After this long, the sensor that left a value has hung or been switched off.
STALE_SECONDS = 15.0


class ProcessUse(NamedTuple):
    """One process's use of one GPU."""

    memory_bytes: float = nan
    busy: float = nan


@dataclass
class Gpu:
    """A GPU, or a MIG instance of one. NaN is what it does not report."""

    id: str
    """Its UUID, or else its PCI address."""
    name: str
    bus: str = ""
    device_file: str = ""
    busy: float = nan
    """The share of the time in which any kernel ran, however little of the GPU that filled."""
    memory_bytes: float = nan
    memory_size_bytes: float = nan
    watts: float = nan
    joules: float = nan
    clock_hertz: float = nan
    throttled: float = nan
    processes: dict[int, ProcessUse] | None = None
    """By PID. None if they cannot be listed."""
    parent: "Gpu | None" = None
    """For a MIG instance."""
    local_cpus: frozenset[int] = field(default_factory=frozenset)
    """Those of its NUMA node. Empty if it has none."""


class Latest(Generic[T]):
    """A value that one thread leaves and others take."""

    def __init__(self) -> None:
        self._entry: tuple[float, T] | None = None

    def put(self, value: T) -> None:
        self._entry = clock.now(), value

    def get(self) -> T | None:
        entry = self._entry
        return entry[1] if entry and clock.now() - entry[0] < STALE_SECONDS else None
