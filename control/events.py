"""What the controller is told, and what it asks for in return."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..actuators.base import Actuator, Change, Effect, Refusals
from ..actuators.journal import JournalEntry
from ..actuators.override import Ranks
from ..core.records import AnyRecord
from ..rules.evaluator import Evaluation, Evaluator
from ..sensors.probed import Probed
from ..sensors.probes import Progress


class Evaluated(NamedTuple):
    """The rules have seen the job, or its files."""

    evaluator: Evaluator
    evaluation: Evaluation[Any]
    scope: str
    signals: Any
    """What the actuators of that scope plan from."""
    wait: float | None = None
    """Seconds waited for a CPU per second, over the job's threads."""


class Progressed(NamedTuple):
    """The agent's tick."""

    progress: Progress | None
    """None for a job with no probe."""


class Waited(NamedTuple):
    """How long the job's threads have waited for CPUs, in all."""

    seconds: float


class InPhase(NamedTuple):
    """The job's phase over the stretch that began at `since`."""

    name: str
    since: float


class Set(NamedTuple):
    """A person's settings. If any is wrong, the controller raises UserError and does nothing."""

    ticket: int
    who: str
    settings: Mapping[str, str]
    ranks: Ranks = ()


class Undo(NamedTuple):
    """A person's `undo`."""

    ticket: int
    ranks: Ranks = ()


class Reflex(NamedTuple):
    """Changes that the probe has made by itself."""

    actuator: str
    changes: Sequence[Change]


class ProcessEnded(NamedTuple):
    """A process with the probe has ended, or has become another program."""

    probed: Probed


class Stop(NamedTuple):
    """Everything must be undone."""

    because: str
    final: bool = True
    """Whether no event but the replies will follow."""


class Applied(NamedTuple):
    """The reply to Apply."""

    lease: str
    refusals: Refusals


class Reverted(NamedTuple):
    """The reply to Revert."""

    lease: str
    failures: Sequence[str]


class ReadBack(NamedTuple):
    """The reply to Check."""

    lease: str
    effect: Effect | None


class Restored(NamedTuple):
    """The reply to CheckUndone."""

    lease: str
    done: bool


Event = (
    Evaluated | Progressed | Waited | InPhase | Set | Undo | Reflex | ProcessEnded | Stop
    | Applied | Reverted | ReadBack | Restored
)  # fmt: skip


class Apply(NamedTuple):
    """Write the journal, and only if that succeeds, make the changes."""

    lease: str
    actuator: Actuator[Any]
    changes: Sequence[Change]
    journal: Sequence[JournalEntry]


class Revert(NamedTuple):
    """Take the changes back, and then write the journal."""

    lease: str
    actuator: Actuator[Any]
    changes: Sequence[Change]
    journal: Sequence[JournalEntry]


class Renew(NamedTuple):
    """Keep the changes in force."""

    actuator: Actuator[Any]
    changes: Sequence[Change]


class Check(NamedTuple):
    """See whether the job has taken the changes."""

    lease: str
    actuator: Actuator[Any]
    changes: Sequence[Change]


class CheckUndone(NamedTuple):
    """See whether the job is rid of them."""

    lease: str
    actuator: Actuator[Any]
    changes: Sequence[Change]


class Write(NamedTuple):
    """Store a record with the run."""

    record: AnyRecord


class Answer(NamedTuple):
    """Tell a person how their Set or Undo went."""

    ticket: int
    ok: bool
    lines: list[str]


Instruction = Apply | Revert | Renew | Check | CheckUndone | Write | Answer
