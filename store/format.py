"""A run on disk: one SQLite file that describes itself, written by one process on one host.

records   JSON, one row for each of core.records' records, replaced as it is updated.
metrics   The catalogue as it was when the run began, so that a later release reads the columns as meant.
sources   Each agent session: what goes before its tasks' keys, the job's start by its clock, and the last
          batch that is in the file, so that none is stored twice.
batches   The run's frames from one batch, as the agent sent them: a MessagePack list of pairs of a stream's
          number and a frame. `checksum` is its CRC-32, and `replays` says whether a replay is among them.

The journal is SQLite's rollback journal: WAL needs shared memory, which NFS does not give.
"""

from typing import NamedTuple

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"Trim")
SUFFIX = ".trimtab"
TABLES = ("records", "metrics", "sources", "batches")

SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE records (record TEXT, key TEXT, body TEXT NOT NULL, PRIMARY KEY (record, key));
CREATE TABLE metrics (name TEXT PRIMARY KEY, kind, unit, scale, help, scope, sensor);
CREATE TABLE sources (id INTEGER PRIMARY KEY, session TEXT UNIQUE, prefix TEXT, zero REAL, through INTEGER);
CREATE TABLE batches (source INTEGER, replays INTEGER, checksum INTEGER, data BLOB);
CREATE INDEX batches_by_source ON batches (source);
"""


class Source(NamedTuple):
    """One agent's session, as a run knows it."""

    session: str
    prefix: str
    """Empty for the node on which the job was started, and 'HOST/' for any other."""
    zero: float
