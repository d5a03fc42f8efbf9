"""The one control loop: events and the time go in, and instructions come out. It does no I/O.

Every action has the same life, whether a rule, a search, a reflex or a person began it:

    planned, permitted, journalled, applied, read back, tried, renewed while wanted, reverted, read back

After each event:

- all that is in force is in the journal, or lapses by itself;
- nothing is in force that `--observe`, `--exact` or `--allow` forbids to whoever asked for it;
- a person's setting stands, and the rules leave that actuator alone;
- after Stop, nothing is in force.
"""

from collections.abc import Callable, Iterable
from typing import Any

from ..actuators.base import Actuator
from ..core.records import Job
from ..sensors.probes import Progress
from . import events
from .events import Evaluated, Event, Instruction
from .knob_search import KnobSearch
from .life_cycle import LifeCycle
from .rule_actions import RuleActions
from .user_actions import UserActions


class Controller:
    """Decides every change to one job."""

    def __init__(self, job: Job, actuators: Iterable[Actuator[Any]], new_key: Callable[[], str]) -> None:
        self.state = LifeCycle(job, actuators, new_key)
        self.rules = RuleActions(self.state)
        self._people = UserActions(self.state)
        self._search = KnobSearch(self.state)

    @property
    def measuring(self) -> bool:
        """Whether a trial or a search has a window open."""
        return self.state.outcomes.measuring or self._search.searching

    def handle(self, now: float, event: Event) -> list[Instruction]:
        """Carry these out in order, and hand back each one's reply before any other event."""
        state = self.state
        match event:
            case Evaluated():
                self.rules.evaluated(event)
            case events.Reflex(name, changes):
                self.rules.reflex(now, state.actuators[name], changes)
            case events.Progressed(progress):
                self._progressed(now, progress)
            case events.Waited(seconds):
                state.outcomes.note_wait(now, seconds)
            case events.InPhase(name, since):
                if state.log.enter(name, since):
                    state.outcomes.phase_changed()
            case events.Set():
                self._people.set(now, event)
            case events.Undo(ticket, ranks):
                self._people.undo(now, ticket, ranks)
            case events.ProcessEnded(probed):
                state.process_ended(probed)
            case events.Stop(because, final):
                state.stopped = final
                state.end_all(now, because)
            case events.Applied(key) if key in state.leases.live:
                state.applied(now, state.leases.live[key], event)
            case events.ReadBack(key) if key in state.leases.live:
                state.read_back(now, state.leases.live[key], event)
            case events.Reverted():
                state.reverted(event)
            case events.Restored(key, done) if key in state.leases.ending:
                state.restored(now, state.leases.ending[key], done)
        return state.take_instructions(now)

    def _progressed(self, now: float, progress: Progress | None) -> None:
        if progress:
            self.state.log.add(now, progress)
            if failed := self.state.outcomes.step(now):
                lease, because = failed
                if lease.action.remembered:
                    self._search.hasten(lease.name)
                self.state.end(now, lease, because)
            self._search.tick(now)
        self.state.tick(now)
