"""Time that was lost to the GIL, one thread, the network, small files, page faults or nested teams."""

from collections.abc import Callable, Iterator

from ...core.records import Finding, StackSamples, Stretch, TimeSplit
from ...core.text import duration, size
from ..functions import IMPORTS, charged_to, stacks_of
from .base import RunTotals, finding
from .memory import memory_use

MIN_LOST_SECONDS = 0.5
MIN_SERIAL_SECONDS = 3.0
# How long one thread computes before sampling is under way.
UNSAMPLED_SECONDS = 2.0
MIN_PARALLEL_SECONDS = 0.5
MIN_SMALL_FILES = 1500
MIN_REPLIES = 3
# With this many requests under way at once, more of them are no sure cure.
CONCURRENT_REQUESTS = 3.5
KEEP_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736"
HUGE_PAGES = "glibc.malloc.hugetlb=1"
# Keeping freed memory has been seen to raise a job's peak by 1.6 times.
KEEP_MEMORY_ROOM = 2.0
_CROWDING = ("teams_too_large", "spinning", "blas_too_large", "oversubscribed", "contended")
_BINDING = ("stacked", "stacked_across_numa", "confined", "narrow_ranks", "throttled")


def stretches_of(run: RunTotals) -> dict[str, Stretch]:
    """For each name, that of the node which lost most. A node has a record for each agent that watched it."""
    by_node: dict[tuple[str, str], Stretch] = {}
    for record in run.records(TimeSplit):
        for name, stretch in record.stretches.items():
            key = record.key.rpartition("/")[0], name
            by_node[key] = by_node[key].joined(stretch) if key in by_node else stretch
    ranked = sorted(by_node.items(), key=lambda item: (item[1].lost_seconds, item[1].seconds))
    return {name: stretch for (_, name), stretch in ranked}


def _costly(run: RunTotals, stretch: Stretch, share: float) -> bool:
    """A short run cannot lose much, so less will do if it lost time through most of its length."""
    least_seconds = MIN_LOST_SECONDS / 2 if stretch.seconds > run.wall_seconds / 2 else MIN_LOST_SECONDS
    return stretch.lost_seconds >= max(share * run.wall_seconds, least_seconds)


def _gil(run: RunTotals, stretch: Stretch) -> Finding | None:
    if not _costly(run, stretch, 0.15):
        return None
    threads = max(round(stretch.threads), 2)
    return finding(
        "gil",
        f"For {duration(stretch.seconds)}, {threads} Python threads took turns holding the GIL, so only one"
        " ran at a time.",
        stretch.lost_seconds,
        advice="do that work in processes (ProcessPoolExecutor, multiprocessing), and not in threads",
        evidence={"threads": threads},
        explains=("serial", "oversubscribed"),
    )


def _network(run: RunTotals, stretch: Stretch) -> Finding | None:
    if not _costly(run, stretch, 0.5) or stretch.lost_seconds < 1.5:
        return None
    text = f"It spent {duration(stretch.seconds)} waiting for the network"
    text += f" ({stretch.subject})" if stretch.subject != "the network" else ""
    one_by_one = stretch.count >= MIN_REPLIES and 0.25 < stretch.threads < CONCURRENT_REQUESTS
    at_once = "one request" if stretch.threads < 1.5 else f"{stretch.threads:.0f} requests"
    return finding(
        "network_wait",
        text + (f", with {at_once} under way at a time." if one_by_one else "."),
        stretch.lost_seconds if one_by_one else 0.0,
        advice="make several requests at once (a thread pool, or asyncio), or fewer and larger ones"
        if one_by_one
        else "",
        evidence={"peer": stretch.subject, "requests": round(stretch.threads, 1), "seconds": stretch.seconds},
    )


def _small_files(run: RunTotals, stretch: Stretch) -> Finding | None:
    if not _costly(run, stretch, 0.25) or stretch.count < MIN_SMALL_FILES:
        return None
    count = int(float(f"{stretch.count:.2g}"))
    return finding(
        "many_small_files",
        f"It went through about {count:,} small files, of about {size(stretch.size_bytes)} each, in"
        f" {stretch.subject}.",
        stretch.lost_seconds,
        advice="pack them into a few large files (tar, zip, HDF5, SQLite, LMDB or WebDataset)",
        evidence={"count": round(stretch.count), "folder": stretch.subject},
        explains=("io_wait", "small_io", "serial"),
    )


def _refaults(run: RunTotals, stretch: Stretch) -> Finding | None:
    if not _costly(run, stretch, 0.15):
        return None
    use = memory_use(run)
    tight = use.limit_bytes is not None and KEEP_MEMORY_ROOM * (use.peak_bytes or 0) > use.limit_bytes
    return finding(
        "page_faults",
        f"It kept freeing large blocks and asking for them again, so the kernel faulted in"
        f" {size(stretch.count)} of fresh pages.",
        stretch.lost_seconds,
        advice="reusing its large arrays, in place of making new ones in each step, would do as well",
        settings={"GLIBC_TUNABLES": HUGE_PAGES if tight else KEEP_MEMORY},
        evidence={"faulted_bytes": stretch.count},
        explains=("serial",),
        unless=("memory_pressure", "out_of_memory"),
    )


def _nested(run: RunTotals, stretch: Stretch) -> Finding | None:
    if not _costly(run, stretch, 0.15):
        return None
    return finding(
        "nested_teams",
        f"Its OpenMP threads opened {stretch.count:,.0f} teams of their own, inside a region that was already"
        " parallel.",
        stretch.lost_seconds,
        settings={"OMP_MAX_ACTIVE_LEVELS": "1"},
        evidence={"regions": stretch.count},
        explains=(*_CROWDING, "serial"),
    )


def _import_seconds(run: RunTotals) -> float:
    """If a job was still importing when sampling began, it had been until then."""
    stacks = stacks_of(run.records(StackSamples))
    sampled = sum(seconds for stack, seconds in stacks if charged_to(stack) == IMPORTS)
    return sampled + UNSAMPLED_SECONDS if sampled and not run.job.profile else sampled


def _serial(run: RunTotals, stretches: dict[str, Stretch]) -> Finding | None:
    alone, turns, parallel = (stretches.get(name, Stretch()) for name in ("serial", "turns", "parallel"))
    both = alone.joined(turns)
    if both.seconds < max(MIN_SERIAL_SECONDS, run.wall_seconds / 2):
        return None
    importing = min(_import_seconds(run), both.seconds)
    seconds = both.seconds - importing
    lasted = f"For {duration(seconds)} of its {duration(run.wall_seconds)}"
    text = f"{lasted}, only one thread was computing, in {alone.subject}."
    cost = both.lost_seconds * seconds / both.seconds
    if importing >= max(MIN_SERIAL_SECONDS, run.wall_seconds / 2):
        text, advice, cost = "Most of its time went to imports, which run on one thread.", "", 0.0
    elif seconds < max(MIN_SERIAL_SECONDS, run.wall_seconds / 2):
        return None
    elif turns.seconds > alone.seconds:
        text = f"{lasted}, its {turns.threads:.0f} workers waited for each other, so only one ran at a time."
        advice = "hold the lock that they share for less of the work, or give each its own data"
    elif parallel.seconds >= max(MIN_PARALLEL_SECONDS, 0.08 * run.wall_seconds):
        advice = "make that part parallel too, or shorten it; more CPUs will not speed it up"
    elif run.job.scheduler:
        advice = "ask for one CPU, unless the program has a switch to use more"
    else:  # on a person's own machine, a serial program wastes nothing
        text, advice, cost = "It computed on one thread, so more CPUs would not speed it up.", "", 0.0
    return finding(
        "serial",
        text,
        cost,
        advice=advice,
        evidence={"seconds": both.seconds},
        unless=(*_BINDING, *_CROWDING),
    )


_DETECTORS: dict[str, Callable[[RunTotals, Stretch], Finding | None]] = {
    "gil": _gil,
    "network": _network,
    "small_files": _small_files,
    "refaults": _refaults,
    "nested": _nested,
}


def detect(run: RunTotals) -> Iterator[Finding]:
    stretches = stretches_of(run)
    found = [describe(run, stretches[name]) for name, describe in _DETECTORS.items() if name in stretches]
    yield from filter(None, found if any(found) else [_serial(run, stretches)])
