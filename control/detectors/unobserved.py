"""Runs of which too little was seen to say that nothing was wrong."""

from collections.abc import Iterator

from ...core.records import Finding, Gap, Volume
from .base import RunTotals, finding

# By default, samples are at most a few seconds apart.
SPARSE_SECONDS = 10.0


def detect(run: RunTotals) -> Iterator[Finding]:
    volumes, wall = run.records(Volume), run.wall_seconds
    if run.running or (run.processes and not volumes):  # the second keeps no count of its samples
        return
    counts = [volume.values if volume.ticks is None else volume.ticks for volume in volumes]
    gaps = max((gap.end - gap.start for gap in run.records(Gap)), default=0.0)
    seen = max((volume.through for volume in volumes), default=0.0) - gaps
    if not sum(counts) and not run.findings:
        why = "It ended too soon to be sampled" if wall < 1 else "No sample of it was taken"
        text = f"{why}, so nothing is known of how it ran."
    elif not run.job.interval_seconds and wall > SPARSE_SECONDS * max(counts, default=0) > 0:
        text = f"Only {max(counts)} of its samples were taken, too few to tell how it ran."
    elif seen < wall / 2 and wall > 2:
        text = f"Only {max(seen, 0):.0f} of its {wall:.0f} s were watched, too few to tell how it ran."
    else:
        return
    yield finding("unobserved", text, None)
