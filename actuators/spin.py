"""Stops OpenMP threads from spinning while they wait. The arithmetic is unchanged."""

from collections.abc import Collection, Sequence

from ..core.errors import UserError
from ..probe.page import State
from ..sensors.cgroup import pids_folders
from ..sensors.demand import BusyProcess, ThreadDemand
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, commands, for_process
from .headroom import shortage
from .override import Override, Ranks

# A GOMP_SPINCOUNT up to this is as good as no spinning.
BRIEF_SPINS = 1000


def _spins(member: BusyProcess) -> bool:
    if member.probed is None or member.team < 2:
        return False
    settings, header = member.process.environment, member.probed.header
    count = settings.get("GOMP_SPINCOUNT", "")
    if header.spin_threads and count:
        return not count.isdecimal() or int(count) > BRIEF_SPINS
    passive = settings.get("OMP_WAIT_POLICY", "").strip().lower() == "passive"
    # libgomp stops by itself in a team that is larger than its CPUs.
    return not passive and not 0 < header.spin_threads < member.team and header.spin_state != State.DECLINED


class StopSpin(Actuator[ThreadDemand]):
    """Has waiting threads sleep at once."""

    spec = ActuatorSpec(
        "spin",
        ability="can_stop_spin",
        needs_probe=True,
        setting="spin",
        takes="on, off or auto",
        usage="on|off|auto",
        examples=("off", "on", "auto"),
        does="whether OpenMP threads spin while they wait",
        taken_up="at its next parallel region",
        linger_seconds=0.25,
    )

    def ability(self, demand: ThreadDemand, allowed: Collection[str], /) -> float:
        return float(any(map(_spins, demand.members)))

    def plan(self, demand: ThreadDemand, request: Request, /) -> list[Change]:
        probes = [probed for probed, _ in commands(request.held)]
        probes += [member.probed for member in demand.members if member.probed and _spins(member)]
        return [for_process(probed, probed.header.spin_threads) for probed in dict.fromkeys(probes)]

    def parse(self, text: str, ranks: Ranks) -> str | None:
        if text not in ("on", "off", "auto"):
            raise UserError(f"spin takes on, off or auto, not '{text}'")
        if text == "off" and not any(probed.header.team for probed in self._probes(ranks)):
            raise UserError("the job has run no OpenMP team that could spin; try again once it has")
        return None if text == "auto" else text

    def plan_override(self, override: Override, ranks: Ranks, held: Sequence[Change]) -> list[Change]:
        chosen = (p for p in self._probes() if p.header.team and override.of(p.rank) == "off")
        return [for_process(probed, probed.header.spin_threads) for probed in chosen]

    def describe(self, override: Override, ranks: Ranks, changes: Sequence[Change]) -> str:
        if not changes:
            return (
                "The rules choose whether OpenMP spins"
                if override.empty
                else "Restored OpenMP's spin-waiting"
            )
        stopped = Override("off" if override.everyone == "off" else None)
        for rank, value in override.by_rank.items():
            stopped = stopped.changed([rank], "off" if value == "off" else None)
        return f"Stopped OpenMP's spin-waiting {stopped.words(lambda _: '')}".strip()

    def apply(self, changes: Sequence[Change]) -> Refusals:
        refusals, together = {}, sum(change.value for change in changes)
        for probed, threads in commands(changes):
            pid = probed.id.id
            if limit := threads and shortage(pid, together, probed.header.stack_bytes, pids_folders(pid)):
                refusals[probed] = f"stopping the spin takes idle threads, and {limit} leaves too little room"
            else:
                # The probe obeys only while it needs no more threads than these.
                probed.page.command("stop_spin", threads + 1)
        return refusals

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        tasks = [probed.key for probed, _ in commands(changes) if probed.page.header().spin_state == State.ON]
        return Effect("Stopped OpenMP's spin-waiting", tasks) if tasks else None

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for probed, _ in commands(changes):
            probed.page.command("stop_spin", 0)
        return []

    def restored(self, changes: Sequence[Change]) -> bool:
        return self.read_back(changes) is None
