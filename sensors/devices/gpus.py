"""The sensor of the node's GPUs."""

import ctypes
from functools import cache
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING

from ...core import clock
from ...core.cpulist import parse_cpulist
from ...core.metric import GIB, describe
from ...core.scopes import Scope
from ..base import NodeSensor, Reading
from ..node import Node
from .drm import Card, find_cards, read_cards
from .state import Gpu
from .sysfs import read_number, read_text

if TYPE_CHECKING:
    from .nvml import Nvml

GPU = Scope("gpu", of_job=False, prometheus_label="gpu", for_rules="max")


def has_nvml() -> bool:
    """Asked of the loader, since NVML's binding takes long to import."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


@cache
def _local_cpus(root: Path, bus: str) -> frozenset[int]:
    device = root / "sys/bus/pci/devices" / bus
    has_node = read_number(device / "numa_node") >= 0
    return parse_cpulist(read_text(device / "local_cpulist")) if has_node else frozenset()


class Gpus(NodeSensor):
    """Each GPU and MIG instance, whoever uses it."""

    spec = describe("gpus", GPU, "steady",
        ("gpu_busy", "gauge", "ratio", 1, "Share of the time in which any kernel ran on the GPU"),
        ("gpu_memory_used", "gauge", "bytes", 64 * GIB, "Its memory in use"),
        ("gpu_memory_size", "gauge", "bytes", 64 * GIB, "All its memory"),
        ("gpu_energy", "counter", "joules", 500, "Energy that it drew, whose rate is its power in watts"),
        ("gpu_clock", "gauge", "hertz", 2e9, "The clock of its cores"),
        ("gpu_throttled", "gauge", "", 1, "1 while power, heat or a fault holds its clock down"),
        may_block=True,
    )  # fmt: skip

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._cards: list[Card] = []
        self._has_nvml = False
        self._nvml: Nvml | None = None
        self._joules: dict[str, float] = {}
        self._read_at = clock.now()

    def present(self) -> bool:
        self._cards, self._has_nvml = find_cards(self.node.root), has_nvml()
        return self._has_nvml or bool(self._cards)

    def read(self) -> Reading:
        if self._has_nvml and self._nvml is None:
            from .nvml import Nvml

            self._nvml = Nvml()
        gpus = [*(self._nvml.read() if self._nvml else ()), *read_cards(self.node.root, self._cards)]
        now = clock.now()
        rows: Reading = {}
        for gpu in sorted(gpus, key=lambda gpu: gpu.parent is not None):
            self._complete(gpu, now - self._read_at)
            row = (
                gpu.busy,
                gpu.memory_bytes,
                gpu.memory_size_bytes,
                gpu.joules,
                gpu.clock_hertz,
                gpu.throttled,
            )
            if not all(map(isnan, row)):
                rows[f"gpu:{gpu.id}"] = row
        self._read_at = now
        self.node.gpus.put(gpus)
        return rows

    def _complete(self, gpu: Gpu, seconds: float) -> None:
        """Some GPUs report only power, and some only energy. Energy gives the truer mean power."""
        before = self._joules.get(gpu.id)
        if isnan(gpu.joules):
            gpu.joules = (before or 0.0) + gpu.watts * seconds
        elif before is not None and gpu.joules >= before and seconds > 0:
            gpu.watts = (gpu.joules - before) / seconds
        if not isnan(gpu.joules):
            self._joules[gpu.id] = gpu.joules
        gpu.local_cpus = _local_cpus(self.node.root, gpu.bus)

    def why_absent(self) -> str:
        if self._nvml and self._nvml.problem:
            return f"NVML says '{self._nvml.problem}'; the system agent needs the drop-in gpus.conf"
        return "no GPU reports anything for the whole card" if self._cards else ""

    def close(self) -> None:
        if self._nvml:
            self._nvml.close()
