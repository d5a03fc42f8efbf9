"""A change to how a job is started, and the facts about that start which every cure needs."""

from collections.abc import Iterable

import msgspec

from ...core.records import Finding, Task
from ...core.text import series
from ..detectors.base import RunTotals


class Cure(msgspec.Struct, kw_only=True):
    """For one finding."""

    cause: str = ""
    """A sentence that goes after the finding's own."""
    set: dict[str, str] = {}
    unset: list[str] = []
    argv: list[str] | None = None
    argv_change: str = ""
    """That, in words."""
    by_hand: list[str] = []

    def words(self) -> str:
        settings = " ".join(f"{name}={value}" for name, value in self.set.items())
        unset = f"unset {series(self.unset, 8)}" if self.unset else ""
        return "; ".join(filter(None, [settings, unset, self.argv_change, *self.by_hand]))


def number(finding: Finding, name: str) -> float:
    value = finding.evidence.get(name, 0.0)
    return 0.0 if isinstance(value, str) else value


def processes_of(finding: Finding, run: RunTotals) -> list[Task]:
    """Those that did the work: the finding's own, or else those that used much of the CPU time."""
    keys = set(finding.tasks)
    pids = {task.pid for task in run.records(Task) if task.key in keys}
    used = {task.key: run.totals[task.key].get("process_user", 0.0) for task in run.processes}
    most = max(used.values(), default=0.0)
    return [task for task in run.processes if task.pid in pids or (most and used[task.key] > most / 4)]


def environment_of(processes: Iterable[Task]) -> dict[str, str]:
    return {name: value for task in processes for name, value in task.environment.items()}


def hurt(run: RunTotals, *actuators: str) -> bool:
    """Whether a trial showed that one of these slowed the job."""
    return any(action.actuator in actuators and action.is_loss for action in run.actions)
