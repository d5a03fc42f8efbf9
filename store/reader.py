"""Opens a run, finished or not."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import zstandard

from ..core.catalogue import Metric
from ..core.errors import UserError
from ..core.identity import boot_id
from ..core.records import Ending, Job, Record
from .format import APPLICATION_ID, ENCODING, FORMAT_VERSION, Chunk, unpack

R = TypeVar("R", bound=Record)

# A writer on another host commits far more often than this.
LIVE_SECONDS = 120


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
            self.ending = next(iter(self.records(Ending)), None)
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
        except (sqlite3.Error, ValueError, TypeError, zstandard.ZstdError) as error:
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

    def parts(self) -> Iterator[list[Chunk]]:
        """The samples, one stretch of time after another."""
        for (part,) in self._query("SELECT DISTINCT part FROM chunks ORDER BY part"):
            chunks = []
            sql = "SELECT encoding, times, rows, metrics, data FROM chunks WHERE part = ? ORDER BY rowid"
            for encoding, *lists, data in self._query(sql, part):
                with self._reading():
                    if encoding != ENCODING:
                        raise ValueError(f"unknown encoding {encoding}")
                    times, rows, metrics = map(msgspec.json.decode, lists)
                    chunks.append(
                        Chunk(times, rows, metrics, unpack(data, (len(metrics), len(rows), len(times))))
                    )
            yield chunks

    def recorded_seconds(self) -> float:
        """The time of the last sample."""
        rows = self._query("SELECT times FROM chunks WHERE part = (SELECT max(part) FROM chunks)")
        with self._reading():
            return max((msgspec.json.decode(times)[-1] for (times,) in rows), default=0.0)

    @property
    def state(self) -> str:
        """'finished', 'running', or 'incomplete' if trimtab died before the job's end was stored."""
        if self.ending:
            return "finished"
        if self.job.boot_id == boot_id():
            return "running" if self.job.owner.alive() else "incomplete"
        return "running" if time.time() - self.path.stat().st_mtime < LIVE_SECONDS else "incomplete"
