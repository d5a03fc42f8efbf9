"""The limits that this process and its children are under."""

import contextlib
import math
import os
from pathlib import Path

from ..core.cgroups import locate, quota_cpus
from ..core.memory_cgroup import MemoryCgroup


def _read(name: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path("/", name).read_bytes()
    return b""


def _slurm_memory_bytes() -> int | None:
    """Slurm may enforce it by polling, with no cgroup. It counts in MiB, and 0 is the whole node."""
    node, cpu, cpus = (
        os.environ.get(f"SLURM_{name}", "") for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if node.isdecimal():
        return int(node) << 20
    return int(cpu) * int(cpus) << 20 if cpu.isdecimal() and cpus.isdecimal() else None


def limit_facts() -> dict[str, str]:
    """As provenance. A limit that is not set, or that cannot be reached, is left out."""
    facts = {}
    version, folders = locate(_read("proc/self/cgroup"), _read("proc/self/mountinfo")).get("cpu", (2, []))
    quota = min((quota_cpus(version, folder, _read) for folder in folders), default=math.inf)
    if quota < len(os.sched_getaffinity(0)):
        facts["cpu_quota"] = f"{quota:g}"
    if limits := list(filter(None, [MemoryCgroup(os.getpid()).limit_bytes(), _slurm_memory_bytes()])):
        facts["memory_limit_bytes"] = str(min(limits))
    return facts
