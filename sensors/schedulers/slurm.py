"""Slurm, under cgroup v1 and v2."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...core.identity import PidStat, read_task_stat
from ...core.records import Usage
from ...core.users import owner_of
from ..files import read_once
from .base import VISIBLE_GPUS, Place, Scheduler, cgroup_pattern, listed_gpus

MIB = 2**20
MEMORY_MARGIN = 1.25
MAX_ANCESTORS = 64
STEP_DAEMON = b"slurmstepd"
_STEP = r"(?:/step_(?P<step>[\w+]+)(?:/user|/(?P<daemon>slurm))?(?:/task_(?P<task>\d+))?)?"


class Slurm(Scheduler):
    """From 26.05 a job's cgroup may bear an opaque id, and not the job's."""

    name, title, id_prefix = "slurm", "Slurm", "s"
    cgroups = (
        cgroup_pattern(r"slurm(?:_[^/]+)?/uid_(?P<uid>\d+)", r"job_(?P<job>\d+)", _STEP),
        cgroup_pattern(
            r"(?:[^/]+_)?slurmstepd\.scope", r"(?:job_(?P<job>\d+)|(?P<opaque>s[0-9A-Z]{13}))", _STEP
        ),
    )
    job_variable = "SLURM_JOB_ID"
    step_variable = "SLURM_STEP_ID"
    rank_variable = "SLURM_PROCID"
    memory_variables = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")
    gpu_variables = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", *VISIBLE_GPUS)

    def find_job_id(self, pid: int) -> str | None:
        """From the title of the slurmstepd above it, such as 'slurmstepd: [12.0]'."""
        for _ in range(MAX_ANCESTORS):
            if (stat := read_task_stat(pid)) is None:
                break
            if self.is_own(stat) and owner_of(pid) == 0:
                match = re.match(rb"slurmstepd: \[(\d+)\.", read_once(f"/proc/{pid}/cmdline") or b"")
                if match:
                    return match[1].decode()
            pid = stat.ppid
        return None

    def job_fields(self, job_id: str) -> dict[str, Any]:
        return super().job_fields(job_id) | {"slurm_job_id": job_id}

    def is_own(self, stat: PidStat) -> bool:
        return stat.name == STEP_DAEMON

    def is_starting(self, stat: PidStat) -> bool:
        # A task bears slurmstepd's name until it execs, which a slow prolog can delay.
        parent = read_task_stat(stat.ppid) if self.is_own(stat) else None
        return parent is not None and self.is_own(parent)

    def is_visitor(self, place: Place) -> bool:
        return place.step == "extern"

    def has_ranks(self, step: str | None) -> bool:
        """Slurm calls a batch script its task 0, and all that the script starts inherits that."""
        return step not in (None, "batch", "extern", "interactive")

    def memory_bytes(self, environment: Mapping[str, str], cpus: int) -> float | None:
        for name, count in zip(self.memory_variables, (1, cpus), strict=True):
            if (text := environment.get(name, "")).isdecimal() and 0 < float(text) < math.inf:
                return float(text) * count * MIB
        return None

    def gpus(self, environment: Mapping[str, str]) -> int:
        count, *lists = self.gpu_variables
        text = environment.get(count, "")
        return int(text) if text.isdecimal() and len(text) < 4 else listed_gpus(environment, *lists)

    def advice(self, nodes: Sequence[Usage], peak_bytes: float) -> list[str]:
        """For as many CPUs as the job kept busy, but no more than it had."""
        if not (busy := [usage for usage in nodes if usage.threads]):
            return []
        tasks = sum(max(usage.ranks, 1) for usage in busy)
        per_task = max(map(_cpus_per_task, busy))
        team = min(max(per_task * max(usage.ranks, 1) // max(usage.processes, 1), 1) for usage in busy)
        mib = max(math.ceil(MEMORY_MARGIN * peak_bytes / MIB / 100) * 100, 100)
        memory = f"{mib}M" if mib < 4096 else f"{math.ceil(mib / 1024)}G"
        return [
            f"#SBATCH --nodes={len(busy)} --ntasks={tasks} --cpus-per-task={per_task} --mem={memory}",
            f"export OMP_NUM_THREADS={team}"
            + (" OMP_PLACES=cores OMP_PROC_BIND=close" if team == per_task > 1 else ""),
            f"srun --cpus-per-task={per_task} --cpu-bind=cores ...",
        ]


def _cpus_per_task(usage: Usage) -> int:
    ranks = max(usage.ranks, 1)
    return max(min(math.ceil(usage.threads / ranks), usage.cpus // ranks), 1)
