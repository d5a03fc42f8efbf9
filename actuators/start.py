"""How a job is started with a number of threads and a policy of pinning."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.cgroups import locate, quota_cpus
from ..core.cpulist import format_cpulist
from ..core.inherited import given_environment
from ..core.topology import read_topology
from .placement import POLICIES, cpu_order

PINNINGS = ("none", *POLICIES)
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A quota this near the next whole CPU is rounded up to it.
_ROUNDING = 0.45
# Under a launcher or a mask the variables could raise a count. GROMACS stops if they contradict its options.
_CHOOSES_ITS_THREADS = re.compile(r"\b(mpirun|mpiexec|srun|torchrun|taskset|numactl|gmx|mdrun|lmp)(\b|_)")


class Start(NamedTuple):
    """How a job is to be started."""

    prefix: list[str]
    """What goes before the command."""
    variables: dict[str, str]
    cpus: list[int]


def start_with(threads: int | None, pinning: str, given: Collection[int], ranks: int = 1) -> Start:
    variables: dict[str, str] = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else {}
    if pinning == "none":
        return Start([], variables, sorted(given))
    cpus = cpu_order(pinning, read_topology(), given)[
        : threads * ranks if threads else ranks if ranks > 1 else None
    ]
    if ranks == 1:  # several ranks would all take the first places
        variables |= {"OMP_PLACES": ",".join(f"{{{cpu}}}" for cpu in cpus), "OMP_PROC_BIND": "close"}
    return Start(["taskset", "-c", format_cpulist(cpus)], variables, cpus)


def _read(name: str) -> bytes | None:
    try:
        return Path("/", name).read_bytes()
    except OSError:
        return None


def threads_for_quota(
    command: Sequence[str], changes: Mapping[str, str | None], given: Collection[int]
) -> int | None:
    """The size of pool that fits the CPU quota. None if the CPUs fit it, or the job chooses its own."""
    names = {os.fsdecode(entry.partition(b"=")[0]) for entry in given_environment(changes)}
    if names.intersection(_THREAD_VARIABLES):
        return None
    if any(_CHOOSES_ITS_THREADS.search(word) for word in command):
        return None
    found = locate(_read("proc/self/cgroup") or b"", _read("proc/self/mountinfo") or b"", ["cpu"])
    version, folders = found.get("cpu", (2, []))
    quota = min((quota_cpus(version, folder, _read) for folder in folders), default=math.inf)
    threads = max(math.floor(min(quota, len(given)) + _ROUNDING), 1)
    return threads if threads < len(given) else None
