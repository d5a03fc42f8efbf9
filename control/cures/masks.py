"""Threads that were confined to too few CPUs: who set the mask, and how to lift it."""

from collections.abc import Mapping
from typing import NamedTuple

from ...core.cpulist import format_cpulist
from ...core.records import Finding
from ...core.text import series
from ..detectors.base import RunTotals
from ..pools import pools_in
from .command_line import with_launcher_options, without_masks
from .cure import Cure, environment_of, hurt, number, processes_of

OPENMP_BINDING = ("OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


class Launcher(NamedTuple):
    """A launcher of ranks, and its options for binding them."""

    name: str
    variable: str
    """That its ranks have."""
    unbound: str
    to_core: str
    to_cores: str
    """For a rank with {} threads."""
    replaced: str
    """Matches the options that these replace."""


LAUNCHERS = (
    Launcher(
        "mpirun", "OMPI_COMM_WORLD_RANK", "--bind-to none", "--bind-to core",
        "--map-by slot:PE={} --bind-to core", r"--?(bind-to|cpu-set|cpu-list)(=.*)?",
    ),
    Launcher(
        "srun", "SLURM_STEP_ID", "--cpu-bind=none", "--cpu-bind=cores", "--cpus-per-task={} --cpu-bind=cores",
        r"--cpu[-_]bind(=.*)?",
    ),
    Launcher("mpiexec", "PMI_RANK", "-bind-to none", "-bind-to core", "-bind-to core:{}", r"--?bind-to"),
)  # fmt: skip
_WIDTH_OPTIONS = r"|--?map-by(=.*)?|-c\d+|--cpus-per-task(=.*)?"


def launcher_of(environment: Mapping[str, str]) -> Launcher | None:
    return next((launcher for launcher in LAUNCHERS if launcher.variable in environment), None)


def rebound(argv: list[str], launcher: Launcher, options: str, cause: str) -> Cure:
    replaced = launcher.replaced
    if options not in (launcher.unbound, launcher.to_core):
        replaced += _WIDTH_OPTIONS + ("|-c" if launcher.name == "srun" else "")
    if changed := with_launcher_options(argv, options.split(), replaced):
        return Cure(cause=cause, argv=changed, argv_change=f"{launcher.name} {options}")
    return Cure(cause=cause, by_hand=[f"start it with {launcher.name} {options}"])


def _for_ranks(
    finding: Finding, run: RunTotals, launcher: Launcher, argv: list[str], *, wrapped: bool
) -> Cure:
    ranks, team = round(number(finding, "workers")), round(number(finding, "team"))
    options = launcher.to_core if team <= 1 else launcher.to_cores.format(team)
    cause = f"The mask came from {launcher.name}."
    if number(finding, "strangers") and not wrapped:
        options = launcher.unbound
        cause = f"{launcher.name} binds every job from the first core, so a second job gets the same one."
    elif ranks <= 1 or ranks * team > number(finding, "cores") or (options in " ".join(argv) and not wrapped):
        options = launcher.unbound
    cure = rebound(argv, launcher, options, cause)
    threaded = any("OMP_NUM_THREADS" in pool.variables or pool.common for pool in pools_in(run.libraries))
    if (
        options == launcher.unbound
        and threaded
        and not any("OMP_NUM_THREADS" in p.environment for p in run.processes)
    ):
        cure.set["OMP_NUM_THREADS"] = str(team)  # unbound, each rank would start a thread for every CPU
    return cure


def _for_openmp(finding: Finding, environment: Mapping[str, str], bound: list[str]) -> Cure:
    settings = " ".join(f"{name}={environment[name]}" for name in bound)
    if number(finding, "strangers"):
        return Cure(
            cause=f"{settings} binds every job from the first CPU, as it does a second job.", unset=bound
        )
    if number(finding, "workers") > 1:
        cause = (
            f"{settings} binds each process's main thread to the first CPU, and forked workers inherit that."
        )
        return Cure(cause=cause, unset=bound)
    places = "cores" if number(finding, "team") <= number(finding, "cores") else "threads"
    wanted, cause = {"OMP_PLACES": places, "OMP_PROC_BIND": "spread"}, f"The mask came from {settings}."
    if wanted.items() <= environment.items() or not number(finding, "in_openmp"):
        return Cure(cause=cause, unset=bound)
    return Cure(cause=cause, set=wanted, unset=[name for name in bound if name not in wanted])


def for_mask(finding: Finding, run: RunTotals) -> Cure:
    if hurt(run, "pin"):
        return Cure()
    environment = environment_of(processes_of(finding, run))
    argv, wrappers = without_masks(run.job.argv)
    bound = [
        name for name in OPENMP_BINDING if environment.get(name, "false").lower() not in ("false", "none")
    ]
    launcher = launcher_of(environment)
    # A launcher that was told to bind nothing is not to blame, unless its ranks need binding.
    unbound = launcher and launcher.unbound in " ".join(argv)
    if launcher and not (unbound and (number(finding, "workers") <= 1 or not wrappers)):
        cure = _for_ranks(finding, run, launcher, argv, wrapped=bool(wrappers))
        if bound and not wrappers:
            cure.unset = bound
            cure.cause = f"The mask came from {launcher.name} and {series(bound)}."
    elif wrappers:
        cure = Cure()
    elif bound:
        cure = _for_openmp(finding, environment, bound)
    else:
        cpus = format_cpulist(run.job.cpus)
        return Cure(
            by_hand=[f"find what pins it (taskset, numactl or its own code), and give it CPUs {cpus}"]
        )
    if wrappers:
        cure.cause, cure.argv = f"The mask came from {series(wrappers)}.", cure.argv or argv
        cure.argv_change = ", ".join(filter(None, [cure.argv_change, f"without {series(wrappers)}"]))
    elif any("taskset " in word or "numactl " in word for word in argv):
        cure = Cure(by_hand=["remove taskset or numactl from its command", *cure.by_hand])
    return cure


def for_narrow_ranks(finding: Finding, run: RunTotals) -> Cure:
    launcher = launcher_of(environment_of(processes_of(finding, run)))
    ranks = round(number(finding, "workers"))
    if not launcher:
        return Cure()
    width = len(run.job.cpus) // ranks
    if launcher.name == "srun":
        return rebound(run.job.argv, launcher, f"--cpus-per-task={width}", "")
    cure = rebound(run.job.argv, launcher, launcher.unbound, "")
    if ranks > 1:  # unbound, each would start a thread for every CPU
        cure.set["OMP_NUM_THREADS"] = str(width)
    return cure
