"""Threads, CPUs and settings in words, for the templates in the rule file."""

from collections import Counter
from collections.abc import Sequence

from ...actuators.placement import MIN_IDLE_SHARE, NOISE
from ...core.cpulist import format_cpulist, name_cpus
from ...core.text import counted, series
from ...sensors.demand import ThreadDemand
from ...sensors.handles import Thread
from ...sensors.thread_names import name_threads
from .controller import Evaluation

_OPENMP_BINDING = ("OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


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


def text_fields(
    verdict: Evaluation,
    threads: Sequence[Thread],
    argv: Sequence[str],
    crowd: ThreadDemand,
    output: str,
    _task: int,
) -> dict[str, str]:
    """What a firing output's finding and advice may name. `threads` are in the view's order."""
    view = verdict.view
    firing = set(verdict.firing[output])
    cpus = {view.cpus[i] for i in firing}
    busy = [i for i, demand in enumerate(view.column("demand").tolist()) if demand > NOISE]
    sharers = [threads[i] for i in sorted(firing.union(i for i in busy if view.cpus[i] in cpus))]
    working = [threads[i] for i in busy]
    return {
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
