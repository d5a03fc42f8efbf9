"""Processes and threads whose waking says nothing about a job's progress."""

from ..handles import Process, Thread

# As /proc shows names: cut to 15 bytes.
_LAUNCHERS = (
    b"mpirun", b"mpiexec", b"orterun", b"orted", b"prterun", b"prted", b"hydra_", b"srun", b"slurmstepd",
)  # fmt: skip
_HOUSEKEEPERS = (
    b"VM Periodic Tas", b"VM Thread", b"G1 ", b"GC Thread", b"C1 CompilerThre", b"C2 CompilerThre",
    b"Common-Cleaner", b"Monitor Deflati", b"Sweeper thread", b"Service Thread", b"jemalloc_bg_thd",
    b"ZMQbg/", b"cuda", b"pt_tcpstore",
)  # fmt: skip


def is_launcher(process: Process) -> bool:
    """Whether it only starts ranks and passes on their output."""
    return process.stat.name.startswith(_LAUNCHERS)


def is_housekeeper(thread: Thread) -> bool:
    """Whether a runtime keeps it for its own periodic chores."""
    return thread.tid != thread.process.pid and thread.stat.name.startswith(_HOUSEKEEPERS)


def in_mpi(process: Process) -> bool:
    """Whether it is an MPI rank, and so has threads that listen to its launcher."""
    return any(name in process.environment for name in ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"))
