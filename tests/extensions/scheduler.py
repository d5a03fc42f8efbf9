"""A made-up scheduler, whose jobs have the cgroups made_up/job-ID and the variable MADE_UP_JOB."""

from trimtab.sensors.schedulers.base import Scheduler, cgroup_pattern


class MadeUp(Scheduler):
    name, title, id_prefix = "made_up", "Made Up", "u"
    cgroups = (cgroup_pattern("made_up", r"job-(?P<job>\d+)"),)
    job_variable = "MADE_UP_JOB"

    def advice(self, nodes, peak_bytes):
        return [f"#MADE_UP --nodes={len(nodes)}"]
