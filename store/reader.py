"""Opens a run, finished or not."""

import contextlib
import os
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from ..core.errors import UserError
from ..core.frames.layout import Block
from ..core.frames.playback import Frames, Tick, in_time_order, play
from ..core.identity import boot_id
from ..core.metric import Metric
from ..core.records import Accounting, Ending, Job, Record, Summary, Usage, Volume
from ..core.samples import Floats
from .format import APPLICATION_ID, FORMAT_VERSION, TABLES, Source
from .locking import ReadOnlyFile

R = TypeVar("R", bound=Record)
T = TypeVar("T")

# A writer on another host commits far more often than this.
LIVE_SECONDS = 120
BATCHES_AT_ONCE = 16
PAGE_BYTES = 2**21


class _FiledJob(Job, tag="job", kw_only=True):
    """A job as it is stored, with its rules left undecoded."""

    rules: msgspec.Raw = msgspec.Raw(b"null")  # pyright: ignore[reportIncompatibleVariableOverride]


@lru_cache(16)
def _rules(text: bytes) -> dict[str, Any] | None:
    """Most runs have the same, and decoding them is much of the cost of opening one."""
    return msgspec.json.decode(text, type=dict[str, Any] | None)


def _frames(checksum: int, data: bytes) -> Frames:
    if zlib.crc32(data) != checksum:
        raise ValueError("a batch of frames is damaged")
    return msgspec.msgpack.decode(data, type=Frames)


class Run:
    """A stored run. It takes no lock, so a slow reader never holds up the writer."""

    def __init__(self, path: Path, copy: sqlite3.Connection | None = None, state: str | None = None) -> None:
        """A `copy` is read in place of the file, and comes with its `state`."""
        self.path, self._state = path, state
        with self.reading():
            self._file = ReadOnlyFile(path, copy)
        try:
            if self._query("PRAGMA application_id") != [(APPLICATION_ID,)]:
                raise UserError(f"{path} is not a trimtab run; `trimtab runs` lists the stored ones")
            if (version := self._query("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
                raise UserError(f"{path} has format {version}, from a newer trimtab; upgrade to open it")
            with self.reading():
                (filed,) = self.records(_FiledJob)
                self.job = Job(**msgspec.structs.asdict(filed))
                self.job.rules = _rules(bytes(filed.rules))
            self._endings = {ending.key: ending for ending in self.records(Ending)}
            self.accounting = next(iter(self.records(Accounting)), None)
            self.ending = self._whole_ending()
            if self.ending and self.ending.exit_code is None and self.accounting:
                self.ending.exit_code = self.accounting.exit_code
        except UserError:
            self._file.close()
            raise

    def _whole_ending(self) -> Ending | None:
        """Over all its nodes, once that of the first has come."""
        if (first := self._endings.get("")) is None or (len(self._endings) == 1 and self.job.mode != "batch"):
            return first
        endings, usages = self._endings.values(), self.records(Usage)
        return msgspec.structs.replace(
            max(endings, key=lambda ending: ending.exit_code or 0),
            key="",
            wall_seconds=max(ending.wall_seconds for ending in endings),
            cpu_seconds=round(
                sum(part.cpu_seconds for part in (usages if self.job.mode == "batch" else endings)), 6
            ),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turns what a damaged file raises into a message."""
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{self.path} cannot be read as a run ({error}); copy it again") from None

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        with self.reading():
            return self._file.read(lambda db: db.execute(sql, parameters).fetchall())

    def records(self, kind: type[R]) -> list[R]:
        """In the order that they first came."""
        rows = self._query(
            "SELECT body FROM records WHERE record = ? ORDER BY rowid", kind.__struct_config__.tag
        )
        with self.reading():
            return [msgspec.json.decode(body, type=kind) for (body,) in rows]

    def _checked(self, sql: str, row: type[T]) -> list[T]:
        """SQLite lets any column hold any type."""
        with self.reading():
            return [msgspec.convert(found, row) for found in self._query(sql)]

    def metrics(self) -> list[Metric]:
        rows = self._checked(
            "SELECT * FROM metrics ORDER BY rowid", tuple[str, Any, str, float, str, Any, str]
        )
        return [Metric(*row) for row in rows]

    def hosts(self) -> set[str]:
        return {self.job.host, *(source.prefix[:-1] for source in self.sources() if source.prefix)}

    def rows(self, table: str, after: int) -> tuple[list[tuple[Any, ...]], int]:
        """Some rows of a table as they are stored, and what to give as `after` for the next."""
        if table not in TABLES:
            raise UserError(f"a run has no table '{table}'")

        def page(db: sqlite3.Connection) -> tuple[list[tuple[Any, ...]], int]:
            found, size, last = [], 0, after
            sql = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid"
            with contextlib.closing(db.execute(sql, [after])) as cursor:
                for last, *row in cursor:  # noqa: B007
                    size += 100 + (len(row[-1]) if isinstance(row[-1], str | bytes) else 0)
                    found.append(tuple(row))
                    if size > PAGE_BYTES:
                        break
            return found, last

        with self.reading():
            return self._file.read(page)

    def all_rows(self, table: str) -> Iterator[tuple[Any, ...]]:
        rows, after = self.rows(table, 0)
        while rows:
            yield from rows
            rows, after = self.rows(table, after)

    def summary(self) -> Summary:
        state, ending = self.state, self.ending
        seconds = max(
            ending.wall_seconds if ending else 0, 0 if state == "finished" else self.recorded_seconds()
        )
        return Summary(
            msgspec.structs.replace(self.job, rules=None),
            state,
            seconds,
            ending,
            str(self.path),
            self.accounting,
        )

    def _sources(self) -> dict[int, Source]:
        rows = self._checked(
            "SELECT id, session, prefix, zero FROM sources ORDER BY id", tuple[int, str, str, float]
        )
        return {row[0]: Source(*row[1:]) for row in rows}

    def sources(self) -> list[Source]:
        return list(self._sources().values())

    def _played(self, source: int, sensors: Collection[str] | None) -> Iterator[list[Block]]:
        return play(self._batches(source, 0), self._batches(source, 1), sensors)

    def ticks(self, sensors: Collection[str] | None = None) -> Iterator[Tick]:
        """The samples of these sensors, or of all. Times count from the start."""
        sources = self._sources()
        played = [self._played(number, sensors) for number in sources]
        with self.reading():
            yield from in_time_order(played, [source.zero for source in sources.values()])

    def blocks(self, sensors: Collection[str]) -> Iterator[tuple[str, Floats, Block]]:
        """Whole frames, one node after another, each with its tasks' prefix and its times from the start."""
        for number, (_, prefix, zero) in self._sources().items():
            with self.reading():
                for blocks in self._played(number, sensors):
                    yield from ((prefix, (block.times - zero).round(3), block) for block in blocks)

    def arrivals(self) -> Iterator[tuple[Source, Frames, bool]]:
        """Every batch as the aggregator got it, and whether it is its source's last."""
        lasts = {row for (row,) in self._query("SELECT max(rowid) FROM batches GROUP BY source")}
        sources, last = self._sources(), 0
        sql = "SELECT rowid, source, checksum, data FROM batches WHERE rowid > ? ORDER BY rowid LIMIT ?"
        while rows := self._query(sql, last, BATCHES_AT_ONCE):
            last = rows[-1][0]
            for row, source, checksum, data in rows:
                if source in sources:
                    with self.reading():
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
        if self._state:
            return self._state
        if self.ending and all(source.prefix in self._endings for source in self.sources()):
            return "finished"
        # Its owner tells, if that is one process, and one that can be seen from here.
        if (self.job.boot_id, self.job.uid) == (boot_id(), os.geteuid()) and not self.job.shared:
            return "running" if self.job.owner.alive() else "incomplete"
        return "running" if time.time() - self.path.stat().st_mtime < LIVE_SECONDS else "incomplete"
