"""The life of every action, whoever began it: applied, read back, recorded, reverted, and read back again."""

import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from ..actuators.base import Actuator, Change
from ..actuators.knob import SetKnob
from ..core.records import Action, AnyRecord, Job, Note
from ..rules.model import Output
from ..rules.triggers import Trigger
from ..sensors.probed import Probed
from . import events
from .answers import Answers
from .events import Check, CheckUndone, Instruction, Renew, Write
from .leases import Lease, Leases
from .outcomes import Outcomes
from .permissions import Permissions
from .progress import ProgressLog

# Past this many, a job gets no more automatic actions: something keeps undoing them.
MAX_ACTIONS = 10000
MAX_NAMED_TASKS = 64
SET_AGAIN = "it was set again"


class LifeCycle:
    """The controller's state, and the steps that its three sources of actions share."""

    def __init__(self, job: Job, actuators: Iterable[Actuator[Any]], new_key: Callable[[], str]) -> None:
        self.job, self._new_key = job, new_key
        self.actuators = {actuator.spec.name: actuator for actuator in actuators}
        """The program's knobs are added as it declares them."""
        self.outputs: Mapping[str, Output] = {}
        """Those of the rules in force."""
        self.chance = random.Random(job.key)
        self.permissions = Permissions(job)
        self.leases = Leases(self.emit)
        self.log = ProgressLog(job.started_clock)
        self.outcomes = Outcomes(self.leases, self.log, self.chance, self.write)
        self.answers = Answers()
        self.ended_at: dict[str, float] = {}
        """When each actuator's latest action ended."""
        self.stopped = False
        self._instructions: list[Instruction] = []
        self._taken = 0

    def emit(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)

    def write(self, record: AnyRecord) -> None:
        self.emit(Write(record))

    def take_instructions(self, now: float) -> list[Instruction]:
        last = self.stopped and not self.leases.ending
        instructions = [*self._instructions, *self.answers.due(math.inf if last else now)]
        self._instructions = []
        return instructions

    def _at(self, now: float) -> float:
        return round(now - self.job.started_clock, 3)

    @property
    def in_force(self) -> list[Action]:
        return [lease.action for lease in self.leases.live.values() if lease.recorded]

    def may_start(self, actuator: Actuator[Any], now: float) -> bool:
        """Whether the rules, once they act, or a reflex may use it now."""
        return self.free(actuator, now) and self.permissions.allows(actuator.spec)

    def free(self, actuator: Actuator[Any], now: float) -> bool:
        """The same, whatever `--allow` says."""
        spent = self.stopped or self._taken >= MAX_ACTIONS
        return (
            not spent
            and self.permissions.open_to_rules(actuator.spec)
            and self.outcomes.rested(actuator.spec, now)
        )

    def new_lease(
        self, now: float, actuator: Actuator[Any], by: Literal["rules", "user"], text: str = ""
    ) -> Lease:
        action = Action(
            self._new_key(), actuator.spec.name, self._at(now), text, by, [], phase=self.log.phase_name
        )
        return Lease(actuator, action, now, now)

    def begin(self, now: float, lease: Lease, changes: Sequence[Change], because: str = SET_AGAIN) -> None:
        """It takes its targets from the actuator's earlier leases, which end `because` if none is left."""
        name, action = lease.name, lease.action
        targets = {change.target for change in changes}
        for earlier in self.leases.of(name):
            self.release(
                now, earlier, [change for change in earlier.held if change.target in targets], because
            )
        if not lease.exploring:
            self.outcomes.interrupt()
        if isinstance(lease.actuator, SetKnob):
            action.value = self.permissions.overrides[name].everyone if lease.by_user else changes[0].value
        if not lease.by_user and (began := lease.actuator.reflex_began(now, changes)) is not None:
            action.at = self._at(max(began, self.ended_at.get(name, self.job.started_clock)))
            # What the agent saw meanwhile already shows the change.
            lease.before, action.wait_before = [], None
        outcome = self.outcomes.memory.recall(self.log.phase, name)
        action.remembered = not lease.by_user and outcome is not None and outcome.value == action.value
        self.leases.live[lease.key] = lease
        self.put(now, lease, changes)

    def put(self, now: float, lease: Lease, changes: Iterable[Change]) -> bool:
        permitted = self.permissions.permitted(changes, by_user=lease.by_user)
        return self.leases.put(
            now, lease, (change for change in permitted if change.rank not in lease.spared)
        )

    def release(self, now: float, lease: Lease, changes: Collection[Change], because: str) -> None:
        """Reverts some of a lease's changes. If they are all, it ends."""
        if len(changes) == len(lease.changes):
            self.end(now, lease, because)
        else:
            self.leases.drop(lease, [change.target for change in changes])

    def end(self, now: float, lease: Lease, because: str) -> None:
        lease.action.undone_because = because
        self.outcomes.forget(lease)
        self.answers.settle(lease)
        self.leases.end(lease)
        if lease.recorded:
            self.ended_at[lease.name] = now

    def end_all(self, now: float, because: str) -> None:
        self.permissions.accepted.clear()
        self.permissions.overrides.clear()
        for lease in self.leases.ending.values():
            self.emit(CheckUndone(lease.key, lease.actuator, lease.held))
        for lease in list(self.leases.live.values()):
            self.end(now, lease, because)

    def applied(self, now: float, lease: Lease, event: events.Applied) -> None:
        refused = self.leases.refuse(lease, event.refusals)
        reason = next(filter(None, event.refusals.values()), None)
        if lease.trigger and (lease.changes or reason):
            self._cool(lease, lease.trigger, refused)
        if reason and not lease.by_user:
            self.write(Note(f"refused: {reason}", f"Trimtab could not use {lease.name}: {reason}."))
        if refused and not lease.changes:
            self._refused(now, lease, reason)
            return
        if lease.by_user and not lease.recorded:
            if refused:
                lease.action.text += f", but not {len(refused)} of those ({reason})"
                self.answers.reword(lease)
            self._record(lease, [change.task for change in lease.held])
        self.check(lease)

    def _cool(self, lease: Lease, trigger: Trigger, refused: Sequence[Change]) -> None:
        lease.trigger = None
        if lease.actuator.spec.per_task:
            # Uneven cool-downs part two agents that chose the same CPU at the same moment.
            tasks = [change.task for change in (*lease.held, *refused)]
            trigger.cool(lease.began, tasks, self.chance.uniform(1, 1.5))
        else:
            trigger.cool(lease.began, ["job"])

    def _refused(self, now: float, lease: Lease, reason: str | None) -> None:
        if lease.by_user and not lease.recorded:
            self.answers.settle(lease, f"{lease.actuator.spec.setting} was not set: {reason}")
            if len(self.leases.of(lease.name)) == 1:
                del self.permissions.overrides[lease.name]
        elif lease.by_user:
            return  # it stands, for the processes to come
        elif reason and not lease.actuator.spec.per_task:
            self.outcomes.back_off(lease.name, now)
        self.end(now, lease, reason or "another agent had just moved a thread")

    def check(self, lease: Lease) -> None:
        if (not lease.recorded or self.answers.awaits(lease)) and lease.on and not lease.exploring:
            self.emit(Check(lease.key, lease.actuator, lease.held))

    def _record(self, lease: Lease, tasks: list[str]) -> None:
        lease.recorded = True
        lease.action.tasks = list(dict.fromkeys(tasks))[:MAX_NAMED_TASKS]
        self._taken += 1
        if lease.decision:
            self.write(lease.decision)
        self.write(lease.action)

    def read_back(self, now: float, lease: Lease, event: events.ReadBack) -> None:
        action, spec = lease.action, lease.actuator.spec
        if event.effect is None:
            if not lease.recorded and now - lease.began > spec.patience_seconds:
                self.end(now, lease, "the job did not take it")
                if spec.tried:
                    self.outcomes.back_off(lease.name, now)
        elif lease.by_user:
            self.answers.settle(lease)
        elif not lease.recorded:
            action.text = action.text or event.effect.text
            self._record(lease, event.effect.tasks)
            self.outcomes.assess(now, lease)
        elif action.value is None and action.text != event.effect.text:
            action.text = event.effect.text
            self.write(action)

    def reverted(self, event: events.Reverted) -> None:
        if event.failures:
            self.write(Note("undo", f"Undo was incomplete: {event.failures[0]}."))
        lease = self.leases.live.get(event.lease) or self.leases.ending.get(event.lease)
        if lease and event.failures:
            lease.action.error = event.failures[0]
        if lease and lease.key in self.leases.ending:
            self.emit(CheckUndone(lease.key, lease.actuator, lease.held))

    def restored(self, now: float, lease: Lease, done: bool) -> None:
        """An action is called undone only once the job shows that, or a later action has taken its place."""
        action = lease.action
        taken_over = any(other.changes.keys() & lease.changes.keys() for other in self.leases.of(lease.name))
        if not (done or taken_over or action.error or self.stopped):
            return
        del self.leases.ending[lease.key]
        self.answers.settle(lease, action.error and f"undo was incomplete: {action.error}")
        if not lease.recorded:
            return
        if not action.error and (done or taken_over):
            action.undone_at = self._at(now)
        elif not action.error:
            when = lease.actuator.spec.taken_up
            text = f"Trimtab withdrew its change of {lease.name} as it left; the job takes that {when}."
            self.write(Note(f"withdrawn: {lease.name}", text))
        self.write(action)

    def process_ended(self, probed: Probed) -> None:
        for lease in self.leases.live.values():
            self.leases.drop(lease, [change.target for change in lease.held if change.probed is probed])
        for lease in self.leases.ending.values():
            self.leases.forget(lease, [change.target for change in lease.held if change.probed is probed])

    def tick(self, now: float) -> None:
        for lease in list(self.leases.live.values()):
            self._revise(now, lease)
        for lease in self.leases.live.values():
            if lease.on and lease.changes:
                self.emit(Renew(lease.actuator, lease.held))
            self.check(lease)
        for lease in self.leases.ending.values():
            self.emit(CheckUndone(lease.key, lease.actuator, lease.held))

    def _revise(self, now: float, lease: Lease) -> None:
        actuator, held = lease.actuator, lease.held
        if lease.by_user:
            if held or not actuator.spec.per_task:
                self.put(now, lease, actuator.plan_override(self.permissions.overrides[lease.name], (), held))
        elif held and (changes := actuator.revise(now, held, partial(self._afford, now, lease))) is not held:
            if not changes:
                self.end(now, lease, actuator.spec.ended)
                return
            renewed_at = dict(lease.renewed_at)  # a revision is no renewal
            self.put(now, lease, changes)
            lease.renewed_at |= renewed_at
            if lease.recorded and lease.on and lease.action.value is None:
                self.emit(Check(lease.key, actuator, lease.held))

    def _afford(self, now: float, lease: Lease, seconds: float) -> bool:
        return lease.recorded and not self.outcomes.on_trial and self.outcomes.budget.spend(now, seconds)
