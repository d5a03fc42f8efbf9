"""How a job is started with a number of threads and a policy of pinning."""

from collections.abc import Collection
from typing import NamedTuple

from ..core.cpulist import format_cpulist
from ..core.topology import read_topology
from .placement import POLICIES, cpu_order

PINNINGS = ("none", *POLICIES)
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Start(NamedTuple):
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
