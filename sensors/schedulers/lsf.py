"""IBM Spectrum LSF."""

from .base import Scheduler, cgroup_pattern


class Lsf(Scheduler):
    """Its cgroups are lsf/CLUSTER/job.ID[INDEX].N.TIME."""

    name, title, id_prefix = "lsf", "LSF", "l"
    cgroups = (cgroup_pattern(r"lsf/[^/]+", r"job\.(?P<job>\d+(?:\[\d+\])?)[^/]*"),)
    job_variable = "LSB_JOBID"
