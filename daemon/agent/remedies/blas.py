"""Limits the BLAS pools of Python processes."""

from ....core.records import Job
from ....core.text import counted
from ....probe.page import State
from ....sensors.demand import BusyProcess, ThreadDemand
from ....sensors.probed import Probed
from ..ledger import Ledger
from .remedy import Remedy
from .shares import Shares


def _pooled(member: BusyProcess) -> bool:
    return member.in_blas and member.probed is not None and member.probed.header.blas_state != State.DECLINED


class LimitBlas(Remedy[ThreadDemand]):
    name = "blas"
    linger_seconds = 0.5

    def __init__(self, ledger: Ledger, job: Job) -> None:
        super().__init__(ledger)
        self._job = job
        self.shares = Shares()

    def ability(self, crowd: ThreadDemand, /) -> float:
        return float(
            not self._job.exact and any(_pooled(m) and crowd.share(m) < m.asked - 0.25 for m in crowd.members)
        )

    def plan(self, crowd: ThreadDemand, /) -> None:
        self.shares.follow(crowd, filter(_pooled, crowd.members))

    def send(self, on: bool) -> None:
        for probed, threads in self.shares.threads.items():
            probed.page.command("blas_threads", threads if on else 0)

    def read_back(self) -> tuple[str, list[str]] | None:
        limited = {
            probed.key: threads
            for probed, threads in self.shares.threads.items()
            if (header := probed.page.header()).blas_state == State.ON and header.blas_asked > threads
        }
        if not limited:
            return None
        return f"Limited BLAS to {counted(max(limited.values()), 'thread')} a process", list(limited)

    def part_with(self, probed: Probed) -> None:
        self.shares.drop(probed)

    def forget(self) -> None:
        self.shares = Shares()
