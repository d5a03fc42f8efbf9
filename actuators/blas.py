"""Limits BLAS pools. That can move the rounding of a result."""

from collections.abc import Collection, Sequence

from ..core.errors import UserError
from ..core.text import counted
from ..probe.page import State
from ..sensors.demand import BusyProcess, ThreadDemand
from ..sensors.probed import Probed
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, Subject, commands, for_process
from .override import Override, Ranks
from .shares import Shares, parse_threads


def _pooled(member: BusyProcess) -> bool:
    return member.in_blas and member.probed is not None and member.probed.header.blas_state != State.DECLINED


def _has_pool(probed: Probed) -> bool:
    return bool(probed.blas_tids() or probed.header.blas_calls) and probed.header.blas_state != State.DECLINED


class LimitBlas(Actuator[ThreadDemand]):
    """Holds each process's BLAS pool to its share of the CPUs."""

    spec = ActuatorSpec(
        "blas",
        ability="can_limit_blas",
        allowance="threads",
        exact_bars="everybody",
        needs_probe=True,
        setting="threads",
        taken_up="at its next BLAS call",
        linger_seconds=0.5,
    )

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._shares = Shares()

    def ability(self, demand: ThreadDemand, allowed: Collection[str], /) -> float:
        """The same with no allowance, so that the rules still find the fault, and advise."""
        return float(any(_pooled(m) and demand.share(m) < m.asked - 0.25 for m in demand.members))

    def plan(self, demand: ThreadDemand, request: Request, /) -> list[Change]:
        limits = dict(commands(request.held))
        for member in filter(_pooled, demand.members):
            if probed := member.probed:
                limits[probed] = self._shares.steady(probed, demand.share(member), limits.get(probed))
        return [for_process(probed, limit) for probed, limit in limits.items()]

    def parse(self, text: str, ranks: Ranks) -> int | None:
        if (threads := parse_threads(text)) and not any(map(_has_pool, self._probes(ranks))):
            raise UserError("the job has run no OpenMP team or BLAS pool to limit; try again once it has")
        return threads

    def plan_override(self, override: Override, ranks: Ranks, held: Sequence[Change]) -> list[Change]:
        pools = filter(_has_pool, self._probes())
        return [for_process(probed, limit) for probed in pools if (limit := override.of(probed.rank))]

    def describe(self, override: Override, ranks: Ranks, changes: Sequence[Change]) -> str:
        return f"Limited BLAS pools to {override.words(lambda n: counted(n, 'thread'))}" if changes else ""

    def apply(self, changes: Sequence[Change]) -> Refusals:
        for probed, threads in commands(changes):
            probed.page.command("blas_threads", threads)
        return {}

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        limited = {
            probed.key: threads
            for probed, threads in commands(changes)
            if (header := probed.page.header()).blas_state == State.ON and header.blas_asked > threads
        }
        if not limited:
            return None
        return Effect(f"Limited BLAS to {counted(max(limited.values()), 'thread')} a process", list(limited))

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for probed, _ in commands(changes):
            probed.page.command("blas_threads", 0)
        return []

    def restored(self, changes: Sequence[Change]) -> bool:
        return all(probed.page.header().blas_state != State.ON for probed, _ in commands(changes))
