"""How the records of a job's several nodes become those of one run."""

import sqlite3
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ..core.records import AnyRecord, Grouping, Job, PhaseModel
from .format import SCHEMA, TABLES
from .reader import Run

_TIMES = ("at", "start", "end", "undone_at", "through", "wall_seconds")


def qualified(record: AnyRecord, prefix: str, offset: float) -> AnyRecord:
    """With its keys made unique over the nodes, and its times counted from the run's start."""
    changes: dict[str, object] = {}
    if prefix:
        named = {field: getattr(record, field, None) for field in ("key", "task", "decision")}
        changes = {field: prefix + key for field, key in named.items() if key is not None}
        if tasks := getattr(record, "tasks", None):
            changes["tasks"] = [prefix + task for task in tasks]
    if offset:
        times = {field: getattr(record, field, None) for field in _TIMES}
        changes |= {field: round(time + offset, 3) for field, time in times.items() if time is not None}
    return replace(record, **changes) if changes else record


def scratch_database() -> sqlite3.Connection:
    """An empty run, in a temporary file that goes when it is closed."""
    db = sqlite3.connect("")
    db.executescript(SCHEMA)
    return db


def merged(runs: Sequence[Run]) -> Run:
    """The files that private agents on several nodes stored for one step of a job. The first began first."""
    db, first = scratch_database(), runs[0]
    for number, run in enumerate(runs):
        prefix = f"{run.job.host}/" if number else ""
        offset, shift = run.job.started_unix - first.job.started_unix, 1000 * number
        for table in TABLES:
            for row in run.all_rows(table):
                if table == "records" and number:
                    with run.reading():
                        record = msgspec.json.decode(row[2], type=AnyRecord)
                    if isinstance(record, Job | PhaseModel):
                        continue
                    if isinstance(record, Grouping):
                        record = record.renamed(prefix.__add__)
                    record = qualified(record, prefix, offset)
                    row = row[0], record.key, msgspec.json.encode(record).decode()
                elif table == "sources":
                    row = row[0] + shift, row[1], prefix + row[2], row[3] - offset, row[4]
                elif table == "batches":
                    row = row[0] + shift, *row[1:]
                db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    states = [run.state for run in runs]
    return Run(first.path, db, "running" if "running" in states else states[0])
