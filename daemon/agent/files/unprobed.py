"""The files of a job that has no probe, as far as /proc shows them."""

from collections import Counter, deque
from collections.abc import Iterable
from functools import partial

from ....core.records import File, Traffic
from ....sensors.handles import Process
from ....sensors.positions import Movement, Positions, movements, read_positions
from ....sensors.slow_reader import SlowReader

MIN_BYTES = 2**16
MAX_PROCESSES = 16
MAX_FILES = 256
# A scan goes back once a pass. Reads at random go back between half of all readings.
RANDOM_SHARE = 0.25


class Unprobed:
    """The files of processes with no probe, as their offsets in /proc show them."""

    def __init__(self) -> None:
        self._reader: SlowReader | None = None
        self._bytes: dict[Process, float] = {}
        self._looks: dict[Process, tuple[Positions, int, int]] = {}
        self._pending: set[Process] = set()
        self._seen: deque[tuple[Process, Movement]] = deque()
        self._files: dict[str, tuple[Traffic, Counter[str | None], set[int]]] = {}

    def read(self, processes: Iterable[Process]) -> None:
        """At those that have lately moved the most bytes."""
        before, self._bytes = self._bytes, {process: sum(process.io()[:2]) for process in processes}
        moved = Counter(
            {process: total - before.get(process, 0) for process, total in self._bytes.items() if total > 0}
        )
        for process in self._looks.keys() - self._bytes.keys():
            del self._looks[process]
        for process, amount in moved.most_common(MAX_PROCESSES):
            if amount >= MIN_BYTES and process not in self._pending:
                self._pending.add(process)
                self._reader = self._reader or SlowReader()
                self._reader.submit(partial(self._read, process, *map(int, process.io()[:2])))
        self._collect()

    def _read(self, process: Process, read: int, written: int) -> None:
        positions = read_positions(process.pid)
        before, had_read, had_written = self._looks.get(process, ({}, 0, 0))
        self._looks[process] = positions, read, written
        self._seen.extend(
            (process, m) for m in movements(before, positions, read - had_read, written - had_written)
        )
        self._pending.discard(process)

    def _collect(self) -> None:
        self._pending.difference_update(self._pending - self._bytes.keys())
        while self._seen:
            process, movement = self._seen.popleft()
            if movement.path in self._files or len(self._files) < MAX_FILES:
                traffic, patterns, pids = self._files.setdefault(movement.path, (Traffic(), Counter(), set()))
                traffic.written_bytes += movement.bytes * movement.written
                traffic.read_bytes += movement.bytes * (not movement.written)
                patterns[movement.pattern] += 1
                pids.add(process.pid)

    def files(self) -> list[File]:
        self._collect()
        found = []
        for path, (traffic, patterns, pids) in self._files.items():
            votes = {name: float(patterns[name]) for name in ("sequential", "strided") if patterns[name]}
            if patterns["backward"] >= max(RANDOM_SHARE * patterns.total(), 2 * bool(votes), 1):
                votes = {"random": float(patterns.total())}
            found.append(File("", path, {"proc": traffic}, processes=len(pids), reading=votes))
        return found

    def close(self) -> None:
        if self._reader:
            self._reader.close()
