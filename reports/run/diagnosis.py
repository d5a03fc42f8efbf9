"""A run's memory, where its time went, and its hottest functions, in words and for JSON."""

from collections.abc import Mapping

from ...control.detectors.base import RunTotals
from ...control.detectors.memory import LAUNCHER_BYTES, memory_use
from ...control.functions import IMPORTS, Function, functions_of
from ...core.records import Memory, StackSamples, TimeSplit
from ...core.text import series, size
from ...core.time_uses import USES
from .names import short_function

FUNCTION_HEADERS = ("SHARE", "FUNCTION")
MAX_LISTED_FUNCTIONS = 10
MIN_LISTED_SHARE = 0.01
# A function with less than this is not worth a line of the summary.
MIN_NAMED_SHARE = 0.1


def memory_line(run: RunTotals) -> str | None:
    use = memory_use(run)
    if use.peak_bytes is None:
        return None
    limit = f"of the {size(use.limit_bytes)} allowed" if use.limit_bytes else "with no limit"
    # Of a job that ended before it was sampled, only its reaper's figure is known.
    bound = "no more than " if use.peak_bytes <= LAUNCHER_BYTES and not _peak_was_read(run) else ""
    return f"Its memory peaked at {bound}{size(use.peak_bytes)}, {limit}."


def _peak_was_read(run: RunTotals) -> bool:
    return any(record.peak_bytes for record in run.records(Memory))


def time_split(run: RunTotals) -> dict[str, float]:
    """Seconds, summed over its threads and nodes, for each of USES."""
    if not (records := run.records(TimeSplit)):
        return {}
    split = {name: sum(record.seconds.get(name, 0.0) for record in records) for name in USES}
    # Sampling sees the spinning that the probe cannot.
    sampled = sum(record.spinning_seconds for record in run.records(StackSamples))
    unseen = min(max(sampled - split["spinning"], 0), split["computing"])
    split["spinning"] += unseen
    split["computing"] -= unseen
    # The reaper's totals include what came and went between readings.
    if run.ending and run.ending.exact:
        in_kernel = split["kernel"] + split["page_faults"]
        split["kernel"] += max(run.ending.totals.get("system_seconds", 0) - in_kernel, 0)
        others = split["kernel"] + split["page_faults"] + split["spinning"]
        split["computing"] = max(run.ending.cpu_seconds - others, 0)
    return {name: round(amount, 3) for name, amount in split.items()}


def shares_of(seconds: Mapping[str, float]) -> list[tuple[str, float]]:
    """The uses that are worth naming, largest first."""
    total = sum(seconds.values())
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    return [(name, amount / total) for name, amount in ranked if amount >= MIN_LISTED_SHARE * total > 0]


def time_line(run: RunTotals) -> str | None:
    parts = [f"{share:.0%} {USES[name]}" for name, share in shares_of(time_split(run))]
    return f"Its threads spent their time {series(parts, len(USES))}." if parts else None


def hottest_line(run: RunTotals) -> str | None:
    large = [function for function in functions(run) if function.share >= MIN_NAMED_SHARE]
    if not large:
        return None
    first = large[0]
    if first.name == IMPORTS.name:
        return f"Imports took {first.share:.0%} of the sampled CPU time; `python -X importtime` says which."
    own = next((function for function in large if function.own), first)
    text = f"{own.share:.0%} of the sampled CPU time went to {own.place}"
    return f"{text}." if own is first else f"{text}, and {first.share:.0%} to {first.place}."


def functions(run: RunTotals) -> list[Function]:
    return [f._replace(name=short_function(f.name)) for f in functions_of(run.records(StackSamples))]


def function_rows(run: RunTotals) -> list[list[object]]:
    listed = [function for function in functions(run) if function.share >= MIN_LISTED_SHARE]
    return [[f"{function.share:.0%}", function.place] for function in listed[:MAX_LISTED_FUNCTIONS]]
