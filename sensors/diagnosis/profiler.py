"""Samples which functions a job's busy threads are in, on a thread of its own.

It samples in windows. Unless it was asked to sample continuously, it rests between them, for longer as the
job goes on. A thread's samples are scaled to the CPU time that it has used since its last window ended.
"""

import logging
import os
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from ...core.records import AnyRecord, Frame, Note, StackSamples
from ..handles import Process, Thread
from ..mappings import AddressSpace
from ..stacks import native, python
from ..stacks.symbols import CodeAddress, places_of, resolve
from ..stacks.unwind import Unwinder

log = logging.getLogger(__name__)

WINDOW_SECONDS = 10
DRAIN_SECONDS = 0.4
MAX_REST_SECONDS = 600
MAX_THREADS = 16
# Unwinding a native stack takes about 0.1 ms.
NATIVE_HERTZ, SAMPLES_A_SECOND = 47, 200
MAX_PYTHON_PROCESSES = 4
# py-spy takes about a millisecond of CPU time for a sample, and 40 to start.
PYTHON_HERTZ, PYTHON_HERTZ_WHEN_BUSY = 50, 8
MAX_STACKS = 1000
MAX_DEPTH = 64
# How long the end of a job waits for the last window's functions to be named.
FINISH_SECONDS = 1.0
_SPINNING_LIBRARIES = ("libgomp", "libomp", "libiomp")
_SPINNING_FUNCTIONS = ("blas_thread_server", "sched_yield", "__sched_yield", "onnxruntime::concurrency::Spin")
_RARE = (Frame("[rarely seen]", ""),)

Stack = tuple[Frame, ...]


def _is_spinning(frame: Frame) -> bool:
    library = frame.file.rpartition("/")[2]
    return library.startswith(_SPINNING_LIBRARIES) or frame.name.startswith(_SPINNING_FUNCTIONS)


class _Program(NamedTuple):
    """What is needed to read one process's native stacks, until it loads more."""

    space: AddressSpace
    unwinder: Unwinder


class _Window:
    """The samplers that are open, and what they have gathered."""

    def __init__(self, cpu_before: dict[Thread, float], notes: deque[AnyRecord]) -> None:
        self.cpu_before, self._notes = cpu_before, notes
        self._samplers: dict[Thread, native.ThreadSampler | None] = {}
        self._stacks: dict[Thread, Counter[tuple[CodeAddress, ...]]] = {}
        self._programs: dict[Process, _Program] = {}
        self._pythons: dict[Process, python.PythonSampler | None] = {}

    def _refused(self, language: str, why: str) -> None:
        self._notes.append(Note(f"sampling {language}", f"{language} functions were not sampled: {why}."))

    def _load(self, process: Process, python_hertz: int) -> _Program:
        if old := self._programs.get(process):
            old.unwinder.close()
        program = self._programs[process] = _Program(AddressSpace.read(process.pid), Unwinder(process.pid))
        if program.space.is_python and process not in self._pythons:
            self._pythons[process] = None
            try:
                if sum(map(bool, self._pythons.values())) < MAX_PYTHON_PROCESSES:
                    self._pythons[process] = python.PythonSampler(
                        process.pid, python_hertz, WINDOW_SECONDS + 1
                    )
            except (python.UnreadableError, OSError) as error:
                self._refused("Python", str(error))
        return program

    def extend(self, threads: list[Thread], python_hertz: int) -> None:
        hertz = max(min(NATIVE_HERTZ, SAMPLES_A_SECOND // max(len(threads), 1)), 1)
        for thread in threads:
            if thread in self._samplers or sum(map(bool, self._samplers.values())) >= MAX_THREADS:
                continue
            self._samplers[thread] = None
            self.cpu_before.setdefault(thread, thread.cpu_seconds)
            program = self._programs.get(thread.process) or self._load(thread.process, python_hertz)
            try:
                self._samplers[thread] = native.ThreadSampler(thread.tid, hertz)
            except ProcessLookupError:
                continue
            except OSError:
                if not program.space.is_python and not any(self._samplers.values()):
                    self._refused("Native", native.what_would_allow())

    def drain(self) -> None:
        reloaded = set[Process]()
        for thread, sampler in self._samplers.items():
            process = thread.process
            for sample in sampler.take() if sampler else ():
                program = self._programs[process]
                if not program.space.at(sample.chain[0]) and process not in reloaded and process.id.alive():
                    reloaded.add(process)  # it has loaded a library, or another program
                    program = self._load(process, PYTHON_HERTZ_WHEN_BUSY)
                # The interpreter's own frames are many, and say little.
                addresses = (
                    sample.chain[:1] if program.space.is_python else sample.addresses(program.unwinder)
                )
                if places := places_of(program.space, addresses):
                    self._stacks.setdefault(thread, Counter())[places] += 1
            if sampler and not self._is_alive(thread):
                sampler.close()
                self._samplers[thread] = None
        for process, program in self._programs.items():
            if not any(sampler and thread.process is process for thread, sampler in self._samplers.items()):
                program.unwinder.close()

    @staticmethod
    def _is_alive(thread: Thread) -> bool:
        return os.access(f"/proc/{thread.process.pid}/task/{thread.tid}", os.F_OK)

    def close(self) -> tuple[dict[Stack, float], float]:
        """The CPU seconds of each stack, and those of them that were spinning."""
        for sampler in filter(None, self._pythons.values()):
            sampler.stop()
        self.drain()
        for ring in filter(None, self._samplers.values()):
            ring.close()
        for program in self._programs.values():
            program.unwinder.close()
        used = {thread: thread.cpu_seconds - self.cpu_before[thread] for thread in self._samplers}
        self.cpu_before = {thread: thread.cpu_seconds for thread in self._samplers}
        stacks = defaultdict[Stack, float](float)
        for process, sampler in self._pythons.items():
            self._add_python(stacks, used, process, sampler)
        unnamed = {thread: counts for thread, counts in self._stacks.items() if thread in used}
        frames = resolve({place for counts in unnamed.values() for places in counts for place in places})
        spinning = 0.0
        for thread, counts in unnamed.items():
            for places, count in counts.items():
                stack = tuple(frame for place in reversed(places) for frame in frames[place])
                seconds = used[thread] * count / counts.total()
                stacks[stack[-MAX_DEPTH:]] += seconds
                spinning += seconds if _is_spinning(stack[-1]) else 0.0
        return stacks, spinning

    def _add_python(
        self,
        stacks: dict[Stack, float],
        used: dict[Thread, float],
        process: Process,
        sampler: python.PythonSampler | None,
    ) -> None:
        """Takes the threads that py-spy has seen out of `used`. The others keep their native stacks."""
        threads = [thread for thread in used if thread.process is process]
        try:
            by_tid = sampler.result() if sampler else {}
        except python.UnreadableError as error:
            if process.id.alive():
                self._refused("Python", str(error))
            return
        if sampler is None and any(self._pythons.values()):
            # The processes that py-spy samples stand for this one, better than native stacks would.
            for thread in threads:
                del used[thread]
        for tid, counts in by_tid.items():
            seconds = sum(used.pop(thread, 0.0) for thread in threads if tid in (None, thread.tid))
            for stack, count in counts.items():
                stacks[stack[-MAX_DEPTH:]] += seconds * count / counts.total()


class Profiler:
    """The loop says which threads are busy. All the rest happens off it."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._busy: list[Thread] = []
        self._continuously = self._cpu_to_spare = False
        self._records: deque[AnyRecord] = deque()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._work, name="profiler", daemon=True)
        self._stacks = defaultdict[Stack, float](float)
        self._spinning_seconds = 0.0

    @property
    def started(self) -> bool:
        return self._thread.ident is not None

    def follow(self, busy: list[Thread], *, continuously: bool, cpu_to_spare: bool) -> None:
        """`busy` has the busiest first."""
        self._busy, self._continuously, self._cpu_to_spare = busy[:MAX_THREADS], continuously, cpu_to_spare
        if not self.started:
            self._thread.start()

    def _work(self) -> None:
        cpu_before, began = dict[Thread, float](), time.monotonic()
        try:
            while not self._ending.is_set():
                window, opened = _Window(cpu_before, self._records), time.monotonic()
                try:
                    while time.monotonic() - opened < WINDOW_SECONDS and not self._ending.is_set():
                        window.extend(
                            self._busy, PYTHON_HERTZ if self._cpu_to_spare else PYTHON_HERTZ_WHEN_BUSY
                        )
                        self._ending.wait(DRAIN_SECONDS)
                        window.drain()
                finally:
                    self._add(*window.close())
                cpu_before = window.cpu_before
                if not self._continuously:
                    self._ending.wait(min(3 * (time.monotonic() - began), MAX_REST_SECONDS))
        except Exception as error:
            log.exception("sampling failed")
            self._records.append(Note("sampling", f"The sampling of functions failed: {error!r}."))

    def _add(self, stacks: dict[Stack, float], spinning_seconds: float) -> None:
        self._spinning_seconds += spinning_seconds
        for stack, seconds in self._stacks.items():
            stacks[stack] += seconds
        self._stacks = defaultdict(float)
        ranked = sorted((item for item in stacks.items() if item[1] > 0), key=lambda item: -item[1])
        for stack, seconds in ranked:
            # The rarest lose their callers, and then their names.
            kept = len(self._stacks)
            self._stacks[stack if kept < MAX_STACKS else stack[-1:] if kept < 2 * MAX_STACKS else _RARE] += (
                seconds
            )
        if self._stacks:
            index: dict[Frame, int] = {}
            rows = [
                ([index.setdefault(frame, len(index)) for frame in stack], round(seconds, 4))
                for stack, seconds in self._stacks.items()
            ]
            self._records.append(StackSamples(self._key, list(index), rows, round(self._spinning_seconds, 3)))

    def take_records(self) -> Iterator[AnyRecord]:
        while self._records:
            yield self._records.popleft()

    def finish(self) -> None:
        self._ending.set()
        if self.started:
            self._thread.join(FINISH_SECONDS)

    def close(self) -> None:
        self._ending.set()
