"""A job's processes and threads, followed as they come and go."""

import os
from collections.abc import Callable, Collection, Iterable

from ..core.clock import TICKS_PER_SECOND
from ..core.identity import TaskId, read_task_stat
from ..core.users import owner_of
from .births import Births
from .handles import Process, Thread

MAX_THREADS = 16384
# In a job with more threads than this, most are usually asleep. Their times are read on every tick, but
# their details, and those of a process with no other threads, only on every few.
LARGE_JOB_THREADS = 64
QUIET_SECONDS = 0.005
QUIET_TICKS = 5


class ProcessTree:
    """Each tick, call `read_times`. Then call `discover` to follow births, or `read_details` for all."""

    def __init__(
        self,
        root: TaskId,
        reaper: int | None,
        excluded: Collection[int],
        max_threads: int = MAX_THREADS,
        uid: int | None = None,
    ) -> None:
        """`reaper` inherits the job's orphans, so its children belong to the job unless `excluded`.

        With `uid`, only that user's processes do.
        """
        self.processes: dict[int, Process] = {}
        """Parents come before their children."""
        self.threads: list[Thread] = []
        self.truncated = False
        """Whether some tasks went unfollowed, for lack of room or of descriptors."""
        self._reapers: set[int] = set()
        self._excluded: set[int] = set()
        self._max_threads, self._uid = max_threads, uid
        self._seen: set[tuple[str, int]] = set()
        self._births = Births()
        self._rescan = self._changed = True
        self._departed_ticks = self._cpu_ticks = self._details_read = 0
        self.graft(root, reaper, excluded)

    def graft(self, root: TaskId, reaper: int | None, excluded: Collection[int]) -> None:
        """Another tree joins the job."""
        self._reapers.update(filter(None, [reaper]))
        self._excluded.update(excluded)
        self._seen = set()
        self.add(root)

    def prune(self, reaper: int, excluded: Collection[int]) -> None:
        """Those PIDs will be reused."""
        self._reapers.discard(reaper)
        self._excluded.difference_update(excluded)

    def add(self, process: TaskId) -> None:
        known = self.processes.get(process.id)
        if process.id in self._excluded or (known and known.id == process):
            return
        if process.alive() and not self._holds(process.id):
            self._add(process.id, process.start_ticks)
            self._rescan = self._changed = True

    @property
    def cpu_seconds(self) -> float:
        """Of the whole tree, with its exited processes."""
        return self._cpu_ticks / TICKS_PER_SECOND

    def read_times(self, only: list[Thread] | None = None) -> None:
        """The cheap read: how long each known thread has run and waited."""
        self._read_threads(Thread.read_times, self.threads if only is None else only)

    def discover(self, newest_pid: int | None) -> bool:
        """Finds new tasks, if any that the node has gained may be the job's. Says whether it looked."""
        births, known = self._births.take(newest_pid), self.processes
        if not self._rescan and births is not None:
            ours = (b.process in known or b.parent in known or b.parent in self._reapers for b in births)
            if not any(ours):
                return False
        self._rescan = False
        self._find_processes()
        self._read_processes(self.processes.values())
        return True

    def quiet_seconds(self, turn: int) -> float:
        """How long a thread may have run and still be passed over, on this turn of a costly read."""
        return QUIET_SECONDS if len(self.threads) > LARGE_JOB_THREADS and turn % QUIET_TICKS else 0.0

    def read_details(self, newest_pid: int | None) -> None:
        self._details_read += 1
        quiet = self.quiet_seconds(self._details_read)
        stale = [thread for thread in self.threads if not thread.quiet(quiet)]
        self._read_threads(Thread.read_details, stale)
        if not self.discover(newest_pid):
            # An exit moves time from child to parent, so both must be read together.
            active = {thread.process for thread in stale}
            everything = not quiet or self._changed or any(p.stat.exited for p in self.processes.values())
            self._read_processes([p for p in self.processes.values() if everything or p in active])

    def close(self) -> None:
        for process in self.processes.values():
            process.close()
        self.processes, self.threads = {}, []

    def _read_threads(self, read: Callable[[Thread], None], threads: list[Thread]) -> None:
        """A thread that has gone leaves the list, as does one whose process was dropped meanwhile."""
        lost = False
        for thread in threads:
            try:
                read(thread)
            except OSError:
                thread.process.threads.pop(thread.tid, thread).close()
                lost = self._changed = True
        if lost:
            self._list_threads()

    def _add(self, pid: int, start_ticks: int) -> None:
        if len(self.processes) >= self._max_threads:
            self.truncated = True
            return
        try:
            process = Process(pid)
        except OSError as error:
            self._note_failure(error)
            return
        if process.id.start_ticks == start_ticks and (self._uid is None or owner_of(pid) == self._uid):
            self.processes[pid] = process
        else:
            process.close()

    def _note_failure(self, error: OSError) -> None:
        self.truncated |= not isinstance(error, FileNotFoundError | ProcessLookupError)

    def _find_processes(self) -> None:
        # A reused PID gets a new inode, so only entries not seen before need reading.
        with os.scandir("/proc") as entries:
            present = {(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()}
        children: dict[int, list[tuple[int, int]]] = {}
        for name, _ in present - self._seen:
            pid = int(name)
            if pid not in self._excluded and (stat := read_task_stat(pid)):
                children.setdefault(stat.ppid, []).append((pid, stat.start_ticks))
        self._seen = present
        parents = [pid for pid in children if pid in self._reapers or self._holds(pid)]
        while parents:
            for pid, start_ticks in sorted(children.pop(parents.pop(), [])):
                if not self._holds(pid):
                    self._add(pid, start_ticks)
                parents.append(pid)

    def _holds(self, pid: int) -> bool:
        """Whether the process that has this PID now is a known member."""
        if process := self.processes.get(pid):
            try:
                process.read()
                return True
            except OSError:
                self._drop(process)
        return False

    def _drop(self, process: Process) -> None:
        # A child's time passes to the parent that reaps it. Only keep it here if no member will.
        if process.stat.ppid not in self.processes:
            self._departed_ticks += process.cpu_ticks
        self.processes.pop(process.pid).close()
        self._changed = True

    def _read_processes(self, processes: Iterable[Process]) -> None:
        gone = []
        for process in processes:
            try:
                process.read()
            except OSError:
                gone.append(process)
                continue
            # A zombie stays until its parent, if that is a member, has taken over its time.
            if process.stat.exited and process.stat.ppid not in self.processes:
                gone.append(process)
        for process in reversed(gone):
            self._drop(process)
        ticks = self._departed_ticks + sum(process.cpu_ticks for process in self.processes.values())
        # It dips when a child is reaped between the two readings, or by a parent that ignores SIGCHLD.
        self._cpu_ticks = max(self._cpu_ticks, ticks)

        room = self._max_threads - sum(len(process.threads) for process in self.processes.values())
        for process in self.processes.values():
            if process.stat.threads != len(process.threads):
                room = self._find_threads(process, room)
                self._changed = True
        if self._changed:
            self._list_threads()
            self._changed = False

    def _find_threads(self, process: Process, room: int) -> int:
        try:
            tids = set(map(int, os.listdir(f"/proc/{process.pid}/task")))  # noqa: PTH208
        except OSError:
            return room
        for tid in process.threads.keys() - tids:
            process.threads.pop(tid).close()
            room += 1
        for tid in sorted(tids - process.threads.keys()):
            if room <= 0:
                self.truncated = True
                break
            try:
                process.threads[tid] = Thread(process, tid)
                room -= 1
            except OSError as error:
                self._note_failure(error)
        return room

    def _list_threads(self) -> None:
        self.threads = [thread for process in self.processes.values() for thread in process.threads.values()]
