"""Where a job's threads are now. Nothing is stopped, and it takes a while, so it belongs off the loop.

A sleeping thread's stack stands still, and is read from its memory. A running one is sampled by the kernel.
"""

import contextlib
import re
import time
from collections.abc import Mapping, Sequence

from ...core.records import Frame
from ...core.snapshot import ThreadStack
from ...core.text import decode
from ..handles import Process, Thread
from ..probed import Probed
from ..waits import Wait, WaitReader, peek
from . import native, python
from .symbols import PROBE_FILE, CodeAddress, places_of, resolve
from .unwind import REGISTERS, StackCopy, Unwinder

MAX_PROCESSES = 256
MAX_THREADS_EACH = 16
# An ordinary user gets no sample of a thread that is in the kernel, as a yielding rank mostly is.
SAMPLE_HERTZ, SAMPLE_SECONDS, PATIENCE_SECONDS = 2000, 0.01, 0.2
STACK_BYTES = 2**16
# A call that ends by calling another leaves no frame of its own, as Open MPI's MPI_Finalize does.
_MPI_FUNCTION = re.compile(r"(?:P?MPI_(?=[A-Z][a-z])|ompi_mpi_|p?mpi_(?=\w+_$))(\w+?)_?")


def mpi_call(probed: Probed) -> str:
    """The name of its latest."""
    site = probed.sites.get(probed.header.mpi_slot - 1)
    return decode(site.name) if site else "MPI"


def _sleeping_stack(pid: int, wait: Wait, unwinder: Unwinder) -> tuple[int, ...]:
    if not wait.address or not REGISTERS:
        return ()
    with contextlib.suppress(OSError):
        memory = peek(pid, wait.stack_pointer, STACK_BYTES)
        return unwinder.unwind(StackCopy(wait.address, {REGISTERS.stack_pointer: wait.stack_pointer}, memory))
    return (wait.address,)


def _running_stack(tid: int, unwinder: Unwinder) -> tuple[int, ...]:
    with contextlib.closing(native.ThreadSampler(tid, SAMPLE_HERTZ)) as sampler:
        for _ in range(round(PATIENCE_SECONDS / SAMPLE_SECONDS)):
            time.sleep(SAMPLE_SECONDS)
            if sample := next(sampler.take(), None):
                return sample.addresses(unwinder)
    return ()


def mpi_call_in(frames: Sequence[Frame]) -> str | None:
    """The name of the outermost MPI function among them."""
    match = next(filter(None, (_MPI_FUNCTION.fullmatch(frame.name) for frame in frames)), None)
    return match and f"MPI_{match[1].capitalize()}"


def _up_to_mpi(frames: Sequence[Frame]) -> list[Frame]:
    """A rank that polls is somewhere else inside MPI each time."""
    calls = (index for index, frame in enumerate(frames) if _MPI_FUNCTION.fullmatch(frame.name))
    return list(frames[: next(calls, len(frames)) + 1])


class StackReader:
    """Reads the stacks of some processes once."""

    def __init__(self) -> None:
        self.refusals: dict[str, None] = {}
        """What could not be read, and what would allow it."""
        self._waits = WaitReader({})
        self._native: list[tuple[ThreadStack, tuple[CodeAddress, ...]]] = []

    def read(self, threads: Sequence[Thread], mpi_calls: Mapping[Process, str]) -> list[ThreadStack]:
        by_process: dict[Process, list[Thread]] = {}
        for thread in threads:
            if thread.stat.state not in b"ZX":
                by_process.setdefault(thread.process, []).append(thread)
        stacks = []
        for process, own in list(by_process.items())[:MAX_PROCESSES]:
            own.sort(key=lambda thread: (thread.tid != thread.process.pid, -thread.cpu_seconds))
            stacks += self._read_process(process, own[:MAX_THREADS_EACH], mpi_calls.get(process))
        if len(by_process) > MAX_PROCESSES:
            self.refusals[f"Only the first {MAX_PROCESSES} processes of a node are shown."] = None
        frames = resolve({place for _, places in self._native for place in places})
        for stack, places in self._native:
            whole = [frame for place in reversed(places) for frame in frames[place]]
            stack.frames = _up_to_mpi([frame for frame in whole if not PROBE_FILE.search(frame.file)])
            if stack.rank is not None and (call := mpi_call_in(stack.frames)):
                stack.state = f"waits in {call}"
        if self._waits.denied:
            self.refusals[f"Sleeping threads' stacks cannot be read: {python.what_would_allow()}."] = None
        return stacks

    def _read_process(self, process: Process, threads: list[Thread], call: str | None) -> list[ThreadStack]:
        pid, space, stacks = process.pid, self._waits.space(process.pid), []
        in_python = self._python_stacks(pid) if space.is_python else {}
        with contextlib.closing(Unwinder(pid)) as unwinder:
            for thread in threads:
                wait = self._waits.read(thread)
                state = (
                    f"waits for {wait.what}" if wait else "runs" if thread.stat.state == b"R" else "sleeps"
                )
                if wait and wait.holder:
                    state += f" that thread {wait.holder} holds"
                if call and thread.tid == pid:
                    state = f"waits in {call}"
                stack = ThreadStack(pid, thread.tid, decode(process.stat.name), process.rank, state)
                stack.frames = list(in_python.get(thread.tid, ()))
                stacks.append(stack)
                if not stack.frames:
                    addresses = (
                        _sleeping_stack(pid, wait, unwinder) if wait else self._sample(thread, unwinder)
                    )
                    self._native.append((stack, places_of(space, addresses)))
        return stacks

    def _python_stacks(self, pid: int) -> dict[int, tuple[Frame, ...]]:
        try:
            return python.dump(pid)
        except python.UnreadableError as error:
            self.refusals[f"Python's stacks cannot be read: {error}."] = None
            return {}

    def _sample(self, thread: Thread, unwinder: Unwinder) -> tuple[int, ...]:
        try:
            return _running_stack(thread.tid, unwinder)
        except ProcessLookupError:
            return ()
        except OSError:
            self.refusals[f"Running threads' stacks cannot be read: {native.what_would_allow()}."] = None
            return ()
