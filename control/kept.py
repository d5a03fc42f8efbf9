"""The records of a live job that detectors read, held in memory."""

from collections import Counter

from ..core.records import (
    AnyRecord,
    Bounds,
    Decision,
    Grouping,
    Job,
    Phase,
    Region,
    Route,
    Rules,
    Task,
    Totals,
)

_UNREAD = (Job, Rules, Decision, Route, Bounds, Phase, Grouping)
_OF_EACH_TASK = (Task, Totals, Region)


class KeptRecords:
    """The latest of each kind and key."""

    def __init__(self, most_of_tasks: int) -> None:
        """Tasks come and go without limit, so only the first of each kind of their records are kept."""
        self.by_key: dict[tuple[type, str], AnyRecord] = {}
        self._counts, self._most = Counter[type](), most_of_tasks

    def add(self, record: AnyRecord) -> None:
        kind = type(record)
        if kind in _OF_EACH_TASK and (kind, record.key) not in self.by_key:
            if self._counts[kind] >= self._most:
                return
            self._counts[kind] += 1
        if kind not in _UNREAD:
            self.by_key[kind, record.key] = record

    def all(self) -> list[AnyRecord]:
        return list(self.by_key.values())
