"""What jobs were given, used, wasted and saved, and the questions that can be asked about it."""

from typing import Annotated, Literal

import msgspec

GroupBy = Literal["user", "account", "program", "partition", "node", "cause"]
Unix = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
MAX_WORST = 20


class RunFilter(msgspec.Struct, frozen=True):
    """Runs that started from `since` and before `until`, of one user or of all."""

    since: Unix = 0.0
    until: Unix = 1e11
    uid: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None = None


class Charge(msgspec.Struct, array_like=True):
    """Amounts that add up over jobs. Memory is in bytes times seconds, where the allocation is known."""

    key: str
    jobs: int = 0
    cpu_seconds: float = 0.0
    allocated_cpu_seconds: float = 0.0
    wasted_cpu_seconds: float = 0.0
    saved_cpu_seconds: float = 0.0
    memory_byte_seconds: float = 0.0
    allocated_memory_byte_seconds: float = 0.0
    allocated_gpu_seconds: float = 0.0
    wasted_gpu_seconds: float = 0.0
    energy_joules: float = 0.0

    @property
    def amounts(self) -> tuple[float, ...]:
        """All but the count of jobs."""
        return msgspec.structs.astuple(self)[2:]


class JobCharges(msgspec.Struct, array_like=True):
    """One job's charge, whose key is its id, and the same split by node and by cause."""

    whole: Charge
    nodes: list[Charge]
    causes: list[Charge]
    account: str
    partition: str
    program: str
    name: str
    trouble: str
    """Its costliest finding, in words."""
    cure: str
    work: str
    """The same for jobs whose times can be compared. Empty if this one's cannot."""
    wall_seconds: float


class WastefulJob(msgspec.Struct, array_like=True):
    """One of the jobs that wasted most."""

    user: str
    charges: JobCharges


class NodePace(msgspec.Struct):
    """One node against the others, over jobs that did the same work."""

    node: str
    jobs: int
    slowdown: float
    """The median of its jobs' times over their peers'."""
    slow: bool
    """Whether it is slower too steadily for chance."""


def total(key: str, charges: list[Charge]) -> Charge:
    amounts = (sum(column) for column in zip(*(charge.amounts for charge in charges), strict=True))
    return Charge(key, sum(charge.jobs for charge in charges), *amounts)
