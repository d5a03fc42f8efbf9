"""CPU topology from sysfs (the kernel's Documentation/admin-guide/cputopology.rst)."""

from collections.abc import Hashable
from pathlib import Path

import msgspec

from .cpulist import parse_cpulist, parse_cpumap
from .errors import UserError

# Files that tell the kinds of a hybrid processor apart, best first. The top frequency comes last,
# since it also differs a little between cores of one kind.
_SPEED_FILES = (
    "cpu_capacity",
    "cpufreq/base_frequency",
    "acpi_cppc/nominal_perf",
    "cpufreq/cpuinfo_max_freq",
)
_SAME_KIND_RATIO = 1.15
NOISE = 0.2
"""In CPUs. /proc/stat counts in ticks of 10 ms, so over 100 ms any less load is rounding."""


class Cpu(msgspec.Struct, frozen=True):
    """`core`, `socket` and `l3` are machine-wide, numbered by lowest CPU. `node` is the kernel's number."""

    core: int
    socket: int
    node: int | None
    l3: int | None


class Topology(msgspec.Struct, frozen=True):
    """A node's CPUs, with their cores, caches, sockets and NUMA nodes."""

    cpus: dict[int, Cpu]
    """Online CPUs only."""
    kinds: list[list[int]]
    """From slowest to fastest; one list unless the processor is hybrid."""
    isolated: frozenset[int] = frozenset()
    """CPUs that the scheduler does not balance (isolcpus)."""

    def out_of_reach(self, cpu: int, own_cpu: int, mask: frozenset[int]) -> bool:
        """Whether the scheduler will never move a thread to `cpu` by itself."""
        return cpu != own_cpu and (cpu not in mask or cpu in self.isolated or own_cpu in self.isolated)


def read_topology(root: Path = Path("/")) -> Topology:
    system = root / "sys/devices/system"
    online = sorted(parse_cpulist(_read(system / "cpu/online") or ""))
    if not online:
        raise UserError(f"{system}/cpu/online lists no CPUs; give a folder that holds a copy of /sys")
    folders = {cpu: system / f"cpu/cpu{cpu}" for cpu in online}
    # Raw core and package ids repeat across dies, or are -1; the sets of siblings are reliable.
    cores = _numbered({cpu: _read(f / "topology/thread_siblings") or cpu for cpu, f in folders.items()})
    sockets = _numbered({cpu: _read(f / "topology/core_siblings") or 0 for cpu, f in folders.items()})
    l3s = _numbered({cpu: shared for cpu, f in folders.items() if (shared := _l3(f))})
    nodes = {
        cpu: int(path.parent.name.removeprefix("node"))
        for path in system.glob("node/node*/cpumap")
        for cpu in parse_cpumap(path.read_text())
    }
    return Topology(
        cpus={cpu: Cpu(cores[cpu], sockets[cpu], nodes.get(cpu), l3s.get(cpu)) for cpu in online},
        kinds=_kinds(folders),
        isolated=parse_cpulist(_read(system / "cpu/isolated") or ""),
    )


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip("\0\n")
    except OSError:
        return None


def _numbered(groups: dict[int, Hashable]) -> dict[int, int]:
    numbers: dict[Hashable, int] = {}
    return {cpu: numbers.setdefault(group, len(numbers)) for cpu, group in groups.items()}


def _l3(folder: Path) -> str | None:
    for cache in folder.glob("cache/index*"):
        if _read(cache / "level") == "3":
            return _read(cache / "shared_cpu_map")
    return None


def _kinds(folders: dict[int, Path]) -> list[list[int]]:
    for name in _SPEED_FILES:
        speeds: dict[int, int] = {}
        for cpu, folder in folders.items():
            if not (text := _read(folder / name) or "").isdigit():
                break
            speeds[cpu] = int(text)
        else:
            kinds: list[list[int]] = []
            for cpu in sorted(speeds, key=speeds.__getitem__):
                if not kinds or speeds[cpu] > speeds[kinds[-1][0]] * _SAME_KIND_RATIO:
                    kinds.append([])
                kinds[-1].append(cpu)
            if len(kinds) > 1:
                return [sorted(kind) for kind in kinds]
    return [list(folders)]
