"""What only the scheduler's own record tells: that it ended the job, or that nothing ever ran."""

from collections.abc import Iterator
from datetime import timedelta

from ...core.records import Finding, Usage
from .base import RunTotals, finding

# An agent may miss a job that is shorter.
MIN_IDLE_SECONDS = 2.0


def detect(run: RunTotals) -> Iterator[Finding]:
    if not (record := run.accounting):
        return
    if record.state == "TIMEOUT":
        limit = f" of {timedelta(seconds=record.limit_seconds)}" if record.limit_seconds else ""
        yield finding(
            "time_limit",
            f"Slurm ended it at its time limit{limit} (TIMEOUT).",
            None,
            advice="ask for a longer --time, or have it save its work and go on in another job",
            fatal=True,
        )
    if record.served and not run.records(Usage) and run.wall_seconds > MIN_IDLE_SECONDS:
        yield finding(
            "idle_allocation",
            f"No process was seen on its nodes in the {run.wall_seconds:,.0f} s that it held them.",
            run.wall_seconds,
            advice="if it was an salloc, start its work with srun, and leave it once you are done",
            explains=("unobserved",),
        )
