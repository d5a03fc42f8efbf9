"""Findings and advice in words, from the templates in the rule file."""

from collections import Counter
from collections.abc import Sequence
from math import isnan
from string import Template

from ...actuators.placement import MIN_IDLE_SHARE, NOISE
from ...core.catalogue import RULE_INPUTS
from ...core.cpulist import format_cpulist, name_cpus
from ...core.text import counted, decode, series
from ...rules.model import RuleBase
from ...sensors.handles import Thread
from .controller import Verdict
from .crowd import Crowd

_OPENMP_BINDING = ("OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def name_threads(threads: Sequence[Thread], busy: Sequence[Thread] = ()) -> str:
    """'ranks 0 and 1', 'threads 71 and 72 of gmx', or 'lmp (PID 70)'.

    A thread stands for its process unless one of the `busy` threads is its sibling.
    """
    siblings = Counter(thread.process for thread in {*threads, *busy})
    processes = list(dict.fromkeys(thread.process for thread in threads))
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    if len(ranks) == len(processes) and all(siblings[process] == 1 for process in processes):
        return ("rank " if len(ranks) == 1 else "ranks ") + series([str(rank) for rank in ranks])
    names = []
    for process in processes:
        program = decode(process.stat.name) if process.rank is None else f"rank {process.rank}"
        if siblings[process] == 1:
            names.append(f"{program} (PID {process.pid})")
        else:
            tids = [str(thread.tid) for thread in threads if thread.process is process]
            names.append(f"{'thread' if len(tids) == 1 else 'threads'} {series(tids)} of {program}")
    return series(names)


def binding_advice(threads: Sequence[Thread], given: frozenset[int], argv: Sequence[str]) -> str:
    """The setting that would have placed these threads well, in the terms of whatever launched them."""
    environment = {name: value for thread in threads for name, value in thread.process.environment.items()}
    per_rank = max(Counter(thread.process for thread in threads).values())
    if "OMPI_COMM_WORLD_RANK" in environment:
        advice = f"mpirun {f'--map-by slot:PE={per_rank} ' if per_rank > 1 else ''}--bind-to core"
    elif "SLURM_STEP_ID" in environment:
        advice = f"srun {f'--cpus-per-task={per_rank} ' if per_rank > 1 else ''}--cpu-bind=cores"
    elif "PMI_RANK" in environment:
        advice = f"mpiexec -bind-to core{f':{per_rank}' if per_rank > 1 else ''}"
    elif bound := [name for name in _OPENMP_BINDING if name in environment]:
        advice = "OMP_PLACES=cores OMP_PROC_BIND=spread"
        if overriding := [name for name in bound if not name.startswith("OMP_")]:
            advice += f", with {series(overriding)} unset"
    else:
        return f"leave it unpinned, or give it {name_cpus(given)} (taskset -c {format_cpulist(given)})"
    wrappers = [word for word in ("taskset", "numactl") if any(word in argument for argument in argv)]
    return advice + (f", without {series(wrappers)}" if wrappers else "")


def describe(
    base: RuleBase,
    output: str,
    verdict: Verdict,
    strongest: int,
    threads: Sequence[Thread],
    argv: Sequence[str],
    crowd: Crowd,
) -> tuple[str, str]:
    """A firing output's finding and advice. `threads` are in the view's order."""
    view = verdict.view
    firing = set(verdict.firing[output])
    cpus = {view.cpus[i] for i in firing}
    busy = [i for i, demand in enumerate(view.column("demand").tolist()) if demand > NOISE]
    sharers = [threads[i] for i in sorted(firing.union(i for i in busy if view.cpus[i] in cpus))]
    working = [threads[i] for i in busy]
    fields = {
        name: _quantity(value, RULE_INPUTS[variable.metric].unit if variable.metric in RULE_INPUTS else "")
        for (name, variable), value in zip(
            base.inputs.items(), verdict.inputs[:, strongest].tolist(), strict=True
        )
    } | {
        "tasks": name_threads([threads[i] for i in sorted(firing)], working),
        "sharers": name_threads(sharers, working)
        + (" and another program" if len(sharers) <= len(cpus) else ""),
        "cpus": name_cpus(cpus),
        "idle_cpus": name_cpus(cpu for cpu, share in view.idle.items() if share >= MIN_IDLE_SHARE),
        "given": counted(len(view.given), "CPU"),
        "given_count": str(len(view.given)),
        "share": str(max(map(crowd.share, crowd.members), default=1)),
        "binding": binding_advice(sharers, view.given, argv),
    }
    text = Template(base.outputs[output].finding or "").safe_substitute(fields)
    if text.startswith(("rank ", "ranks ", "thread ", "threads ")):
        text = text[0].upper() + text[1:]
    return text, Template(base.outputs[output].advice).safe_substitute(fields)


def _quantity(value: float, unit: str) -> str:
    if isnan(value):
        return "an unknown amount"
    return f"{value:.0%}" if unit == "ratio" else f"{round(value, 1):g}"
