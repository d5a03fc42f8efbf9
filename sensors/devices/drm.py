"""AMD's and Intel's GPUs, from sysfs, KFD and fdinfo (the kernel's Documentation/gpu/drm-usage-stats.rst)."""

import re
from math import isnan, nan
from pathlib import Path
from typing import NamedTuple

from ..files import read_once
from ..procfs import parse_vmstat
from .state import Gpu, ProcessUse
from .sysfs import read_number, read_text

VENDORS = {"amdgpu": "AMD", "i915": "Intel", "xe": "Intel"}
_SIZE_UNITS = {b"": 1, b"KiB": 2**10, b"MiB": 2**20}


class Card(NamedTuple):
    """A GPU in /sys/class/drm."""

    device: Path
    driver: str
    bus: str
    name: str


def find_cards(root: Path) -> list[Card]:
    cards = []
    for folder in sorted(root.glob("sys/class/drm/card*")):
        if re.fullmatch(r"card\d+", folder.name):  # not a connector, such as card1-DP-1
            uevent = (read_once(f"{folder}/device/uevent") or b"").decode(errors="replace")
            facts: dict[str, str] = dict(re.findall(r"(?m)^(\w+)=(.*)", uevent))
            if (driver := facts.get("DRIVER", "")) in VENDORS and "PCI_SLOT_NAME" in facts:
                name = f"{VENDORS[driver]} {facts.get('PCI_ID', 'GPU')}"
                cards.append(Card(folder / "device", driver, facts["PCI_SLOT_NAME"], name))
    return cards


def read_cards(root: Path, cards: list[Card]) -> list[Gpu]:
    processes = _kfd_processes(root) if any(card.driver == "amdgpu" for card in cards) else None
    gpus = []
    for card in cards:
        gpu = Gpu(card.bus, card.name, card.bus)
        if card.driver == "amdgpu" and processes is not None:
            gpu.processes = processes.get(card.bus.rpartition(".")[0], {})
        # Reading a card that is powered down may wake it.
        if read_text(card.device / "power/runtime_status") != "suspended":
            _read_card(card.device, gpu)
        gpus.append(gpu)
    return gpus


def _read_card(device: Path, gpu: Gpu) -> None:
    gpu.busy = read_number(device / "gpu_busy_percent") / 100
    gpu.memory_bytes = read_number(device / "mem_info_vram_used")
    gpu.memory_size_bytes = read_number(device / "mem_info_vram_total")
    for hwmon in device.glob("hwmon/hwmon*"):
        microwatts = read_number(hwmon / "power1_average")
        gpu.watts = (read_number(hwmon / "power1_input") if isnan(microwatts) else microwatts) / 1e6
        gpu.joules = read_number(hwmon / "energy1_input") / 1e6
        gpu.clock_hertz = read_number(hwmon / "freq1_input")


def _kfd_processes(root: Path) -> dict[str, dict[int, ProcessUse]] | None:
    """By PCI address without its function. ROCm's work goes through KFD, and does not show in fdinfo."""
    kfd = root / "sys/class/kfd/kfd"
    if not (kfd / "proc").is_dir():
        return None
    slots = {}
    for node in kfd.glob("topology/nodes/*"):
        # Nodes that are CPUs have the id 0.
        if (gpu_id := read_text(node / "gpu_id")) not in ("", "0"):
            facts = parse_vmstat(read_once(f"{node}/properties") or b"")
            bus, rest = divmod(facts.get(b"location_id", 0), 256)
            slots[gpu_id] = f"{facts.get(b'domain', 0):04x}:{bus:02x}:{rest >> 3:02x}"
    found: dict[str, dict[int, ProcessUse]] = {}
    for process in kfd.glob("proc/[0-9]*"):
        for gpu_id, slot in slots.items():
            # Each process has this file for every GPU, whether it uses that one or not.
            if (size := read_number(process / f"vram_{gpu_id}")) > 0:
                known = found.setdefault(slot, {}).get(int(process.name), ProcessUse(0))
                found[slot][int(process.name)] = ProcessUse(known.memory_bytes + size)
    return found


class EngineTime(NamedTuple):
    """How long one class of engines has worked for a client."""

    work: int
    """In nanoseconds under i915, and in cycles under xe."""
    elapsed_cycles: int | None
    capacity: int


class DrmClient(NamedTuple):
    """One open of a GPU. Descriptors that come from it by dup or fork repeat it."""

    driver: str
    bus: str
    id: int
    resident_bytes: float
    """In the card's own memory. NaN if it has none."""
    engines: dict[bytes, EngineTime]


def parse_drm_fdinfo(data: bytes) -> DrmClient | None:
    fields = {key: (value, unit) for key, value, unit in re.findall(rb"(?m)^drm-(\S+):\s+(\S+) ?(\S*)", data)}
    if not fields.keys() >= {b"driver", b"pdev", b"client-id"}:
        return None
    numbers = {key: int(value) for key, (value, _) in fields.items() if value.isdigit()}
    engines, sizes = {}, []
    for key, number in numbers.items():
        kind, _, name = key.partition(b"-")
        if kind in (b"engine", b"cycles") and not name.startswith(b"capacity-"):
            capacity = numbers.get(b"engine-capacity-" + name) or 1
            engines[name] = EngineTime(number, numbers.get(b"total-cycles-" + name), capacity)
        elif kind == b"resident" and name.startswith((b"vram", b"local")):
            sizes.append(number * _SIZE_UNITS[fields[key][1]])
    driver, bus = fields[b"driver"][0].decode(), fields[b"pdev"][0].decode()
    return DrmClient(driver, bus, numbers[b"client-id"], sum(sizes) if sizes else nan, engines)


class DrmClients:
    """Turns the counters of one job's clients into its use of each of Intel's GPUs."""

    def __init__(self) -> None:
        self._before: dict[tuple[str, int], dict[bytes, EngineTime]] = {}

    def read(self, fdinfo_paths: list[str], seconds: float) -> dict[str, ProcessUse]:
        """By PCI address, over the `seconds` since the last call. A GPU is as busy as its busiest engine."""
        parsed = (parse_drm_fdinfo(read_once(path) or b"") for path in fdinfo_paths)
        clients = {(c.bus, c.id): c for c in parsed if c and VENDORS.get(c.driver) == "Intel"}
        before, self._before = self._before, {}
        shares: dict[str, dict[bytes, float]] = {}
        memory: dict[str, float] = {}
        for key, client in clients.items():
            memory[client.bus] = memory.get(client.bus, 0) + client.resident_bytes
            by_engine = shares.setdefault(client.bus, {})
            self._before[key] = dict(client.engines)
            for name, old in before.get(key, {}).items():
                new = client.engines.get(name, old)
                work = max(new.work, old.work)  # a counter may step back for a while
                self._before[key][name] = new._replace(work=work)
                elapsed = (
                    new.elapsed_cycles - (old.elapsed_cycles or 0) if new.elapsed_cycles else 1e9 * seconds
                )
                if elapsed > 0:
                    by_engine[name] = by_engine.get(name, 0) + (work - old.work) / elapsed / new.capacity
        return {
            bus: ProcessUse(memory[bus], min(max(by_engine.values()), 1) if by_engine else nan)
            for bus, by_engine in shares.items()
        }
