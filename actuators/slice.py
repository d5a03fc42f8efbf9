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
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ..core.atomic_write import atomic_write
from ..core.identity import TaskId, read_task_stat
from ..core.text import counted
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, Subject

if TYPE_CHECKING:
    from ..sensors.demand import ThreadDemand

SLICE_SECONDS = 0.3
MEMBERSHIP_SECONDS = 2.0
ABANDONED_SECONDS = 60.0
ALONE_SECONDS = 1.0


class Membership(msgspec.Struct):
    """What a group tells the others."""

    cpus: frozenset[int]
    processes: list[TaskId]
    until: float


def _members(folder: Path, pattern: str = "*") -> dict[Path, Membership]:
    found = {}
    for path in sorted(folder.glob(f"{pattern}.slice")):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            found[path] = msgspec.json.decode(path.read_bytes(), type=Membership)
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
        self._written = Membership(cpus, [], 0.0)

    def add_processes(self, now: float, processes: Collection[TaskId]) -> None:
        """Call often. Raises OSError if the folder cannot be written."""
        if list(processes) != self._written.processes or self._written.until - now < MEMBERSHIP_SECONDS / 2:
            member = Membership(self._cpus, list(processes), now + MEMBERSHIP_SECONDS)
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


def _groups(demand: "ThreadDemand") -> dict[str, list[TaskId]]:
    """The ranks of one launcher run together. Any other process with parallel threads is a group alone."""
    groups: dict[str, list[TaskId]] = {}
    for member in demand.members:
        process = member.process
        if process.rank is not None:
            groups.setdefault(f"ranks{process.stat.ppid}", []).append(process.id)
        elif member.asked > 1.25:
            groups[str(process.pid)] = [process.id]
    return groups


class TakeTurns(Actuator["ThreadDemand"]):
    """Has a job take turns with others that also allow it."""

    # A job that is stopped half the time has no steady progress for a trial to judge by.
    spec = ActuatorSpec("slice", ability="can_slice", allowance="slice", linger_seconds=5.0, tried=False)

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._slicers: dict[Hashable, Slicer] = {}
        self._rivals = 0
        self._rivalled_at: float | None = None

    def ability(self, demand: "ThreadDemand", allowed: Collection[str], /) -> float:
        return float("slice" in allowed and bool(_groups(demand)))

    def plan(self, demand: "ThreadDemand", request: Request, /) -> list[Change]:
        changes = {change.target: change for change in request.held}
        for name, processes in _groups(demand).items():
            cpus, known = changes[name].value if name in changes else (demand.reach, ())
            members = tuple(dict.fromkeys([*known, *processes]))
            changes[name] = Change(name, (cpus, members), members[0].process_key)
        return list(changes.values())

    def revise(self, now: float, held: Sequence[Change], afford: Callable[[float], bool]) -> Sequence[Change]:
        alone = self._rivalled_at is not None and not self._rivals and now - self._rivalled_at > ALONE_SECONDS
        return [] if alone else held

    def apply(self, changes: Sequence[Change]) -> Refusals:
        folder, job = self.subject.shared_runtime, self.subject.job.key
        for change in changes:
            self._slicers.setdefault(change.target, Slicer(folder, job, str(change.target), change.value[0]))
        return {}

    def renew(self, now: float, changes: Sequence[Change]) -> bool:
        self._rivals = 0
        for change in changes:
            slicer = self._slicers[change.target]
            try:
                if living := [process for process in change.value[1] if process.alive()]:
                    slicer.add_processes(now, living)
                    self._rivals = max(self._rivals, slicer.take_turn(now))
                    continue
            except OSError as error:
                self.subject.note("slice", f"Could not slice the job: {error.strerror}.")
            slicer.leave()
        if self._rivals:
            self._rivalled_at = now
        return False

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        tasks = [process.process_key for change in changes for process in change.value[1]]
        text = f"Took turns of {SLICE_SECONDS:g} s with {counted(self._rivals, 'rival')}"
        return Effect(text, tasks) if self._rivals else None

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for change in changes:
            self._slicers.pop(change.target).leave()
        if not self._slicers:
            self._rivals, self._rivalled_at = 0, None
        return []
