"""A job that ran out of memory, or is on its way to."""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

from ...core.records import Finding, Growth, Kill, Memory, Usage
from ...core.text import duration, series, size
from .base import RunTotals, finding

MIB = 2**20
# wait4 counts what a process held before its exec, which is trimtab's own size.
LAUNCHER_BYTES = 40 * MIB
# Growth that threatens nothing is mentioned from this size and length.
NOTABLE_BYTES, NOTABLE_SECONDS = 256 * MIB, 4.0
NEARLY_FULL = 0.85


class MemoryUse(NamedTuple):
    """Of the node on which the job held most."""

    peak_bytes: int | None
    limit_bytes: int | None
    oom_kills: int
    """Over all its nodes."""


def memory_use(run: RunTotals) -> MemoryUse:
    """A node has a record for each agent that watched it, and the job's reaper may know more than they do."""
    records, usages = run.records(Memory), run.records(Usage)
    totals = run.ending.totals if run.ending else {}
    peak = max((record.peak_bytes for record in records), default=0)
    if not records:  # a run from before they were kept
        sampled = (usage.peak_held_bytes or usage.peak_resident_bytes for usage in usages)
        peak = max([totals.get("peak_resident_bytes", 0), *sampled])
    if (largest := totals.get("largest_process_bytes", 0)) > LAUNCHER_BYTES or not peak:
        peak = max(peak, largest)
    kills: dict[str, int] = {}
    for record in records:
        kills[record.host] = max(kills.get(record.host, 0), record.oom_kills)
    limits = [
        run.accounting and (run.accounting.memory_bytes or 0) / max(len(run.accounting.nodes), 1),
        *(record.limit_bytes for record in records),
        max((usage.memory_bytes or 0 for usage in usages), default=0),
        totals.get("memory_limit_bytes"),
    ]
    # A scheduler records the whole job's memory, which its nodes need not share evenly.
    limit = min(filter(None, limits[1:]), default=limits[0] or 0)
    oom_kills = max(sum(kills.values()), int(totals.get("oom_kills", 0)))
    return MemoryUse(int(peak) or None, int(limit) or None, oom_kills)


def needed_bytes(run: RunTotals) -> float:
    """What a node must allow it, before any margin. A job that was killed needed more than it ever held."""
    use = memory_use(run)
    if use.oom_kills:
        return 2 * max(use.limit_bytes or 0, use.peak_bytes or 0)
    possible = max((record.possible_bytes for record in run.records(Memory)), default=0)
    return max(use.peak_bytes or 0, min(possible, use.limit_bytes or possible))


def memory_option(size_bytes: float) -> str:
    """As Slurm and Docker take it, rounded up."""
    mib = max(ceil(size_bytes / MIB / 100) * 100, 100)
    return f"{mib}M" if mib < 4096 else f"{ceil(mib / 1024)}G"


def _out_of_memory(run: RunTotals, use: MemoryUse, *, leaking: bool) -> Finding:
    victims = [kill for kill in run.records(Kill) if kill.out_of_memory]
    unnamed = "a process" if use.oom_kills == 1 else f"{use.oom_kills} processes"
    text = f"It ran out of memory, and the kernel killed {series([kill.who for kill in victims]) or unnamed}"
    text += f" at {victims[0].at:.1f} s." if victims else "."
    option = memory_option(needed_bytes(run))
    if use.limit_bytes is None:
        advice = "run it where there is more memory, or with fewer workers or smaller batches"
    elif run.job.scheduler == "slurm":
        advice = f"ask for more memory, such as --mem={option}; how much more it needs is not known"
    else:
        advice = f"raise its memory limit, to {option} or more; how much more it needs is not known"
    return finding(
        "out_of_memory", text, None, advice=("if it does need all that, " if leaking else "") + advice,
        evidence={"kills": use.oom_kills}, explains=("memory_pressure", "io_wait"), fatal=True,
    )  # fmt: skip


def _memory_growth(run: RunTotals, use: MemoryUse, growth: Growth) -> Finding | None:
    seconds = growth.end - growth.since
    ended_well = run.ending is not None and not run.ending.exit_code and not use.oom_kills
    nearly_full = use.limit_bytes is not None and growth.held_bytes > NEARLY_FULL * use.limit_bytes
    fatal = bool(use.oom_kills) or (growth.urgent and not ended_well)
    notable = growth.bytes_per_second * seconds >= NOTABLE_BYTES and seconds >= NOTABLE_SECONDS
    if not (fatal or notable or nearly_full):
        return None
    rate, unit = growth.bytes_per_second, "second"
    if rate < MIB:
        rate, unit = 60 * rate, "minute"
    text = (
        f"Its memory {'has grown' if run.running else 'grew'} steadily for {duration(seconds)}, by"
        f" {size(rate)} a {unit}, to {size(growth.held_bytes)}."
    )
    evidence: dict[str, float | str] = {
        "bytes_per_second": growth.bytes_per_second,
        "process": growth.process,
    }
    if growth.seconds_left is not None:
        evidence["seconds_left"] = growth.seconds_left
        if not use.oom_kills:
            verb = "will run" if run.running else "would have run"
            text += f" At that rate it {verb} out in about {duration(growth.seconds_left)}."
    advice = f"find what {growth.process or 'it'} keeps from one step to the next, and free it"
    found = finding(
        "memory_growth",
        text,
        0.0,
        advice=advice if fatal or nearly_full else "",
        evidence=evidence,
        fatal=fatal,
    )
    found.at, found.seconds = growth.since, round(seconds, 3)
    return found


def detect(run: RunTotals) -> Iterator[Finding]:
    use = memory_use(run)
    growths = [record.growth for record in run.records(Memory) if record.growth]
    latest = max(growths, key=lambda growth: (growth.urgent, growth.end), default=None)
    growth = latest and _memory_growth(run, use, latest)
    if use.oom_kills:
        yield _out_of_memory(run, use, leaking=growth is not None)
    if growth:
        yield growth
