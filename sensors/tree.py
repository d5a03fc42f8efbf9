"""A job's processes and threads, followed as they come and go.

Each task's files are held open. A held descriptor fails once its task is gone, even if the PID has been
reused, so a reading can never be another task's.
"""

import contextlib
import os
from collections.abc import Callable, Collection
from functools import lru_cache
from math import nan

from ..core.clock import TICKS_PER_SECOND
from ..core.identity import PidStat, TaskId, parse_pid_stat, read_task_stat
from .procfs import parse_pid_schedstat

MAX_THREADS = 16384
# One read is enough for these: the kernel writes each as one record, of well under this size.
RECORD_BYTES = 2048


@lru_cache(maxsize=1024)
def _shared(mask: frozenset[int]) -> frozenset[int]:
    """One object for equal masks: a set of 128 CPUs takes 8 KiB."""
    return mask


class Thread:
    __slots__ = ("_schedstat", "_stat", "_stat_of", "key", "mask", "process", "stat", "tid", "times")

    def __init__(self, process: "Process", tid: int) -> None:
        self.process, self.tid = process, tid
        folder = f"/proc/{process.pid}/task/{tid}"
        self._stat = os.open(f"{folder}/stat", os.O_RDONLY)
        self._schedstat: int | None = None
        with contextlib.suppress(FileNotFoundError):
            self._schedstat = os.open(f"{folder}/schedstat", os.O_RDONLY)
        self.times = b""
        """schedstat as last read; it changes whenever the thread runs."""
        self._stat_of: bytes | None = None
        self.mask: frozenset[int] = frozenset()
        try:
            self.read_times()
            self.read_details()
        except OSError:
            self.close()
            raise
        self.key = f"t{tid}.{self.stat.start_ticks}"

    def read_times(self) -> None:
        if self._schedstat is not None:
            self.times = os.pread(self._schedstat, 96, 0)

    def read_details(self) -> None:
        # The rest costs several times more, and stands still for a thread that has not run.
        if self.times != self._stat_of or not self.has_schedstat:
            self.stat: PidStat = parse_pid_stat(os.pread(self._stat, RECORD_BYTES, 0))
            if (mask := os.sched_getaffinity(self.tid)) != self.mask:
                self.mask = _shared(frozenset(mask))
            self._stat_of = self.times

    @property
    def has_schedstat(self) -> bool:
        # With accounting compiled in but switched off, the file holds zeros.
        return self.times not in (b"", b"0 0 0\n")

    def seconds(self) -> tuple[float, float]:
        """On a CPU, and waiting for one."""
        if self._schedstat is None or (self.times == b"0 0 0\n" and self.stat.user_ticks):
            return (self.stat.user_ticks + self.stat.system_ticks) / TICKS_PER_SECOND, nan
        run_ns, wait_ns, _ = parse_pid_schedstat(self.times)
        return run_ns / 1e9, wait_ns / 1e9

    def close(self) -> None:
        os.close(self._stat)
        if self._schedstat is not None:
            os.close(self._schedstat)


class Process:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._stat = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            self.read()
        except OSError:
            os.close(self._stat)
            raise
        self.id = TaskId(pid, self.stat.start_ticks)
        self.key = f"p{pid}.{self.stat.start_ticks}"
        self.threads: dict[int, Thread] = {}
        self.rank: int | None = None
        self.environment: dict[str, str] = {}
        self._io: int | None = None

    def read(self) -> None:
        self.stat: PidStat = parse_pid_stat(os.pread(self._stat, RECORD_BYTES, 0))

    def read_io(self) -> bytes | None:
        """None if denied, as it is for another user's process or a setuid program."""
        try:
            if self._io is None:
                self._io = os.open(f"/proc/{self.pid}/io", os.O_RDONLY)
            return os.pread(self._io, RECORD_BYTES, 0)
        except OSError:
            return None

    @property
    def cpu_ticks(self) -> int:
        """With the children that it has reaped."""
        return self.stat.user_ticks + self.stat.system_ticks + self.stat.children_ticks

    def close(self) -> None:
        for thread in self.threads.values():
            thread.close()
        os.close(self._stat)
        if self._io is not None:
            os.close(self._io)


class ProcessTree:
    def __init__(
        self, root: TaskId, reaper: int | None, excluded: Collection[int], max_threads: int = MAX_THREADS
    ) -> None:
        """`reaper` inherits the job's orphans, so its children belong to the job unless `excluded`."""
        self.processes: dict[int, Process] = {}
        """Parents come before their children."""
        self.threads: list[Thread] = []
        self.truncated = False
        """Whether some tasks went unfollowed, for lack of room or of descriptors."""
        self._born: list[Process] = []
        self._reaper, self._excluded, self._max_threads = reaper, excluded, max_threads
        self._seen: set[tuple[str, int]] = set()
        self._newest_pid: int | None = None
        self._rescan = True
        self._departed_ticks = self._cpu_ticks = 0
        if root.alive():
            self._add(root.id, root.start_ticks)

    @property
    def cpu_seconds(self) -> float:
        """Of the whole tree, with its exited processes, as of the last `discover`."""
        return self._cpu_ticks / TICKS_PER_SECOND

    def take_born(self) -> list[Process]:
        born, self._born = self._born, []
        return born

    def forked(self, newest_pid: int | None) -> bool:
        """Whether the node may have new tasks since the last `discover`."""
        return self._rescan or newest_pid is None or newest_pid != self._newest_pid

    def read_times(self) -> None:
        """First step, and the cheap one: how long each known thread has run and waited."""
        self._read_threads(Thread.read_times)

    def discover(self, newest_pid: int | None) -> None:
        """Second step: read the processes, and find the tasks that are new."""
        if self.forked(newest_pid):
            # A PID is allotted just before its task shows in /proc, so look once more afterwards.
            self._rescan, self._newest_pid = newest_pid != self._newest_pid, newest_pid
            self._find_processes()
        self._read_processes()

    def read_details(self) -> None:
        """Third step: the rest of what is known about each thread."""
        self._read_threads(Thread.read_details)

    def _read_threads(self, read: Callable[[Thread], None]) -> None:
        lost = False
        for thread in self.threads:
            try:
                read(thread)
            except OSError:
                thread.process.threads.pop(thread.tid).close()
                lost = True
        if lost:
            self._list_threads()

    def close(self) -> None:
        for process in self.processes.values():
            process.close()
        self.processes, self.threads = {}, []

    def _add(self, pid: int, start_ticks: int) -> None:
        if len(self.processes) >= self._max_threads:
            self.truncated = True
            return
        try:
            process = Process(pid)
        except OSError as error:
            self.truncated |= not isinstance(error, FileNotFoundError | ProcessLookupError)
            return
        if process.id.start_ticks == start_ticks:
            self.processes[pid] = process
            self._born.append(process)
        else:
            process.close()

    def _find_processes(self) -> None:
        # A reused PID gets a new inode, so only entries not seen before need reading.
        with os.scandir("/proc") as entries:
            present = {(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()}
        children: dict[int, list[tuple[int, int]]] = {}
        for name, _ in present - self._seen:
            pid = int(name)
            if pid not in self._excluded and (stat := read_task_stat(pid)) and not stat.exited:
                children.setdefault(stat.ppid, []).append((pid, stat.start_ticks))
        self._seen = present
        parents = [pid for pid in children if pid == self._reaper or self._holds(pid)]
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
        self.threads = []

    def _read_processes(self) -> None:
        gone = []
        for process in self.processes.values():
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
        # Time vanishes when a parent ignores SIGCHLD. Keep what was seen.
        self._departed_ticks += max(self._cpu_ticks - ticks, 0)
        self._cpu_ticks = max(self._cpu_ticks, ticks)

        room = self._max_threads - sum(len(process.threads) for process in self.processes.values())
        changed = not self.threads
        for process in self.processes.values():
            if process.stat.threads != len(process.threads):
                room = self._find_threads(process, room)
                changed = True
        if changed:
            self._list_threads()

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
                self.truncated |= not isinstance(error, FileNotFoundError | ProcessLookupError)
        return room

    def _list_threads(self) -> None:
        self.threads = [thread for process in self.processes.values() for thread in process.threads.values()]
