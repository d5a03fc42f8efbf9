"""Whether each action helped: by a trial of one at a time, and meanwhile by how the job's waiting changed."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

from ..actuators.base import ActuatorSpec
from ..core.records import AnyRecord
from .leases import Lease, Leases
from .memory import OutcomeMemory, relieved
from .progress import ProgressLog, ProgressMetric
from .trials import LossBudget, Trial

# How long after an action its effect on waiting is read.
SETTLE_SECONDS = 1.0
TELLING_SECONDS = 0.3
BACK_OFF_SECONDS = 20.0
NO_GAIN = "a trial showed no gain"
LOSS = "a trial showed a loss"


class _Running(NamedTuple):
    """A trial under way, with the lease that it judges."""

    trial: Trial
    lease: Lease
    metric: ProgressMetric
    phase: str


class _Settling(NamedTuple):
    """A lease whose effect on the job's waiting is still to be read."""

    lease: Lease
    since: float
    waited: float


class Outcomes:
    """Runs the trials, and remembers what they found."""

    def __init__(
        self, leases: Leases, log: ProgressLog, chance: random.Random, write: Callable[[AnyRecord], None]
    ) -> None:
        self._leases, self._log, self._chance, self._write = leases, log, chance, write
        self.budget = LossBudget(log.phase_since)
        self.memory = OutcomeMemory(write)
        self._running: _Running | None = None
        self._interrupted: list[Lease] = []
        """Their trials gave way to a later action's, and begin again after it."""
        self._settling: list[_Settling] = []
        self._wait_seconds, self._paused_until = 0.0, -math.inf
        self._back_offs: dict[tuple[str, str], tuple[float, float]] = {}
        """For each phase and actuator, until when it rests and for how long."""

    @property
    def on_trial(self) -> bool:
        return self._running is not None

    @property
    def paused(self) -> bool:
        """Whether a trial has an action switched off, so that its trouble shows again."""
        return self._running is not None and not self._running.trial.on

    def paused_since(self, start: float) -> bool:
        """Whether it has had one off at any time since then."""
        return self.paused or self._paused_until > start

    @property
    def measuring(self) -> bool:
        """Whether a trial's window is open, so that a change of phase must be seen at once."""
        return self._running is not None and self._running.trial.measuring and self._log.progressing

    def rested(self, spec: ActuatorSpec, now: float) -> bool:
        """What has hurt is not tried again in that phase, unless each of its actions is a different one."""
        phase = self._log.phase
        if not spec.repeats and self.memory.hurt(phase, spec.name):
            return False
        return (phase, spec.name) not in self._back_offs or self._back_offs[phase, spec.name][0] <= now

    def back_off(self, name: str, now: float) -> None:
        key = self._log.phase, name
        seconds = 2 * self._back_offs[key][1] if key in self._back_offs else BACK_OFF_SECONDS
        self._back_offs[key] = now + seconds, seconds

    def assess(self, now: float, lease: Lease) -> None:
        """Call once a rule's action has been read back."""
        if lease.action.wait_before is not None:
            self._settling.append(_Settling(lease, now, self._wait_seconds))
        if lease.actuator.spec.tried and not self._log.empty:
            self.interrupt()
            self._begin(lease, fresh=True)

    def _begin(self, lease: Lease, *, fresh: bool) -> None:
        metric = self._log.metric(lease.actuator.spec.scope)
        before = lease.before if fresh else []
        trial = Trial(self._log.latest(metric), before, self.budget, self._chance, urgent=fresh)
        self._running = _Running(trial, lease, metric, self._log.phase)

    def interrupt(self) -> None:
        """Leaves the action in force, with the gain found so far."""
        if self._running:
            self._leases.switch(self._running.lease, True)
            self._interrupted.append(self._running.lease)
        self._running = None

    def forget(self, lease: Lease) -> None:
        self._settling = [entry for entry in self._settling if entry.lease is not lease]
        self._interrupted = [other for other in self._interrupted if other is not lease]
        if self._running and self._running.lease is lease:
            self._running = None

    def phase_changed(self) -> None:
        self._settling = []

    def note_wait(self, now: float, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        for lease, since, waited in self._settling:
            if now > since:
                lease.action.wait_after = round(max(wait_seconds - waited, 0) / (now - since), 3)
                self._write(lease.action)
                self._learn_from_wait(lease, now - since)
        self._settling = [entry for entry in self._settling if now - entry.since < SETTLE_SECONDS]

    def _learn_from_wait(self, lease: Lease, seconds: float) -> None:
        """Until a trial says more, an action has helped if it halved the waiting."""
        action = lease.action
        if action.gain is None and seconds >= TELLING_SECONDS:
            if relieved(action):
                self.memory.learn(self._log.phase, action, helps=True)
            elif action.remembered and not self._log.progressing and seconds >= SETTLE_SECONDS:
                self.memory.learn(self._log.phase, action, helps=False)

    def step(self, now: float) -> tuple[Lease, str] | None:
        """Call with each new reading of progress. Gives an action that must go, and why."""
        if self._running is None:
            if self._interrupted and all(lease.recorded for lease in self._leases.live.values()):
                self._begin(self._interrupted.pop(), fresh=False)
            return None
        trial, lease, metric, phase = self._running
        action, known = lease.action, trial.gain
        if not trial.on:
            self._paused_until = now
        if self._log.phase == phase or metric == "files":
            trial.observe(self._log.latest(metric))
        else:
            trial.suspend(self._log.latest(metric))
        if trial.gain != known:
            action.gain, action.gain_low, action.gain_high = trial.gain or (None, None, None)
            self._write(action)
        failed = trial.result in ("no gain", "loss")
        if trial.result or (trial.gain and trial.gain != known):
            self.memory.learn(phase, action, helps=not failed)
        if trial.result:
            self._running = None
        if not failed:
            self._leases.switch(lease, trial.on)
            return None
        # A remembered value of a knob that has stopped helping is searched for anew, and at once.
        if not (action.remembered and action.value is not None):
            self.back_off(lease.name, now)
        return lease, LOSS if trial.result == "loss" else NO_GAIN
