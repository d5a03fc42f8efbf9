"""The node's sensors. Each returns its rows, with columns in the catalogue's order."""

import os
from math import nan
from pathlib import Path

from ..core.clock import TICKS_PER_SECOND
from ..core.text import decode
from . import procfs
from .files import KernelFiles
from .sampler import Reading, Sensor

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Node:
    def __init__(self, root: Path = Path("/")) -> None:
        self._files = KernelFiles(root)
        self._stat: procfs.Stat | None = None
        self._is_whole_disk: dict[bytes, bool] = {}

    def new_tick(self) -> None:
        self._stat = None

    def close(self) -> None:
        self._files.close()

    def _read(self, name: str) -> bytes:
        if (data := self._files.read(name)) is None:
            raise FileNotFoundError(f"/{name} cannot be read")
        return data

    def stat(self) -> procfs.Stat:
        """/proc/stat, read once a tick however many ask."""
        if self._stat is None:
            self._stat = procfs.parse_stat(self._read("proc/stat"))
        return self._stat

    def newest_pid(self) -> int | None:
        data = self._files.read("proc/loadavg")
        return procfs.parse_loadavg(data)[1] if data else None

    def cpus(self) -> Reading:
        return {
            f"cpu:{cpu}": [
                ticks / TICKS_PER_SECOND
                for ticks in (t.user + t.nice, t.system, t.irq + t.softirq, t.steal, t.iowait, t.idle)
            ]
            for cpu, t in self.stat().cpus.items()
        }

    def kernel(self) -> Reading:
        total, _, counters = self.stat()
        keys = (b"ctxt", b"intr", b"softirq", b"processes", b"procs_running", b"procs_blocked")
        seconds = [total.busy / TICKS_PER_SECOND, (total.idle + total.iowait) / TICKS_PER_SECOND]
        return {"node": seconds + [counters.get(key, nan) for key in keys]}

    def load(self) -> Reading:
        return {"node": procfs.parse_loadavg(self._read("proc/loadavg"))[0]}

    def memory(self) -> Reading:
        get = procfs.parse_meminfo(self._read("proc/meminfo")).get
        sizes = [get(key, nan) for key in (b"MemTotal", b"MemAvailable", b"MemFree", b"AnonPages", b"Shmem")]
        cache, swap = get(b"Cached", nan) - get(b"Shmem", 0), get(b"SwapTotal", nan) - get(b"SwapFree", nan)
        return {"node": [*sizes, cache, get(b"Dirty", nan), swap]}

    def paging(self) -> Reading:
        counts = procfs.parse_vmstat(self._read("proc/vmstat"))
        # pgpgin and pgpgout are in KiB, despite their names; the swap counters are in pages.
        units = {
            b"pgfault": 1, b"pgmajfault": 1, b"pgpgin": 1024, b"pgpgout": 1024,
            b"pswpin": PAGE_BYTES, b"pswpout": PAGE_BYTES, b"oom_kill": 1,
        }  # fmt: skip
        return {"node": [counts.get(key, nan) * unit for key, unit in units.items()]}

    def pressure(self) -> Reading:
        row = []
        for resource, kinds in (
            ("cpu", [b"some"]),
            ("memory", [b"some", b"full"]),
            ("io", [b"some", b"full"]),
        ):
            lines = procfs.parse_pressure(self._files.read(f"proc/pressure/{resource}") or b"")
            row += [lines[kind][b"total"] / 1e6 if kind in lines else nan for kind in kinds]
        return {"node": row}

    def disks(self) -> Reading:
        """Whole disks that have been used. Partitions would count the same I/O again."""
        disks = procfs.parse_diskstats(self._read("proc/diskstats"))
        for name in disks.keys() - self._is_whole_disk.keys():
            partition = (
                self._files.root / "sys/class/block" / os.fsdecode(name).replace("/", "!") / "partition"
            )
            self._is_whole_disk[name] = not partition.exists()
        return {
            f"disk:{decode(name)}": [*disk[:4], disk.io_ms / 1000]
            for name, disk in disks.items()
            if self._is_whole_disk[name] and disk.reads + disk.writes
        }

    def network(self) -> Reading:
        interfaces = procfs.parse_net_dev(self._read("proc/net/dev"))
        return {f"interface:{decode(name)}": row for name, row in interfaces.items()}

    def numa(self) -> Reading:
        rows: Reading = {}
        for folder in sorted(self._files.root.glob("sys/devices/system/node/node[0-9]*")):
            name = f"sys/devices/system/node/{folder.name}"
            free = procfs.parse_meminfo(self._files.read(f"{name}/meminfo") or b"").get(b"MemFree", nan)
            counts = procfs.parse_vmstat(self._files.read(f"{name}/numastat") or b"")
            pages = [counts.get(key, nan) for key in (b"local_node", b"other_node", b"numa_miss")]
            rows[f"numa:{folder.name.removeprefix('node')}"] = [free, *pages]
        return rows

    def frequency(self) -> Reading:
        rows: Reading = {}
        for cpu in self.stat().cpus:
            khz = self._files.read(f"sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq") or b""
            if khz.strip().isdigit():
                rows[f"cpu:{cpu}"] = [int(khz) * 1000]
        return rows

    def sensors(self) -> list[Sensor]:
        """Each is named as in the catalogue."""
        return [
            self.cpus, self.kernel, self.load, self.memory, self.paging,
            self.pressure, self.disks, self.network, self.numa, self.frequency,
        ]  # fmt: skip
