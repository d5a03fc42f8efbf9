"""What a sensor is: a subclass of NodeSensor or JobSensor, in a file that sensors/catalogue.py lists."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ..core.metric import SensorSpec
from ..core.records import AnyRecord, Job
from ..core.samples import Floats

if TYPE_CHECKING:
    from .cgroup import Cgroup
    from .exits import Exits
    from .node import Node
    from .probes import Probes
    from .tasks import Tasks
    from .tree import ProcessTree

Reading = dict[str, Sequence[float]]
"""Rows by name, with the metrics in the spec's order, and counters as totals. NaN is missing."""
Table = tuple[list[str], Floats]
"""The same for many rows: their names, and an array."""


class JobSources(NamedTuple):
    """What the sensors of one job read from. The agent brings these up to date before each sample."""

    tree: ProcessTree
    tasks: Tasks
    cgroup: Cgroup
    probes: Probes
    node: Node
    exits: Exits
    record: Job
    from_start: bool
    """Whether the job's counters were zero when it began to be watched."""
    uses_gpu: Callable[[], bool]


class Sensor(ABC):
    """Reads the metrics of its `spec`. An exception, wherever it is raised, costs only this sensor."""

    spec: ClassVar[SensorSpec]

    def present(self) -> bool:
        """Whether there is anything to read. It must not block. While False, it is asked once a minute."""
        return True

    def why_absent(self) -> str:
        """For `doctor`: why there is no data from a device that is there, and what would give some."""
        return ""

    @abstractmethod
    def read(self) -> Reading | Table:
        """Empty is "no data", which is not a failure."""

    def take_records(self) -> Iterable[AnyRecord]:
        """What a job's sensor has to add to the run besides samples. It must not block."""
        return ()

    def finish(self) -> None:  # noqa: B027
        """Called when the job has ended, before its last records are taken."""

    def close(self) -> None:  # noqa: B027
        """Called when the job ends, or the sensor is switched off."""


class NodeSensor(Sensor):
    """A sensor of which an agent has one."""

    def __init__(self, node: Node) -> None:
        self.node = node


class JobSensor(Sensor):
    """A sensor of which each job has one."""

    def __init__(self, job: JobSources) -> None:
        self.job = job
