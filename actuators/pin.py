"""Moves threads to other CPUs: the fewest moves for the rules, or by a person's policy or list."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core import clock
from ..core.cpulist import name_cpus, name_ranks, parse_cpulist
from ..core.errors import UserError
from ..core.identity import TaskId
from ..core.text import counted
from ..core.users import owner_of
from ..sensors.demand import ThreadDemand
from ..sensors.handles import Thread
from ..sensors.thread_names import name_threads
from .affinity import Lineage, PinUndo, cgroup_of, read_mask, restore, session_of, set_mask
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, Subject
from .override import Override, Ranks
from .placement import POLICIES, deal, runners, smallest_repair

_STAMP = struct.Struct("d")


class _Placing(NamedTuple):
    """Where one thread is to go."""

    thread: Thread
    mask: frozenset[int]
    cpu: int | None = None
    """For a repair, the idle CPU that the thread goes to."""
    measured: tuple[float, float] | None = None
    """For a repair, from when to when that CPU was seen idle."""


def take_turn(folder: Path, measured_since: float, now: float) -> bool:
    """Keeps two agents on one host from sending their threads to the same idle CPU.

    False if an agent has moved a thread since this one began to measure which CPUs are idle.
    """
    # The turn is a courtesy: where the file cannot be written, the rules' cool-down parts the agents.
    with (
        contextlib.suppress(OSError),
        os.fdopen(os.open(folder / "last-move", os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file,
    ):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        stamp = file.read(_STAMP.size)
        # A stamp far ahead of now is from an earlier boot.
        if len(stamp) == _STAMP.size and measured_since < _STAMP.unpack(stamp)[0] < now + 1:
            return False
        file.seek(0)
        file.write(_STAMP.pack(now))
    return True


def _precedence(thread: Thread) -> tuple[int, int, int, int, int]:
    process = thread.process
    return process.rank or 0, process.id.start_ticks, process.pid, thread.stat.start_ticks, thread.tid


def _records(changes: Sequence[Change]) -> list[PinUndo]:
    return [change.undo for change in changes if isinstance(change.undo, PinUndo)]


class Pin(Actuator[ThreadDemand]):
    """Changes CPU masks."""

    spec = ActuatorSpec(
        "pin",
        setting="pin",
        takes="by-node, fill, spread or a CPU list",
        usage="POLICY|LIST",
        examples=POLICIES,
        does="by-node, fill or spread: a CPU for each busy thread; a list: those for all",
        linger_seconds=10.0,
        ended="it was no longer needed",
        repeats=True,
        per_task=True,
    )
    undo_type = PinUndo

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._in_force: dict[Hashable, PinUndo] = {}
        self._refused: set[str] = set()
        self._known: set[TaskId] = set()
        self._turn_at = 0.0

    def plan(self, demand: ThreadDemand, request: Request, /) -> list[Change]:
        signals, threads = demand.signals, demand.threads
        if request.held:
            wanted = {threads[i].key for i in request.rows}
            return [change for change in request.held if change.task in wanted]
        self._refused &= set(signals.keys)
        movable = [i for i in request.rows if threads[i].key not in self._refused]
        movable.sort(key=lambda i: _precedence(threads[i]))
        moves = smallest_repair(
            signals.topology, signals.idle, runners(signals), movable, self.subject.near_gpus()
        )
        measured = signals.start, signals.end
        return self._changes([_Placing(threads[m.runner], m.mask, m.cpu, measured) for m in moves])

    def parse(self, text: str, ranks: Ranks) -> str | frozenset[int]:
        if text in POLICIES:
            return text
        if not text[:1].isdecimal():
            raise UserError(f"pin takes {', '.join(POLICIES)} or a CPU list such as 0-3, not '{text}'")
        mask, given = parse_cpulist(text), self.subject.given()
        if outside := mask - given:
            raise UserError(f"the job was not given {name_cpus(outside)}; choose among {name_cpus(given)}")
        return mask

    def plan_override(self, override: Override, ranks: Ranks, held: Sequence[Change]) -> Sequence[Change]:
        """A policy gives each busy thread a CPU of its own; a list is the mask of every thread."""
        if held:
            return held  # threads that start later inherit their masks
        setting, subject = override.of(next(iter(ranks), None)), self.subject
        threads = [thread for thread in subject.tree.threads if not ranks or thread.process.rank in ranks]
        if setting in POLICIES:
            chosen = sorted(set(subject.busy()).intersection(threads) or threads, key=_precedence)
            cpus = deal(setting, subject.topology(), subject.given(), [t.process.rank for t in chosen])
            placings = [_Placing(thread, frozenset({cpu})) for thread, cpu in zip(chosen, cpus, strict=True)]
        else:
            placings = [_Placing(thread, setting) for thread in threads]
        if not (changes := self._changes(placings)):
            raise UserError("nothing was pinned: the job has no threads left")
        return changes

    def describe(self, override: Override, ranks: Ranks, changes: Sequence[Change]) -> str:
        setting = override.of(next(iter(ranks), None))
        whose = f" of {name_ranks(ranks)}" if ranks else ""
        where = f"({setting})" if setting in POLICIES else f"to {name_cpus(setting)}"
        return f"Pinned {counted(len(changes), 'thread')}{whose} {where}"

    def _changes(self, placings: Sequence[_Placing]) -> list[Change]:
        job, changes = self.subject.job, []
        since_ticks = int(clock.now() * clock.TICKS_PER_SECOND)
        earlier = Lineage(list(self._in_force.values()))
        for placing in placings:
            thread, process = placing.thread, placing.thread.process
            task = TaskId(thread.tid, thread.stat.start_ticks)
            if (current := read_mask(task)) is None:
                continue
            source = earlier.source(process.id, task, current)
            record = PinUndo(
                task,
                original=source.original if source else current,
                applied=placing.mask,
                since_ticks=since_ticks,
                family=[process.id],
                unbound=source.unbound if source else current >= earlier.usable(process.pid),
                reaper=job.owner.id if job.mode == "run" else None,
                session=session_of(process.pid),
                cgroup=cgroup_of(process.pid),
                uid=owner_of(process.pid),
            )
            changes.append(Change(task, placing, thread.key, process.rank, record))
        return changes

    def apply(self, changes: Sequence[Change]) -> Refusals:
        measured = changes[0].value.measured
        if measured and measured[1] > self._turn_at:  # a trial that puts a repair back needs no new turn
            if not take_turn(self.subject.shared_runtime, *measured):
                return dict.fromkeys((change.target for change in changes), "")
            self._turn_at = measured[1]
        refusals = {}
        ours = {record.applied for record in self._in_force.values()}
        for change, record in zip(changes, _records(changes), strict=True):
            if problem := self._objection(record) or set_mask(record, change.value.cpu, ours):
                refusals[change.target] = problem
                self._refused.add(change.task)
            else:
                self._in_force[change.target] = record
        return refusals

    def _objection(self, record: PinUndo) -> str | None:
        if self.subject.uid not in (None, record.uid):
            return "it now runs as another user"
        if outside := record.applied - set(self.subject.job.cpus) - record.original:
            return f"the job was not given {name_cpus(outside)}"
        return None

    def renew(self, now: float, changes: Sequence[Change]) -> bool:
        """Notes each new process of a family while its parent can still be told."""
        self._tell_probes(changes, in_force=True)
        processes, grew = self.subject.tree.processes, False
        born = [process for process in processes.values() if process.id not in self._known]
        self._known = {process.id for process in processes.values()}
        for process in sorted(born, key=lambda process: process.id.start_ticks):
            masks, parent = {thread.mask for thread in process.threads.values()}, process.stat.ppid
            for record in self._in_force.values():
                if record.applied not in masks or process.id.start_ticks < record.since_ticks:
                    continue
                if parent not in processes or processes[parent].id in record.family:
                    record.family = [*(known for known in record.family if known.id in processes), process.id]
                    grew = True
                    break
        return grew

    def _tell_probes(self, changes: Sequence[Change], *, in_force: bool) -> None:
        """A team whose threads each have a CPU may spin as it would if it had been started so."""
        for process in {change.value.thread.process for change in changes}:
            if probed := self.subject.probes.live.get(process.pid):
                cpus = frozenset().union(*{thread.mask for thread in process.threads.values()})
                probed.page.command("own_cpus", int(in_force and probed.header.team <= len(cpus)))

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        moved: list[_Placing] = [change.value for change in changes if change.target in self._in_force]
        if not moved:
            return None
        names = name_threads([placing.thread for placing in moved], list(self.subject.busy()))
        cpus = name_cpus(placing.cpu for placing in moved if placing.cpu is not None)
        return Effect(f"Moved {names} to {cpus}", [placing.thread.key for placing in moved])

    def revert(self, changes: Sequence[Change]) -> list[str]:
        self._tell_probes(changes, in_force=False)
        for change in changes:
            self._in_force.pop(change.target, None)
        return restore(_records(changes), spare={record.thread for record in self._in_force.values()})

    @staticmethod
    def undo(records: Sequence[PinUndo]) -> list[str]:
        return restore(records)
