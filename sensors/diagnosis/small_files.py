"""Notices a process that opens one small file after another, and finds their folder by glancing at its
descriptors."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from functools import partial

from ...core.text import decode
from ..descriptors import descriptors_of, open_files
from ..handles import Process
from .sleepers import Inspector

SMALL_BYTES = 2**18
MIN_CALLS_A_SECOND = 200
# A file that is being created is open for as little as a tenth of the time.
GLANCES, GLANCE_SECONDS = 24, 0.001
# This many rounds of them in a row may catch no file at all by chance.
EMPTY_ROUNDS = 3
# A new file takes the lowest free descriptor, which is seldom past these.
MAX_DESCRIPTORS = 64
MAX_KEPT = 256
# A program's own code is no data that could be packed.
_CODE = (".py", ".pyc", ".so", ".h", ".hpp", ".class", ".js", ".pm", ".mod")


class SmallFiles:
    """The glances are made only while a process makes many small reads or writes."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        """Of the first small files that were seen to come and go."""
        self._inspector = Inspector()
        self._counts: dict[Process, tuple[float, float]] = {}
        self._found_lately = False
        self._empty_rounds = 0

    def update(self, age: float, seconds: float, processes: Iterable[Process]) -> float | None:
        """The bytes that were moved in the last `seconds`, if it seems that they were of small files."""
        before, self._counts = self._counts, {}
        busiest, most_calls, moved = None, MIN_CALLS_A_SECOND * seconds, 0.0
        for process in processes:
            read, written, reads, writes, *_ = process.io()
            self._counts[process] = read + written, reads + writes
            had_bytes, had_calls = before.get(process, (0, 0))
            calls, size = reads + writes - had_calls, read + written - had_bytes
            if calls > MIN_CALLS_A_SECOND * seconds and size < calls * SMALL_BYTES:
                moved += size
                if calls > most_calls:
                    busiest, most_calls = process, calls
        if busiest and self._inspector.ready(age):
            self._inspector.submit(age, partial(self._glance, busiest.pid))
        return moved if busiest and self._found_lately else None

    def _glance(self, pid: int) -> None:
        held = descriptors_of(pid)[:MAX_DESCRIPTORS]
        free = sorted(set(range(3, len(held) + 6)).difference(held))
        seen: list[dict[str, int]] = []
        for _ in range(GLANCES):
            seen.append(dict(open_files(pid, [*held[3:][-8:], *free[:2]])))
            time.sleep(GLANCE_SECONDS)
        passing = {
            path: size
            for files in seen
            for path, size in files.items()
            if size <= SMALL_BYTES and not path.endswith(_CODE) and not all(path in other for other in seen)
        }
        self._empty_rounds = 0 if any(seen) else self._empty_rounds + 1
        unlucky = self._found_lately and 0 < self._empty_rounds <= EMPTY_ROUNDS
        self._found_lately = unlucky or bool(passing.keys() - self.sizes.keys())
        if len(self.sizes) < MAX_KEPT:
            self.sizes = self.sizes | passing

    def folder(self) -> str:
        """The deepest that holds most of them."""
        paths = list(self.sizes)
        counts = Counter[str]()
        for path in paths:
            while (parent := os.path.dirname(path)) != path:  # noqa: PTH120
                counts[path := parent] += 1
        return decode(
            max((name for name, count in counts.items() if count >= 0.7 * len(paths)), key=len, default="")
        )

    def mean_bytes(self) -> float:
        """One that is being written may be seen empty."""
        sizes = list(filter(None, self.sizes.values()))
        return sum(sizes) / max(len(sizes), 1)

    def close(self) -> None:
        self._inspector.close()
