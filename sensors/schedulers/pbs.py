"""OpenPBS, PBS Professional and Torque."""

from collections.abc import Mapping

from .base import Scheduler, cgroup_pattern

_JOB = r"(?P<job>\d+(?:\[\d+\])?)[^/]*"


class Pbs(Scheduler):
    """With the cgroup hook's default prefix."""

    name, title, id_prefix = "pbs", "PBS", "p"
    cgroups = (
        cgroup_pattern(r"(?:torque|pbspro|pbs(?:pro|_jobs)\.service/jobid)", _JOB),
        cgroup_pattern(r"pbspro\.slice", f"pbspro-{_JOB}"),
        cgroup_pattern(r"pbs_jobs\.service/jobs", r"(?P<job>\d+)(?:\.(?P<suffix>\d{1,9}))?"),
    )
    job_variable = "PBS_JOBID"

    def job_id(self, parts: Mapping[str, str]) -> str:
        # Under cgroup v2, ID.1 is the job itself and ID.2 the first of its array, as pbs_exporter reads them.
        index = int(parts.get("suffix", 1)) - 1
        return f"{parts['job']}[{index}]" if index > 0 else parts["job"]
