"""A run on disk: one SQLite file that describes itself, written by one process on one host.

records   JSON, one row for each of core.records' records, replaced as it is updated.
metrics   The catalogue as it was when the run began, so that a later release reads the columns as meant.
chunks    One sensor's samples from one commit. `times` (seconds from the start), `rows` and `metrics` are
          JSON lists. `data` is little-endian float32 in the order metric, row, time, with NaN for missing;
          the four bytes of each value are split into four planes, and the whole is compressed with zstd.
          Chunks with the same `part` cover the same stretch of time, and parts are in time order.
sources   For each agent session, the last batch that is in the file, so that none is stored twice.

The journal is SQLite's rollback journal: WAL needs shared memory, which NFS does not give.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
import zstandard

from ..core.samples import Floats, Samples

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"Trim")
SUFFIX = ".trimtab"
ENCODING = "f32-planes-zstd"
MAX_CHUNK_BYTES = 2**30

SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE records (record TEXT, key TEXT, body TEXT NOT NULL, PRIMARY KEY (record, key));
CREATE TABLE metrics (name TEXT PRIMARY KEY, kind, unit, scale, help, scope, sensor);
CREATE TABLE chunks (part INTEGER, sensor, encoding, times, rows, metrics, data BLOB);
CREATE INDEX chunks_by_part ON chunks (part);
CREATE TABLE sources (session TEXT PRIMARY KEY, through INTEGER);
"""


class Chunk(msgspec.Struct):
    times: list[float]
    rows: list[str]
    metrics: list[str]
    values: Floats
    """Metrics by rows by times."""


def gather(samples: Sequence[Samples], metrics: list[str]) -> Chunk:
    """Successive samples of one sensor, over every row that any of them has."""
    position = {row: i for i, row in enumerate(dict.fromkeys(row for taken in samples for row in taken.rows))}
    values = np.full((len(metrics), len(position), len(samples)), np.nan, "<f4")
    for tick, taken in enumerate(samples):
        values[:, [position[row] for row in taken.rows], tick] = taken.values.T
    return Chunk([taken.time for taken in samples], list(position), metrics, values)


def pack(values: Floats) -> bytes:
    planes = np.ascontiguousarray(values, "<f4").view(np.uint8).reshape(-1, 4).T
    return zstandard.ZstdCompressor(write_checksum=True).compress(planes.tobytes())


def unpack(data: bytes, shape: tuple[int, int, int]) -> Floats:
    """Raises ValueError or ZstdError if the data is damaged."""
    size = 4 * shape[0] * shape[1] * shape[2]
    if size > MAX_CHUNK_BYTES or zstandard.frame_content_size(data) != size:
        raise ValueError("a chunk has the wrong size")
    planes = np.frombuffer(zstandard.decompress(data), np.uint8).reshape(4, -1)
    return np.ascontiguousarray(planes.T).view("<f4").reshape(shape)
