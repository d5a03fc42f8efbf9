"""Stops threads from spinning while they wait. The arithmetic is unchanged."""

import os
import time
from collections.abc import Collection, Sequence

from ..core.errors import UserError
from ..probe.page import Refusal, Spin, Spinner
from ..sensors.demand import BusyProcess, ThreadDemand
from ..sensors.probed import Probed
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, Subject, commands, for_process
from .override import Override, Ranks

# The rules take a reflex over as soon as they see the crowding. One that lasts this long becomes an
# action even without them. Any passing command can set off a shorter one.
LASTING_SECONDS = 2.0
_BY_RULES, _BY_USER = "rules", "user"
_NAMES = {Spinner.OPENMP: "OpenMP's", Spinner.OPENBLAS: "OpenBLAS's", Spinner.MPI: "MPI's"}


def _spins(member: BusyProcess) -> bool:
    """One that must be declined counts, so that the report says why. MKL's spin is no fault."""
    if (probed := member.probed) is None:
        return False
    if probed.spinners & ~Spinner.OPENMP or (probed.spinners and member.team > 1):
        return True
    declined = probed.spin_refusal is not None and probed.header.spin_refusal != Refusal.HURTS_MKL
    return declined and (member.team > 1 or member.in_blas)


def _has_waiters(probed: Probed) -> bool:
    return bool(probed.header.team or probed.spinners or probed.blas_tids())


def _whose(waiters: Spinner) -> str:
    return " and ".join(_NAMES[waiter] for waiter in waiters or Spinner.OPENMP)


class StopSpin(Actuator[ThreadDemand]):
    """Has OpenMP's and OpenBLAS's waiting threads sleep at once, and Open MPI's ranks yield."""

    spec = ActuatorSpec(
        "spin",
        ability="can_stop_spin",
        needs_probe=True,
        setting="spin",
        takes="on, off or auto",
        examples=("off", "on", "auto"),
        does="whether threads spin while they wait",
        taken_up="at its next parallel region",
        linger_seconds=0.25,
        has_reflex=True,
    )

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._stopped: dict[Probed, str] = {}
        """Who asked, for each process that has the command."""

    def ability(self, demand: ThreadDemand, allowed: Collection[str], /) -> float:
        return float(any(map(_spins, demand.members)))

    def plan(self, demand: ThreadDemand, request: Request, /) -> list[Change]:
        probes = [probed for probed, _ in commands(request.held)]
        probes += [member.probed for member in demand.members if member.probed and _spins(member)]
        return [for_process(probed, _BY_RULES) for probed in dict.fromkeys(probes)]

    def parse(self, text: str, ranks: Ranks) -> str | None:
        if text not in ("on", "off", "auto"):
            raise UserError(f"spin takes on, off or auto, not '{text}'")
        if text == "off" and not any(map(_has_waiters, self._probes(ranks))):
            raise UserError("the job has run no OpenMP team or pool that could spin; try again once it has")
        return None if text == "auto" else text

    def plan_override(self, override: Override, ranks: Ranks, held: Sequence[Change]) -> list[Change]:
        chosen = (p for p in self._probes() if _has_waiters(p) and override.of(p.rank) == "off")
        return [for_process(probed, _BY_USER) for probed in chosen]

    def describe(self, override: Override, ranks: Ranks, changes: Sequence[Change]) -> str:
        waiters = Spinner(0)
        for probed in self._probes():
            waiters |= probed.spinners
        if not changes:
            restored = f"Restored {_whose(waiters)} spin-waiting"
            return "The rules choose whether threads spin" if override.empty else restored
        stopped = Override("off" if override.everyone == "off" else None)
        for rank, value in override.by_rank.items():
            stopped = stopped.changed([rank], "off" if value == "off" else None)
        return f"Stopped {_whose(waiters)} spin-waiting {stopped.words(lambda _: '')}".strip()

    def reflex(self, armed: bool) -> list[Change]:
        probes, now = self._probes(), time.monotonic()
        self._stopped = {probed: self._stopped[probed] for probed in probes if probed in self._stopped}
        # A process that joins a job whose spin the rules have stopped need not wait for them.
        order = Spin.BY_REFLEX if armed or _BY_RULES in self._stopped.values() else Spin.KEEP
        for probed in probes:
            probed.page.command("agent", os.getpid())
            if probed not in self._stopped:
                probed.page.command("stop_spin", order)
        began = {probed: at for probed in probes if armed and (at := probed.reflex(now)) is not None}
        if not began or now - min(began.values()) < LASTING_SECONDS:
            return []
        return [for_process(probed, _BY_RULES) for probed in began]

    def reflex_began(self, now: float, changes: Sequence[Change]) -> float | None:
        return min(filter(None, (probed.reflex(now) for probed, _ in commands(changes))), default=None)

    def apply(self, changes: Sequence[Change]) -> Refusals:
        refusals = {}
        for probed, who in commands(changes):
            if probed.spin_refusal and not probed.spinners:
                refusals[probed] = probed.spin_refusal
            else:
                self._stopped[probed] = who
                probed.page.command("stop_spin", Spin.STOP)
        return refusals

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        waiters, tasks = Spinner(0), []
        for probed, _ in commands(changes):
            if stopped := probed.stopped:
                waiters |= stopped
                tasks.append(probed.key)
        return Effect(f"Stopped {_whose(waiters)} spin-waiting", tasks) if tasks else None

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for probed, _ in commands(changes):
            self._stopped.pop(probed, None)
            probed.page.command("stop_spin", Spin.KEEP)
        return []

    def restored(self, changes: Sequence[Change]) -> bool:
        return self.read_back(changes) is None
