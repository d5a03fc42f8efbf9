"""The life of an action on a whole job: commanded, read back, tried, renewed while wanted, and undone."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from ....core.records import Action, Decision
from ....rules.evaluator import Sight
from ..ledger import NO_GAIN, Ledger

# How long a job has to take a command. It may be in one long parallel region.
PATIENCE_SECONDS = 5.0
# Trouble that returns this soon had not ended, and the next action lingers twice as long.
RELAPSE_SECONDS = 1.0
MAX_LINGER_SECONDS = 10.0


class Scene(Protocol):
    @property
    def view(self) -> Sight: ...


S = TypeVar("S", bound=Scene)


class _Pending(NamedTuple):
    decision: Decision
    at: float
    before: list[float]
    wait: float | None


class Remedy(ABC, Generic[S]):
    name: ClassVar[str]
    linger_seconds: float
    """How long it stays once the rules no longer want it."""
    tried: ClassVar[bool] = True
    relieves: ClassVar[Literal["contention", "files"]] = "contention"
    ended: ClassVar[str] = "the contention had ended"

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.action: Action | None = None
        self.by_user = False
        self.began_at = 0.0
        self._pending: _Pending | None = None
        self._wanted_at = self._ended_at = float("-inf")
        self._on = False

    @abstractmethod
    def ability(self, scene: S, /) -> float:
        """From 0 to 1: how much of the job it could act on."""

    @abstractmethod
    def plan(self, scene: S, /) -> None:
        """Brings the commands up to date with the job, without sending them."""

    @abstractmethod
    def send(self, on: bool) -> None:
        """Puts the commands in force, or withdraws them."""

    @abstractmethod
    def read_back(self) -> tuple[str, list[str]] | None:
        """What has taken effect, in words, and on which tasks; None if nothing has."""

    def forget(self) -> None:
        """Drops the plan, once it has been withdrawn."""

    @property
    def engaged(self) -> bool:
        return self.action is not None or self._pending is not None

    def signal(self, scene: S) -> float:
        free = not self.by_user and self._ledger.rested(self.name, scene.view.end)
        return self.ability(scene) if free else 0.0

    def start(self, scene: S, decision: Decision, since: float) -> None:
        now = self.began_at = self._wanted_at = scene.view.end
        if now - self._ended_at < RELAPSE_SECONDS:
            self.linger_seconds = min(2 * self.linger_seconds, MAX_LINGER_SECONDS)
        files = self.relieves == "files"
        wait = None if files else round(float(np.sum(scene.view.value("wait"))), 3)
        self._pending = _Pending(decision, now, self._ledger.rates(since, now, files=files), wait)
        self._ledger.drop_trial()
        self.plan(scene)
        self._switch(True)

    def follow(self, scene: S, wanted: bool) -> None:
        """Call with each verdict while it is engaged."""
        now = scene.view.end
        if wanted or self.by_user:
            self._wanted_at = now
        if now - self._wanted_at > self.linger_seconds:
            self.stop(now, self.ended)
        else:
            self.plan(scene)
            self.send(self._on)

    def tick(self, now: float) -> None:
        if (pending := self._pending) is None:
            return
        ledger = self._ledger
        if effect := self.read_back():
            decision, (text, tasks) = pending.decision, effect
            self._pending = None
            self.action = Action(
                decision.key, self.name, decision.at, text, "rules", tasks, decision.key,
                finding=decision.output, wait_before=pending.wait,
            )  # fmt: skip
            ledger.outbox.write(decision)
            ledger.begin(self.action, now)
            if self.tried:
                ledger.try_out(
                    [self.action],
                    pending.before,
                    self._switch,
                    lambda at: self.stop(at, NO_GAIN),
                    files=self.relieves == "files",
                )
        elif now - pending.at > PATIENCE_SECONDS:
            self.stop(now, "")
            if self.tried:
                ledger.back_off(self.name, now)

    def set_by_user(self, now: float, text: str, tasks: list[str]) -> None:
        """Call with the plan made and sent."""
        outbox = self._ledger.outbox
        self.by_user = self._on = True
        self.action = Action(outbox.new_key(), self.name, outbox.at(now), text, "user", tasks)
        self._ledger.begin(self.action, now)

    def stop(self, now: float, because: str) -> None:
        self._switch(False)
        self.forget()
        self.hand_over(now, because)

    def hand_over(self, now: float, because: str) -> None:
        """Closes the record, and leaves the commands as they are."""
        if self.action:
            self._ledger.end([self.action.key], now, because)
            self._ended_at = now
        self.action, self._pending, self.by_user = None, None, False

    def _switch(self, on: bool) -> None:
        self._on = on
        self.send(on)
