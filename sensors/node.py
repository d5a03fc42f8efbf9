"""The sensors of the node's CPUs, memory, disks and network."""

import os
from math import nan
from pathlib import Path

from ..core.clock import TICKS_PER_SECOND
from ..core.metric import GIB, describe
from ..core.scopes import CPU, NODE, Scope
from ..core.text import decode
from . import procfs
from .base import NodeSensor, Reading
from .devices.state import Gpu, Latest
from .files import KernelFiles, read_once

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Node:
    """What the node's sensors share with each other and the jobs'. `files` is not for use off the loop."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root
        self.files = KernelFiles(root)
        self.gpus = Latest[list[Gpu]]()
        self.cpu_watts = Latest[float]()
        self._stat: procfs.Stat | None = None

    def new_tick(self) -> None:
        self._stat = None

    def close(self) -> None:
        self.files.close()

    def read(self, name: str) -> bytes:
        if (data := self.files.read(name)) is None:
            raise FileNotFoundError(f"/{name} cannot be read")
        return data

    def stat(self) -> procfs.Stat:
        """/proc/stat, read once a tick however many ask."""
        if self._stat is None:
            self._stat = procfs.parse_stat(self.read("proc/stat"))
        return self._stat

    def newest_pid(self) -> int | None:
        """In this PID namespace. /proc/loadavg has one too, but under lxcfs that is the host's."""
        data = self.files.read("proc/sys/kernel/ns_last_pid")
        return int(data) if data else None


class Cpus(NodeSensor):
    """Each CPU's times, from /proc/stat."""

    spec = describe("cpus", CPU, "fast",
        ("cpu_user", "counter", "seconds", 1, "Time in user code, with niced tasks and guests"),
        ("cpu_system", "counter", "seconds", 1, "Time in the kernel"),
        ("cpu_interrupt", "counter", "seconds", 1, "Time in hard and soft interrupts"),
        ("cpu_steal", "counter", "seconds", 1, "Time taken by the hypervisor"),
        ("cpu_iowait", "counter", "seconds", 1, "Idle time with I/O outstanding"),
        ("cpu_idle", "counter", "seconds", 1, "Other idle time"),
    )  # fmt: skip

    def read(self) -> Reading:
        return {
            f"cpu:{cpu}": [
                ticks / TICKS_PER_SECOND
                for ticks in (t.user + t.nice, t.system, t.irq + t.softirq, t.steal, t.iowait, t.idle)
            ]
            for cpu, t in self.node.stat().cpus.items()
        }


class Kernel(NodeSensor):
    """The node's totals, from /proc/stat."""

    spec = describe("kernel", NODE, "fast",
        ("node_cpu_busy", "counter", "seconds", 64, "Time that the node's CPUs worked"),
        ("node_cpu_idle", "counter", "seconds", 64, "Time that the node's CPUs were idle"),
        ("node_context_switches", "counter", "", 1e5, "Context switches"),
        ("node_interrupts", "counter", "", 1e5, "Hardware interrupts"),
        ("node_soft_interrupts", "counter", "", 1e5, "Soft interrupts"),
        ("node_forks", "counter", "", 1e3, "Processes and threads started"),
        ("node_running", "gauge", "", 64, "Runnable threads"),
        ("node_blocked", "gauge", "", 64, "Threads waiting for I/O"),
    )  # fmt: skip

    def read(self) -> Reading:
        total, _, counters = self.node.stat()
        keys = (b"ctxt", b"intr", b"softirq", b"processes", b"procs_running", b"procs_blocked")
        seconds = [total.busy / TICKS_PER_SECOND, (total.idle + total.iowait) / TICKS_PER_SECOND]
        return {"node": seconds + [counters.get(key, nan) for key in keys]}


class Load(NodeSensor):
    """/proc/loadavg."""

    spec = describe("load", NODE, "steady",
        ("node_load1", "gauge", "", 64, "Load average over 1 minute"),
        ("node_load5", "gauge", "", 64, "Load average over 5 minutes"),
        ("node_load15", "gauge", "", 64, "Load average over 15 minutes"),
    )  # fmt: skip

    def read(self) -> Reading:
        return {"node": procfs.parse_loadavg(self.node.read("proc/loadavg"))[0]}


class NodeMemorySensor(NodeSensor):
    """/proc/meminfo."""

    spec = describe("memory", NODE, "steady",
        ("node_memory_size", "gauge", "bytes", 256 * GIB, "Usable memory"),
        ("node_memory_available", "gauge", "bytes", 256 * GIB, "Memory that can be had without swapping"),
        ("node_memory_free", "gauge", "bytes", 256 * GIB, "Unused memory"),
        ("node_memory_anonymous", "gauge", "bytes", 256 * GIB, "Anonymous memory"),
        ("node_memory_shared", "gauge", "bytes", 16 * GIB, "Shared memory and tmpfs"),
        ("node_memory_cache", "gauge", "bytes", 256 * GIB, "File cache, without shared memory"),
        ("node_memory_dirty", "gauge", "bytes", GIB, "Cache waiting to be written"),
        ("node_swap_used", "gauge", "bytes", 16 * GIB, "Swap in use"),
    )  # fmt: skip

    def read(self) -> Reading:
        get = procfs.parse_meminfo(self.node.read("proc/meminfo")).get
        sizes = [get(key, nan) for key in (b"MemTotal", b"MemAvailable", b"MemFree", b"AnonPages", b"Shmem")]
        cache, swap = get(b"Cached", nan) - get(b"Shmem", 0), get(b"SwapTotal", nan) - get(b"SwapFree", nan)
        return {"node": [*sizes, cache, get(b"Dirty", nan), swap]}


class Paging(NodeSensor):
    """/proc/vmstat."""

    spec = describe("paging", NODE, "steady",
        ("node_faults", "counter", "", 1e6, "Page faults"),
        ("node_major_faults", "counter", "", 1e3, "Page faults that read from disk"),
        ("node_paged_in", "counter", "bytes", GIB, "Data paged in from disk"),
        ("node_paged_out", "counter", "bytes", GIB, "Data paged out to disk"),
        ("node_swapped_in", "counter", "bytes", GIB, "Data read from swap"),
        ("node_swapped_out", "counter", "bytes", GIB, "Data written to swap"),
        ("node_oom_kills", "counter", "", 1, "Processes killed for lack of memory"),
    )  # fmt: skip

    def read(self) -> Reading:
        counts = procfs.parse_vmstat(self.node.read("proc/vmstat"))
        # pgpgin and pgpgout are in KiB, despite their names; the swap counters are in pages.
        units = {
            b"pgfault": 1, b"pgmajfault": 1, b"pgpgin": 1024, b"pgpgout": 1024,
            b"pswpin": PAGE_BYTES, b"pswpout": PAGE_BYTES, b"oom_kill": 1,
        }  # fmt: skip
        return {"node": [counts.get(key, nan) * unit for key, unit in units.items()]}


class Pressure(NodeSensor):
    """Pressure stall information, from /proc/pressure."""

    spec = describe("pressure", NODE, "steady",
        ("node_cpu_stall", "counter", "seconds", 1, "Time that some task waited for a CPU"),
        ("node_memory_stall", "counter", "seconds", 1, "Time that some task waited for memory"),
        ("node_memory_full_stall", "counter", "seconds", 1, "Time that all busy tasks waited for memory"),
        ("node_io_stall", "counter", "seconds", 1, "Time that some task waited for I/O"),
        ("node_io_full_stall", "counter", "seconds", 1, "Time that all busy tasks waited for I/O"),
    )  # fmt: skip

    def read(self) -> Reading:
        row = []
        for resource, kinds in (
            ("cpu", [b"some"]),
            ("memory", [b"some", b"full"]),
            ("io", [b"some", b"full"]),
        ):
            lines = procfs.parse_pressure(self.node.files.read(f"proc/pressure/{resource}") or b"")
            row += [lines[kind][b"total"] / 1e6 if kind in lines else nan for kind in kinds]
        return {"node": row}


class Disks(NodeSensor):
    """/proc/diskstats."""

    spec = describe("disks", Scope("disk", of_job=False, prometheus_label="device"), "steady",
        ("disk_reads", "counter", "", 1e4, "Reads completed"),
        ("disk_writes", "counter", "", 1e4, "Writes completed"),
        ("disk_read", "counter", "bytes", GIB, "Data read"),
        ("disk_written", "counter", "bytes", GIB, "Data written"),
        ("disk_busy", "counter", "seconds", 1, "Time with I/O in flight"),
    )  # fmt: skip

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._is_whole_disk: dict[bytes, bool] = {}

    def read(self) -> Reading:
        """Whole disks that have been used. Partitions would count the same I/O again."""
        disks = procfs.parse_diskstats(self.node.read("proc/diskstats"))
        for name in disks.keys() - self._is_whole_disk.keys():
            partition = self.node.root / "sys/class/block" / os.fsdecode(name).replace("/", "!") / "partition"
            self._is_whole_disk[name] = not partition.exists()
        return {
            f"disk:{decode(name)}": [*disk[:4], disk.io_ms / 1000]
            for name, disk in disks.items()
            if self._is_whole_disk[name] and disk.reads + disk.writes
        }


class NetworkSensor(NodeSensor):
    """/proc/net/dev."""

    spec = describe("network", Scope("interface", of_job=False, prometheus_label="interface"), "steady",
        ("network_received", "counter", "bytes", GIB, "Data received"),
        ("network_sent", "counter", "bytes", GIB, "Data sent"),
        ("network_received_packets", "counter", "", 1e5, "Packets received"),
        ("network_sent_packets", "counter", "", 1e5, "Packets sent"),
        ("network_faults", "counter", "", 100, "Packets dropped or in error, both ways"),
    )  # fmt: skip

    def read(self) -> Reading:
        interfaces = procfs.parse_net_dev(self.node.read("proc/net/dev"))
        return {f"interface:{decode(name)}": row for name, row in interfaces.items()}


class Numa(NodeSensor):
    """Each NUMA node's memory, from sysfs."""

    spec = describe("numa", Scope("numa", of_job=False, prometheus_label="numa_node"), "slow",
        ("numa_free", "gauge", "bytes", 64 * GIB, "Unused memory on the NUMA node"),
        ("numa_local_pages", "counter", "", 1e6, "Pages allocated here by tasks running here"),
        ("numa_remote_pages", "counter", "", 1e6, "Pages allocated here by tasks running elsewhere"),
        ("numa_missed_pages", "counter", "", 1e6, "Pages allocated here though wanted elsewhere"),
    )  # fmt: skip

    def read(self) -> Reading:
        rows: Reading = {}
        for folder in sorted(self.node.root.glob("sys/devices/system/node/node[0-9]*")):
            name = f"sys/devices/system/node/{folder.name}"
            free = procfs.parse_meminfo(self.node.files.read(f"{name}/meminfo") or b"").get(b"MemFree", nan)
            counts = procfs.parse_vmstat(self.node.files.read(f"{name}/numastat") or b"")
            pages = [counts.get(key, nan) for key in (b"local_node", b"other_node", b"numa_miss")]
            rows[f"numa:{folder.name.removeprefix('node')}"] = [free, *pages]
        return rows


class Frequency(NodeSensor):
    """Each CPU's clock, from cpufreq. On RHEL 8.3 to 9.4 each read sleeps for 10 ms or more."""

    spec = describe("frequency", CPU, "slow",
        ("cpu_frequency", "gauge", "hertz", 4e9, "Clock frequency"),
        may_block=True,
    )  # fmt: skip

    def present(self) -> bool:
        return any(self.node.root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq"))

    def read(self) -> Reading:
        rows: Reading = {}
        for folder in self.node.root.glob("sys/devices/system/cpu/cpu[0-9]*"):
            khz = read_once(f"{folder}/cpufreq/scaling_cur_freq") or b""
            if khz.strip().isdigit():
                rows[f"cpu:{folder.name.removeprefix('cpu')}"] = [int(khz) * 1000]
        return dict(sorted(rows.items(), key=lambda row: int(row[0].removeprefix("cpu:"))))
