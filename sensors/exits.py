"""How a job's processes end, though trimtab is not their parent.

From Linux 6.15 a pidfd keeps the exit status after the process has been reaped. Before that the status shows
only while the process is a zombie.
"""

import contextlib
import fcntl
import os
import signal
import struct
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from ..core.syscalls import pidfd_open
from .files import read_once
from .handles import Process

MAX_PIDFDS = 128
MAX_SUSPECTS = 64
# Programs end their own children with SIGTERM, SIGINT, SIGHUP and SIGPIPE as a matter of course.
DEADLY_SIGNALS = frozenset({
    signal.SIGKILL, signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL,
    signal.SIGSYS, signal.SIGXCPU, signal.SIGXFSZ,
})  # fmt: skip
# From linux/pidfd.h: the first 64 bytes of struct pidfd_info begin with a mask, and end with the status.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_INFO = struct.Struct("Q52xi")
_EXIT_CODE_FIELD = 52 - 3  # of /proc/PID/stat, counted from after the name


class Exit(NamedTuple):
    """A process that has ended."""

    seen_at: float
    process: Process
    signal: int | None
    """0 if it ended by itself, and None if that cannot be told."""


def _reaped_status(pidfd: int) -> int | None:
    with contextlib.suppress(OSError):
        mask, status = _INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0)))
        if mask & _PIDFD_INFO_EXIT:
            return status
    return None


def _zombie_status(process: Process) -> int | None:
    fields = (read_once(f"/proc/{process.pid}/stat") or b"").rpartition(b")")[2].split()
    if len(fields) > _EXIT_CODE_FIELD and fields[0] == b"Z" and int(fields[19]) == process.id.start_ticks:
        return int(fields[_EXIT_CODE_FIELD])
    return None


class Exits:
    """Follows a job's processes to their ends."""

    def __init__(self) -> None:
        self.latest_at = 0.0
        """When a process was last seen to have ended."""
        self.suspects: deque[Exit] = deque(maxlen=MAX_SUSPECTS)
        """The latest that were killed, or may have been."""
        self._pidfds: dict[Process, int | None] = {}

    def update(self, now: float, processes: Collection[Process]) -> None:
        living = {process for process in processes if not process.stat.exited}
        for process in self._pidfds.keys() - living:
            ended = Exit(now, process, self._signal_of(process))
            self.latest_at = now
            if ended.signal is None or ended.signal in DEADLY_SIGNALS:
                self.suspects.append(ended)
        for process in living - self._pidfds.keys():
            self._pidfds[process] = None
            if len(self._pidfds) <= MAX_PIDFDS:
                with contextlib.suppress(OSError):  # RHEL 8 lacks the call
                    self._pidfds[process] = pidfd_open(process.pid)

    def _signal_of(self, process: Process) -> int | None:
        status = _zombie_status(process)
        if (pidfd := self._pidfds.pop(process)) is not None:
            status = _reaped_status(pidfd) if status is None else status
            os.close(pidfd)
        if status is None:
            return None
        return os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0

    def close(self) -> None:
        for pidfd in filter(None, self._pidfds.values()):
            os.close(pidfd)
        self._pidfds = {}
