"""Opens a run, finished or not."""

import contextlib
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from ..core.catalogue import Metric
from ..core.errors import UserError
from ..core.frames.playback import Frames, Tick, in_time_order, play
from ..core.identity import boot_id
from ..core.records import Ending, Job, Record, Volume
from .format import APPLICATION_ID, FORMAT_VERSION, Source

R = TypeVar("R", bound=Record)

# A writer on another host commits far more often than this.
LIVE_SECONDS = 120
BATCHES_AT_ONCE = 16


def _frames(checksum: int, data: bytes) -> Frames:
    if zlib.crc32(data) != checksum:
        raise ValueError("a batch of frames is damaged")
    return msgspec.msgpack.decode(data, type=Frames)


class Run:
    """No lock is held between calls, so a slow reader never holds up the writer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            # Writable where it can be: rolling back after a writer's crash is done by the next reader.
            self._db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)
        try:
            if self._query("PRAGMA application_id") != [(APPLICATION_ID,)]:
                raise UserError(f"{path} is not a trimtab run; `trimtab runs` lists the stored ones")
            if (version := self._query("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
                raise UserError(f"{path} has format {version}, from a newer trimtab; upgrade to open it")
            with self._reading():
                (self.job,) = self.records(Job)
            self.ending = next((ending for ending in self.records(Ending) if not ending.key), None)
        except UserError:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise UserError(f"{self.path} cannot be read as a run ({error}); copy it again") from None

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        with self._reading():
            return self._db.execute(sql, parameters).fetchall()

    def records(self, kind: type[R]) -> list[R]:
        """In the order that they first came."""
        rows = self._query(
            "SELECT body FROM records WHERE record = ? ORDER BY rowid", kind.__struct_config__.tag
        )
        with self._reading():
            return [msgspec.json.decode(body, type=kind) for (body,) in rows]

    def metrics(self) -> list[Metric]:
        return [Metric(*row) for row in self._query("SELECT * FROM metrics ORDER BY rowid")]

    def sources(self) -> list[Source]:
        return [Source(*row) for row in self._query("SELECT session, prefix, zero FROM sources ORDER BY id")]

    def ticks(self, sensors: Collection[str] | None = None) -> Iterator[Tick]:
        """The samples of these sensors, or of all. Times count from the start."""
        sources = self._query("SELECT id, zero FROM sources ORDER BY id")
        played = [play(self._batches(source, 0), self._batches(source, 1), sensors) for source, _ in sources]
        with self._reading():
            yield from in_time_order(played, [zero for _, zero in sources])

    def arrivals(self) -> Iterator[tuple[Source, Frames, bool]]:
        """Every batch as the aggregator got it, and whether it is its source's last."""
        lasts = {row for (row,) in self._query("SELECT max(rowid) FROM batches GROUP BY source")}
        sources, last = {row[0]: Source(*row[1:4]) for row in self._query("SELECT * FROM sources")}, 0
        sql = "SELECT rowid, source, checksum, data FROM batches WHERE rowid > ? ORDER BY rowid LIMIT ?"
        while rows := self._query(sql, last, BATCHES_AT_ONCE):
            last = rows[-1][0]
            for row, source, checksum, data in rows:
                if source in sources:
                    with self._reading():
                        yield sources[source], _frames(checksum, data), row in lasts

    def _batches(self, source: int, replays: int) -> Iterator[Frames]:
        sql = """SELECT rowid, checksum, data FROM batches
            WHERE source = ? AND rowid > ? AND replays >= ? ORDER BY rowid LIMIT ?"""
        last = 0
        while rows := self._query(sql, source, last, replays, BATCHES_AT_ONCE):
            last = rows[-1][0]
            for _, checksum, data in rows:
                # The search for replays runs ahead, and must not hide what is sound.
                if not replays or zlib.crc32(data) == checksum:
                    yield _frames(checksum, data)

    def recorded_seconds(self) -> float:
        """The time up to which the samples are complete."""
        return max((volume.through for volume in self.records(Volume)), default=0.0)

    @property
    def state(self) -> str:
        """'finished', 'running', or 'incomplete' if trimtab died before the job's end was stored."""
        if self.ending:
            return "finished"
        if self.job.boot_id == boot_id():
            return "running" if self.job.owner.alive() else "incomplete"
        return "running" if time.time() - self.path.stat().st_mtime < LIVE_SECONDS else "incomplete"
