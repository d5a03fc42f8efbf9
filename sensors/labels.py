"""What a process's environment and memory map say about it: its rank, its launcher and its libraries.

Reading these can hang, so a thread of its own does it. The environment is the user's to forge: it labels a
task and never authorises anything.
"""

import contextlib
import re
import struct
from pathlib import Path

from ..core.text import decode
from .files import read_once
from .schedulers.catalogue import SCHEDULERS, VARIABLES, scheduler_of

RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID")
STORED_VARIABLES = frozenset({
    *RANK_VARIABLES, *VARIABLES, "OMP_NUM_THREADS", "OMP_PLACES", "OMP_PROC_BIND",
    "OMP_WAIT_POLICY", "GOMP_SPINCOUNT",
    "GOMP_CPU_AFFINITY", "KMP_AFFINITY", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "PJRT_NPROC",
    "TF_NUM_INTEROP_THREADS", "R_DATATABLE_NUM_THREADS", "GOMAXPROCS", "OMP_MAX_ACTIVE_LEVELS", "OMP_NESTED",
    "GLIBC_TUNABLES", "OMPI_MCA_mpi_yield_when_idle", "SLURM_JOB_CPUS_PER_NODE",
})  # fmt: skip
MAX_VALUE_BYTES = 512

# The type and the name of the ELF note that holds a Go program's build id.
_GO_NOTE = b"\4\0\0\0Go\0\0"
_STORED = {name.encode(): name for name in STORED_VARIABLES}


def parse_pid_environ(data: bytes) -> dict[str, str]:
    """Only the listed variables: the rest may hold secrets."""
    pairs = (entry.partition(b"=") for entry in data.split(b"\0"))
    return {_STORED[name]: decode(value[:MAX_VALUE_BYTES]) for name, _, value in pairs if name in _STORED}


def read_environment(pid: int) -> dict[str, str]:
    return parse_pid_environ(read_once(f"/proc/{pid}/environ") or b"")


def is_static(pid: int) -> bool:
    """Whether it was started with no dynamic loader: AT_BASE, entry 7 of its auxiliary vector, is 0."""
    vector = read_once(f"/proc/{pid}/auxv") or b""
    return len(vector) % 16 == 0 and dict(struct.iter_unpack("QQ", vector)).get(7) == 0


def loaded_libraries(pid: int) -> tuple[set[str], set[str]]:
    """Libraries by their files' names, which carry their versions; and other modules, without those.

    Python's standard modules are left out. Go's runtime is part of each program, and counts as a module.
    """
    maps = read_once(f"/proc/{pid}/maps") or b""
    paths = set(re.findall(rb" (/.*\.so[\d.]*)$", maps, re.MULTILINE))
    names = {decode(path).rpartition("/")[2] for path in paths if b"/lib-dynload/" not in path}
    modules = {name.partition(".")[0] + ".so" for name in names if not name.startswith("lib")}
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/exe").open("rb") as program:
        if _GO_NOTE in program.read(4096):
            modules.add("go-runtime")
    return {name for name in names if name.startswith("lib")}, modules


def rank_of(environment: dict[str, str]) -> int | None:
    """By the MPI launcher, or else by the scheduler."""
    names: list[str] = [*RANK_VARIABLES]
    for scheduler in SCHEDULERS.values():
        if scheduler.has_ranks(environment.get(scheduler.step_variable)):
            names.append(scheduler.rank_variable)
    for name in names:
        if (value := environment.get(name, "")).isdecimal() and len(value) < 10:
            return int(value)
    return None


def batch_labels(environment: dict[str, str]) -> dict[str, str | None]:
    """A Job's fields, as the environment has them."""
    if not (scheduler := scheduler_of(environment)):
        return {}
    return scheduler.job_fields(environment[scheduler.job_variable].partition(".")[0])
