"""The energy that a node's processors, memory and GPUs draw while one command runs."""

from math import isnan
from pathlib import Path

from ..core import clock
from ..core.errors import UserError
from ..sensors.devices.energy import NodeEnergy
from ..sensors.devices.gpus import Gpus
from ..sensors.node import Node

# Some GPUs report only their power, and RAPL's counters wrap within minutes.
READ_SECONDS = 1.0


class EnergyMeter:
    """Adds up whole meters, so it counts other programs' energy too, and that of idle parts."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._node = Node(root)
        meters = NodeEnergy(self._node), Gpus(self._node)
        self._sensors = [sensor for sensor in meters if sensor.present()]
        self._read_at = clock.now()
        self.joules = 0.0
        self.start()
        self.read()
        if self._watts() is None:
            reason = "; ".join(filter(None, (sensor.why_absent() for sensor in meters)))
            raise UserError(f"energy cannot be measured here: {reason or 'no CPU or GPU has a meter'}")

    def start(self) -> None:
        self.read()
        self.joules = 0.0

    def read(self) -> None:
        for sensor in self._sensors:
            sensor.read()
        before, self._read_at = self._read_at, clock.now()
        self.joules += (self._watts() or 0.0) * (self._read_at - before)

    def _watts(self) -> float | None:
        """The mean since the last reading."""
        cards = (gpu.watts for gpu in self._node.gpus.get() or () if gpu.parent is None)
        known = [w for w in (self._node.cpu_watts.get(), *cards) if w is not None and not isnan(w)]
        return sum(known) if known else None
