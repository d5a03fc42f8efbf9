"""One job's records: what is waiting to be sent, and what its summary will need."""

from itertools import count

from ..control.kept import KeptRecords
from ..core.records import AnyRecord, Job, Mark, Note, Task, Totals

# While nothing can be sent, tasks that come and go are named only up to this many.
MAX_UNSENT = 100_000
MAX_KEPT_OF_TASKS = 4096


class Outbox:
    """A job's records, until they are sent."""

    def __init__(self, started_clock: float, key_prefix: str = "") -> None:
        self._started, self._prefix = started_clock, key_prefix
        self.job: Job | None = None
        self._numbers = count(1)
        self._unsent: dict[tuple[type, str], AnyRecord] = {}
        self._kept = KeptRecords(MAX_KEPT_OF_TASKS)

    def at(self, now: float) -> float:
        """Seconds from the job's start."""
        return round(now - self._started, 3)

    def new_key(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def write(self, record: AnyRecord) -> None:
        """Call it again after changing a record."""
        if len(self._unsent) < MAX_UNSENT or not isinstance(record, Task | Totals):
            self._unsent[type(record), record.key] = record
        if isinstance(record, Job):
            self.job = record
        self.keep(record)

    def keep(self, record: AnyRecord) -> None:
        """For the summary alone."""
        self._kept.add(record)

    def note(self, key: str, text: str) -> None:
        """Only the first note with each key counts."""
        if (Note, key) not in self._kept.by_key:
            self.write(Note(key, text))

    @property
    def marks(self) -> int:
        return sum(kind is Mark for kind, _ in self._kept.by_key)

    def take_unsent(self) -> list[AnyRecord]:
        unsent, self._unsent = self._unsent, {}
        return list(unsent.values())

    def summary(self) -> list[AnyRecord]:
        return self._kept.all()
