"""The audit log: one line of JSON for each action, command and refusal."""

import json
import logging
import time
from collections import Counter
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

from ...core.errors import RefusalKind
from ..transport.throttle import REFUSAL_BURST, REFUSALS_PER_SECOND, Throttle
from .live import Live

FILE_BYTES = 16 * 2**20
OLD_FILES = 8
MAX_TEXT = 1000
MAX_COUNTED = 10000


class Audit:
    """Writes the log. Each peer's refusals are throttled, and counted."""

    def __init__(self, path: Path | None, live: Live) -> None:
        self._live, self._throttle = live, Throttle(REFUSALS_PER_SECOND, REFUSAL_BURST)
        self._unlogged: Counter[tuple[str, str]] = Counter()
        self._file = None
        if path:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            self._file = RotatingFileHandler(path, maxBytes=FILE_BYTES, backupCount=OLD_FILES)

    def write(self, event: str, who: str, text: str, *, unix: float | None = None, **fields: object) -> None:
        if self._file:
            when = datetime.fromtimestamp(unix if unix and 0 < unix < 1e11 else time.time(), UTC)
            line = {"time": when.isoformat(timespec="milliseconds"), "event": event, "who": who[:MAX_TEXT]}
            self._file.handle(
                logging.makeLogRecord({"msg": json.dumps(line | fields | {"text": text[:MAX_TEXT]})})
            )

    def refuse(self, now: float, who: str, kind: RefusalKind, text: str) -> None:
        self._live.refusals[kind] += 1
        if self._throttle.take(now, (who, kind)):
            self.write("refusal", who, text, kind=kind, unlogged=self._unlogged.pop((who, kind), 0))
        elif len(self._unlogged) < MAX_COUNTED or (who, kind) in self._unlogged:
            self._unlogged[who, kind] += 1
