"""One job's actions in force, and the trial that judges the latest."""

import random
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

from ...control.memory import Memory, relieved
from ...control.trials import MIN_EVENTS, Budget, Mark, Trial, log_rates
from ...core.phases import activity_of
from ...core.records import Action
from ...rules.model import ACTUATORS
from ...sensors.probes import Progress
from ..outbox import Outbox

# How long after an action its effect on waiting is read.
SETTLE_SECONDS = 1.0
TELLING_SECONDS = 0.3
ALERT_SECONDS = 1.0
MAX_ALERT_SECONDS = 60.0
HISTORY_TICKS = 30
BACK_OFF_SECONDS = 20.0
# Past this many, a job gets no more automatic actions: something keeps undoing them.
MAX_ACTIONS = 10000
NO_GAIN = "a trial showed no gain"
Yardstick = Literal["steps", "reports", "files"]
"""A hint changes how a job spends its time, and so its phase. So a trial by 'files' ignores phases."""


class _Case(NamedTuple):
    trial: Trial
    actions: Sequence[Action]
    yardstick: Yardstick
    phase: str
    switch: Callable[[bool], None]
    reject: Callable[[float], None]


class Ledger:
    def __init__(self, outbox: Outbox, started: float, seed: str) -> None:
        self.outbox, self.budget, self.chance = outbox, Budget(started), random.Random(seed)
        self.in_force: dict[str, Action] = {}
        self.memory = Memory(outbox.write)
        self.phase = "compute"
        """As `activity_of` has it."""
        self.phase_name: str | None = None
        self.who: str | None = None
        """The person whose command is being carried out."""
        self._phase_since = started
        self._history: deque[tuple[float, Progress]] = deque(maxlen=HISTORY_TICKS)
        self._case: _Case | None = None
        self._settling: list[tuple[Action, float, float]] = []
        """Each with the time, and the job's total wait, when it was taken."""
        self._wait_seconds = 0.0
        self._back_offs: dict[tuple[str, str], tuple[float, float]] = {}
        self._taken = 0

    @property
    def on_trial(self) -> bool:
        return self._case is not None

    @property
    def paused(self) -> bool:
        """Whether a trial has an action switched off, so that its trouble shows again."""
        return self._case is not None and not self._case.trial.on

    @property
    def progressing(self) -> bool:
        return len(self._history) > 1 and self._history[0][1].work != self._history[-1][1].work

    @property
    def advanced_in_phase(self) -> bool:
        seen = [progress.work for time, progress in self._history if time > self._phase_since]
        return len(seen) > 2 and seen[1] != seen[-1]

    @property
    def measuring(self) -> bool:
        """Whether a trial's window is open, so that a change of phase must be seen at once."""
        return self._case is not None and self._case.trial.measuring and self.progressing

    def enter(self, name: str, since: float) -> None:
        """Call with the phase of each stretch of time, and its start."""
        self.phase_name = name
        if (phase := activity_of(name)) != self.phase:
            self.phase, self._phase_since = phase, since
            self._settling = []

    def expects_trouble(self, now: float, next_phase: str) -> bool:
        """Whether a phase has just begun, or is about to, in which an actuator that is idle has helped."""
        fresh = now - self._phase_since < ALERT_SECONDS
        phases = [self.phase] * fresh
        # A job at work has no CPU time to spare for a quicker watch.
        if self.phase != "compute" and now - self._phase_since < MAX_ALERT_SECONDS:
            phases.append(activity_of(next_phase))
        idle = (
            set(ACTUATORS).difference(action.actuator for action in self.in_force.values()) if phases else ()
        )
        return any(self.memory.trust(phase, actuator) for phase in phases for actuator in idle)

    def rested(self, actuator: str, now: float) -> bool:
        return self._taken < MAX_ACTIONS and self._back_offs.get((self.phase, actuator), (now,))[0] <= now

    def back_off(self, actuator: str, now: float) -> None:
        key = self.phase, actuator
        seconds = 2 * self._back_offs[key][1] if key in self._back_offs else BACK_OFF_SECONDS
        self._back_offs[key] = now + seconds, seconds

    def begin(self, action: Action, now: float) -> None:
        self.in_force[action.key] = action
        self._taken += 1
        action.who = self.who if action.by == "user" else None
        action.phase, lesson = self.phase_name, self.memory.recall(self.phase, action.actuator)
        action.remembered = action.by == "rules" and lesson is not None and lesson.value == action.value
        if action.wait_before is not None:
            self._settling.append((action, now, self._wait_seconds))
        self.outbox.write(action)

    def end(self, keys: Collection[str], now: float, because: str) -> None:
        """Call once they have been undone."""
        for key in self.in_force.keys() & set(keys):
            action = self.in_force.pop(key)
            action.undone_at, action.undone_because = self.outbox.at(now), because
            self.outbox.write(action)
        self._settling = [entry for entry in self._settling if entry[0].key not in keys]
        if self._case and any(action.key in keys for action in self._case.actions):
            self._case = None

    def note_wait(self, now: float, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        for action, then, waited in self._settling:
            if now > then:
                action.wait_after = round(max(wait_seconds - waited, 0) / (now - then), 3)
                self.outbox.write(action)
                self._learn_from_wait(action, now - then)
        self._settling = [entry for entry in self._settling if now - entry[1] < SETTLE_SECONDS]

    def _learn_from_wait(self, action: Action, seconds: float) -> None:
        """Until a trial says more, an action has helped if it halved the waiting."""
        if action.gain is None and seconds >= TELLING_SECONDS:
            if relieved(action):
                self.memory.learn(self.phase, action, helps=True)
            elif action.remembered and not self.progressing and seconds >= SETTLE_SECONDS:
                self.memory.learn(self.phase, action, helps=False)

    def marks(self, yardstick: Yardstick) -> list[Mark]:
        return [_mark(time, progress, yardstick) for time, progress in self._history]

    def reports_progress(self) -> bool:
        """Whether the program's own reports are the signal to go by."""
        if not self._history:
            return False
        first, last = self._history[0][1], self._history[-1][1]
        return last.reports - first.reports >= MIN_EVENTS or (last.reports > 0 and last.steps == first.steps)

    def _yardstick(self, files: bool) -> Yardstick:
        return "files" if files else "reports" if self.reports_progress() else "steps"

    def rates(self, since: float, until: float, *, files: bool = False) -> list[float]:
        """Only within the present phase, unless they are of the bytes that go through `files`."""
        marks, since = self.marks(self._yardstick(files)), since if files else max(since, self._phase_since)
        # A look's times are rounded to the millisecond.
        return log_rates([mark for mark in marks if since - 0.001 <= mark.time <= until + 0.001])

    def try_out(
        self,
        actions: Sequence[Action],
        before: Sequence[float],
        switch: Callable[[bool], None],
        reject: Callable[[float], None],
        *,
        files: bool = False,
    ) -> None:
        """Starts a trial of actions that are in force, in place of any other. `reject` must undo them."""
        self.drop_trial()
        if self._history:
            yardstick = self._yardstick(files)
            trial = Trial(_mark(*self._history[-1], yardstick), before, self.budget, self.chance)
            self._case = _Case(trial, actions, yardstick, self.phase, switch, reject)

    def drop_trial(self) -> None:
        """Leaves its actions in force, with the gain found so far."""
        if self._case and not self._case.trial.on:
            self._case.switch(True)
        self._case = None

    def note_progress(self, now: float, progress: Progress) -> None:
        self._history.append((now, progress))
        if (case := self._case) is None:
            return
        trial, was_on, had = case.trial, case.trial.on, case.trial.gain
        comparable = self.phase == case.phase or case.yardstick == "files"
        (trial.observe if comparable else trial.suspend)(_mark(now, progress, case.yardstick))
        if trial.on != was_on:
            case.switch(trial.on)
        if trial.gain != had:
            for action in case.actions:
                action.gain, action.gain_low, action.gain_high = trial.gain or (None, None, None)
                self.outbox.write(action)
        if trial.verdict or (trial.gain and trial.gain != had):
            self.memory.learn(case.phase, case.actions[0], helps=trial.verdict != "undo")
        if trial.verdict:
            self._case = None
        if trial.verdict == "undo":
            # A remembered value of a knob that has stopped helping is searched for anew, and at once.
            if not (case.actions[0].remembered and case.actions[0].value is not None):
                self.back_off(case.actions[0].actuator, now)
            case.reject(now)


def _mark(time: float, progress: Progress, yardstick: Yardstick) -> Mark:
    if yardstick == "files":
        return Mark(time, progress.file_bytes, progress.file_calls)
    if yardstick == "reports":
        return Mark(time, progress.reported, progress.reports)
    return Mark(time, progress.steps, progress.steps)
