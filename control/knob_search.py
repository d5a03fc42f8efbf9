"""Decides when each of the program's own knobs is searched, and which value to try next."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..actuators.knob import SetKnob
from ..core.records import Note
from .life_cycle import LifeCycle
from .trials import BUDGET, ProgressMeter
from .tuner import Tuner, spread_over

# The program's start is seldom like the rest, and the default needs measuring first.
WARM_UP_SECONDS = 0.5
MIN_RETUNE_SECONDS = 60.0


class Step(NamedTuple):
    """A value for a knob: one to try, the best found, or one that helped before."""

    actuator: SetKnob
    kind: Literal["try", "tuned", "recalled"]
    value: float
    before: list[float]


class _Search(NamedTuple):
    """The search for one knob's best value, in one phase."""

    actuator: SetKnob
    tuner: Tuner
    meter: ProgressMeter
    before: list[float]
    phase: str


class KnobSearch:
    """One knob at a time, in each phase."""

    def __init__(self, life: LifeCycle) -> None:
        self._life, self._log, self._outcomes = life, life.log, life.outcomes
        self._due: dict[tuple[str, str], float] = {}
        """When each knob is next searched, in each phase."""
        self._search: _Search | None = None

    @property
    def searching(self) -> bool:
        return self._search is not None and self._log.progressing

    def hasten(self, name: str) -> None:
        self._due.pop((self._log.phase, name), None)

    def tick(self, now: float) -> None:
        """Searches the knobs that no rule sets."""
        life = self._life
        ruled = {output.actuator for output in life.outputs.values()}
        free: dict[SetKnob, float | None] = {}
        for name, actuator in life.actuators.items() if life.permissions.automatic else ():
            if not isinstance(actuator, SetKnob) or name in ruled or not life.may_start(actuator, now):
                continue
            if actuator.knob.tuned and actuator.knob.low < actuator.knob.high:
                free[actuator] = next((lease.action.value for lease in life.leases.of(name)), None)
        if self._search:
            searched = self._search.actuator
            exploring = [lease for lease in life.leases.of(searched.spec.name) if lease.exploring]
            if searched not in free or not exploring:
                self._search = None
                for lease in exploring:
                    life.end(now, lease, "the rules were switched off")
        if step := self._next_step(now, free):
            self._take_step(now, step)

    def _take_step(self, now: float, step: Step) -> None:
        life = self._life
        actuator, name, knob = step.actuator, step.actuator.spec.name, step.actuator.knob
        changes, earlier = actuator.everywhere(step.value), life.leases.of(name)
        if step.kind == "try" and earlier and earlier[0].exploring:
            life.put(now, earlier[0], changes)
            return
        for lease in earlier:
            life.end(now, lease, "it was tuned again")
        if step.kind == "tuned" and step.value == knob.default:
            life.outcomes.memory.forget(life.log.phase, name)
            life.write(Note(name, f"Tried other values of {knob.name}; its default was the best."))
        elif changes:
            lease = life.new_lease(now, actuator, "rules")
            lease.before, lease.exploring = step.before, step.kind == "try"
            life.begin(now, lease, changes)
            if step.kind == "tuned":
                lease.action.text = f"Tuned {knob.name} to {knob.label(step.value)}"
                lease.action.remembered = False
                life.outcomes.memory.learn(life.log.phase, lease.action, helps=True)  # it beat the default

    def _next_step(self, now: float, free: Mapping[SetKnob, float | None]) -> Step | None:
        """`free` has the knobs that may be searched, each with the value that the rules hold it at."""
        if self._search:
            return self._continue(now, self._search)
        for actuator, held in free.items():
            if step := self._recall(now, actuator, held) or self._begin(now, actuator, held):
                return step
        return None

    def _recall(self, now: float, actuator: SetKnob, held: float | None) -> Step | None:
        """Sets what has helped in this phase. Its trial says whether it still does."""
        key = self._log.phase, actuator.spec.name
        outcome = self._outcomes.memory.recall(*key)
        value = outcome and outcome.value
        if value is None or value != actuator.nearest(value) or value in (held, actuator.knob.default):
            return None
        self._due[key] = max(self._due.get(key, 0.0), now + MIN_RETUNE_SECONDS)
        before = self._log.rates(now - WARM_UP_SECONDS, now) if held is None else []
        return Step(actuator, "recalled", value, before)

    def _begin(self, now: float, actuator: SetKnob, held: float | None) -> Step | None:
        log, knob = self._log, actuator.knob
        if self._outcomes.on_trial or log.metric() != "reports":
            return None
        # A phase that has only just begun may not last, and one with no progress cannot be measured.
        due = self._due.setdefault((log.phase, actuator.spec.name), now + WARM_UP_SECONDS)
        if now < due or not log.advanced_in_phase:
            return None
        values = range(len(knob.choices)) or spread_over(knob.low, knob.high, whole=knob.whole)
        candidates = {*map(actuator.nearest, values), knob.default, knob.default if held is None else held}
        tuner = Tuner(sorted(candidates), self._life.chance, refine=not knob.choices, whole=knob.whole)
        before = log.rates(now - WARM_UP_SECONDS - 0.05, now) if held is None else []
        self._search = _Search(actuator, tuner, ProgressMeter(log.latest("reports")), before, log.phase)
        return Step(actuator, "try", tuner.value, [])

    def _continue(self, now: float, search: _Search) -> Step | None:
        actuator, tuner, meter, before, phase = search
        mark = self._log.latest("reports")
        if self._log.phase != phase:
            meter.restart(mark)
            return None
        if (rate := meter.read(mark)) is None:
            return None
        tuner.report(rate, meter.seconds)
        if tuner.best is None:
            meter.restart(mark)
            return Step(actuator, "try", tuner.value, [])
        # The best value may move, so search again, but seldom enough to keep within the trials' budget.
        self._due[phase, actuator.spec.name] = now + max(tuner.lost_seconds / BUDGET, MIN_RETUNE_SECONDS)
        self._search = None
        return Step(actuator, "tuned", actuator.nearest(tuner.best), before)
