"""What /proc shows of the files of a process with no probe: how far each descriptor moves between readings.

`pread` and `pwrite` move none, and a file that is opened and closed between two readings is missed.
Reading these can hang, so keep it off the sampling loop.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ..core.text import decode
from .files import read_once

MAX_DESCRIPTORS = 256
# A descriptor that moves this many times as far as its process reads or writes is skipping.
SKIPPING = 1.5


class Position(NamedTuple):
    """An open file's offset and mode, from fdinfo."""

    offset: int
    writes: bool
    """Whether it is open for writing."""
    reads: bool


class Movement(NamedTuple):
    """How far a file's offset moved between two readings."""

    path: str
    written: bool
    bytes: int
    pattern: str | None


Positions = dict[tuple[str, str], Position]
"""By descriptor and path."""


def read_positions(pid: int) -> Positions:
    found = {}
    with os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in islice(entries, MAX_DESCRIPTORS):
            with contextlib.suppress(OSError, IndexError, ValueError):
                path = os.readlink(entry.path)  # noqa: PTH115
                stored = path.startswith("/") and not path.startswith(("/proc/", "/sys/", "/memfd:"))
                if stored and stat.S_ISREG(entry.stat().st_mode):
                    words = (read_once(f"/proc/{pid}/fdinfo/{entry.name}") or b"").split()
                    mode = int(words[3], 8) & os.O_ACCMODE
                    found[entry.name, decode(path)] = Position(
                        int(words[1]), mode != os.O_RDONLY, mode != os.O_WRONLY
                    )
    return found


def movements(before: Positions, after: Positions, read: int, written: int) -> Iterator[Movement]:
    """Shares out the bytes that a process has read and written between two readings."""
    for writing, total in ((False, read), (True, written)):
        own = {
            key: now.offset - before[key].offset
            for key, now in after.items()
            if key in before and writing == (now.writes and (not now.reads or written > read))
        }
        # Duplicates of one descriptor move as one.
        moved = {path: distance for (_, path), distance in own.items() if distance}
        forward = sum(distance for distance in moved.values() if distance > 0)
        for path, distance in moved.items() if total else ():
            if distance < 0:
                yield Movement(path, writing, max(total - forward, 0) // len(moved), "backward")
            elif forward > SKIPPING * total:
                yield Movement(path, writing, distance * total // forward, "strided")
            else:
                yield Movement(path, writing, distance, "sequential")
        if total and not moved and len(paths := {path for _, path in own}) == 1 and not writing:
            yield Movement(paths.pop(), writing, total, None)
