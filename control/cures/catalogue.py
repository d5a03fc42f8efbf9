"""The cure for each kind of finding whose advice depends on its cause."""

from collections.abc import Callable

from ...core.records import Finding, JobGpus
from ..detectors.base import RunTotals
from .cure import Cure
from .masks import for_mask, for_narrow_ranks
from .threads import for_crowding


def for_unused_cpus(finding: Finding, run: RunTotals) -> Cure:
    """Idle CPUs cost something only where they were reserved, and prove nothing if the job failed."""
    if not run.job.scheduler or run.records(JobGpus) or (run.ending and run.ending.exit_code):
        return Cure()
    return Cure(by_hand=["ask for fewer CPUs, unless it can use more threads or ranks"])


CURES: dict[str, Callable[[Finding, RunTotals], Cure]] = {
    "stacked": for_mask,
    "stacked_across_numa": for_mask,
    "confined": for_mask,
    "packed_cores": for_mask,
    "narrow_ranks": for_narrow_ranks,
    "teams_too_large": for_crowding,
    "spinning": for_crowding,
    "blas_too_large": for_crowding,
    "oversubscribed": for_crowding,
    "contended": for_crowding,
    "throttled": for_crowding,
    "unused_cpus": for_unused_cpus,
}


def cure_of(finding: Finding, run: RunTotals) -> Cure:
    """A rule file's own advice stands. Only `$cure` leaves the evidence that these need."""
    if finding.kind in CURES and "workers" in finding.evidence:
        return CURES[finding.kind](finding, run)
    return Cure(set=dict(finding.settings), by_hand=[finding.advice] if finding.advice else [])
