"""Notices a job that has stopped making progress, and finds out whether it can ever go on.

A job that works costs one comparison a second. Its threads' waits are read only once it has been quiet.
"""

import math
import os
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...core import clock
from ...core.metric import describe
from ...core.records import AnyRecord, Stall
from ...core.scopes import JOB
from ...core.text import decode, variables
from ..base import JobSensor, JobSources, Reading
from ..descriptors import channels_within
from ..files import read_once
from ..handles import Process, Thread
from ..probed import Probed
from ..slow_reader import SlowReader
from ..stacks import python
from ..stacks.current import StackReader, mpi_call, mpi_call_in
from ..waits import Cause, WaitReader
from .deadlock import Waiter, is_hung, is_stuck, who_waits
from .launchers import is_housekeeper, is_launcher
from .pacing import RecordPace

CHECK_SECONDS = 4.0
HUNG_SECONDS = 8.0
# Storage that has not answered for this long is taken to have gone.
STORAGE_HUNG_SECONDS = 120.0
# Less than this share of one CPU, outside MPI, is quiet.
QUIET_SHARE = 0.05
# A rank that polls is waiting if the polls take this share of its time.
POLLING_SHARE = 0.3
# CPU time counts in whole ticks, so one spinning rank can seem to use more than one CPU.
SPINNING_SHARE = 1.07
MAX_DUMPS = 3
# With more processes than this, saying where each is would delay the news.
MAX_PLACED = 12
_WORLD_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PALS_NRANKS", "SLURM_STEP_NUM_TASKS")
# Python's threads have no names that the kernel knows, so those that do chores are told by their code.
_PYTHON_CHORES = ("tqdm/_monitor.py", "multiprocessing/pool.py", "tensorboard/summary/writer/", "wandb/")


class _Check(NamedTuple):
    """What the loop hands to the reader's thread."""

    since: float
    seconds: float
    threads: list[Thread]
    still: set[Thread]
    mpi_calls: dict[Process, str]
    child_killed: bool


def _world_size(pid: int) -> int:
    environment = variables(read_once(f"/proc/{pid}/environ") or b"")
    return next((int(text) for name in _WORLD_SIZES if (text := environment.get(name, "")).isdecimal()), 1)


class StallSensor(JobSensor):
    """Keeps a Stall record for each time that all of the job's processes on this node could not go on."""

    # fmt: off
    spec = describe("stall", JOB, "steady",
        ("job_stalled", "gauge", "seconds", 60, "How long the job has been stuck on this node, or 0"))
    # fmt: on

    def __init__(self, job: JobSources) -> None:
        super().__init__(job)
        self._read_at = self._quiet_since = clock.now()
        self._cpu_seconds = job.tree.cpu_seconds
        self._work = job.probes.progress().work
        self._mpi_seconds: dict[Probed, float] = {}
        self._cpu_at_check: dict[Thread, float] = {}
        self._check_due = self._read_at + HUNG_SECONDS - CHECK_SECONDS
        self._reader: SlowReader | None = None
        self._checking = False
        self._awake: Thread | None = None
        """The one that last showed that the job is not hung. It is the likeliest to show that again."""
        self._chores: dict[Thread, bool] = {}
        self._unwrapped_calls: dict[Thread, tuple[float, str | None]] = {}
        self._found: deque[tuple[float, Stall | None]] = deque()
        self._stall: Stall | None = None
        self._unsent: list[Stall] = []
        self._pace = RecordPace()

    def read(self) -> Reading:
        now, tree = clock.now(), self.job.tree
        seconds, self._read_at = now - self._read_at, now
        mpi_calls = self._calls_waited_in(seconds)
        used, self._cpu_seconds = tree.cpu_seconds - self._cpu_seconds, tree.cpu_seconds
        work, self._work = self._work, self.job.probes.progress().work
        # A rank in a call that the probe does not wrap, such as MPI_Finalize, may still poll a little.
        others = len(self._mpi_seconds) - len(mpi_calls) + 1 if mpi_calls else 0
        busy = used > (QUIET_SHARE + SPINNING_SHARE * len(mpi_calls) + POLLING_SHARE * others) * seconds
        if busy or work != self._work or self.job.exits.latest_at > now - seconds:
            self._quiet_since, self._cpu_at_check = now, {}
            self._unwrapped_calls = {}
            self._check_due = now + HUNG_SECONDS - CHECK_SECONDS
            self._resume()
        elif now >= self._check_due and not self._checking:
            self._check_due = now + CHECK_SECONDS - 0.1
            self._begin_check(now, mpi_calls)
        self._collect()
        age = now - self.job.record.started_clock
        if self._stall:
            self._stall.end = round(age, 3)
        return {"job": [age - self._stall.since if self._stall else 0.0]}

    def _calls_waited_in(self, seconds: float) -> dict[Process, str]:
        before, self._mpi_seconds, calls = self._mpi_seconds, {}, {}
        for pid, probed in self.job.probes.live.items():
            if probed.mpi_seconds and (process := self.job.tree.processes.get(pid)):
                self._mpi_seconds[probed] = probed.mpi_seconds
                if probed.mpi_seconds - before.get(probed, 0.0) > POLLING_SHARE * seconds:
                    calls[process] = mpi_call(probed)
        return calls

    def _begin_check(self, now: float, mpi_calls: dict[Process, str]) -> None:
        threads, before = self.job.tree.threads, self._cpu_at_check
        self._cpu_at_check = {thread: thread.cpu_seconds for thread in threads}
        if not before:
            return
        still = {thread for thread in threads if before.get(thread) == thread.cpu_seconds}
        killed = any(ended.signal for ended in self.job.exits.suspects)
        check = _Check(self._quiet_since, now - self._quiet_since, threads, still, mpi_calls, killed)
        self._checking, self._reader = True, self._reader or SlowReader()
        self._reader.submit(partial(self._run_check, check))

    def _run_check(self, check: _Check) -> None:
        try:
            self._found.append((check.since, self._examine(check)))
        finally:
            self._checking = False

    def _examine(self, check: _Check) -> Stall | None:
        reader = WaitReader({})
        parents = {thread.process.stat.ppid for thread in check.threads if not thread.process.stat.exited}

        def waiter_of(thread: Thread) -> Waiter:
            process = thread.process
            call = check.mpi_calls.get(process) if thread.tid == process.pid else None
            wait = None if call else reader.read(thread)
            if check.mpi_calls and not call and process.rank is not None and thread.tid == process.pid:
                call = self._unwrapped_call(thread)
            return Waiter(
                process.pid, thread.tid, decode(process.stat.name), process.rank, wait, thread in check.still,
                process.pid in parents, call,
            )  # fmt: skip

        if self._awake in check.threads and self._awake and self._sleeps_on_purpose(waiter_of(self._awake)):
            return None
        # A launcher that has no rank on this node is waiting for work elsewhere.
        launchers = {thread.process.pid for thread in check.threads if is_launcher(thread.process)}
        has_ranks = bool(check.mpi_calls) or any(
            process.rank is not None and (self.job.record.mode == "batch" or process.stat.ppid in launchers)
            for process in {thread.process for thread in check.threads if thread.process.pid not in launchers}
        )
        threads = [
            thread
            for thread in check.threads
            if thread.stat.state not in b"ZX" and not is_housekeeper(thread)
            and not (has_ranks and is_launcher(thread.process))
        ]  # fmt: skip
        waiters = {}
        for thread in threads:
            waiters[thread] = waiter_of(thread)
            if self._sleeps_on_purpose(waiters[thread]):
                self._awake = thread
                return None
        everyone = list(waiters.values())
        lost = [w for w in everyone if w.still and w.wait and w.wait.cause == Cause.STORAGE]
        if not (lost and check.seconds > STORAGE_HUNG_SECONDS):
            channels = channels_within({waiter.pid for waiter in everyone})
            in_mpi = {waiter.pid for waiter in everyone if waiter.mpi_call}
            awake = [t for t, w in waiters.items() if not is_stuck(w, channels) and w.pid not in in_mpi]
            if awake and all(thread.tid != thread.process.pid for thread in awake):
                self._find_chores(awake, reader)
            working = [waiter for thread, waiter in waiters.items() if not self._chores.get(thread)]
            if not is_hung(working, channels, child_killed=check.child_killed):
                return None
        return self._stall or self._describe(check, waiters)

    def _unwrapped_call(self, thread: Thread) -> str | None:
        """The MPI call that a rank's stack shows. One that was outside MPI is not read again for a while."""
        calls = self._unwrapped_calls
        read_at, call = calls.get(thread, (-math.inf, None))
        if call or self._read_at - read_at > max(CHECK_SECONDS, (self._read_at - self._quiet_since) / 2):
            frames = [frame for stack in StackReader().read([thread], {}) for frame in stack.frames]
            calls[thread] = self._read_at, mpi_call_in(frames)
        return calls[thread][1]

    def _describe(self, check: _Check, waiters: dict[Thread, Waiter]) -> Stall:
        named = [
            thread
            for thread, waiter in waiters.items()
            if waiter.main or (waiter.wait and waiter.wait.holder)
        ]
        places = {}
        for stack in StackReader().read(named[:MAX_PLACED], check.mpi_calls):
            if own := [frame for frame in stack.frames if frame.own]:
                places[stack.tid] = own[-1].place
        everyone = [waiter._replace(place=places.get(waiter.tid, "")) for waiter in waiters.values()]
        if len(named) > MAX_PLACED:  # alike ones would be parted by having a place or none
            everyone = list(waiters.values())
        ranks = {waiter.rank: waiter.pid for waiter in everyone if waiter.rank is not None}
        processes = {thread.process.pid: thread.process for thread in waiters}
        forked = any(
            (parent := processes.get(thread.process.stat.ppid)) is not None
            and parent.stat.stack_address == thread.process.stat.stack_address
            and waiter.wait is not None
            and waiter.wait.private
            for thread, waiter in waiters.items()
            if waiter.main
        )
        since = round(check.since - self.job.record.started_clock, 3)
        world_size = _world_size(next(iter(ranks.values()))) if ranks else 0
        return Stall(
            os.urandom(4).hex(), since, since, who_waits(everyone), len(ranks), world_size,
            bool(check.mpi_calls), forked,
        )  # fmt: skip

    @staticmethod
    def _sleeps_on_purpose(waiter: Waiter) -> bool:
        """It is a main thread, with a wait that something outside the job will end."""
        wait = waiter.wait
        outside = wait is not None and wait.cause in (Cause.TIMER, Cause.NETWORK, Cause.INPUT, Cause.UNKNOWN)
        return waiter.main and outside and not is_stuck(waiter, ())

    def _find_chores(self, threads: list[Thread], reader: WaitReader) -> None:
        self._chores = {thread: self._chores[thread] for thread in threads if thread in self._chores}
        for process in list({thread.process for thread in threads if thread not in self._chores})[:MAX_DUMPS]:
            try:
                stacks = python.dump(process.pid) if reader.space(process.pid).is_python else {}
            except python.UnreadableError:
                stacks = {}
            for thread in (thread for thread in threads if thread.process is process):
                frames = stacks.get(thread.tid, ())
                in_library = any(part in frame.file for frame in frames for part in _PYTHON_CHORES)
                self._chores[thread] = in_library and not any(frame.own for frame in frames)

    def _collect(self) -> None:
        while self._found:
            since, stall = self._found.popleft()
            if stall is None:
                self._resume()
            elif since == self._quiet_since and self._stall is None:
                self._stall = stall

    def _resume(self) -> None:
        if self._stall:
            self._stall.resumed = True
            self._unsent.append(self._stall)
            self._stall = None

    def finish(self) -> None:
        self._collect()
        self._pace = RecordPace()

    def take_records(self) -> Iterator[AnyRecord]:
        self._collect()
        unsent, self._unsent = self._unsent, []
        yield from unsent
        age = self._read_at - self.job.record.started_clock
        if self._stall and self._pace.due(age, self._stall.key):
            self._stall.end = round(age, 3)
            yield self._stall

    def close(self) -> None:
        if self._reader:
            self._reader.close()
