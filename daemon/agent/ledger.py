"""One job's actions in force, and the trial that judges the latest."""

import random
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ...core.records import Action
from ...rules.trials import MIN_EVENTS, Budget, Mark, Trial, log_rates
from ...sensors.probes import Progress
from ..logbook import Logbook

# How long after an action its effect on waiting is read.
SETTLE_SECONDS = 1.0
HISTORY_TICKS = 30
BACK_OFF_SECONDS = 20.0
# Past this many, a job gets no more automatic actions: something keeps undoing them.
MAX_ACTIONS = 10000
NO_GAIN = "a trial showed no gain"


class _Case(NamedTuple):
    trial: Trial
    actions: Sequence[Action]
    reported: bool
    switch: Callable[[bool], None]
    reject: Callable[[float], None]


class Ledger:
    def __init__(self, logbook: Logbook, started: float, seed: str) -> None:
        self.logbook, self.budget, self.chance = logbook, Budget(started), random.Random(seed)
        self.in_force: dict[str, Action] = {}
        self.helped: set[str] = set()
        """The actuators whose gain has been verified in this job."""
        self._history: deque[tuple[float, Progress]] = deque(maxlen=HISTORY_TICKS)
        self._case: _Case | None = None
        self._settling: list[tuple[Action, float, float]] = []
        """Each with the time, and the job's total wait, when it was taken."""
        self._wait_seconds = 0.0
        self._back_offs: dict[str, tuple[float, float]] = {}
        self._taken = 0

    @property
    def on_trial(self) -> bool:
        return self._case is not None

    @property
    def paused(self) -> bool:
        """Whether a trial has an action switched off, so that its trouble shows again."""
        return self._case is not None and not self._case.trial.on

    def rested(self, actuator: str, now: float) -> bool:
        return self._taken < MAX_ACTIONS and self._back_offs.get(actuator, (now,))[0] <= now

    def back_off(self, actuator: str, now: float) -> None:
        seconds = 2 * self._back_offs[actuator][1] if actuator in self._back_offs else BACK_OFF_SECONDS
        self._back_offs[actuator] = now + seconds, seconds
        self.helped.discard(actuator)

    def begin(self, action: Action, now: float) -> None:
        self.in_force[action.key] = action
        self._taken += 1
        if action.wait_before is not None:
            self._settling.append((action, now, self._wait_seconds))
        self.logbook.write(action)

    def end(self, keys: Collection[str], now: float, because: str) -> None:
        """Call once they have been undone."""
        for key in keys:
            action = self.in_force.pop(key)
            action.undone_at, action.undone_because = self.logbook.at(now), because
            self.logbook.write(action)
        self._settling = [entry for entry in self._settling if entry[0].key not in keys]
        if self._case and any(action.key in keys for action in self._case.actions):
            self._case = None

    def note_wait(self, now: float, wait_seconds: float) -> None:
        self._wait_seconds = wait_seconds
        for action, then, waited in self._settling:
            if now > then:
                action.wait_after = round(max(wait_seconds - waited, 0) / (now - then), 3)
                self.logbook.write(action)
        self._settling = [entry for entry in self._settling if now - entry[1] < SETTLE_SECONDS]

    def marks(self, *, reported: bool) -> list[Mark]:
        return [_mark(time, progress, reported) for time, progress in self._history]

    def reports_progress(self) -> bool:
        """Whether the program's own reports are the signal to go by."""
        if not self._history:
            return False
        first, last = self._history[0][1], self._history[-1][1]
        return last.reports - first.reports >= MIN_EVENTS or (last.reports > 0 and last.steps == first.steps)

    def rates(self, since: float, until: float) -> list[float]:
        marks = self.marks(reported=self.reports_progress())
        return log_rates([mark for mark in marks if since <= mark.time <= until])

    def try_out(
        self,
        actions: Sequence[Action],
        before: Sequence[float],
        switch: Callable[[bool], None],
        reject: Callable[[float], None],
    ) -> None:
        """Starts a trial of actions that are in force, in place of any other. `reject` must undo them."""
        self.drop_trial()
        if self._history:
            reported = self.reports_progress()
            trial = Trial(_mark(*self._history[-1], reported), before, self.budget, self.chance)
            self._case = _Case(trial, actions, reported, switch, reject)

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
        trial.observe(_mark(now, progress, case.reported))
        if trial.on != was_on:
            case.switch(trial.on)
        if trial.gain != had:
            for action in case.actions:
                action.gain, action.gain_low, action.gain_high = trial.gain or (None, None, None)
                self.logbook.write(action)
        if trial.verdict:
            self._case = None
            if trial.verdict == "keep":
                self.helped.add(case.actions[0].actuator)
            else:
                self.back_off(case.actions[0].actuator, now)
                case.reject(now)


def _mark(time: float, progress: Progress, reported: bool) -> Mark:
    return (
        Mark(time, progress.reported, progress.reports)
        if reported
        else Mark(time, progress.steps, progress.steps)
    )
