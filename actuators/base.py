"""What an actuator is. It knows how to make one kind of change; the controller decides whether and when.

The planning methods only read, and only the controller calls them. The methods that change the job run on
its instructions. This module loads no NumPy, so that `run` can check its options before the job starts.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from ..core.errors import UserError
from .override import Override, Ranks

if TYPE_CHECKING:
    from pathlib import Path

    import msgspec

    from ..core.records import Job
    from ..core.topology import Topology
    from ..sensors.handles import Thread
    from ..sensors.probed import Probed, Site
    from ..sensors.probes import Probes
    from ..sensors.tree import ProcessTree

ALLOWANCES = ("threads", "shrink", "slice")
"""What `--allow` takes. 'shrink' includes 'threads'."""


class ActuatorSpec(NamedTuple):
    """What the controller, the rules and the clients know about an actuator."""

    name: str
    scope: Literal["job", "file"] = "job"
    """Whose signals it plans from: a ThreadDemand, or FileSignals."""
    ability: str | None = None
    """The signal in which the rules see its `ability`."""
    allowance: str | None = None
    """What `--allow` must name before the rules may use it."""
    exact_bars: Literal["nobody", "rules", "everybody"] = "nobody"
    """Whom `--exact` keeps from using it. One that can change the arithmetic bars at least the rules."""
    needs_probe: bool = False
    setting: str | None = None
    """Its name in `trimtab set`."""
    takes: str = ""
    usage: str = "VALUE"
    examples: tuple[str, ...] = ()
    does: str = ""
    """These four tell a person what it takes: in the clients, and in the help and completion of `set`."""
    taken_up: str = "shortly"
    """When a job takes a change that it has not taken yet."""
    patience_seconds: float = 5.0
    """How long a job has to take a rule's change. It may be in one long parallel region."""
    linger_seconds: float = 1.0
    """How long a change stays once the rules no longer want it."""
    ended: str = "the contention had ended"
    """Why it is then undone."""
    repeats: bool = False
    """Whether a new action may begin while another is in force. It takes over the targets that they share."""
    per_task: bool = False
    """Whether each task rests by itself after an action. If not, the whole job does."""
    has_reflex: bool = False
    """Whether the probe can make the change by itself."""
    tried: bool = True
    """Whether a trial by the job's progress can judge it."""


class Change(NamedTuple):
    """One setting of one thing in a job."""

    target: Hashable
    value: Any
    task: str
    """The key of the thread or process."""
    rank: int | None = None
    undo: msgspec.Struct | None = None
    """What the journal keeps. Only a change that lapses by itself when the agent dies may have none."""
    probed: Probed | None = None
    """The probe that carries it out."""
    allowance: str | None = None
    """What `--allow` must name for this change, besides the actuator's own allowance."""


class Request(NamedTuple):
    """What the rules ask of an actuator."""

    rows: Mapping[int, float]
    """The rows of the signals for which it is wanted, each with the value that the rules gave."""
    held: Sequence[Change] = ()
    """The changes of the action that is being renewed. Empty for a new action."""


class Effect(NamedTuple):
    """What has been read back from the job."""

    text: str
    tasks: list[str]


@dataclass
class Subject:
    """The job, as its actuators reach it."""

    job: Job
    tree: ProcessTree
    probes: Probes
    shared_runtime: Path
    uid: int | None
    """If set, a process that has become another user's is left alone."""
    topology: Callable[[], Topology]
    given: Callable[[], frozenset[int]]
    busy: Callable[[], Collection[Thread]]
    allowance_for: Callable[[Site], str | None]
    """What `--allow` must name before a region's team may shrink."""
    note: Callable[[str, str], None]
    near_gpus: Callable[[], frozenset[int]] = frozenset
    """The CPUs of its GPUs' NUMA nodes."""


Refusals = Mapping[Hashable, str]
"""Why each target was not changed. An empty reason means 'not now', and the rules may ask again at once."""
SignalsT = TypeVar("SignalsT")


class Actuator(Generic[SignalsT]):
    """One kind of change to one job. It must define `spec`, `plan`, `apply` and `read_back`; and either
    `undo_type` and `undo`, or `revert` if its changes lapse by themselves."""

    spec: ActuatorSpec
    undo_type: ClassVar[type[msgspec.Struct] | None] = None

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def ability(self, signals: SignalsT, allowed: Collection[str], /) -> float:
        """From 0 to 1: how much of the job it could act on, with these allowances."""
        return 1.0

    def plan(self, signals: SignalsT, request: Request, /) -> list[Change]:
        """All the changes that the rules' request calls for now."""
        raise NotImplementedError

    def revise(self, now: float, held: Sequence[Change], afford: Callable[[float], bool]) -> Sequence[Change]:
        """Between evaluations: the changes that should take the place of a rule's. None left ends its action.

        An experiment must first `afford` the seconds that it may cost the job.
        """
        return held

    def parse(self, text: str, ranks: Ranks) -> Any:
        """A person's value, or None for 'auto'. Raises UserError if the job cannot take it."""
        raise UserError(f"{self.spec.name} is for the rules alone")

    def plan_override(self, override: Override, ranks: Ranks, held: Sequence[Change]) -> Sequence[Change]:
        """The changes for a person who has just named `ranks`; later, with `held`, for new processes."""
        return held

    def describe(self, override: Override, ranks: Ranks, changes: Sequence[Change]) -> str:
        """What a person's setting has done, or nothing if it had no bearing on the job."""
        return f"Set {self.spec.setting} to {override.words(str)}" if not override.empty else ""

    def reflex(self, armed: bool) -> list[Change]:
        """Lets the probe act by itself, or forbids it. Gives the changes that it has made unasked."""
        return []

    def reflex_began(self, now: float, changes: Sequence[Change]) -> float | None:
        """When the probe made these changes by itself, if it has."""
        return None

    def apply(self, changes: Sequence[Change]) -> Refusals:
        """Called once their `undo` records are in the journal."""
        raise NotImplementedError

    def renew(self, now: float, changes: Sequence[Change]) -> bool:
        """Called often while they are in force. True if it has altered their `undo` records."""
        return False

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        """What the job shows of them, without waiting; None if nothing yet."""
        raise NotImplementedError

    def revert(self, changes: Sequence[Change]) -> list[str]:
        """Takes them back, and gives whatever went wrong."""
        return self.undo([change.undo for change in changes])

    def restored(self, changes: Sequence[Change]) -> bool:
        """Whether the job shows that reverted changes are gone, where `revert` could not see that at once."""
        return True

    @staticmethod
    def undo(records: Sequence[Any]) -> list[str]:
        """Undoes from any process, reads back, and gives whatever went wrong. One failure blocks no other."""
        raise NotImplementedError

    def _probes(self, ranks: Ranks = ()) -> list[Probed]:
        return [probed for probed in self.subject.probes.live.values() if not ranks or probed.rank in ranks]


def for_process(probed: Probed, value: Any) -> Change:
    """A command to one process's probe."""
    return Change(probed, value, probed.key, probed.rank, probed=probed)


def commands(changes: Sequence[Change]) -> list[tuple[Probed, Any]]:
    """The probe and the value of each change that a probe carries out."""
    return [(change.probed, change.value) for change in changes if change.probed]
