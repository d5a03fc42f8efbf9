"""Names a job's tasks as they appear, and again when they exec."""

from collections import deque
from functools import partial

from ...core.cpulist import format_cpulist
from ...core.identity import TaskId
from ...core.records import Libraries, Task
from ...core.text import decode
from ...sensors.batch import Place
from ...sensors.handles import Process, Thread
from ...sensors.labels import holds_gpu, is_static, loaded_libraries, rank_of, read_environment
from ...sensors.slow_reader import SlowReader
from ...sensors.tree import ProcessTree
from ..outbox import Outbox

GPU_CHECK_SECONDS = 5.0
# Reading a process's maps holds up its page faults, so it is done only at these ages, and for a few programs.
LIBRARY_AGES = (0.0, 2.0, 20.0)
MAX_PROGRAMS = 8
# A pool's library is loaded before its threads start, so it is also done when there are more than ever.
MAX_LIBRARY_READS = 12
LIBRARY_READ_SECONDS = 0.5


class ProcessInfo:
    def __init__(self, tree: ProcessTree, outbox: Outbox) -> None:
        self.gpu = False
        self.static: str | None = None
        """The name of a statically linked program in the job."""
        self._tree, self._outbox = tree, outbox
        self._reader = SlowReader()
        self._labelled: deque[tuple[Process, dict[str, str]]] = deque()
        self._programs: dict[Process, tuple[bytes, bytes]] = {}
        self._names: dict[Thread, bytes] = {}
        self._gpu_due = 0.0
        self._linked: deque[Libraries] = deque()
        self._library_ages = list(LIBRARY_AGES)
        self._library_reads: list[tuple[float, int]] = []
        """The age and the number of threads at each."""
        self._libraries: dict[str, tuple[set[str], set[str]]] = {}
        self.places: dict[TaskId, Place] = {}
        """Of processes in a scheduler's job."""

    def update(self, now: float) -> None:
        processes = self._tree.processes.values()
        programs = {process: (process.stat.name, process.stat.stack_address) for process in processes}
        if programs != self._programs:
            for process, program in programs.items():
                if program != self._programs.get(process) and not process.stat.exited:
                    self._write(process)
                    self._reader.submit(partial(self._read_labels, process))
            self._programs = programs
            living = {process.id for process in processes}
            self.places = {key: place for key, place in self.places.items() if key in living}
        names = {thread: thread.stat.name for thread in self._tree.threads}
        if names != self._names:
            for thread, name in names.items():
                if name != self._names.get(thread):
                    cpus = format_cpulist(thread.mask)
                    self._outbox.write(
                        Task(thread.key, thread.process.pid, thread.tid, decode(name), None, cpus)
                    )
            self._names = names
        self.take_labels()
        if self._libraries_due(self._outbox.at(now), len(names)):
            by_name = {decode(process.stat.name): process.pid for process in processes}
            self._reader.submit(partial(self._read_libraries, list(by_name.items())[-MAX_PROGRAMS:]))
        if not self.gpu and now >= self._gpu_due:
            # Often at first, when programs open their devices.
            self._gpu_due = now + min(self._outbox.at(now) / 4, GPU_CHECK_SECONDS) + 0.5
            self._reader.submit(partial(self._check_gpu, list(self._tree.processes)))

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
            self._outbox.write(self._linked.popleft())
        while self._labelled:
            process, environment = self._labelled.popleft()
            process.environment, process.rank = environment, rank_of(environment)
            self._write(process)

    def close(self) -> None:
        self._reader.close()

    def place(self, process: Process, place: Place) -> None:
        self.places[process.id] = place
        self._write(process)

    def _write(self, process: Process) -> None:
        name, environment, place = decode(process.stat.name), process.environment, self.places.get(process.id)
        step = place.step if place else environment.get("SLURM_STEP_ID")
        if step in ("batch", "extern", "interactive") and rank_of(environment | {"SLURM_PROCID": ""}) is None:
            process.rank = None  # Slurm calls the script its task 0
        elif place and process.rank is None:
            process.rank = place.task
        self._outbox.write(Task(process.key, process.pid, None, name, process.rank, "", environment, step))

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

    def _check_gpu(self, pids: list[int]) -> None:
        self.gpu |= holds_gpu(pids)
