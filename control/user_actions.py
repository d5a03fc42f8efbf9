"""A person's `set` and `undo`. What a person sets overrides the rules until it is undone."""

from typing import Any

from ..actuators.base import Actuator, Change
from ..actuators.override import Override, Ranks
from ..core.cpulist import name_ranks
from ..core.errors import UserError
from ..core.text import counted
from . import events
from .answers import AnswerLine
from .leases import Lease
from .life_cycle import LifeCycle

AGAIN = "a person set it again"
UNDONE = "a person undid it"
UNSAFE = (
    "the job's OpenMP regions are not known to be safe to shrink; check them with `trimtab verify`,"
    " and start it with --allow shrink"
)


class UserActions:
    """Turns people's commands into leases and answers."""

    def __init__(self, life: LifeCycle) -> None:
        self._life = life

    def set(self, now: float, event: events.Set) -> None:
        life = self._life
        plans = [
            plan
            for setting, text in event.settings.items()
            for plan in self._plan(setting, text, event.ranks)
        ]
        lines = []
        for actuator, override, changes in plans:
            line = AnswerLine(actuator.describe(override, event.ranks, changes))
            life.permissions.overrides[actuator.spec.name] = override
            ended = self._withdraw(now, actuator, event.ranks, AGAIN)
            if changes:
                lease = life.new_lease(now, actuator, "user", line.text)
                lease.action.who = event.who
                life.begin(now, lease, changes, AGAIN)
                line.awaited = [lease]
            else:
                line.awaited = ended
            lines.append(line)
        life.answers.open(now, event.ticket, lines)

    def _plan(
        self, setting: str, text: str, ranks: Ranks
    ) -> list[tuple[Actuator[Any], Override, list[Change]]]:
        """A setting may have several actuators. It is refused if none of them can carry it out."""
        life = self._life
        plans, refusals, value = [], [], None
        actuators = [actuator for actuator in life.actuators.values() if actuator.spec.setting == setting]
        for actuator in actuators:
            if text != "auto":
                life.permissions.check_setting(actuator.spec)
            try:
                value = actuator.parse(text, ranks)
            except UserError as error:
                refusals.append(error)
        for actuator in actuators if len(refusals) < len(actuators) else ():
            override = life.permissions.overrides[actuator.spec.name].changed(ranks, value)
            wanted = actuator.plan_override(override, ranks, ())
            changes = life.permissions.permitted(wanted, by_user=True)
            if wanted and not changes and value is not None:
                raise UserError(UNSAFE)
            plans.append((actuator, override, changes))
        if not plans:
            raise refusals[0]
        return plans

    def _withdraw(self, now: float, actuator: Actuator[Any], ranks: Ranks, because: str) -> list[Lease]:
        """Makes way for a person's new override, and gives the leases that ended."""
        life = self._life
        leases = life.leases.of(actuator.spec.name)
        for lease in leases:
            # Only threads are set one by one. Any other override is planned whole, as one action.
            apart = ranks and actuator.spec.per_task
            life.release(now, lease, [c for c in lease.held if not apart or c.rank in ranks], because)
        return [lease for lease in leases if lease.key in life.leases.ending]

    def undo(self, now: float, ticket: int, ranks: Ranks) -> None:
        life = self._life
        leases = list(life.leases.live.values())
        if ranks:
            what = f"the changes to {name_ranks(ranks)}"
            life.permissions.accepted.clear()
            overrides = life.permissions.overrides
            for name in list(overrides):
                overrides[name] = overrides[name].changed(ranks, None)
            for lease in leases:
                if not lease.by_user:
                    lease.spared.update(ranks)
                if changes := [change for change in lease.held if change.rank in ranks]:
                    life.release(now, lease, changes, UNDONE)
        else:
            what = counted(len(life.in_force), "action")
            life.end_all(now, UNDONE)
        ended = [lease for lease in leases if lease.key in life.leases.ending]
        lines = [AnswerLine(f"Undid {what}", ended, f"Withdrew {what}")]
        if life.permissions.automatic:  # or else the rules would do it all again at once
            life.permissions.automatic = False
            key = life.job.key
            lines.append(
                AnswerLine(f"The rules now only advise; `trimtab set {key} rules=on` lets them act again")
            )
        life.answers.open(now, ticket, lines)
