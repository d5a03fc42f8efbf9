"""Parsers, each named after the kernel file that it reads. See proc(5)."""

import re
from typing import NamedTuple

# diskstats counts in these, whatever the device's own sector size (Documentation/block/stat.rst).
SECTOR_BYTES = 512

_KEYED = re.compile(rb"^(?:Node \d+ )?([^\s:]+):?[ \t]+(-?\d+)( kB)?$", re.MULTILINE)


class CpuTicks(NamedTuple):
    """`user` already holds `guest`, and `nice` holds `guest_nice`."""

    user: int
    nice: int
    system: int
    idle: int
    iowait: int = 0
    irq: int = 0
    softirq: int = 0
    steal: int = 0
    guest: int = 0
    guest_nice: int = 0

    @property
    def busy(self) -> int:
        return self.user + self.nice + self.system + self.irq + self.softirq


class Stat(NamedTuple):
    """/proc/stat."""

    total: CpuTicks
    cpus: dict[int, CpuTicks]
    counters: dict[bytes, int]
    """The first number of each other line: ctxt, intr, btime and so on."""


class Disk(NamedTuple):
    """One line of /proc/diskstats."""

    reads: int
    writes: int
    read_bytes: int
    write_bytes: int
    io_ms: int


class Interface(NamedTuple):
    """One line of /proc/net/dev."""

    rx_bytes: int
    tx_bytes: int
    rx_packets: int
    tx_packets: int
    faults: int


def parse_stat(data: bytes) -> Stat:
    ticks: dict[bytes, CpuTicks] = {}
    counters: dict[bytes, int] = {}
    for line in data.splitlines():
        if line.startswith(b"cpu"):
            name, *fields = line.split()
            ticks[name[3:]] = CpuTicks(*map(int, fields[:10]))
        elif len(fields := line.split(None, 2)) > 1:
            counters[fields[0]] = int(fields[1])
    return Stat(ticks.pop(b""), {int(cpu): row for cpu, row in ticks.items()}, counters)


def parse_meminfo(data: bytes) -> dict[bytes, int]:
    """In bytes. A NUMA node's meminfo has the same lines behind a prefix."""
    return {key: int(value) * (1024 if unit else 1) for key, value, unit in _KEYED.findall(data)}


def parse_vmstat(data: bytes) -> dict[bytes, int]:
    """Also numastat, and a cgroup's cpu.stat and memory.stat."""
    fields = data.split()
    return dict(zip(fields[::2], map(int, fields[1::2]), strict=True))


def parse_loadavg(data: bytes) -> tuple[list[float], int]:
    """The three averages, and the newest PID."""
    fields = data.split()
    return [float(field) for field in fields[:3]], int(fields[4])


def parse_pressure(data: bytes) -> dict[bytes, dict[bytes, float]]:
    """'some' and 'full', where present. `total` is in microseconds."""
    return {
        kind: {key: float(value) for key, value in (field.split(b"=") for field in fields)}
        for kind, *fields in map(bytes.split, data.strip().splitlines())
    }


def parse_diskstats(data: bytes) -> dict[bytes, Disk]:
    return {
        f[2]: Disk(int(f[3]), int(f[7]), int(f[5]) * SECTOR_BYTES, int(f[9]) * SECTOR_BYTES, int(f[12]))
        for f in map(bytes.split, data.splitlines())
        if len(f) >= 14
    }


def parse_net_dev(data: bytes) -> dict[bytes, Interface]:
    interfaces = {}
    for line in data.splitlines()[2:]:
        name, _, numbers = line.rpartition(b":")
        f = [int(number) for number in numbers.split()]
        interfaces[name.strip()] = Interface(f[0], f[8], f[1], f[9], f[2] + f[3] + f[10] + f[11])
    return interfaces


def parse_pid_schedstat(data: bytes) -> tuple[int, int, int]:
    """Nanoseconds on a CPU, nanoseconds on a run queue, and time slices."""
    run_ns, wait_ns, slices = data.split()
    return int(run_ns), int(wait_ns), int(slices)


def parse_pid_io(data: bytes) -> list[int]:
    """rchar, wchar, syscr, syscw, read_bytes and write_bytes."""
    return [int(field) for field in data.split()[1:12:2]]


def parse_pid_status(data: bytes, keys: tuple[bytes, ...]) -> list[float]:
    """The numbers after the given keys, as written (sizes are in KiB); NaN where a key is absent."""
    values = []
    for key in keys:
        # The kernel escapes newlines in the name, so a name cannot pass for a key.
        start = data.rfind(b"\n" + key + b":")
        values.append(float(data[start : start + 64].split(None, 2)[1] if start >= 0 else "nan"))
    return values
