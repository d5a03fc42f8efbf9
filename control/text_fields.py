"""Threads, CPUs and settings in words, for the templates in the rule file."""

from functools import cache

from ..actuators.placement import MIN_IDLE_SHARE, NOISE
from ..core.cpulist import name_cpus
from ..core.text import counted
from ..core.topology import read_topology
from ..rules.evaluator import Evaluation
from ..sensors.demand import ThreadDemand
from ..sensors.signals import Signals
from ..sensors.thread_names import name_threads

MIN_NAMED_FOREIGN_CPUS = 0.3


@cache
def _cores(cpus: frozenset[int]) -> int:
    known = read_topology().cpus
    return len({known[cpu].core for cpu in cpus if cpu in known})


def _evidence(demand: ThreadDemand) -> dict[str, float]:
    """What control.cures chooses by."""
    signals = demand.signals
    most = max((member.asked for member in demand.members), default=0.0)
    # A parent that hands out the work is no worker.
    workers = [member for member in demand.members if member.asked > most / 3]
    return {
        "workers": len(workers),
        "ranks": len({member.process.rank for member in workers} - {None}),
        "team": max(round(most), 1),
        "asked": round(demand.asked, 2),
        "room": min(map(demand.share, workers), default=1),
        "reach": len(demand.reach),
        "cores": _cores(signals.given),
        "foreign": round(signals.number("foreign_cpus"), 2),
        "quota": quota if (quota := signals.number("cgroup_quota")) > 0 else 0,
        "in_openmp": sum(member.team > 1 for member in workers),
        "in_blas": sum(member.in_blas for member in workers),
    }


def text_fields(
    evaluation: Evaluation[Signals],
    demand: ThreadDemand,
    output: str,
    _task: int,
) -> dict[str, str | float]:
    """The words that a firing output's texts may name, and the numbers that go into its evidence."""
    signals, threads = evaluation.signals, demand.threads
    firing = set(evaluation.firing[output])
    cpus = {signals.cpus[i] for i in firing}
    busy = [i for i, share in enumerate(signals.column("demand").tolist()) if share > NOISE]
    sharers = [threads[i] for i in sorted(firing.union(i for i in busy if signals.cpus[i] in cpus))]
    waiting = any(signals.column("wait")[i] > NOISE / 2 for i in firing)
    strangers = waiting and len(sharers) <= len(cpus) and signals.number("confined_threads") < 0.5
    working = [threads[i] for i in busy]
    foreign = signals.number("foreign_cpus")
    others = f", of which other programs used {foreign:.1f}" if foreign >= MIN_NAMED_FOREIGN_CPUS else ""
    return {
        "crowd": f"{counted(round(demand.asked), 'thread')} on {counted(len(signals.given), 'CPU')}{others}",
        "tasks": name_threads([threads[i] for i in sorted(firing)], working),
        "sharers": name_threads(sharers, working) + (" and another program" if strangers else ""),
        "cpus": name_cpus(cpus),
        "idle_cpus": name_cpus(cpu for cpu, share in signals.idle.items() if share >= MIN_IDLE_SHARE),
        "given": counted(len(signals.given), "CPU"),
        "given_count": str(len(signals.given)),
        "share": str(max(map(demand.share, demand.members), default=1)),
        "strangers": float(strangers),
        **_evidence(demand),
    }
