"""The energy that the node's processors and memory draw, and each job's share of it."""

import os
import re
from collections.abc import Iterator
from math import inf, isnan
from pathlib import Path
from typing import NamedTuple

from ...core import clock
from ...core.clock import TICKS_PER_SECOND
from ...core.metric import describe
from ...core.records import Energy
from ...core.scopes import JOB, Scope
from ..base import JobSensor, JobSources, NodeSensor, Reading
from ..node import Node
from .drm import VENDORS
from .sysfs import read_number, read_text

ZONE = Scope("zone", of_job=False, prometheus_label="zone")


class Zone(NamedTuple):
    """One meter. Its file counts microjoules, unless it `is_power`, in microwatts."""

    name: str
    file: Path
    of_cpus: bool
    """Whether it is one of those that add up to the processors and their memory."""
    wraps_at: float = inf
    is_power: bool = False


def rapl_zones(root: Path) -> Iterator[Zone]:
    """`core` and `uncore` lie within a package, and intel-rapl-mmio repeats one."""
    for folder in sorted(root.glob("sys/class/powercap/intel-rapl:*")):
        name = read_text(folder / "name")
        if name == "dram":
            name = f"{read_text(folder.with_name(folder.name.rpartition(':')[0]) / 'name')}/dram"
        if name.startswith("package-") or name == "psys":
            yield Zone(
                name, folder / "energy_uj", name != "psys", read_number(folder / "max_energy_range_uj")
            )


def hwmon_zones(root: Path, *, has_rapl: bool) -> Iterator[Zone]:
    """Named after their devices, since hwmon's numbers change between boots. GPUs have their own sensor."""
    for folder in sorted(root.glob("sys/class/hwmon/hwmon*")):
        if (chip := read_text(folder / "name")) in VENDORS:
            continue
        device = (folder / "device").resolve()
        for file in sorted(folder.glob("energy*_input")):
            meter = file.name.removesuffix("_input")
            label = read_text(folder / f"{meter}_label") or meter
            if not label.startswith("Ecore"):
                of_cpus = not has_rapl and re.fullmatch(r"Esocket\d+", label) is not None
                yield Zone(f"{device.name}/{label}", file, of_cpus)
        if chip == "power_meter":  # ACPI's, which keeps its files with the device
            yield Zone(f"{device.name}/power", device / "power1_average", of_cpus=False, is_power=True)


def _may_read(file: Path) -> bool:
    """access(2) would overlook the agent's capabilities."""
    try:
        file.open("rb").close()
    except OSError:
        return False
    return True


class NodeEnergy(NodeSensor):
    """RAPL's and hwmon's meters. The totals count on where a meter wraps."""

    spec = describe("energy", ZONE, "steady",
        ("energy", "counter", "joules", 300, "Energy of a package, its memory or the platform, as watts"),
        may_block=True,
    )  # fmt: skip

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._zones: list[Zone] = []
        self._denied = False
        self._last: dict[str, tuple[float, float]] = {}
        """The time and the value of each zone's last reading."""
        self._joules: dict[str, float] = {}

    def present(self) -> bool:
        rapl = list(rapl_zones(self.node.root))
        self._zones = [zone for zone in rapl if _may_read(zone.file)]
        self._denied = len(self._zones) < len(rapl)
        others = hwmon_zones(self.node.root, has_rapl=bool(self._zones))
        self._zones += [zone for zone in others if _may_read(zone.file)]
        return bool(self._zones)

    def why_absent(self) -> str:
        if self._denied:
            return "only root may read RAPL's counters; the system agent needs the drop-in counters.conf"
        return ""

    def read(self) -> Reading:
        rows: Reading = {}
        cpu_watts = []
        for zone in self._zones:
            watts = None
            if not isnan(value := read_number(zone.file)):
                watts = self._advance(zone, clock.now(), value)
                rows[f"zone:{zone.name}"] = [self._joules[zone.name]]
            if zone.of_cpus:
                cpu_watts.append(watts)
        if cpu_watts and None not in cpu_watts:
            self.node.cpu_watts.put(sum(cpu_watts))
        return rows

    def _advance(self, zone: Zone, now: float, value: float) -> float | None:
        """Gives the mean power since the last reading."""
        last, self._last[zone.name] = self._last.get(zone.name), (now, value)
        if last is None:
            self._joules[zone.name] = 0.0 if zone.is_power else value / 1e6
            return None
        seconds = now - last[0]
        microjoules = value * seconds if zone.is_power else value - last[1]
        if microjoules < 0:
            microjoules += zone.wraps_at
        if not 0 <= microjoules < inf:  # it was reset, or wraps at an unknown value
            return None
        self._joules[zone.name] += microjoules / 1e6
        return microjoules / 1e6 / seconds


class JobEnergy(JobSensor):
    """In each interval, a job gets the part of the CPUs' energy that it had of their busy time."""

    spec = describe("job_energy", JOB, "steady",
        ("energy_job", "counter", "joules", 300, "The job's share of the packages' and memory's energy"),
    )  # fmt: skip

    def __init__(self, job: JobSources) -> None:
        super().__init__(job)
        self._key = os.urandom(4).hex()
        self._before = self._times()
        self._joules = self._node_joules = 0.0
        self._watts: tuple[float, float] | None = None
        """The job's and the node's, in the last interval."""

    def present(self) -> bool:
        return NodeEnergy(self.job.node).present()

    def _times(self) -> tuple[float, float, float]:
        return clock.now(), self.job.tree.cpu_seconds, self.job.node.stat().total.busy / TICKS_PER_SECOND

    def read(self) -> Reading:
        """The first power comes a second or two late, and then stands for the time before it too."""
        if (watts := self.job.node.cpu_watts.get()) is None:
            if self._watts:
                self._before = self._times()
            return {}
        before, self._before = self._before, self._times()
        seconds, own, busy = (new - old for new, old in zip(self._before, before, strict=True))
        share = own / max(own, busy) if own > 0 else 0.0
        self._watts = share * watts, watts
        self._joules += share * watts * seconds
        self._node_joules += watts * seconds
        return {"job": [self._joules]}

    def take_records(self) -> list[Energy]:
        if self._watts is None:
            return []
        unread_seconds = min(clock.now() - self._before[0], 2.0)
        own, of_node = (watts * unread_seconds for watts in self._watts)
        return [Energy(self._key, round(self._joules + own, 3), round(self._node_joules + of_node, 3))]
