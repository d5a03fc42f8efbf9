"""What reduction saved and found, as JSON and in words."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ...core.records import RAW_VALUE_BYTES, Bounds, Grouping, Volume
from ...core.text import counted, series
from ...core.tolerances import DEFAULT_TOLERANCE, EVERY_METRIC
from ...store.reader import Run
from .names import in_natural_order

MAX_LISTED_CLASSES = 6
_PLURALS = {"process": "Processes", "thread": "Threads", "task": "Tasks"}


def sizes(values: int, sent_bytes: int) -> dict[str, Any]:
    raw = RAW_VALUE_BYTES * values
    ratio = round(raw / sent_bytes, 2) if sent_bytes else None
    return {
        "values": values,
        "raw_bytes": raw,
        "bytes": sent_bytes,
        "saved_bytes": raw - sent_bytes,
        "ratio": ratio,
    }


def run_sizes(run: Run) -> dict[str, Any]:
    volumes = run.records(Volume)
    return sizes(sum(volume.values for volume in volumes), sum(volume.bytes for volume in volumes))


def groupings(run: Run, names: Mapping[str, str]) -> list[Grouping]:
    found = [grouping.renamed(lambda key: names.get(key, key)) for grouping in run.records(Grouping)]
    for group in (group for grouping in found for group in grouping.classes):
        group.tasks, group.ended = in_natural_order(group.tasks), in_natural_order(group.ended)
    return found


def describe_reduction(run: Run, names: Mapping[str, str]) -> dict[str, Any]:
    bounds: dict[str, float] = {}
    for record in run.records(Bounds):
        bounds |= {metric: max(bound, bounds.get(metric, 0)) for metric, bound in record.widest.items()}
    scopes = {grouping.key: msgspec.to_builtins(grouping) for grouping in groupings(run, names)}
    return run_sizes(run) | {
        "tolerances": {EVERY_METRIC: DEFAULT_TOLERANCE} | run.job.tolerances,
        "bounds": bounds,
        "scopes": {
            scope: {k: v for k, v in fields.items() if k not in ("key", "record")}
            for scope, fields in scopes.items()
        },
    }


def sizes_line(size: Mapping[str, Any], tolerances: Mapping[str, float]) -> str:
    from rich.filesize import decimal

    share = tolerances.get(EVERY_METRIC, DEFAULT_TOLERANCE)
    within = f"at a tolerance of {100 * share:g}%" if share else "losslessly"
    if own := [
        f"{metric} {100 * share:g}%" for metric, share in tolerances.items() if metric != EVERY_METRIC
    ]:
        within += f" ({series(own)})"
    saved = (
        f", which saves {decimal(size['saved_bytes'])} ({size['ratio']:.1f}×)"
        if size["saved_bytes"] > 0
        else ""
    )
    sent, raw = decimal(size["bytes"]), decimal(size["raw_bytes"])
    return f"{size['values']:,} values took {sent} {within}; as float32 they take {raw}{saved}."


def grouping_lines(found: Iterable[Grouping]) -> list[str]:
    lines = []
    for grouping in found:
        classes = sorted(grouping.classes, key=lambda c: -len(c.tasks) - len(c.ended))
        count = "1 class" if len(classes) == 1 else f"{len(classes)} classes"
        chosen = f"; the metrics that matter are {series(grouping.metrics, 8)}" if grouping.metrics else ""
        lines.append(f"{_PLURALS.get(grouping.key, grouping.key)} form {count}{chosen}.")
        for group in classes[:MAX_LISTED_CLASSES]:
            members = [*dict.fromkeys(filter(None, [group.representative, *group.tasks, *group.ended]))]
            lines.append(f"  Class {group.id}: {series(members)}")
        if len(classes) > MAX_LISTED_CLASSES:
            lines.append(f"  And {len(classes) - MAX_LISTED_CLASSES} more; --json has them all.")
        if outliers := [f"{outlier.task} (from {outlier.at:g} s)" for outlier in grouping.outliers]:
            lines.append(f"  {counted(len(outliers), 'outlier')}: {series(outliers)}")
    return lines
