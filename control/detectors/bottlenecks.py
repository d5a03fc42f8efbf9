"""Much time that went to something other than the job's work. These are symptoms, so they ask for nothing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...core.records import Finding, Region
from .base import RunTotals, finding

# The share of the time from which each is a bottleneck. From twice that it is a serious one, and a finding.
THRESHOLDS = {"cpu_wait": 0.1, "kernel_time": 0.2, "mpi_time": 0.1}
SERIOUS = 2
MIN_BUSY_SECONDS = 0.5


class Bottleneck(NamedTuple):
    """A share of the run's time, and what it went to."""

    kind: str
    what: str
    share: float


def shares(run: RunTotals) -> list[Bottleneck]:
    if (busy := run.total("cpu") + run.total("wait")) <= MIN_BUSY_SECONDS or not run.wall_seconds:
        return []
    # A job that mostly sleeps loses little, however it spends the rest.
    whole = max(busy, run.wall_seconds)
    found = [
        Bottleneck("cpu_wait", "waiting for a CPU", run.total("wait") / whole),
        Bottleneck("kernel_time", "the kernel", run.total("system") / whole),
    ]
    calls = defaultdict[str, list[float]](list)
    for region in run.records(Region):
        if region.kind == "mpi":
            calls[region.name].append(region.total_seconds)
    for name, seconds in calls.items():
        found.append(Bottleneck("mpi_time", name, sum(seconds) / len(seconds) / run.wall_seconds))
    return found


def detect(run: RunTotals) -> Iterator[Finding]:
    for kind, what, share in shares(run):
        if share >= SERIOUS * THRESHOLDS[kind] and share * run.wall_seconds >= MIN_BUSY_SECONDS:
            text = f"{share:.0%} of its time went to {what}."
            yield finding(kind, text, share * run.wall_seconds, evidence={"share": round(share, 4)})
