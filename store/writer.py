"""Writes one run. Each commit is all or nothing, so a crash or a full disk leaves the file readable."""

import contextlib
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ..core.catalogue import METRICS, SENSORS
from ..core.records import AnyRecord, Job
from ..core.samples import Samples
from .format import ENCODING, SCHEMA, SUFFIX, gather, pack

STORE_ERRORS = (OSError, sqlite3.Error)


def run_path(folder: Path, job: Job) -> Path:
    """The names sort by start time, so runs are listed and found without being opened."""
    return folder / f"{datetime.fromtimestamp(job.started_unix, UTC):%Y%m%d-%H%M%S.%f}-{job.key}{SUFFIX}"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class RunWriter:
    """Holds what it is given until `commit`. If that fails it still holds it, and can try again."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.job = job
        self.path = run_path(folder, job)
        self._pending: list[tuple[str, int, list[Samples], list[AnyRecord]]] = []

    def add(self, session: str, sequence: int, samples: list[Samples], records: list[AnyRecord]) -> None:
        """One batch's share. The samples' times count from the job's start."""
        self._pending.append((session, sequence, samples, records))

    def commit(self) -> None:
        if not self._pending:
            return
        if not self.path.exists():
            self._create()
        with contextlib.closing(sqlite3.connect(self.path)) as db, db:
            through = dict(db.execute("SELECT session, through FROM sources"))
            by_sensor: dict[str, list[Samples]] = {}
            for session, sequence, samples, records in self._pending:
                if sequence > through.get(session, 0):
                    through[session] = sequence
                    _put_records(db, records)
                    for taken in samples:
                        by_sensor.setdefault(taken.sensor, []).append(taken)
            (part,) = db.execute("SELECT coalesce(max(part), 0) + 1 FROM chunks").fetchone()
            for sensor, samples in by_sensor.items():
                chunk = gather(samples, [metric.name for metric in SENSORS[sensor].metrics])
                lists = map(_json, (chunk.times, chunk.rows, chunk.metrics))
                row = (part, sensor, ENCODING, *lists, pack(chunk.values))
                db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            db.executemany("INSERT OR REPLACE INTO sources VALUES (?, ?)", through.items())
        self._pending.clear()

    def _create(self) -> None:
        # Built aside, so that a file with a run's name always has at least its job.
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = self.path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(draft)) as db, db:
                db.executescript("PRAGMA journal_mode = MEMORY;" + SCHEMA)
                rows = map(msgspec.structs.astuple, METRICS.values())
                db.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                _put_records(db, [self.job])
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)


def _put_records(db: sqlite3.Connection, records: Iterable[AnyRecord]) -> None:
    db.executemany(
        "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (record, key) DO UPDATE SET body = excluded.body",
        [(record.__struct_config__.tag, record.key, _json(record)) for record in records],
    )
