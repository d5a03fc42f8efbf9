"""What a detector gets and gives.

A detector is a pure function of a run's records, for trouble that the rules cannot see in a moment's signals.
It runs whenever a run is read, so it also serves runs that were stored before it was written.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ...core.records import (
    Accounting,
    Action,
    Ending,
    Finding,
    Job,
    Libraries,
    Record,
    Task,
    Totals,
    Usage,
    Volume,
)

if TYPE_CHECKING:
    from ...store.reader import Run

R = TypeVar("R", bound=Record)


class RunTotals:
    """One run, finished or not, without its samples."""

    def __init__(
        self, job: Job, read: Callable[[Any], list[Any]], ending: Ending | None, *, running: bool
    ) -> None:
        self.job, self.running, self._read = job, running, read
        self.ending = None if running else ending
        self._records: dict[type, list[Any]] = {}

    @classmethod
    def of_run(cls, run: "Run") -> Self:
        return cls(run.job, run.records, run.ending, running=run.state == "running")

    @classmethod
    def of_records(cls, job: Job, records: Iterable[Record], *, running: bool = False) -> Self:
        by_kind = defaultdict[type, list[Any]](list)
        for record in records:
            by_kind[type(record)].append(record)
        return cls(job, by_kind.__getitem__, next(reversed(by_kind[Ending]), None), running=running)

    def records(self, kind: type[R]) -> list[R]:
        if kind not in self._records:
            self._records[kind] = self._read(kind)
        return self._records[kind]

    @property
    def findings(self) -> list[Finding]:
        """Those that were made while the job ran."""
        return self.records(Finding)

    @property
    def actions(self) -> list[Action]:
        return self.records(Action)

    @property
    def accounting(self) -> Accounting | None:
        """The scheduler's own record."""
        return next(iter(self.records(Accounting)), None)

    @cached_property
    def wall_seconds(self) -> float:
        if self.ending:
            return self.ending.wall_seconds
        return max([0.0, *(v.through for v in self.records(Volume)), *(f.end for f in self.findings)])

    @property
    def cpu_seconds(self) -> float:
        return self.ending.cpu_seconds if self.ending else sum(u.cpu_seconds for u in self.records(Usage))

    @cached_property
    def cpus(self) -> int:
        """How many the job was given, over all its nodes."""
        by_host: dict[str, int] = {}
        for usage in self.records(Usage):
            by_host[usage.host] = max(by_host.get(usage.host, 0), usage.cpus)
        return self.accounting.cpus if self.accounting else sum(by_host.values()) or len(self.job.cpus)

    @cached_property
    def totals(self) -> Mapping[str, dict[str, float]]:
        """The counters of each process and thread, by its key. A task is in it once it or the job has ended;
        any other key gives an empty dictionary."""
        totals = defaultdict[str, dict[str, float]](dict)
        for record in self.records(Totals):
            totals[record.task] |= record.counters
        return totals

    def total(self, metric: str) -> float:
        """Over all tasks."""
        return sum(record.counters.get(metric, 0.0) for record in self.records(Totals))

    @cached_property
    def processes(self) -> list[Task]:
        return [task for task in self.records(Task) if task.tid is None]

    @cached_property
    def libraries(self) -> frozenset[str]:
        """The names of their files."""
        return frozenset(
            name for record in self.records(Libraries) for name in (*record.names, *record.modules)
        )


Detector = Callable[[RunTotals], Iterable[Finding]]


def finding(
    kind: str,
    text: str,
    cost_seconds: float | None,
    *,
    advice: str = "",
    settings: Mapping[str, str] | None = None,
    evidence: Mapping[str, float | str] | None = None,
    tasks: Sequence[str] = (),
    explains: tuple[str, ...] = (),
    unless: tuple[str, ...] = (),
    fatal: bool = False,
) -> Finding:
    """One about the run as a whole. core.records.Finding describes the fields."""
    cost = None if cost_seconds is None else round(cost_seconds, 3)
    return Finding(
        kind, kind, 0.0, 0.0, cost or 0.0, 1.0, text, advice, list(tasks), unless,
        cost_seconds=cost, settings=dict(settings or {}), evidence=dict(evidence or {}), explains=explains,
        fatal=fatal,
    )  # fmt: skip
