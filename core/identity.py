"""Who a task is. PIDs are reused, so a task is its boot, its id and its start time together."""

from functools import cache
from pathlib import Path

import msgspec


class PidStat(msgspec.Struct, gc=False):
    """The fields of /proc/PID/stat that trimtab uses; see proc_pid_stat(5)."""

    name: bytes
    state: bytes
    ppid: int
    minor_faults: int
    major_faults: int
    user_ticks: int
    system_ticks: int
    children_ticks: int
    threads: int
    start_ticks: int
    virtual_bytes: int
    resident_pages: int
    stack_address: bytes
    """Changes on exec, even when the name does not."""
    cpu: int

    @property
    def exited(self) -> bool:
        # A process whose first thread has ended shows as a zombie while the others run on.
        return self.state in b"ZX" and self.threads <= 1


def parse_pid_stat(data: bytes) -> PidStat:
    # The name may hold spaces, brackets and newlines; no later field holds a bracket.
    head, _, tail = data.rpartition(b")")
    f = tail.split(None, 37)
    return PidStat(
        head.partition(b"(")[2], f[0], int(f[1]), int(f[7]), int(f[9]), int(f[11]), int(f[12]),
        int(f[13]) + int(f[14]), int(f[17]), int(f[19]), int(f[20]), int(f[21]), f[25], int(f[36]),
    )  # fmt: skip


def read_task_stat(tid: int) -> PidStat | None:
    """None if the task is gone or hidden."""
    try:
        return parse_pid_stat(Path(f"/proc/{tid}/task/{tid}/stat").read_bytes())
    except (OSError, IndexError):
        return None


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class TaskId(msgspec.Struct, frozen=True, array_like=True):
    """A process or thread within one boot."""

    id: int
    start_ticks: int

    @property
    def process_key(self) -> str:
        """What a run's records and samples call it."""
        return f"p{self.id}.{self.start_ticks}"

    def alive(self) -> bool:
        stat = read_task_stat(self.id)
        return stat is not None and stat.start_ticks == self.start_ticks and not stat.exited


def identify(pid: int) -> TaskId:
    stat = read_task_stat(pid)
    if stat is None:
        raise ProcessLookupError(f"no process {pid}")
    return TaskId(pid, stat.start_ticks)
