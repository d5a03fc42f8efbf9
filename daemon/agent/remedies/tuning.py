"""Sets the program's own knobs: for a person, for a rule, or by searching for the best value."""

from collections.abc import Collection
from math import isclose
from typing import Literal, NamedTuple

from ....control.trials import BUDGET, Meter
from ....control.tuner import Tuner, spread_over
from ....core.errors import UserError, suggest
from ....core.records import Action, Decision
from ....sensors.probed import Knob, Probed
from ....sensors.probes import Probes
from ..ledger import NO_GAIN, Ledger
from .wishes import Wish

# The program's start is seldom like the rest, and the default needs measuring first.
WARM_UP_SECONDS = 0.5
MIN_RETUNE_SECONDS = 60.0
SET_AGAIN = "it was set again"


class _Search(NamedTuple):
    knob: Knob
    tuner: Tuner
    meter: Meter
    before: list[float]
    phase: str


def _nearest(knob: Knob, value: float) -> float:
    return min(max(round(value) if knob.whole else value, knob.low), knob.high)


class Tuning:
    def __init__(self, ledger: Ledger, probes: Probes) -> None:
        self._ledger, self._probes = ledger, probes
        self._values: dict[str, float] = {}
        self.wishes: dict[str, Wish] = {}
        self._actions: dict[str, Action] = {}
        self._due: dict[tuple[str, str], float] = {}
        """When each knob is next searched, in each phase."""
        self._search: _Search | None = None

    @property
    def searching(self) -> bool:
        return self._search is not None and self._ledger.progressing

    def knobs(self) -> dict[str, Knob]:
        return {knob.name: knob for probed in self._probes.live.values() for knob in probed.knobs.values()}

    def _send(self, name: str, value: float | None) -> None:
        """To every process that has the knob. None gives it its default."""
        if value is None:
            self._values.pop(name, None)
        else:
            self._values[name] = value
        for probed in self._probes.live.values():
            for index, knob in probed.knobs.items():
                if knob.name == name:
                    probed.page.set_knob(index, self._wanted(name, probed), knob.low, whole=knob.whole)

    def _wanted(self, name: str, probed: Probed) -> float | None:
        return self.wishes[name].of(probed.rank) if name in self.wishes else self._values.get(name)

    def taken(self, name: str, ranks: Collection[int]) -> bool:
        """Whether the program has read the value last sent."""
        return any(
            isclose(
                probed.page.variables["value"][index],
                knob.default if wanted is None else wanted,
                rel_tol=1e-6,
            )
            for probed in self._probes.live.values()
            if not ranks or probed.rank in ranks
            for wanted in [self._wanted(name, probed)]
            for index, knob in probed.knobs.items()
            if knob.name == name
        )

    def parse(self, name: str, text: str) -> float | None:
        """A person's value, or None for 'auto'."""
        knob = self.knobs()[name]
        if text in knob.choices:
            return knob.choices.index(text)
        if text.lower() == "auto":
            return None
        if knob.choices:
            raise UserError(f"'{text}' is no choice of {name}; {suggest(text, knob.choices)}")
        try:
            if _nearest(knob, value := float(text)) == value:
                return value
        except (ValueError, OverflowError):
            pass
        raise UserError(f"{name} takes {knob.takes}, not '{text}'")

    def grant(self, now: float, knob: Knob, wish: Wish) -> Action:
        self.release(now, knob.name, SET_AGAIN)
        self.wishes[knob.name] = wish
        return self._act(now, knob, wish.everyone, "user", f"Set {knob.name} to {wish.words(knob.label)}")

    def _set(self, now: float, knob: Knob, value: float, verb: str = "Set") -> Action:
        self.release(now, knob.name, SET_AGAIN)
        return self._act(now, knob, value, "rules", f"{verb} {knob.name} to {knob.label(value)}")

    def _act(
        self, now: float, knob: Knob, value: float | None, by: Literal["rules", "user"], text: str
    ) -> Action:
        self._send(knob.name, value)
        outbox = self._ledger.outbox
        tasks = [probed.key for probed in self._probes.live.values() if knob in probed.knobs.values()]
        action = self._actions[knob.name] = Action(
            outbox.new_key(), f"knob.{knob.name}", outbox.at(now), text, by, tasks[:64], value=value
        )
        self._ledger.begin(action, now)
        return action

    def _try_out(self, action: Action, name: str, before: list[float]) -> None:
        value = self._values[name]

        def reject(now: float) -> None:
            if action.remembered:
                self._due.pop((self._ledger.phase, name), None)
            self.release(now, name, NO_GAIN)

        self._ledger.try_out([action], before, lambda on: self._send(name, value if on else None), reject)

    def _free(self, now: float, name: str) -> bool:
        held = name in self._actions and self._actions[name].by == "user"
        return not held and self._ledger.rested(f"knob.{name}", now)

    def set_by_rule(self, now: float, name: str, decision: Decision) -> bool:
        knob = self.knobs().get(name)
        if knob is None or not self._free(now, name):
            return False
        if (value := _nearest(knob, decision.value)) == self._values.get(name, knob.default):
            return False
        before = [] if name in self._values else self._ledger.rates(now - 1, now)
        action = self._set(now, knob, value)
        action.decision = decision.key
        self._ledger.outbox.write(decision)
        self._try_out(action, name, before)
        return True

    def release(self, now: float, name: str, because: str) -> None:
        if self._search and self._search.knob.name == name:
            self._search = None
        self.wishes.pop(name, None)
        self._send(name, None)
        if action := self._actions.pop(name, None):
            self._ledger.end([action.key], now, because)

    def release_all(self, now: float, because: str) -> None:
        for name in {*self._values, *self._actions}:
            self.release(now, name, because)

    def tick(self, now: float, *, may_search: bool, ruled: frozenset[str]) -> None:
        """`ruled` names the knobs that rules set, which are not searched."""
        for name in {*self._values, *self.wishes}:
            self._send(name, self._values.get(name))  # for processes that have joined
        if self._search and not may_search:
            self.release(now, self._search.knob.name, "the rules were switched off")
        elif self._search:
            self._step(now, self._search)
        elif may_search:
            for name, knob in self.knobs().items():
                free = knob.tuned and knob.low < knob.high and name not in ruled and self._free(now, name)
                if free and (self._recall(now, knob) or self._begin_if_due(now, knob)):
                    break

    def _recall(self, now: float, knob: Knob) -> bool:
        """Sets what has helped in this phase. Its trial says whether it still does."""
        ledger = self._ledger
        lesson = ledger.memory.recall(ledger.phase, f"knob.{knob.name}")
        if not lesson or lesson.value is None or lesson.value != _nearest(knob, lesson.value):
            return False
        if lesson.value in (self._values.get(knob.name), knob.default):
            return False
        before = [] if knob.name in self._values else ledger.rates(now - WARM_UP_SECONDS, now)
        self._try_out(self._set(now, knob, lesson.value), knob.name, before)
        due = self._due.get(key := (ledger.phase, knob.name), 0.0)
        self._due[key] = max(due, now + MIN_RETUNE_SECONDS)
        return True

    def _begin_if_due(self, now: float, knob: Knob) -> bool:
        ledger = self._ledger
        if ledger.on_trial or not ledger.reports_progress():
            return False
        # A phase that has only just begun may not last, and one with no progress cannot be measured.
        due = now >= self._due.setdefault((ledger.phase, knob.name), now + WARM_UP_SECONDS)
        due = due and ledger.advanced_in_phase
        if due:
            self._begin(now, knob)
        return due

    def _begin(self, now: float, knob: Knob) -> None:
        values = range(len(knob.choices)) or spread_over(knob.low, knob.high, whole=knob.whole)
        candidates = sorted(
            {*(_nearest(knob, v) for v in values), knob.default, self._values.get(knob.name, knob.default)}
        )
        tuner = Tuner(candidates, self._ledger.chance, refine=not knob.choices, whole=knob.whole)
        before = [] if knob.name in self._values else self._ledger.rates(now - WARM_UP_SECONDS - 0.05, now)
        self.release(now, knob.name, "it was tuned again")
        meter = Meter(self._ledger.marks("reports")[-1])
        self._search = _Search(knob, tuner, meter, before, self._ledger.phase)
        self._send(knob.name, tuner.value)

    def _step(self, now: float, search: _Search) -> None:
        knob, tuner, meter, before, phase = search
        mark = self._ledger.marks("reports")[-1]
        if self._ledger.phase != phase:
            meter.restart(mark)
            return
        if (rate := meter.read(mark)) is None:
            return
        tuner.report(rate, meter.seconds)
        if tuner.best is None:
            self._send(knob.name, tuner.value)
            meter.restart(mark)
            return
        # The best value may move, so search again, but seldom enough to keep within the trials' budget.
        self._due[phase, knob.name] = now + max(tuner.lost_seconds / BUDGET, MIN_RETUNE_SECONDS)
        if tuner.best == knob.default:
            self.release(now, knob.name, "")
            self._ledger.memory.forget(phase, f"knob.{knob.name}")
            self._ledger.outbox.note(
                f"knob.{knob.name}", f"Tried other values of {knob.name}; its default was the best."
            )
        else:
            action = self._set(now, knob, _nearest(knob, tuner.best), "Tuned")
            action.remembered = False
            self._ledger.memory.learn(phase, action, helps=True)  # the default was among those that it beat
            self._try_out(action, knob.name, before)
