"""Writes one run. Each commit is all or nothing, so a crash or a full disk leaves the file readable."""

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ..core.frames.decoder import is_replay
from ..core.frames.playback import Frames
from ..core.records import AnyRecord, Job
from ..sensors.catalogue import METRICS
from .folder import run_path
from .format import SCHEMA, Source
from .locking import connect, transaction

STORE_ERRORS = (OSError, sqlite3.Error)
_ADVANCE = """
INSERT INTO sources (session, prefix, zero, through) VALUES (?, ?, ?, ?)
ON CONFLICT (session) DO UPDATE SET through = excluded.through WHERE excluded.through > through
"""
_APPEND = "INSERT INTO batches SELECT id, ?, ?, ? FROM sources WHERE session = ?"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class RunWriter:
    """Holds what it is given until `commit`. If that fails it still holds it, and can try again."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.job = job
        self.path = run_path(folder, job)
        self._batches: list[tuple[Source, int, Frames, list[AnyRecord]]] = []
        self._records: dict[tuple[type, str], AnyRecord] = {}

    def refile(self, job: Job) -> None:
        """For a job whose options, or whose program, have become known."""
        path = run_path(self.path.parent, job)
        with contextlib.suppress(OSError):
            self.path = self.path.replace(path) if self.path.exists() else path
        self.job = job
        self.add_records([job])

    def add(self, source: Source, sequence: int, frames: Frames, records: list[AnyRecord]) -> None:
        """The run's share of one batch."""
        self._batches.append((source, sequence, frames, records))

    def add_records(self, records: Iterable[AnyRecord]) -> None:
        """Those that come from no agent."""
        self._records |= {(type(record), record.key): record for record in records}

    def commit(self) -> None:
        if not self._batches and not self._records:
            return
        if not self.path.exists():
            self._create()
        with transaction(self.path) as db:
            for source, sequence, frames, records in self._batches:
                fresh = db.execute(_ADVANCE, (*source, sequence)).rowcount
                if fresh and any(isinstance(record, Job) and record.mode == "batch" for record in records):
                    # A node on which a scheduler's job had ended runs it again. Any other job's ending is
                    # final, though `run` may have written it before its dead agent's first batch is stored.
                    db.execute("DELETE FROM records WHERE record = 'ending' AND key = ?", [source.prefix])
                if fresh and frames:
                    data = msgspec.msgpack.encode(frames)
                    replays = any(is_replay(frame) for _, frame in frames)
                    db.execute(_APPEND, (replays, zlib.crc32(data), data, source.session))
                _put_records(db, (record for record in records if fresh and not isinstance(record, Job)))
            _put_records(db, self._records.values())
        self._batches, self._records = [], {}

    def _create(self) -> None:
        # Built aside, so that a file with a run's name always has at least its job.
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = self.path.with_suffix(f".draft{os.getpid()}")
        draft.unlink(missing_ok=True)
        try:
            with contextlib.closing(connect(draft, "rwc")) as db, db:
                db.executescript("PRAGMA journal_mode = MEMORY;" + SCHEMA)
                rows = map(msgspec.structs.astuple, METRICS.values())
                db.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
                _put_records(db, [self.job])
            if not self.path.exists():  # `run` completes the file itself when its agent has died
                draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)


def _put_records(db: sqlite3.Connection, records: Iterable[AnyRecord]) -> None:
    db.executemany(
        "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (record, key) DO UPDATE SET body = excluded.body",
        [(record.__struct_config__.tag, record.key, _json(record)) for record in records],
    )
