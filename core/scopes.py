"""What the rows of a sensor are of. A sensor with a new kind of row makes a Scope in its own file."""

from typing import Literal, NamedTuple


class Scope(NamedTuple):
    """One kind of row. A row is named after its scope, as 'node' or 'disk:sda', or by a task's key."""

    name: str
    of_job: bool
    """Whether each job has its own rows. If not, they are the node's."""
    prometheus_label: str | None = None
    """The label that tells the rows apart. Several rows with no label are not served."""
    for_rules: Literal["single", "by_task", "by_cpu", "max"] | None = None
    """How a rule gets a value for each thread: from the only row, its task's, its CPU's, or the largest."""

    @property
    def served(self) -> bool:
        """To Prometheus."""
        return self.for_rules == "single" or self.prometheus_label is not None


NODE = Scope("node", of_job=False, for_rules="single")
CPU = Scope("cpu", of_job=False, for_rules="by_cpu")
JOB = Scope("job", of_job=True, for_rules="single")
PROCESS = Scope("process", of_job=True, for_rules="by_task")
THREAD = Scope("thread", of_job=True, for_rules="by_task")
