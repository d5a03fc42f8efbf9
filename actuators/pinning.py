"""Changes threads' CPU masks, under leases.

- A lease is in the journal before its mask changes, and the mask is read back.
- Undo restores only a mask that is still the one applied: what the job has set since, stands.
- Threads and children born during a lease inherit its mask, and are restored with it.
- One failed undo blocks no other.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core import clock
from ..core.cpulist import name_cpus
from ..core.identity import TaskId, boot_id, identify, read_task_stat
from ..core.users import owner_of
from .journal import Journal, Lease, journals

LEASE_SECONDS = 10.0
# An heir can fork between being listed and being restored, so undo repeats until it finds none.
MAX_UNDO_PASSES = 8


class Pin(NamedTuple):
    action: str
    process: TaskId
    thread: TaskId
    mask: frozenset[int]
    via: int | None = None
    """A CPU to put the thread on first, in case the scheduler would not."""


class Pinner:
    """One job's leases."""

    def __init__(self, journal: Journal, given: Collection[int], uid: int | None = None) -> None:
        """With `uid`, a process that has become another user's is left alone."""
        self.leases: list[Lease] = []
        self._journal, self.given, self._uid = journal, frozenset(given), uid
        self._holder = identify(os.getpid())

    def apply(self, pins: Sequence[Pin], expires: float | None) -> list[str | None]:
        """For each pin, None if it took effect, or why it did not."""
        since_ticks = int(clock.now() * clock.TICKS_PER_SECOND)
        errors: list[str | None] = [None] * len(pins)
        planned: dict[int, tuple[Lease, frozenset[int]]] = {}
        earlier = _Lineage(self.leases)
        for i, pin in enumerate(pins):
            if (current := _mask(pin.thread)) is None:
                errors[i] = "the thread has ended"
            elif self._uid is not None and owner_of(pin.process.id) != self._uid:
                errors[i] = "it now runs as another user"
            elif outside := pin.mask - self.given - current:
                errors[i] = f"the job was not given {name_cpus(outside)}"
            else:
                source = earlier.source(pin.process, pin.thread, current)
                original = source.original if source else current
                lease = Lease(pin.action, pin.thread, original, pin.mask, since_ticks, [pin.process], expires)
                planned[i] = lease, current
        try:
            self._journal.write(self._holder, self.leases + [lease for lease, _ in planned.values()])
        except OSError as error:
            return [f"the undo journal cannot be written ({error.strerror})"] * len(pins)
        for i, (lease, current) in planned.items():
            self.leases.append(lease)
            errors[i] = _set_mask(pins[i], current)
            if errors[i]:
                self.leases.pop()
        if any(errors):
            self._save()
        return errors

    def renew(self, tids: Collection[int], until: float) -> None:
        for lease in self.leases:
            if lease.expires is not None and lease.thread.id in tids:
                lease.expires = until

    def note_births(self, born: Sequence[tuple[TaskId, int | None]], living: Collection[int]) -> None:
        """Takes each new process with its parent's PID, or with None if it was already an orphan."""
        grew = False
        for lease in self.leases:
            pids = {member.id for member in lease.family}
            for process, parent in born:
                if parent in pids or (parent is None and pids):
                    lease.family.append(process)
                    pids.add(process.id)
                    grew = True
            lease.family = [member for member in lease.family if member.id in living]
        if grew:
            self._save()

    def release(self, chosen: Callable[[Lease], bool] = lambda _: True) -> tuple[list[Lease], list[str]]:
        """Undoes the chosen leases, and gives them with whatever went wrong."""
        ended = [lease for lease in self.leases if chosen(lease)]
        if not ended:
            return [], []
        self.leases = [lease for lease in self.leases if not chosen(lease)]
        failures = undo(ended, spare={lease.thread for lease in self.leases})
        self._save()
        return ended, failures

    def _save(self) -> None:
        # What is on disk already covers every change made, so a full disk here loses nothing vital.
        with contextlib.suppress(OSError):
            self._journal.write(self._holder, self.leases)


def _mask(thread: TaskId) -> frozenset[int] | None:
    try:
        return frozenset(os.sched_getaffinity(thread.id)) if thread.alive() else None
    except OSError:
        return None


def _set_mask(pin: Pin, before: frozenset[int]) -> str | None:
    tid = pin.thread.id
    try:
        if pin.via is not None and len(pin.mask) > 1:
            os.sched_setaffinity(tid, {pin.via})
        os.sched_setaffinity(tid, pin.mask)
        if (granted := os.sched_getaffinity(tid)) == pin.mask:
            return None
        problem = f"its cpuset allows only {name_cpus(granted)} of {name_cpus(pin.mask)}"
    except PermissionError:
        return "trimtab may not pin another user's thread"
    except ProcessLookupError:
        return "the thread has ended"
    except OSError:
        problem = f"its cpuset does not allow {name_cpus(pin.mask)}"
    with contextlib.suppress(OSError):
        os.sched_setaffinity(tid, before)
    return problem


class _Lineage:
    """Finds the lease, if any, that a thread has its mask from."""

    def __init__(
        self, leases: Sequence[Lease], descendants: Callable[[TaskId], list[TaskId]] = lambda _: []
    ) -> None:
        self._own = {(lease.thread, lease.applied): lease for lease in leases}
        self.by_process: dict[TaskId, list[Lease]] = {}
        # Of leases that began together, the first thread's is the likeliest ancestor.
        for lease in sorted(leases, key=lambda lease: (-lease.since_ticks, lease.thread.id)):
            for process in {kin for member in lease.family for kin in (member, *descendants(member))}:
                self.by_process.setdefault(process, []).append(lease)

    def source(self, process: TaskId, thread: TaskId, mask: frozenset[int]) -> Lease | None:
        if lease := self._own.get((thread, mask)):
            return lease
        for lease in self.by_process.get(process, ()):
            if lease.applied == mask and thread.start_ticks >= lease.since_ticks:
                return lease
        return None


def _descendants() -> Callable[[TaskId], list[TaskId]]:
    import psutil  # an agent that only observes never loads it

    children: dict[int, list[TaskId]] = {}
    for pid in psutil.pids():
        if stat := read_task_stat(pid):
            children.setdefault(stat.ppid, []).append(TaskId(pid, stat.start_ticks))

    def below(process: TaskId) -> list[TaskId]:
        found = list(children.get(process.id, ())) if process.alive() else []
        for child in found:  # the list grows as it is walked
            found += [task for task in children.get(child.id, ()) if task.start_ticks >= child.start_ticks]
        return found

    return below


def _threads(process: TaskId) -> Iterator[TaskId]:
    with contextlib.suppress(OSError):
        for path in list(Path(f"/proc/{process.id}/task").iterdir()) if process.alive() else ():
            if stat := read_task_stat(int(path.name)):
                yield TaskId(int(path.name), stat.start_ticks)


def undo(leases: Sequence[Lease], spare: Collection[TaskId] = ()) -> list[str]:
    """Restores the leased threads and their heirs, except those in `spare`. Gives the failures."""
    failures: list[str] = []
    done = set(spare)
    for _ in range(MAX_UNDO_PASSES):
        lineage, done_before = _Lineage(leases, _descendants()), len(done)
        for process in lineage.by_process:
            for thread in _threads(process):
                mask = None if thread in done else _mask(thread)
                if mask and (lease := lineage.source(process, thread, mask)):
                    done.add(thread)
                    try:
                        os.sched_setaffinity(thread.id, lease.original)
                    except ProcessLookupError:
                        pass
                    except OSError as error:
                        failures.append(f"thread {thread.id} could not be restored ({error.strerror})")
        if len(done) == done_before:
            break
    return failures


def recover(folder: Path, job: str | None = None) -> list[Lease]:
    """Undoes the leases of agents that have died, and those of `job` whoever holds them."""
    undone: list[Lease] = []
    for journal in journals(folder):
        contents = journal.read()
        if contents and contents.boot_id == boot_id():
            if journal.path.stem != job and contents.holder.alive():
                continue
            undo(contents.leases)
            undone += contents.leases
        journal.path.unlink(missing_ok=True)
    return undone
