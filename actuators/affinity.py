"""Sets threads' CPU masks, and restores them.

- Every mask that is set or restored is read back.
- Undo restores only a mask that is still the one applied: what the job has set since, stands.
- Threads and processes born meanwhile inherit the mask, and are restored with it, even as orphans.
- One failed undo blocks no other.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from ..core.cpulist import name_cpus, parse_cpulist
from ..core.identity import PidStat, TaskId, read_task_stat
from ..core.users import owner_of
from ..sensors.cgroup import Cgroup

# An heir can fork between being listed and being restored, so undo repeats until it finds none.
MAX_UNDO_PASSES = 16
# The most CPUs that Linux can be built for.
EVERY_CPU = range(8192)


class PinUndo(msgspec.Struct):
    """One thread's changed CPU mask."""

    thread: TaskId
    original: frozenset[int]
    applied: frozenset[int]
    since_ticks: int
    family: list[TaskId]
    """The thread's process, and those seen born of it since. Their new threads may inherit the mask."""
    unbound: bool = False
    """Whether the thread had its whole cpuset. From Linux 6.2 a mask that was asked for narrows every later
    cpuset, so such a thread is given every CPU."""
    reaper: int | None = None
    """The process that inherits the job's orphans, if it is trimtab's."""
    session: int | None = None
    cgroup: str | None = None
    uid: int | None = None
    """These three tell the job's orphans from other programs'."""


def read_mask(thread: TaskId) -> frozenset[int] | None:
    """None if it has ended."""
    try:
        return frozenset(os.sched_getaffinity(thread.id)) if thread.alive() else None
    except OSError:
        return None


def usable_cpus(pid: int) -> frozenset[int]:
    """Those of a process's cpuset that are online."""
    online = parse_cpulist(Path("/sys/devices/system/cpu/online").read_text())
    with contextlib.closing(Cgroup(pid)) as cgroup:
        return online & (cgroup.cpuset() or online)


def session_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return os.getsid(pid)


def cgroup_of(pid: int) -> str | None:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cgroup").read_text(errors="replace")


def set_mask(record: PinUndo, via: int | None, inherited: Collection[frozenset[int]] = ()) -> str | None:
    """Gives why not, if it did not take effect. `via` is a CPU to put the thread on first, in case the
    scheduler would not. It may have `inherited` a mask from an earlier change."""
    tid, mask = record.thread.id, record.applied
    if (current := read_mask(record.thread)) is None:
        return "the thread has ended"
    if current not in (record.original, mask) and current not in inherited:
        return "the program has just changed its mask"
    try:
        if via is not None and len(mask) > 1:
            os.sched_setaffinity(tid, {via})
        os.sched_setaffinity(tid, mask)
        if (granted := os.sched_getaffinity(tid)) == mask:
            return None
        problem = f"its cpuset allows only {name_cpus(granted)} of {name_cpus(mask)}"
    except PermissionError:
        return "trimtab may not pin another user's thread"
    except ProcessLookupError:
        return "the thread has ended"
    except OSError:
        problem = f"its cpuset does not allow {name_cpus(mask)}"
    with contextlib.suppress(OSError):
        os.sched_setaffinity(tid, EVERY_CPU if record.unbound else record.original)
    return problem


class Lineage:
    """Finds the change, if any, that a thread has its mask from."""

    def __init__(self, records: Sequence[PinUndo]) -> None:
        self._own = {record.thread: record for record in records}
        self._usable: dict[str | None, frozenset[int]] = {}
        self.by_process: defaultdict[TaskId, list[PinUndo]] = defaultdict(list)
        """Families come first, since they go on passing the mask on."""
        if not records:
            return
        processes = _Processes()
        # Of changes that were made together, the first thread's is the likeliest ancestor.
        ordered = sorted(records, key=lambda record: (-record.since_ticks, record.thread.id))
        for record in ordered:
            for process in processes.below(record.family):
                self.by_process[process].append(record)
        origins = {(r.since_ticks, r.applied, r.session, r.cgroup, r.uid): r for r in reversed(ordered)}
        for record in origins.values():
            for process in processes.below(processes.orphans(record)):
                self.by_process[process].append(record)

    def usable(self, pid: int) -> frozenset[int]:
        if (cgroup := cgroup_of(pid)) not in self._usable:
            self._usable[cgroup] = usable_cpus(pid)
        return self._usable[cgroup]

    def source(self, process: TaskId, thread: TaskId, mask: frozenset[int]) -> PinUndo | None:
        own = [self._own[thread]] if thread in self._own else []
        records = own + [r for r in self.by_process.get(process, ()) if thread.start_ticks >= r.since_ticks]
        if exact := [record for record in records if record.applied == mask]:
            return exact[0]
        # When CPUs go offline or leave the cpuset, the kernel shows what is left, or else all.
        usable = self.usable(process.id) if records else mask
        return next((record for record in records if mask == (record.applied & usable or usable)), None)


class _Processes:
    """The node's processes at one moment."""

    def __init__(self) -> None:
        pids = (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdecimal())
        self._stats = {pid: stat for pid in pids if (stat := read_task_stat(pid))}
        self._children: defaultdict[int, list[TaskId]] = defaultdict(list)
        for pid, stat in self._stats.items():
            self._children[stat.ppid].append(TaskId(pid, stat.start_ticks))
        self._orphans: dict[object, list[TaskId]] = {}

    def below(self, processes: Sequence[TaskId]) -> list[TaskId]:
        """Those of them that live, and their descendants."""
        found = [
            p for p in processes if p.id in self._stats and self._stats[p.id].start_ticks == p.start_ticks
        ]
        known = set(found)
        for process in found:  # the list grows as it is walked
            children = [child for child in self._children[process.id] if child not in known]
            known.update(children)
            found += children
        return found

    def orphans(self, record: PinUndo) -> list[TaskId]:
        """Those that the record's job may have left since."""
        if (key := (record.since_ticks, record.session, record.cgroup, record.uid)) not in self._orphans:
            self._orphans[key] = [
                TaskId(pid, stat.start_ticks)
                for pid, stat in self._stats.items()
                if stat.start_ticks >= record.since_ticks and self._is_orphan_of(record, pid, stat)
            ]
        return self._orphans[key]

    def _is_orphan_of(self, record: PinUndo, pid: int, stat: PidStat) -> bool:
        if record.uid is None or owner_of(pid) != record.uid or cgroup_of(pid) != record.cgroup:
            return False
        if stat.ppid == record.reaper:
            return True
        if (session := session_of(pid)) == record.session:
            return session_of(stat.ppid) != session or stat.ppid == 1
        # It has left the session, as a daemon does. Then that session is new, and init has taken it in.
        leader, parent = self._stats.get(session or 0), self._stats.get(stat.ppid)
        new = leader is None or leader.start_ticks >= record.since_ticks
        return new and (stat.ppid == 1 or (parent is not None and parent.name == b"systemd"))


def _threads(process: TaskId) -> Iterator[TaskId]:
    with contextlib.suppress(OSError):
        for path in list(Path(f"/proc/{process.id}/task").iterdir()) if process.alive() else ():
            if stat := read_task_stat(int(path.name)):
                yield TaskId(int(path.name), stat.start_ticks)


def _restore(thread: TaskId, record: PinUndo, usable: frozenset[int]) -> str | None:
    wanted = usable if record.unbound else record.original & usable
    try:
        os.sched_setaffinity(thread.id, record.original if wanted and not record.unbound else EVERY_CPU)
        if not (granted := os.sched_getaffinity(thread.id)) >= wanted:
            return f"thread {thread.id} got back only {name_cpus(granted)} of {name_cpus(wanted)}"
    except ProcessLookupError:
        pass
    except OSError as error:
        return f"thread {thread.id} could not be restored ({error.strerror})"
    return None


def restore(records: Sequence[PinUndo], spare: Collection[TaskId] = ()) -> list[str]:
    """Restores the threads and their heirs, except those in `spare`. Gives the failures."""
    failures = []
    done = set(spare)
    for _ in range(MAX_UNDO_PASSES):
        lineage, done_before = Lineage(records), len(done)
        for process in lineage.by_process:
            for thread in _threads(process):
                mask = None if thread in done else read_mask(thread)
                if mask and (record := lineage.source(process, thread, mask)):
                    done.add(thread)
                    if failure := _restore(thread, record, lineage.usable(process.id)):
                        failures.append(failure)
        if len(done) == done_before:
            break
    return failures
