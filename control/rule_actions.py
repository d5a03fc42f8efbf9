"""Actions that the rules begin and renew, and those that the probe begins in their stead."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from ..actuators.base import Actuator, Change, Request
from ..actuators.knob import SetKnob
from ..core.phases import activity_of
from ..core.records import Note
from . import events
from .events import Evaluated
from .leases import Lease
from .life_cycle import LifeCycle

# Trouble that returns this soon had not ended, and the next action lingers twice as long.
RELAPSE_SECONDS = 1.0
MAX_LINGER_SECONDS = 10.0
ALERT_SECONDS = 1.0
MAX_ALERT_SECONDS = 60.0
ALLOW_THREADS = (
    "The job ran more threads than it had CPUs for. With `--allow threads` trimtab would have cut them"
    " to fit, which can move the rounding of its results."
)


class RuleActions:
    """Turns evaluations into leases."""

    def __init__(self, life: LifeCycle) -> None:
        self._life = life
        self.could_act = False
        """Whether something could be done about contention, as of the last evaluation."""
        self._lingers: dict[str, float] = {}
        self._suggested_threads = False

    def armed(self, actuator: Actuator[Any], now: float) -> bool:
        """Whether the probe may use it by itself: only where the rules would, and not while they hold it."""
        life = self._life
        ruled = any(output.actuator == actuator.spec.name for output in life.outputs.values())
        idle = not life.leases.of(actuator.spec.name) and not life.outcomes.paused
        return ruled and idle and life.permissions.automatic and life.may_start(actuator, now)

    def acceptable(self, outputs: Iterable[str]) -> list[str]:
        """Those that would act if a person accepted them."""
        life = self._life
        permissions, found = life.permissions, []
        for name in outputs if not permissions.automatic else ():
            actuator = life.actuators.get(life.outputs[name].actuator or "") if name in life.outputs else None
            spec = actuator and actuator.spec
            if (
                spec
                and name not in permissions.accepted
                and permissions.open_to_rules(spec)
                and permissions.allows(spec)
            ):
                found.append(name)
        return found

    def signals(self, now: float, demand: Any) -> dict[str, float]:
        """Tells the rules what could be done, and what has helped."""
        life = self._life
        signals = {"shrunk": float(any(lease.recorded for lease in life.leases.of("threads")))}
        allowed, self.could_act = life.permissions.allowed(), False
        for name, actuator in life.actuators.items():
            if actuator.spec.scope == "job":
                signals[f"helped_{name}"] = life.outcomes.memory.trust(life.log.phase, name)
            if signal := actuator.spec.ability:
                signals[signal] = actuator.ability(demand, allowed) if life.free(actuator, now) else 0.0
                if signals[signal] and life.permissions.allows(actuator.spec) and not life.leases.of(name):
                    self.could_act = True
        return signals

    def youngest_repair(self) -> float | None:
        """When the latest of the rules' actions began, of those that end with the contention."""
        leases = self._life.leases.live.values()
        return max(
            (lease.began for lease in leases if lease.actuator.spec.ability and not lease.by_user),
            default=None,
        )

    def expects_trouble(self, now: float, next_phase: str) -> bool:
        """Whether a phase has just begun, or is about to, in which an actuator that is idle has helped."""
        life = self._life
        phase, age = life.log.phase, now - life.log.phase_since
        phases = [phase] if age < ALERT_SECONDS else []
        # A job at work has no CPU time to spare for a quicker poll.
        if phase != "compute" and age < MAX_ALERT_SECONDS:
            phases.append(activity_of(next_phase))
        return life.permissions.automatic and any(
            life.outcomes.memory.trust(phase, name)
            for phase in phases
            for name, actuator in life.actuators.items()
            if actuator.spec.scope == "job" and not isinstance(actuator, SetKnob) and not life.leases.of(name)
        )

    def evaluated(self, event: Evaluated) -> None:
        life = self._life
        evaluation, outputs = event.evaluation, event.evaluator.base.outputs
        now = evaluation.signals.end
        for lease in list(life.leases.live.values()):
            if lease.actuator.spec.scope == event.scope and not lease.by_user and not lease.exploring:
                self._renew(now, lease, event)
        # Signals from an off window show the trouble that the action on trial has already mended.
        if life.outcomes.paused_since(evaluation.signals.start):
            return
        # A hint would disturb a trial's window, and can wait for its end.
        if event.scope == "file" and life.outcomes.measuring:
            return
        for name in evaluation.firing:
            actuator = life.actuators.get(outputs[name].actuator or "")
            if actuator and (life.permissions.automatic or name in life.permissions.accepted):
                self._suggest_threads(now, event)
                self._start(now, actuator, name, event)

    def _rows(self, event: Evaluated, name: str) -> dict[int, float]:
        """Where an output fires, with the value that it gives its actuator there."""
        evaluation, output = event.evaluation, event.evaluator.base.outputs[name]
        if (source := output.depth if output.scope == "file" else name) is None:
            return dict.fromkeys(evaluation.firing[name], math.nan)
        values = event.evaluator.values(evaluation, source).tolist()
        return {row: values[row] for row in evaluation.firing[name]}

    def _renew(self, now: float, lease: Lease, event: Evaluated) -> None:
        spec, rows = lease.actuator.spec, {}
        for name in event.evaluation.firing:
            output = event.evaluator.base.outputs[name]
            if spec.name == output.actuator or spec.name in output.renews:
                rows |= self._rows(event, name)
        if rows and (lease.changes or not spec.repeats):
            lease.wanted_at = now
            self._life.put(now, lease, lease.actuator.plan(event.signals, Request(rows, lease.held)))
        linger = self._lingers.get(spec.name, spec.linger_seconds)
        stale = [change for change in lease.held if now - lease.renewed_at[change.target] > linger]
        if stale or now - lease.wanted_at > linger:
            self._life.release(now, lease, stale, spec.ended)

    def _start(self, now: float, actuator: Actuator[Any], name: str, event: Evaluated) -> None:
        life = self._life
        spec, (evaluator, evaluation, *_) = actuator.spec, event
        trigger, keys, earlier = evaluator.triggers[name], evaluation.signals.keys, life.leases.of(spec.name)
        if (
            not life.may_start(actuator, now)
            or (earlier and not spec.repeats)
            or not trigger.rested(now, "job")
        ):
            return
        rows = {row: value for row, value in self._rows(event, name).items() if trigger.ready(now, keys[row])}
        if not rows or not actuator.ability(event.signals, life.permissions.allowed()):
            return
        changes = life.permissions.permitted(actuator.plan(event.signals, Request(rows)), by_user=False)
        if not changes or any(changes == lease.held for lease in earlier):
            return
        if isinstance(actuator, SetKnob) and changes[0].value == actuator.knob.default:
            for lease in earlier:
                life.end(now, lease, spec.ended)
            return
        if not spec.repeats and now - life.ended_at.get(spec.name, -math.inf) < RELAPSE_SECONDS:
            linger = self._lingers.get(spec.name, spec.linger_seconds)
            self._lingers[spec.name] = max(min(2 * linger, MAX_LINGER_SECONDS), linger)
        lease = life.new_lease(now, actuator, "rules")
        changed = (row for row in rows if spec.per_task and keys[row] == changes[0].task)
        row = next(changed, evaluator.strongest(evaluation, name)[0])
        lease.decision = evaluator.explain(evaluation, name, row, lease.key, lease.action.at)
        lease.action.decision, lease.action.finding = lease.key, name
        if isinstance(actuator, SetKnob):  # a knob's trial compares it with the default
            lease.before = [] if earlier else life.log.rates(now - 1, now)
        else:
            lease.action.wait_before = event.wait
            lease.before = life.log.rates(trigger.troubled_since, now, spec.scope)
        lease.trigger = trigger
        life.begin(now, lease, changes)

    def _suggest_threads(self, now: float, event: Evaluated) -> None:
        """Call when the rules have found trouble."""
        life = self._life
        allowed = life.permissions.allowed()
        if self._suggested_threads or "threads" in allowed or event.scope != "job":
            return
        for actuator in life.actuators.values():
            if (
                actuator.spec.ability
                and actuator.spec.allowance in (None, "threads")
                and life.free(actuator, now)
            ):
                without = (
                    actuator.ability(event.signals, allowed) if life.permissions.allows(actuator.spec) else 0
                )
                if actuator.ability(event.signals, {*allowed, "threads"}) - without > 0.5:
                    self._suggested_threads = True
                    life.write(Note("allow threads", ALLOW_THREADS))

    def reflex(self, now: float, actuator: Actuator[Any], changes: Sequence[Change]) -> None:
        """The probe's change becomes an action like any other, or is taken back."""
        life = self._life
        if not self.armed(actuator, now):
            held = {
                target for lease in life.leases.of(actuator.spec.name) if lease.on for target in lease.changes
            }
            unwanted = [change for change in changes if change.target not in held]
            life.emit(events.Revert("", actuator, unwanted, life.leases.journal()))
            return
        lease = life.new_lease(now, actuator, "rules")
        lease.action.finding = next(name for name, o in life.outputs.items() if o.actuator == lease.name)
        life.begin(now, lease, changes)
