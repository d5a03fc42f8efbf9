"""Sets one of the program's own knobs."""

from collections.abc import Callable, Sequence
from math import inf, isclose

from ..core.errors import UserError, suggest
from ..sensors.demand import ThreadDemand
from ..sensors.probed import DeclaredKnob, Probed
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, Subject, commands, for_process
from .override import Override, Ranks

PREFIX = "knob."


class SetKnob(Actuator[ThreadDemand]):
    """One knob, in every process that has it. What it does is the program's affair, so `--exact` bars it."""

    def __init__(self, subject: Subject, knob: DeclaredKnob) -> None:
        super().__init__(subject)
        self.knob = knob
        self.spec = ActuatorSpec(
            PREFIX + knob.name,
            exact_bars="rules",
            needs_probe=True,
            setting=PREFIX + knob.name,
            taken_up="when it next reads the knob",
            patience_seconds=inf,
            linger_seconds=inf,
            ended="a rule gave it its default",
            repeats=True,
        )

    def nearest(self, value: float) -> float:
        knob = self.knob
        return min(max(round(value) if knob.whole else value, knob.low), knob.high)

    def _index(self, probed: Probed) -> int | None:
        return next((index for index, knob in probed.knobs.items() if knob.name == self.knob.name), None)

    def everywhere(self, value: float) -> list[Change]:
        return self.plan_override(Override(value), (), ())

    def plan(self, demand: ThreadDemand, request: Request, /) -> list[Change]:
        return list(request.held) or self.everywhere(self.nearest(max(request.rows.values())))

    def revise(self, now: float, held: Sequence[Change], afford: Callable[[float], bool]) -> Sequence[Change]:
        return self.everywhere(held[0].value)  # for processes that have joined

    def parse(self, text: str, ranks: Ranks) -> float | None:
        knob = self.knob
        if text in knob.choices:
            return knob.choices.index(text)
        if text.lower() == "auto":
            return None
        if knob.choices:
            raise UserError(f"'{text}' is no choice of {knob.name}; {suggest(text, knob.choices)}")
        try:
            if self.nearest(value := float(text)) == value:
                return value
        except (ValueError, OverflowError):
            pass
        raise UserError(f"{knob.name} takes {knob.takes}, not '{text}'")

    def plan_override(self, override: Override, ranks: Ranks, held: Sequence[Change]) -> list[Change]:
        values = {probed: override.of(probed.rank) for probed in self._probes()}
        return [for_process(p, v) for p, v in values.items() if v is not None and self._index(p) is not None]

    def describe(self, override: Override, ranks: Ranks, changes: Sequence[Change]) -> str:
        if override.empty:
            return f"Gave {self.knob.name} back to its default, and to the rules"
        return f"Set {self.knob.name} to {override.words(self.knob.label)}"

    def _send(self, probed: Probed, value: float | None) -> None:
        if (index := self._index(probed)) is not None:
            knob = probed.knobs[index]
            probed.page.set_knob(index, value, knob.low, whole=knob.whole)

    def _has(self, probed: Probed, value: float | None) -> bool:
        """Whether the program last read that value. None is its default."""
        if (index := self._index(probed)) is None:
            return value is None
        wanted = probed.knobs[index].default if value is None else value
        return isclose(probed.page.variables["value"][index], wanted, rel_tol=1e-6)

    def apply(self, changes: Sequence[Change]) -> Refusals:
        for probed, value in commands(changes):
            self._send(probed, value)
        return {}

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        if not any(self._has(probed, value) for probed, value in commands(changes)):
            return None
        text = f"Set {self.knob.name} to {self.knob.label(changes[0].value)}"
        return Effect(text, [change.task for change in changes])

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for probed, _ in commands(changes):
            self._send(probed, None)
        return []

    def restored(self, changes: Sequence[Change]) -> bool:
        return all(self._has(probed, None) for probed, _ in commands(changes))
