"""More threads than CPUs: whose threads they are, and how to have fewer."""

import re
from collections import defaultdict
from collections.abc import Mapping
from string import Template

from ...core.records import Finding, Region, Task
from ...core.text import counted, series
from ..detectors.base import RunTotals
from ..pools import Pool, known_pools, matches, pools_in
from .command_line import with_build_jobs
from .cure import Cure, environment_of, hurt, number, processes_of
from .masks import for_mask, launcher_of, rebound

# Other programs that keep this many of the job's CPUs busy are a cause.
FOREIGN_CPUS = 0.5
# A pool that had less of the CPU time than this is not to blame.
MIN_POOL_SHARE = 0.05
OWN_CPUS = "give the job CPUs of its own, or run fewer jobs at once"
RAISE_QUOTA = "raise the CPU quota (docker --cpus, CPUQuota=, or a pod's limits.cpu)"
_BLAS = ("OpenBLAS", "MKL", "BLIS")


def _busy_names(run: RunTotals) -> list[str]:
    seconds = defaultdict[str, float](float)
    for task in run.records(Task):
        seconds[re.sub(r"\d+$", "0", task.name)] += run.totals[task.key].get("cpu", 0)
    return [name for name, own in seconds.items() if own > MIN_POOL_SHARE * sum(seconds.values())]


def busy_pools(finding: Finding, run: RunTotals) -> list[Pool]:
    """Those seen at work; or else those that are loaded, and whose work would not have shown."""
    loaded, by_name = pools_in(run.libraries), {pool.name: pool for pool in known_pools()}
    seconds = defaultdict[str, float](float)
    for region in run.records(Region):
        if region.library and (region.team or 0) > 1:
            seconds[region.library.rpartition("/")[2]] += region.total_seconds
    seen = []
    for library, own in seconds.items():
        if own > MIN_POOL_SHARE * max(sum(seconds.values()), run.wall_seconds):
            seen += pools_in([library])[:1] or [by_name["OpenMP"]]
    names = _busy_names(run)
    seen += [pool for pool in known_pools() if not pool.workers and pool.in_tasks(names)]
    if number(finding, "in_blas"):
        seen += [pool for pool in loaded if pool.name in _BLAS]
    if not seen and number(finding, "in_openmp"):
        seen = [pool for pool in loaded if "OMP_NUM_THREADS" in pool.variables][:1] or [by_name["OpenMP"]]
    if run.job.probe == "on":  # which would have seen any parallel region
        loaded = [pool for pool in loaded if pool.name != "OpenMP"]
    return list(dict.fromkeys(seen)) or [pool for pool in loaded if not pool.common] or loaded


def _fewer_threads(finding: Finding, run: RunTotals, environment: Mapping[str, str]) -> Cure:
    workers, team, room = (round(number(finding, name)) for name in ("workers", "team", "room"))
    cure, pools = Cure(), busy_pools(finding, run)
    whose = series([pool.name for pool in pools]) or "its own code"
    if workers > 1:
        who = "ranks" if launcher_of(environment) and number(finding, "ranks") > 1 else "workers"
        cure.cause = f"Its {workers} {who} ran up to {team} threads each, in {whose}."
    else:
        cure.cause = f"The threads are those of {whose}."
    if 0 < (quota := number(finding, "quota")) < len(run.job.cpus):
        cure.cause += f" The quota is worth {quota:g} CPU{'' if quota == 1 else 's'}."
    if hurt(run, "threads", "blas"):
        return cure
    for pool in pools:
        values = [environment.get(name, "").partition(",")[0] for name in pool.variables]
        ignored = all(value.isdecimal() and 0 < int(value) <= room for value in values)
        if not ignored:
            cure.set |= dict.fromkeys(pool.variables, str(room))
        if (ignored or matches(run.libraries, pool.ignored_with)) and pool.by_hand:
            cure.by_hand.append(Template(pool.by_hand).safe_substitute(n=room))
    # PyTorch, for one, takes its count from MKL's variable where that is set.
    if "OMP_NUM_THREADS" in cure.set and environment.get("MKL_NUM_THREADS", str(room)) != str(room):
        cure.set["MKL_NUM_THREADS"] = str(room)
    if not pools:
        cure.by_hand.append(
            f"run at most {counted(room, 'thread')}{' in each process' if workers > 1 else ''}"
        )
    return cure


def _fewer_workers(finding: Finding, run: RunTotals, environment: Mapping[str, str]) -> Cure:
    room = max(round(min(len(run.job.cpus), number(finding, "quota") or run.cpus)), 1)
    if launcher_of(environment) and number(finding, "ranks") > 1:
        cure = Cure(
            cause="Ranks poll while they wait for each other, which keeps the others from their CPUs.",
            by_hand=[f"start at most {counted(room, 'rank')} on each node, or ask for more CPUs"],
        )
        if "OMPI_COMM_WORLD_RANK" in environment:
            cure.set["OMPI_MCA_mpi_yield_when_idle"] = "1"
        return cure
    if (
        (argv := with_build_jobs(run.job.argv, room))
        and argv != run.job.argv
        and number(finding, "team") <= 1
    ):
        return Cure(argv=argv, argv_change=f"-j{room}")
    pools = [pool for pool in known_pools() if pool.workers]
    # make is not among the busy processes, but it may also merely have started the program that is.
    for processes in (processes_of(finding, run), run.processes):
        for pool in pools:
            if pool.in_tasks({task.name for task in processes}) or pool.in_libraries(run.libraries):
                step = Template(pool.by_hand).safe_substitute(n=room)
                return Cure(cause=f"It ran {round(number(finding, 'workers'))} workers.", by_hand=[step])
    return Cure(by_hand=[f"run at most {room} of its processes at once, or ask for more CPUs"])


def _wider_step(finding: Finding, run: RunTotals, environment: Mapping[str, str]) -> Cure | None:
    """Where the step has fewer CPUs than its job holds for it."""
    team, launcher = round(number(finding, "team")), launcher_of(environment)
    held = re.match(r"\d{1,6}", environment.get("SLURM_JOB_CPUS_PER_NODE", ""))
    if not (launcher and launcher.name == "srun" and held and team > 1):
        return None
    if not len(run.job.cpus) < number(finding, "workers") * team <= int(held[0]):
        return None
    cause = f"srun gave it {counted(len(run.job.cpus), 'CPU')}, though its job holds {held[0]} on the node."
    return rebound(run.job.argv, launcher, f"--cpus-per-task={team}", cause)


def _may_stop_spin(run: RunTotals) -> bool:
    """Only GNU's runtime is known to gain. MKL on LLVM's has run several times slower."""
    tried = any(action.actuator == "spin" and (action.gain_low or 0) > 1 for action in run.actions)
    other = any(name.startswith(("libomp", "libiomp5", "libmkl")) for name in run.libraries)
    return not hurt(run, "spin") and (tried or not other)


def for_crowding(finding: Finding, run: RunTotals) -> Cure:
    environment = environment_of(processes_of(finding, run))
    workers, team, room = (round(number(finding, name)) for name in ("workers", "team", "room"))
    quota, given = number(finding, "quota"), len(run.job.cpus)
    limited = 0 < quota < given
    if wider := _wider_step(finding, run, environment):
        return wider
    if number(finding, "asked") < (quota if limited else given) + 0.5 and finding.kind != "throttled":
        if number(finding, "reach") < min(number(finding, "asked") + number(finding, "foreign") - 0.5, given):
            return for_mask(finding, run)
        if number(finding, "foreign") >= FOREIGN_CPUS:
            # Its own threads fit, so they need only stop spinning, which leaves the arithmetic alone.
            cure = Cure(by_hand=[OWN_CPUS])
            if finding.kind != "contended":
                cure.cause = "Its own threads fit its CPUs, so those other programs are the cause."
            if number(finding, "in_openmp") and _may_stop_spin(run):
                cure.set["OMP_WAIT_POLICY"] = "passive"
            return cure
    if finding.kind == "contended" and any(other.kind == "oversubscribed" for other in run.findings):
        return Cure(by_hand=[OWN_CPUS])
    if team > room:
        cure = _fewer_threads(finding, run, environment)
        if workers > given + 1:  # one more is often a parent that shares the work
            cure.by_hand += _fewer_workers(finding, run, environment).by_hand
    elif workers > max(quota if limited else given, 1):
        cure = _fewer_workers(finding, run, environment)
    else:
        cure = Cure()
    if limited and cure.set:
        cure.by_hand.append(f"for more speed, {RAISE_QUOTA}")
    elif limited or finding.kind == "throttled":
        cure.by_hand.insert(0, RAISE_QUOTA)
    return cure
