"""Competing groups of processes take turns on their CPUs, by SIGSTOP and SIGCONT.

- Groups of any of one user's jobs meet in a shared folder. Each agent stops only its own, and all reckon
  whose turn it is from the clock and that folder. A group that is alone there is never stopped.
- Before a process is stopped, the kernel is set to send it SIGCONT when this agent's descriptors close. So it
  resumes however the agent dies. For an agent that hangs, the folder names the processes too.
"""

import contextlib
import fcntl
import os
import signal
from collections.abc import Collection
from pathlib import Path

import msgspec

from ..core.atomic_write import atomic_write
from ..core.identity import TaskId, read_task_stat

SLICE_SECONDS = 0.3
MEMBERSHIP_SECONDS = 2.0
ABANDONED_SECONDS = 60.0


class Member(msgspec.Struct):
    cpus: frozenset[int]
    processes: list[TaskId]
    until: float


def _members(folder: Path, pattern: str = "*") -> dict[Path, Member]:
    found = {}
    for path in sorted(folder.glob(f"{pattern}.slice")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            found[path] = msgspec.json.decode(path.read_bytes(), type=Member)
    return found


def _signal(process: TaskId, number: int) -> None:
    with contextlib.suppress(OSError):
        if process.alive():
            os.kill(process.id, number)


def _dead_mans_switch(pid: int) -> tuple[int, int]:
    """A pipe whose ends each signal the process when the other closes (F_SETSIG in fcntl(2))."""
    ends = os.pipe()
    try:
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGCONT)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    except OSError:
        for end in ends:
            os.close(end)
        raise
    return ends


class Slicer:
    """One group's part."""

    def __init__(self, folder: Path, job: str, group: str, cpus: frozenset[int]) -> None:
        self._path, self._cpus = folder / f"{job}-{group}.slice", cpus
        self._stopped: dict[TaskId, tuple[int, int]] = {}
        self._written = Member(cpus, [], 0.0)

    def enrol(self, now: float, processes: Collection[TaskId]) -> None:
        """Call often. Raises OSError if the folder cannot be written."""
        if list(processes) != self._written.processes or self._written.until - now < MEMBERSHIP_SECONDS / 2:
            member = Member(self._cpus, list(processes), now + MEMBERSHIP_SECONDS)
            with atomic_write(self._path) as file:
                file.write(msgspec.json.encode(member))
            self._written = member

    def take_turn(self, now: float) -> int:
        """Stops or resumes the group. Gives the number of its rivals."""
        paths = []
        for path, member in _members(self._path.parent).items():
            if abs(member.until - now) > ABANDONED_SECONDS:
                path.unlink(missing_ok=True)
            elif now < member.until and member.cpus & self._cpus:
                paths.append(path)
        if self._path not in paths or paths[int(now / SLICE_SECONDS + 0.1) % len(paths)] == self._path:
            self.resume()
        else:
            for process in self._written.processes:
                stat = read_task_stat(process.id)
                # One that somebody else has stopped is theirs to resume.
                if process not in self._stopped and stat and stat.state not in b"Tt":
                    with contextlib.suppress(OSError):
                        self._stopped[process] = _dead_mans_switch(process.id)
                        _signal(process, signal.SIGSTOP)
        return max(len(paths) - 1, 0)

    def resume(self) -> None:
        while self._stopped:
            process, ends = self._stopped.popitem()
            for end in ends:
                os.close(end)
            _signal(process, signal.SIGCONT)

    def leave(self) -> None:
        self.resume()
        self._path.unlink(missing_ok=True)


def resume_job(folder: Path, job: str) -> None:
    """For when the job's agent has failed."""
    for path, member in _members(folder, f"{job}-*").items():
        for process in member.processes:
            _signal(process, signal.SIGCONT)
        path.unlink(missing_ok=True)
