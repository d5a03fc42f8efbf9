"""An SQLite index of a folder of runs. It holds nothing of its own, so it may be deleted at any time.

runs      One row for each file, and for each run that retention has removed. A damaged file has no summary.
charges   Each ended run's charge at three levels: the whole job, each node, and each cause.
ledgers   How much has been read of each file in `expired/`, where a run's entry goes before its file does.

One thread calls `refresh`, `expire` and `query`. Another may call `stored`, `with_id` and `kindred`.
"""

import contextlib
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...control.charges import job_charges
from ...control.detectors.base import RunTotals
from ...core.errors import UserError
from ...core.records import Job, Summary
from ...core.usage import JobCharges
from ...store.folder import RunFolder, marks, run_path
from ...store.format import SUFFIX
from ...store.locking import journal_of
from ...store.reader import Run

log = logging.getLogger(__name__)

INDEX_FILE = "index.sqlite"
INDEX_VERSION = 2
# Looking through the whole folder for others' changes takes this share of the time.
SCAN_SHARE = 0.005
RECHECK_SECONDS = 60.0
AT_ONCE = 100
LEDGER_BYTES_AT_ONCE = 2**22
MAX_KINDRED = 100
CACHE_KIB = 2**16
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    run INTEGER PRIMARY KEY, name TEXT UNIQUE, id TEXT, uid INTEGER, number TEXT, batch_id TEXT,
    array_task TEXT, program TEXT, started REAL, running INTEGER, expired INTEGER, written REAL, size INTEGER,
    hosts TEXT, entry BLOB
);
CREATE INDEX IF NOT EXISTS by_id ON runs (id);
CREATE INDEX IF NOT EXISTS by_user ON runs (uid, name);
CREATE INDEX IF NOT EXISTS by_number ON runs (number) WHERE number IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_batch_id ON runs (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_array_task ON runs (array_task) WHERE array_task IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_program ON runs (program, name) WHERE NOT expired;
CREATE INDEX IF NOT EXISTS by_age ON runs (written, size, name) WHERE NOT expired;
CREATE INDEX IF NOT EXISTS unfinished ON runs (name) WHERE running;
CREATE TABLE IF NOT EXISTS charges (
    level TEXT, started REAL, run INTEGER, key TEXT, uid INTEGER, account TEXT, "partition" TEXT,
    program TEXT, work TEXT, seconds REAL, jobs INTEGER, used REAL, allocated REAL, wasted REAL, saved REAL,
    memory REAL, allocated_memory REAL, allocated_gpu REAL, wasted_gpu REAL, energy REAL,
    PRIMARY KEY (level, started, run, key)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ledgers (name TEXT PRIMARY KEY, read INTEGER);
PRAGMA user_version = {INDEX_VERSION};
COMMIT;
"""


class IndexEntry(msgspec.Struct, array_like=True):
    """All that is kept of a run once its file has gone."""

    name: str
    summary: Summary
    hosts: list[str]
    charges: JobCharges | None


_encode, decode_entry = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(IndexEntry).decode


def entry_of(run: Run) -> IndexEntry:
    summary = run.summary()
    summary.job = replace(summary.job, provenance={}, shrinkable=[])
    charges = None if summary.state == "running" else job_charges(RunTotals.of_run(run))
    hosts = run.hosts() | {node.key for node in charges.nodes} if charges else run.hosts()
    return IndexEntry(run.path.name, replace(summary, path=""), sorted(hosts), charges)


class Index(RunFolder):
    """A folder of runs that is searched through its index."""

    def __init__(self, folder: Path, file: Path) -> None:
        super().__init__(folder)
        self._file, self._ledgers = file, folder.with_name("expired")
        self._local, self._lock = threading.local(), threading.Lock()
        self._changed: dict[str, bool] = {}
        """The names of the files that ingest has written lately, each with whether it is being read."""
        self._backlog: list[str] = []
        """The names of other files to be read, the newest last."""
        self._unread_bytes = 0
        self._scan_due = self._recheck_due = 0.0
        self._built = False

    @property
    def behind(self) -> int:
        """About how many runs it has yet to read."""
        return len(self._backlog) + -(-self._unread_bytes // 1000)

    def stored(self, path: Path) -> None:
        with self._lock:
            self._changed[path.name] = False

    def with_id(self, key: str) -> list[Path]:
        with self._lock:
            fresh = [name for name in self._changed if name.endswith(f"-{key}{SUFFIX}")]
        names = self._names("SELECT name FROM runs WHERE id = ? AND NOT expired", key)
        if names is None:
            return super().with_id(key)
        return [self.path / name for name in sorted({*fresh, *names})]

    def kindred(self, job: Job) -> tuple[list[Path], list[Path]]:
        (program, command), own = marks(job), run_path(self.path, job).name
        sql = "SELECT name FROM runs WHERE program = ? AND NOT expired AND instr(name, ?) ORDER BY name DESC"
        with self._lock:
            fresh = [name for name in self._changed if program in name]
        found = []
        for mark in (program, program + command):
            if (names := self._names(f"{sql} LIMIT {MAX_KINDRED}", program, mark)) is None:
                return super().kindred(job)
            found.append([self.path / n for n in sorted({*fresh, *names} - {own}) if mark in n])
        return found[0], found[1]

    def _names(self, sql: str, *parameters: object) -> list[str] | None:
        """None while the index cannot tell."""
        with contextlib.suppress(sqlite3.Error, OSError):
            if self._built:
                return [name for (name,) in self._db().execute(sql, parameters)]
        return None

    def _db(self) -> sqlite3.Connection:
        """This thread's connection. Raises FileNotFoundError if the file has been deleted."""
        inode = self._file.stat().st_ino
        if getattr(self._local, "inode", None) != inode:
            self.close()
            self._local.db, self._local.inode = sqlite3.connect(self._file, timeout=30), inode
            self._local.db.executescript(f"PRAGMA synchronous = NORMAL; PRAGMA cache_size = -{CACHE_KIB}")
        return self._local.db

    def close(self) -> None:
        """For the calling thread."""
        if db := vars(self._local).pop("db", None):
            db.close()
        self._local.inode = None

    def _create(self) -> None:
        self._built, self._scan_due = False, 0.0
        self.close()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._file}{suffix}").unlink(missing_ok=True)
        self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._file.touch(0o600)
        self._db().executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)

    @contextlib.contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        """Starts the index anew if it is damaged or gone, and raises IndexLostError."""
        try:
            yield
        except (sqlite3.DatabaseError, FileNotFoundError, msgspec.DecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY):
                raise
            if self._file.exists():
                log.warning("rebuilding %s, which is damaged or of another release (%s)", self._file, error)
            self._create()
            raise IndexLostError from None

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._noticing_damage():
            return self._db().execute(sql, parameters).fetchall()

    def entry(self, run: int) -> IndexEntry:
        ((data,),) = self.query("SELECT entry FROM runs WHERE run = ?", [run])
        with self._noticing_damage():
            return decode_entry(data)

    def refresh(self, seconds: float) -> int:
        """Reads what has changed, for about this long. Gives `behind`."""
        deadline = time.monotonic() + seconds
        with contextlib.suppress(IndexLostError), self._noticing_damage():
            if self._db().execute("PRAGMA user_version").fetchone() != (INDEX_VERSION,):
                raise sqlite3.DatabaseError("its format differs")
        with self._noticing_damage():
            self._find_changes(db := self._db())
            self._read_changed(db)
            while self.behind:
                if self._unread_bytes:
                    self._read_ledgers(db)
                else:
                    self._read_files(db, self._backlog[-AT_ONCE:])
                    del self._backlog[-AT_ONCE:]
                if time.monotonic() > deadline:
                    break
        self._built = self._built or not self.behind
        return self.behind

    def _find_changes(self, db: sqlite3.Connection) -> None:
        began = time.monotonic()
        if began >= self._scan_due and not (self.behind and self._scan_due):
            self._backlog = self._differing(db)
            self._unread_bytes = sum(left for _, _, left in self._unread_ledgers(db))
            self._scan_due = began + (time.monotonic() - began) / SCAN_SHARE
        if began >= self._recheck_due:  # a run whose agent has gone turns incomplete with no write
            self._recheck_due = began + RECHECK_SECONDS
            self._backlog += [name for (name,) in db.execute("SELECT name FROM runs WHERE running")]

    def _differing(self, db: sqlite3.Connection) -> list[str]:
        """The files that are new, changed or gone."""
        with db:
            db.execute("CREATE TEMP TABLE IF NOT EXISTS files (written REAL, size INTEGER, name TEXT)")
            db.executemany("INSERT INTO files VALUES (?, ?, ?)", self._files())
            known = "SELECT written, size, name FROM runs WHERE NOT expired"
            found = db.execute(
                f"SELECT name FROM (SELECT * FROM files EXCEPT {known})"
                f" UNION SELECT name FROM ({known} EXCEPT SELECT * FROM files) ORDER BY name"
            ).fetchall()
            db.execute("DELETE FROM files")
        return [name for (name,) in found]

    def _files(self) -> Iterator[tuple[float, int, str]]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self.path) as files:
            for file in files:
                with contextlib.suppress(OSError):
                    if file.name.endswith(SUFFIX) and file.name.isprintable():
                        yield file.stat().st_mtime, file.stat().st_size, file.name

    def _read_changed(self, db: sqlite3.Connection) -> None:
        """Each stays listed until it is in the index, for `with_id`. A new write replaces its mark."""
        with self._lock:
            taken = self._changed = dict.fromkeys(self._changed, True)
            names = list(taken)
        self._read_files(db, names)
        with self._lock:
            self._changed = {name: read for name, read in self._changed.items() if not read}

    def _read_files(self, db: sqlite3.Connection, names: Sequence[str]) -> None:
        with db:
            for name in names:
                try:
                    stat = (path := self.path / name).stat()
                except OSError:
                    if not db.execute("SELECT 1 FROM runs WHERE name = ? AND expired", [name]).fetchone():
                        _remove(db, name)
                    continue
                try:
                    with Run(path) as run:
                        entry = entry_of(run)
                except Exception as error:  # a run's records are its agents' to choose
                    log.warning("%s", error if isinstance(error, UserError) else f"{path}: {error!r}")
                    entry = None
                _put(db, name, entry, (stat.st_mtime, stat.st_size))

    def _unread_ledgers(self, db: sqlite3.Connection) -> Iterator[tuple[Path, int, int]]:
        """Each with the bytes that have been read, and those that have not."""
        read = dict(db.execute("SELECT name, read FROM ledgers"))
        for path in sorted(self._ledgers.glob("*.jsonl")):
            if (left := path.stat().st_size - read.get(path.name, 0)) > 0:
                yield path, read.get(path.name, 0), left

    def _read_ledgers(self, db: sqlite3.Connection) -> None:
        if unread := next(self._unread_ledgers(db), None):
            with db, unread[0].open("rb") as file:
                file.seek(unread[1])
                for line in file.readlines(LEDGER_BYTES_AT_ONCE):
                    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # cut by a crash
                        entry = msgspec.json.decode(line, type=IndexEntry)
                        if not (self.path / entry.name).exists():
                            _put(db, entry.name, entry, None)
                db.execute("INSERT OR REPLACE INTO ledgers VALUES (?, ?)", [unread[0].name, file.tell()])
        self._unread_bytes = sum(left for _, _, left in self._unread_ledgers(db))

    def expire(
        self, now_unix: float, seconds: float | None, size: float | None, spare: Collection[Path]
    ) -> int:
        """Removes the files last written over `seconds` ago, and then the oldest until all fit in `size`."""
        if self.refresh(0):
            return 0
        ((held,),) = self.query("SELECT total(size) FROM runs WHERE NOT expired")
        doomed = []
        with self._noticing_damage():
            for written, length, name in self._db().execute(
                "SELECT written, size, name FROM runs WHERE NOT expired ORDER BY written"
            ):
                old, too_much = seconds and now_unix - written > seconds, size and held > size
                if not (old or too_much) or len(doomed) >= 100 * AT_ONCE:
                    break
                if self.path / name not in spare:
                    doomed.append(name)
                    held -= length
            for month, names in groupby(sorted(doomed), key=lambda name: name[:6]):
                self._retire(self._ledgers / f"{month}.jsonl", list(names))
        return len(doomed)

    def _retire(self, ledger: Path, names: list[str]) -> None:
        db, sql = self._db(), "SELECT entry FROM runs WHERE name = ? AND entry NOT NULL"
        entries = [decode_entry(data) for name in names for (data,) in db.execute(sql, [name])]
        self._ledgers.mkdir(0o700, exist_ok=True)
        with ledger.open("ab") as file:
            file.writelines(b"\n" + msgspec.json.encode(entry) for entry in entries)
            file.flush()
            os.fsync(file.fileno())
        with db:
            for name in names:
                (self.path / name).unlink(missing_ok=True)
                journal_of(self.path / name).unlink(missing_ok=True)
                _remove(db, name)
            for entry in entries:
                _put(db, entry.name, entry, None)


class IndexLostError(Exception):
    """The index was damaged or deleted, and has been started anew."""


def _remove(db: sqlite3.Connection, name: str) -> None:
    for run, started in db.execute("SELECT run, started FROM runs WHERE name = ?", [name]).fetchall():
        db.execute("DELETE FROM runs WHERE run = ?", [run])
        db.execute(
            "DELETE FROM charges WHERE level IN ('job', 'node', 'cause') AND started = ? AND run = ?",
            [started, run],
        )


def _put(db: sqlite3.Connection, name: str, entry: IndexEntry | None, file: tuple[float, int] | None) -> None:
    """`file` is when it was written, and its size. None for one that has expired."""
    _remove(db, name)
    written, size = file or (None, None)
    row: dict[str, object] = {"name": name, "expired": not file, "written": written, "size": size}
    if entry:
        job = entry.summary.job
        row |= {
            "id": job.key, "uid": job.uid, "number": job.key[1:] if job.shared else None,
            "batch_id": job.batch_job_id, "array_task": job.array_task, "program": marks(job)[0],
            "started": job.started_unix, "running": bool(file) and entry.summary.state == "running",
            "hosts": f" {' '.join(entry.hosts)} ", "entry": _encode(entry),
        }  # fmt: skip
    sql = f"INSERT INTO runs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    run = db.execute(sql, list(row.values())).lastrowid
    if entry and (own := entry.charges):
        job, levels = entry.summary.job, {"job": [own.whole], "node": own.nodes, "cause": own.causes}
        about = job.uid, own.account, own.partition, own.program, own.work, own.wall_seconds
        db.executemany(
            f"INSERT OR REPLACE INTO charges VALUES ({', '.join('?' * 20)})",
            [
                (level, job.started_unix, run, charge.key, *about, charge.jobs, *charge.amounts)
                for level, charges in levels.items()
                for charge in charges
            ],
        )
