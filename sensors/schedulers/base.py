"""What a scheduler is: a subclass of Scheduler, in a file that catalogue.py lists."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from ...core.identity import PidStat
from ...core.records import Usage

VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
CONTAINER_GPUS = "NVIDIA_VISIBLE_DEVICES"


class Place(NamedTuple):
    """Where a process is in a scheduler's job."""

    scheduler: "Scheduler"
    job: str | None
    """None if the cgroup's name does not tell."""
    parts: Mapping[str, str]
    """The named groups of the scheduler's pattern."""
    controller: str

    @property
    def step(self) -> str | None:
        return self.parts.get("step")

    @property
    def task(self) -> int | None:
        return int(self.parts["task"]) if "task" in self.parts else None


def cgroup_pattern(top: str, job: str, below: str = "") -> re.Pattern[str]:
    """For a job's cgroup, which lies directly in `top`. Root must own all that is above it.

    The groups `job`, `step`, `task` and `uid` say where a process is. `daemon` marks the scheduler's own.
    """
    return re.compile(f"(?P<path>.*?/{top}/{job}){below}(?:/|$)", re.ASCII)


def listed_gpus(environment: Mapping[str, str], *variables: str) -> int:
    """How many the first of these that is set names. As for CUDA, a list ends at an entry that is none."""
    text = next((environment[name] for name in variables if name in environment), "")
    return len(list(takewhile(re.compile(r"\d+|(GPU|MIG)-.+").fullmatch, text.split(","))))


class Scheduler:
    """How one scheduler marks its jobs, and how to ask it for a better allocation."""

    name: ClassVar[str]
    """As it is stored."""
    title: ClassVar[str]
    id_prefix: ClassVar[str]
    """Goes before a job's id to make the id of its run."""
    cgroups: ClassVar[tuple[re.Pattern[str], ...]]
    job_variable: ClassVar[str] = ""
    step_variable: ClassVar[str] = ""
    rank_variable: ClassVar[str] = ""
    memory_variables: ClassVar[tuple[str, ...]] = ()
    gpu_variables: ClassVar[tuple[str, ...]] = VISIBLE_GPUS
    """These five are stored with each process."""
    containers: ClassVar[bool] = False
    """Whether its jobs are containers, which share their CPUs and are bounded by a quota."""

    def job_id(self, parts: Mapping[str, str]) -> str | None:
        return parts.get("job")

    def find_job_id(self, pid: int) -> str | None:
        """For a process whose cgroup's name does not tell."""
        return None

    def job_fields(self, job_id: str) -> dict[str, Any]:
        """Those of a Job record."""
        return {"scheduler": self.name, "batch_job_id": job_id, "slurm_job_id": None}

    def tags(self, parts: Mapping[str, str]) -> dict[str, str]:
        """For the job's run."""
        return {}

    def is_own(self, stat: PidStat) -> bool:
        """Whether a process in a job's cgroup is the scheduler's."""
        return False

    def is_starting(self, stat: PidStat) -> bool:
        """Whether a process of the scheduler's is about to become a job's."""
        return False

    def is_visitor(self, place: Place) -> bool:
        """Whether a process was let into the job, as a login is, and not started and bound by it."""
        return False

    def has_ranks(self, step: str | None) -> bool:
        """Whether the scheduler's numbers for that step's tasks are ranks."""
        return True

    def memory_bytes(self, environment: Mapping[str, str], cpus: int) -> float | None:
        """What a job was given on this node."""
        return None

    def gpus(self, environment: Mapping[str, str]) -> int:
        """How many a job was given on this node."""
        return listed_gpus(environment, *self.gpu_variables)

    def advice(self, nodes: Sequence[Usage], peak_bytes: float) -> list[str]:
        """Lines for a job script that fit each node's use, and the most memory used on any."""
        return []
