"""Batches on disk, until the aggregator has stored them.

Each session has a folder, with a file for each batch, named by its number. The file `open` has the jobs that
began in batches that are gone. Nothing is synced: this is to outlast the agent, not the node's power.
"""

import contextlib
import time
from pathlib import Path

import msgspec

from ...core.atomic_write import atomic_write
from ...core.records import Job

BLOCK_BYTES = 4096


class SpoolSession:
    """One session's folder."""

    def __init__(self, spool: "Spool", folder: Path) -> None:
        self.session = folder.name.partition("-")[2]
        self._spool, self._folder = spool, folder
        self._sizes: dict[int, int] = {}
        for path in folder.glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                self._count(int(path.name), path.stat().st_size)

    def _count(self, sequence: int, size: int) -> None:
        self._sizes[sequence] = -(-size // BLOCK_BYTES) * BLOCK_BYTES
        self._spool.used_bytes += self._sizes[sequence]

    @property
    def sequences(self) -> range:
        return range(min(self._sizes), max(self._sizes) + 1) if self._sizes else range(0)

    def _write(self, name: str, data: bytes) -> bool:
        try:
            if not self._sizes:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_write(self._folder / name) as file:
                file.write(data)
        except OSError:
            return False
        return True

    def put(self, sequence: int, data: bytes) -> bool:
        """False if the disk will not take it."""
        if written := self._write(str(sequence), data):
            self._count(sequence, len(data))
        return written

    def get(self, sequence: int) -> bytes | None:
        try:
            return (self._folder / str(sequence)).read_bytes()
        except OSError:
            return None

    def remove(self, sequence: int) -> None:
        if sequence in self._sizes:
            self._spool.used_bytes -= self._sizes.pop(sequence)
            with contextlib.suppress(OSError):
                (self._folder / str(sequence)).unlink()

    def keep_jobs(self, jobs: list[Job]) -> None:
        self._write("open", msgspec.msgpack.encode(jobs))

    def jobs(self) -> list[Job]:
        try:
            return msgspec.msgpack.decode((self._folder / "open").read_bytes(), type=list[Job])
        except (OSError, msgspec.DecodeError):
            return []

    def discard(self) -> None:
        import shutil  # only now: it loads three compression libraries

        shutil.rmtree(self._folder, ignore_errors=True)


class Spool:
    """One agent's folder of sessions, and the space that they take."""

    def __init__(self, folder: Path, bound_bytes: int) -> None:
        self.folder, self.bound_bytes, self.used_bytes = folder, bound_bytes, 0
        self.earlier = [SpoolSession(self, path) for path in sorted(folder.glob("*-*"))]
        """What agents before this one left, oldest first."""

    def new_session(self, session: str) -> SpoolSession:
        # Later than every other, even if the clock has stepped back.
        stamps = (path.name.partition("-")[0] for path in self.folder.glob("*-*"))
        stamp = max([int(time.time()), *(int(stamp) + 1 for stamp in stamps if stamp.isdecimal())])
        return SpoolSession(self, self.folder / f"{stamp:012}-{session}")
