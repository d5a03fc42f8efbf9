"""Whether a process can safely start more threads. libgomp exits the program if it cannot."""

import contextlib
import resource
from collections.abc import Iterator
from pathlib import Path

# The new threads may take this share of what a limit has left, so that the job can still grow.
MAX_SHARE = 0.1
# A new thread that calls malloc gets an arena of 64 MiB, and maps twice that to align it.
ARENA_BYTES = 2**27
MAX_NODE_HELPERS = 2048


def _numbers(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text(errors="replace").splitlines())
    return {row[0]: int(row[1]) * 1024 for row in rows if row[-1:] == ["kB"]}


def _limits(
    pid: int, threads: int, stack_bytes: int, pids_folders: list[Path], proc: Path
) -> Iterator[tuple[str, float, float]]:
    """Each limit's name, what the threads need of it, and what is left."""
    status, space = _numbers(proc / f"{pid}/status"), threads * (stack_bytes + ARENA_BYTES)
    # The node's count of tasks bounds the user's own.
    tasks = int((proc / "loadavg").read_text().split()[3].partition("/")[2])
    for name, limit, need, used in (
        ("ulimit -u", resource.RLIMIT_NPROC, threads, tasks),
        ("ulimit -v", resource.RLIMIT_AS, space, status["VmSize:"]),
        ("ulimit -d", resource.RLIMIT_DATA, threads * stack_bytes, status["VmData:"]),
    ):
        if (most := resource.prlimit(pid, limit)[0]) != resource.RLIM_INFINITY:
            yield name, need, most - used
    for name in ("threads-max", "pid_max"):
        yield f"kernel.{name}", threads, int((proc / "sys/kernel" / name).read_text()) - tasks
    for folder in pids_folders:
        with contextlib.suppress(FileNotFoundError):
            if (text := (folder / "pids.max").read_text().strip()) != "max":
                yield "pids.max", threads, int(text) - int((folder / "pids.current").read_text())
    memory = _numbers(proc / "meminfo")
    if (proc / "sys/vm/overcommit_memory").read_text().strip() == "2":
        yield "the commit limit", threads * stack_bytes, memory["CommitLimit:"] - memory["Committed_AS:"]
    yield "the node's memory", stack_bytes, memory["MemTotal:"]


def shortage(
    pid: int, threads: int, stack_bytes: int, pids_folders: list[Path], proc: Path = Path("/proc")
) -> str | None:
    """The limit that leaves too little room, if any does. When in doubt there is a shortage."""
    try:
        for name, need, left in _limits(pid, threads, stack_bytes, pids_folders, proc):
            if need > MAX_SHARE * left:
                return name
    except (OSError, ValueError, LookupError):
        return "a limit that cannot be read"
    return None
