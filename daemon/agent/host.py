"""What all of an agent's jobs share."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core.settings import SensorSettings
from ...core.topology import Topology, read_topology
from ...sensors.node import Node
from ...sensors.sampler import Samplers


@dataclass
class Host:
    """What all the jobs of one agent share."""

    name: str
    node: Node
    samplers: Samplers
    topology: Topology
    runtime: Path
    shared_runtime: Path
    interval_seconds: float | None
    sensor_settings: Mapping[str, SensorSettings]
    max_threads: int

    def follow_topology(self) -> None:
        """Reads the topology again if CPUs have come or gone."""
        if os.cpu_count() != len(self.topology.cpus):
            self.topology = read_topology()
