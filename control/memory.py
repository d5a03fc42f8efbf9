"""What has helped a program in each phase, in this run and in earlier ones."""

from collections.abc import Callable, Iterable

from ..core.records import Action, ActionOutcome

# A lesson from another run may be about a trouble that has since been mended.
INHERITED_TRUST = 0.7


def relieved(action: Action) -> bool:
    return action.wait_after is not None and action.wait_after < (action.wait_before or 0) / 2


class Memory:
    def __init__(self, write: Callable[[ActionOutcome], None]) -> None:
        self._write = write
        self._own: dict[str, ActionOutcome] = {}
        self._inherited: dict[str, ActionOutcome] = {}

    def inherit(self, lessons: Iterable[ActionOutcome]) -> None:
        """A later one replaces an earlier."""
        self._inherited = {f"{lesson.phase}:{lesson.actuator}": lesson for lesson in lessons}

    def recall(self, phase: str, actuator: str) -> ActionOutcome | None:
        key = f"{phase}:{actuator}"
        lesson = self._own.get(key) or self._inherited.get(key)
        return lesson if lesson and lesson.helps else None

    def trust(self, phase: str, actuator: str) -> float:
        """From 0 to 1."""
        if not (self._own or self._inherited) or (lesson := self.recall(phase, actuator)) is None:
            return 0.0
        return 1.0 if lesson.key in self._own else INHERITED_TRUST

    def learn(self, phase: str, action: Action, *, helps: bool) -> None:
        self._keep(
            ActionOutcome(
                f"{phase}:{action.actuator}", phase, action.actuator, helps, action.gain, action.value
            )
        )

    def forget(self, phase: str, actuator: str) -> None:
        if self.recall(phase, actuator):
            self._keep(ActionOutcome(f"{phase}:{actuator}", phase, actuator, helps=False))

    def _keep(self, lesson: ActionOutcome) -> None:
        if lesson != self._own.get(lesson.key):
            self._own[lesson.key] = lesson
            self._write(lesson)
