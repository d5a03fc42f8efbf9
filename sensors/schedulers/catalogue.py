"""Every scheduler. To add one, write its file and name it in FILES."""

from collections.abc import Mapping
from importlib import import_module

from .base import CONTAINER_GPUS, VISIBLE_GPUS, Scheduler, listed_gpus

# Where one's jobs run inside another's, as Slurm's do in a container, the earlier one counts.
FILES = (
    "slurm",
    "pbs",
    "lsf",
    "containers",
)

SCHEDULERS: dict[str, Scheduler] = {
    item.name: item()
    for file in FILES
    for item in vars(import_module(f"{__package__}.{file}")).values()
    if isinstance(item, type) and issubclass(item, Scheduler) and hasattr(item, "name")
}
VARIABLES = frozenset(
    name
    for scheduler in SCHEDULERS.values()
    for name in (
        scheduler.job_variable,
        scheduler.step_variable,
        scheduler.rank_variable,
        *scheduler.memory_variables,
        *scheduler.gpu_variables,
    )
    if name
)


def scheduler_of(environment: Mapping[str, str]) -> Scheduler | None:
    """By what the environment says, which is the user's to forge."""
    return next((s for s in SCHEDULERS.values() if environment.get(s.job_variable)), None)


def gpus_given(environment: Mapping[str, str], scheduler_name: str | None, *, in_use: bool) -> int:
    """Outside a scheduler's job, a list of visible GPUs says something only of a program that uses one."""
    if scheduler := SCHEDULERS.get(scheduler_name or "") or scheduler_of(environment):
        return scheduler.gpus(environment)
    return listed_gpus(environment, *VISIBLE_GPUS, CONTAINER_GPUS) if in_use else 0
