"""Files whose use was costly: small calls, many syncs, or reads in an order that storage cannot follow."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...core.records import File, Finding
from ...core.text import counted, size
from ...core.traffic import by_path, volume
from .base import RunTotals, finding

SMALL_BYTES = 2048
MANY_CALLS = 2000
MANY_SYNCS = 200
# With fewer reads than this, a file's pattern is that of all its accesses.
TELLING_READS = 64
# A trouble is a finding if it took this share of the run, and this many seconds.
COSTLY_SHARE = COSTLY_SECONDS = 0.1


class Trouble(NamedTuple):
    """One fault in the use of one file."""

    kind: str
    what: str
    cure: str
    seconds: float
    """For each process."""


def file_seconds(file: File) -> float:
    """MPI-IO's time includes that of its system calls."""
    return max(
        traffic.read_seconds + traffic.write_seconds for traffic in (volume(file), *file.layers.values())
    )


def file_pattern(file: File) -> str | None:
    votes = dict(file.reading)
    if sum(votes.values()) < TELLING_READS:
        votes = {name: votes.get(name, 0) + file.writing.get(name, 0) for name in votes | file.writing}
    return max(votes, key=votes.__getitem__, default=None)


def troubles(file: File, wall_seconds: float) -> Iterator[Trouble]:
    moved, pattern, processes = volume(file), file_pattern(file), max(file.processes, 1)
    synced = file.syncs >= MANY_SYNCS
    if synced:
        cure = "sync less often (in a database, commit many rows in one transaction)"
        yield Trouble("frequent_syncs", f"{file.syncs:,} syncs", cure, file_seconds(file) / processes)
    for verb, calls, amount, seconds in (
        ("reads", file.kernel_reads, moved.read_bytes, moved.read_seconds),
        ("writes", file.kernel_writes, moved.written_bytes, moved.write_seconds),
    ):
        # A few small calls go with each sync, and end with it. Calls that move nothing only test for the end.
        if calls >= max(MANY_CALLS, 8 * file.syncs) and calls / 2 < amount < SMALL_BYTES * calls:
            cure = "buffer them" if pattern == "sequential" else "gather them into larger ones"
            if verb == "writes" and "stdio" in file.layers and "system" not in file.layers:
                cure += ", and flush less often"
            what = f"{calls:,} {verb} of {size(round(amount / calls))}"
            yield Trouble(f"small_{verb}", what, cure, seconds / processes)
    waited = file.stalled_seconds / processes
    if waited > max(COSTLY_SHARE * wall_seconds, COSTLY_SECONDS) and pattern in ("strided", "random"):
        cure = (
            "store the data in the order in which it is read"
            if pattern == "strided"
            else "sort them by offset"
        )
        what = f"{pattern} reads that waited {waited:.1f} s for storage"
        yield Trouble("unordered_reads", what, f"{cure}, or announce them with posix_fadvise", waited)


def detect(run: RunTotals) -> Iterator[Finding]:
    """One finding for each kind of trouble, which names the file that it cost most."""
    by_kind = defaultdict[str, list[tuple[Trouble, str]]](list)
    for file in by_path(file for file in run.records(File) if file.layers and file.path).values():
        for trouble in troubles(file, run.wall_seconds):
            by_kind[trouble.kind].append((trouble, file.path))
    for kind, found in by_kind.items():
        worst, path = max(found, key=lambda pair: pair[0].seconds)
        # Several processes may each have had a file of their own at the same time.
        at_once = max(run.cpu_seconds / run.wall_seconds, 1) if run.wall_seconds else 1
        seconds = max(worst.seconds, min(sum(t.seconds for t, _ in found) / at_once, run.wall_seconds))
        if seconds >= max(COSTLY_SHARE * run.wall_seconds, COSTLY_SECONDS):
            others = f", and {counted(len(found) - 1, 'other file')} had many too" if len(found) > 1 else ""
            yield finding(
                kind,
                f"{path} had {worst.what}{others}.",
                seconds,
                advice=worst.cure
                if "sync" in kind
                else f"for the {kind.partition('_')[2]} of {path}, {worst.cure}",
                evidence={"path": path},
                explains=("io_wait", "foreseeable_reads"),
            )
