"""What has helped a program in each phase, in this run and in earlier ones."""

from collections.abc import Callable, Iterable

from ..core.records import Action, ActionOutcome

# An outcome from another run may be about a trouble that has since been mended.
INHERITED_TRUST = 0.7
# One trial in forty shows a slight loss by chance, which must not bar a repair for good.
MEMORABLE_LOSS = 0.85


def relieved(action: Action) -> bool:
    return action.wait_after is not None and action.wait_after < (action.wait_before or 0) / 2


class OutcomeMemory:
    """The outcome of each actuator's latest action in each phase."""

    def __init__(self, write: Callable[[ActionOutcome], None]) -> None:
        self._write = write
        self._own: dict[str, ActionOutcome] = {}
        self._inherited: dict[str, ActionOutcome] = {}

    def inherit(self, outcomes: Iterable[ActionOutcome]) -> None:
        """A later one replaces an earlier."""
        self._inherited = {f"{outcome.phase}:{outcome.actuator}": outcome for outcome in outcomes}

    def recall(self, phase: str, actuator: str) -> ActionOutcome | None:
        key = f"{phase}:{actuator}"
        outcome = self._own.get(key) or self._inherited.get(key)
        return outcome if outcome and outcome.helps else None

    def hurt(self, phase: str, actuator: str) -> bool:
        """Whether its latest trial in that phase showed a clear loss."""
        key = f"{phase}:{actuator}"
        outcome = self._own.get(key) or self._inherited.get(key)
        return outcome is not None and outcome.loss

    def trust(self, phase: str, actuator: str) -> float:
        """From 0 to 1."""
        if not (self._own or self._inherited) or (outcome := self.recall(phase, actuator)) is None:
            return 0.0
        return 1.0 if outcome.key in self._own else INHERITED_TRUST

    def learn(self, phase: str, action: Action, *, helps: bool) -> None:
        loss = (action.gain_high or 1) < 1 and (action.gain or 1) < MEMORABLE_LOSS
        key = f"{phase}:{action.actuator}"
        self._keep(ActionOutcome(key, phase, action.actuator, helps, action.gain, action.value, loss))

    def forget(self, phase: str, actuator: str) -> None:
        if self.recall(phase, actuator):
            self._keep(ActionOutcome(f"{phase}:{actuator}", phase, actuator, helps=False))

    def _keep(self, outcome: ActionOutcome) -> None:
        if outcome != self._own.get(outcome.key):
            self._own[outcome.key] = outcome
            self._write(outcome)
