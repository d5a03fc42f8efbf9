"""Two runs, or two sets of tagged runs, side by side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...analysis.differences import ratio
from ...analysis.soft import likeness
from ...core.provenance import differences
from ...core.records import Summary
from ...experiments.measures import exact_totals
from ...experiments.spec import TIME
from ...store.reader import Run
from ..run.report import describe_job, provenance_of


class RunSet(NamedTuple):
    """One side of a comparison: runs that succeeded, and what is known of their systems."""

    name: str
    runs: list[Summary]
    facts: list[dict[str, str]]

    def seconds(self) -> list[float]:
        return [run.wall_seconds for run in self.runs]

    def totals(self) -> list[dict[str, float]]:
        return [
            {TIME: run.wall_seconds} | exact_totals(run.ending.cpu_seconds, run.ending.totals)
            for run in self.runs
            if run.ending
        ]


def succeeded(run: Summary) -> bool:
    return run.state == "finished" and not (run.ending and run.ending.exit_code) and run.wall_seconds > 0


def facts_of(run: Run) -> dict[str, str]:
    return provenance_of(run) | {"command": describe_job(run.job)["command"]}


def compare_runs(a: RunSet, b: RunSet, stored: Sequence[Summary]) -> dict[str, Any]:
    """A single run's spread is that of the other stored runs of its command, with its tags, on its host."""
    compared = {run.job.key for run in (*a.runs, *b.runs)}
    single_jobs = [side.runs[0].job for side in (a, b) if len(side.runs) == 1]
    kinds = {(*job.argv, job.host): job for job in single_jobs}
    others = [
        [
            run.wall_seconds
            for run in stored
            if succeeded(run)
            and run.job.key not in compared
            and (run.job.argv, run.job.host, run.job.tags) == (job.argv, job.host, job.tags)
        ]
        for job in kinds.values()
    ]
    return {
        "a": a.name,
        "b": b.name,
        "seconds": [a.seconds(), b.seconds()],
        "ratio": ratio(a.seconds(), b.seconds(), others)._asdict(),
        "differences": differences(a.facts, b.facts),
        **likeness(a.totals(), b.totals()),
    }
