"""The changes that are in force in one job. Every change to the job is asked for here, with its journal."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..actuators.base import Actuator, Change
from ..actuators.journal import JournalEntry
from ..core.records import Action, Decision
from ..rules.triggers import Trigger
from .events import Apply, Instruction, Revert


@dataclass(eq=False)
class Lease:
    """One action, from when it is planned until it is seen to be undone."""

    actuator: Actuator[Any]
    action: Action
    began: float
    wanted_at: float
    decision: Decision | None = None
    trigger: Trigger | None = None
    """The one that began it, which cools once it has been applied."""
    before: list[float] = field(default_factory=list)
    """The logarithms of the job's rates of progress just before it."""
    recorded: bool = False
    """A rule's action is recorded only once it has been read back."""
    exploring: bool = False
    """A value that a search is trying. It is never recorded."""
    on: bool = True
    """A trial switches it off for a window at a time."""
    changes: dict[Hashable, Change] = field(default_factory=dict)
    renewed_at: dict[Hashable, float] = field(default_factory=dict)
    spared: set[int] = field(default_factory=set)
    """Ranks for which a person has undone it."""

    @property
    def key(self) -> str:
        return self.action.key

    @property
    def name(self) -> str:
        return self.actuator.spec.name

    @property
    def by_user(self) -> bool:
        return self.action.by == "user"

    @property
    def held(self) -> list[Change]:
        return list(self.changes.values())


class Leases:
    """No two of an actuator's leases hold one target."""

    def __init__(self, emit: Callable[[Instruction], None]) -> None:
        self._emit = emit
        self.live: dict[str, Lease] = {}
        self.ending: dict[str, Lease] = {}
        """Reverted, but not yet seen to be."""

    def of(self, name: str) -> list[Lease]:
        return [lease for lease in self.live.values() if lease.name == name]

    def journal(self) -> list[JournalEntry]:
        return [
            JournalEntry(lease.name, change.undo)
            for lease in self.live.values()
            if lease.on
            for change in lease.changes.values()
            if change.undo is not None
        ]

    def put(self, now: float, lease: Lease, changes: Iterable[Change]) -> bool:
        """Renews these changes, and applies those that are new. True if any was."""
        fresh = []
        for change in changes:
            lease.renewed_at[change.target] = now
            if lease.changes.get(change.target) != change:
                lease.changes[change.target] = change
                fresh.append(change)
        if fresh and lease.on:
            self._emit(Apply(lease.key, lease.actuator, fresh, self.journal()))
        return bool(fresh)

    def drop(self, lease: Lease, targets: Collection[Hashable]) -> list[Change]:
        """Reverts some of its changes, and gives them."""
        dropped = self.forget(lease, targets)
        if dropped and lease.on:
            self._revert(lease, dropped)
        return dropped

    def refuse(self, lease: Lease, targets: Collection[Hashable]) -> list[Change]:
        """Takes changes that could not be made out of the journal again, and gives them."""
        if refused := self.forget(lease, targets):
            self._emit(Revert("", lease.actuator, [], self.journal()))
        return refused

    def forget(self, lease: Lease, targets: Collection[Hashable]) -> list[Change]:
        """For changes that are not in force."""
        for target in targets:
            lease.renewed_at.pop(target, None)
        return [lease.changes.pop(target) for target in list(targets) if target in lease.changes]

    def switch(self, lease: Lease, on: bool) -> None:
        if on == lease.on:
            return
        lease.on = on
        if lease.changes and on:
            self._emit(Apply(lease.key, lease.actuator, lease.held, self.journal()))
        elif lease.changes:
            self._revert(lease, lease.held)

    def end(self, lease: Lease) -> None:
        """It keeps its changes, so that their end can be read back."""
        self.ending[lease.key] = self.live.pop(lease.key)
        self._revert(lease, lease.held if lease.on else [])

    def _revert(self, lease: Lease, changes: Sequence[Change]) -> None:
        self._emit(Revert(lease.key, lease.actuator, changes, self.journal()))
