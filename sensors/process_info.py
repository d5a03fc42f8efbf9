"""Names a job's tasks as they appear, and again when they exec."""

from collections import deque
from collections.abc import Callable
from functools import partial

from ..core.cpulist import format_cpulist
from ..core.identity import TaskId
from ..core.records import Libraries, Task
from ..core.text import decode
from .handles import Process, Thread
from .labels import is_static, loaded_libraries, rank_of, read_environment
from .schedulers.base import Place
from .schedulers.catalogue import scheduler_of
from .slow_reader import SlowReader
from .tree import ProcessTree

# Reading a process's maps holds up its page faults, so it is done only at these ages, and for a few programs.
LIBRARY_AGES = (0.0, 2.0, 20.0)
MAX_PROGRAMS = 8
# A pool's library is loaded before its threads start, so it is also done when there are more than ever.
MAX_LIBRARY_READS = 12
LIBRARY_READ_SECONDS = 0.5


class ProcessInfo:
    """Makes the Task and Libraries records of a job, and gives them to `write`."""

    def __init__(
        self, tree: ProcessTree, started_clock: float, write: Callable[[Task | Libraries], None]
    ) -> None:
        self.static: str | None = None
        """The name of a statically linked program in the job."""
        self._tree, self._started_clock, self._write = tree, started_clock, write
        self._reader = SlowReader()
        self._labelled: deque[tuple[Process, dict[str, str]]] = deque()
        self._programs: dict[Process, tuple[bytes, bytes]] = {}
        self._names: dict[Thread, bytes] = {}
        self._linked: deque[Libraries] = deque()
        self._library_ages = list(LIBRARY_AGES)
        self._library_reads: list[tuple[float, int]] = []
        """The age and the number of threads at each."""
        self._libraries: dict[str, tuple[set[str], set[str]]] = {}
        self.places: dict[TaskId, Place] = {}
        """Of processes in a scheduler's job."""

    def update(self, now: float) -> None:
        age = now - self._started_clock
        processes = self._tree.processes.values()
        programs = {process: (process.stat.name, process.stat.stack_address) for process in processes}
        if programs != self._programs:
            for process, program in programs.items():
                if program != self._programs.get(process) and not process.stat.exited:
                    self._describe(process)
                    self._reader.submit(partial(self._read_labels, process))
            self._programs = programs
            living = {process.id for process in processes}
            self.places = {key: place for key, place in self.places.items() if key in living}
        names = {thread: thread.stat.name for thread in self._tree.threads}
        if names != self._names:
            for thread, name in names.items():
                if name != self._names.get(thread):
                    cpus = format_cpulist(thread.mask)
                    self._write(Task(thread.key, thread.process.pid, thread.tid, decode(name), None, cpus))
            self._names = names
        self.take_labels()
        if self._libraries_due(age, len(names)):
            by_name = {decode(process.stat.name): process.pid for process in processes}
            self._reader.submit(partial(self._read_libraries, list(by_name.items())[-MAX_PROGRAMS:]))

    def _libraries_due(self, age: float, threads: int) -> bool:
        reads = self._library_reads
        if self._library_ages and age >= self._library_ages[0]:
            self._library_ages.pop(0)
        elif not (
            0 < len(reads) < MAX_LIBRARY_READS
            and age >= reads[-1][0] + LIBRARY_READ_SECONDS
            and threads > max(count for _, count in reads)
        ):
            return False
        reads.append((age, threads))
        return True

    def take_labels(self) -> None:
        while self._linked:
            self._write(self._linked.popleft())
        while self._labelled:
            process, environment = self._labelled.popleft()
            process.environment, process.rank = environment, rank_of(environment)
            self._describe(process)

    def close(self) -> None:
        self._reader.close()

    def place(self, process: Process, place: Place) -> None:
        self.places[process.id] = place
        self._describe(process)

    def _describe(self, process: Process) -> None:
        name, environment = decode(process.stat.name), process.environment
        if place := self.places.get(process.id):
            step = place.step
            if process.rank is None and place.scheduler.has_ranks(step):
                process.rank = place.task
        else:
            scheduler = scheduler_of(environment)
            step = environment.get(scheduler.step_variable) if scheduler else None
        self._write(Task(process.key, process.pid, None, name, process.rank, "", environment, step))

    def _read_labels(self, process: Process) -> None:
        if (environment := read_environment(process.pid)) and process.id.alive():
            self._labelled.append((process, environment))
        if is_static(process.pid):
            self.static = decode(process.stat.name)

    def _read_libraries(self, programs: list[tuple[str, int]]) -> None:
        for name, pid in programs:
            names, modules = loaded_libraries(pid)
            known_names, known_modules = self._libraries.setdefault(name, (set(), set()))
            if names - known_names or modules - known_modules:
                known_names |= names
                known_modules |= modules
                self._linked.append(
                    Libraries(name.replace("/", " "), sorted(known_names), sorted(known_modules))
                )
