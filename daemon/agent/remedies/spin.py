"""Stops OpenMP threads from spinning while they wait. The arithmetic is unchanged."""

from collections.abc import Iterable

from ....actuators.headroom import MAX_NODE_HELPERS, shortage
from ....probe.page import State
from ....sensors.cgroup import pids_folders
from ....sensors.demand import BusyProcess, ThreadDemand
from ....sensors.probed import Probed
from ..host import Host
from ..ledger import Ledger
from .remedy import Remedy
from .wishes import Wish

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


class StopSpin(Remedy[ThreadDemand]):
    name = "spin"
    linger_seconds = 0.25

    def __init__(self, ledger: Ledger, host: Host) -> None:
        super().__init__(ledger)
        self._host = host
        self.targets: dict[Probed, int] = {}
        """Each with the helper threads that it was found to have room for."""
        self._refused: set[Probed] = set()
        self.refusal: str | None = None
        self.wish = Wish()
        """Where a person has stopped it."""

    def ability(self, crowd: ThreadDemand, /) -> float:
        return float(any(_spins(member) and member.probed not in self._refused for member in crowd.members))

    def plan(self, crowd: ThreadDemand, /) -> None:
        if self.by_user:
            self.admit(m.probed for m in crowd.members if m.probed and m.team and self.wish.of(m.probed.rank))
        else:
            self.admit(member.probed for member in crowd.members if member.probed and _spins(member))

    def admit(self, probes: Iterable[Probed]) -> None:
        for probed in probes:
            threads, pid = probed.header.spin_threads, probed.id.id
            if self.targets.get(probed) == threads or probed in self._refused:
                continue
            # The job's processes share their limits, and may all start their helpers at once.
            together = threads + sum(n for p, n in self.targets.items() if p.header.spin_state != State.ON)
            if threads and self._host.helper_threads + threads > MAX_NODE_HELPERS:
                limit = f"the limit of {MAX_NODE_HELPERS} on a node"
            else:
                limit = threads and shortage(pid, together, probed.header.stack_bytes, pids_folders(pid))
            self._drop(probed)
            if limit:
                self._refused.add(probed)
                self.refusal = f"stopping it takes {threads} idle threads, and {limit} leaves too little room"
                self._ledger.outbox.note("spin", f"Trimtab left the spin-waiting on: {self.refusal}.")
            else:
                self.targets[probed] = threads
                self._host.helper_threads += threads

    def send(self, on: bool) -> None:
        for probed, threads in self.targets.items():
            # The probe obeys only while it needs no more threads than these.
            probed.page.command("stop_spin", threads + 1 if on else 0)

    def read_back(self) -> tuple[str, list[str]] | None:
        tasks = [probed.key for probed in self.targets if probed.page.header().spin_state == State.ON]
        return ("Stopped OpenMP's spin-waiting", tasks) if tasks else None

    def _drop(self, probed: Probed) -> None:
        probed.page.command("stop_spin", 0)
        self._host.helper_threads -= self.targets.pop(probed, 0)

    def part_with(self, probed: Probed) -> None:
        self._drop(probed)
        self._refused.discard(probed)

    def forget(self) -> None:
        for probed in list(self.targets):
            self._drop(probed)
