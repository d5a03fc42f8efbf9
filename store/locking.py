"""How a run's file is shared, with no reliance on locks.

Cluster file systems may keep locks to one host, or refuse them. SQLite would then take a live writer's
journal for a dead one's, and roll it back. So a reader never writes and takes no lock: it reads, and reads
again if a commit came meanwhile.
"""

import contextlib
import fcntl
import os
import sqlite3
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

WAIT_SECONDS = 10.0
POLL_SECONDS = 0.002
# A journal that has not changed for this long is not waited for.
STALE_JOURNAL_SECONDS = 0.5
_CHANGE_COUNTER = 4, 24  # its size and its offset in SQLite's header
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)  # struct flock


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}&nolock=1", uri=True)


@contextlib.contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Where locks work, it keeps out another writer, and programs that open the file with plain SQLite."""
    with path.open("r+b", buffering=0) as file:
        deadline = time.monotonic() + WAIT_SECONDS
        while not _lock(file.fileno()):
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("another program keeps the run locked")
            time.sleep(POLL_SECONDS)
        with contextlib.closing(connect(path, "rw")) as db, db:
            yield db


def _lock(descriptor: int) -> bool:
    """False if another holds it. Unlike SQLite's own, it outlasts a reader's close in this process."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


class ReadOnlyFile:
    """A connection whose reads each see whole commits."""

    def __init__(self, path: Path, copy: sqlite3.Connection | None = None) -> None:
        """A `copy` is read in place of the file."""
        self._path, self._journal, self._is_copy = path, journal_of(path), copy is not None
        self._version = None if copy else self._current_version()
        self._db = copy or connect(path, "ro")

    def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        deadline = time.monotonic() + WAIT_SECONDS
        while not self._is_copy:
            try:
                found = query(self._db)
                if self._unchanged():
                    return found
            except sqlite3.Error:
                if self._unchanged():
                    raise
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("it never stops changing")
            self._reopen()
        return query(self._db)

    def _current_version(self) -> tuple[bytes, int] | None:
        """None during a commit. Opening the file anew also has NFS check what it has cached."""
        if self._journal.exists():
            return None
        with self._path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), *_CHANGE_COUNTER), os.fstat(file.fileno()).st_mtime_ns

    def _unchanged(self) -> bool:
        try:
            return self._version is not None and self._version == self._current_version()
        except FileNotFoundError:  # removed or renamed, and still open here
            return True

    def _reopen(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if version := self._current_version():
                fresh = connect(self._path, "ro")
                self._db.close()
                self._db, self._version = fresh, version
            elif abs(time.time() - self._journal.stat().st_mtime) > STALE_JOURNAL_SECONDS:
                self._roll_back_a_copy()
            else:
                time.sleep(POLL_SECONDS)

    def _roll_back_a_copy(self) -> None:
        """The writer has died in a commit, or is slow. Only a writer may roll back the file itself."""
        import shutil  # only now: these load three compression libraries
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            journal, copy = self._journal.read_bytes(), Path(folder, "run")
            shutil.copyfile(self._path, copy)
            if journal == self._journal.read_bytes():
                journal_of(copy).write_bytes(journal)
                self._db.close()
                self._db, self._is_copy = connect(copy, "rw"), True
                self._db.execute("PRAGMA schema_version")

    def close(self) -> None:
        self._db.close()
