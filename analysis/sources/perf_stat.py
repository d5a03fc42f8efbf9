"""What `perf stat -x` and `perf stat -j` write. Neither has a header.

A line of the first has, as perf-stat(1) lists them: with -I the time; with -A or --per-core and the like, a
place and perhaps its number of CPUs; then the value, its unit and the event; with -G the cgroup; with -r the
variation; the nanoseconds and the percentage for which the counter ran; and a derived metric with its unit.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ...core.tables import SEPARATORS, is_number, split_line
from ...core.text import counted
from ..data import Data, Origin

_UNCOUNTED = ("<not counted>", "<not supported>")
_RAW_EVENT = re.compile(r"\b\w+/\w+=[\w=,.-]{1,500}/")
_PLACES = ("cpu", "core", "die", "socket", "node", "thread")
_LABELS = ("run", "interval", "where", "cgroup", "run_time", "percent_running")


def _cells(line: str, separator: str) -> list[str]:
    """An event such as cpu/event=0x3c,umask=0/ is written with no quotes."""
    hidden = _RAW_EVENT.sub(lambda event: event[0].replace(",", "\x1f"), line)
    return [cell.replace("\x1f", ",") for cell in split_line(hidden, separator)]


def _counter(cells: Sequence[str]) -> dict[str, str] | None:
    for at in range(min(4, len(cells) - 4)):
        value, unit, event, *after = cells[at:]
        if not (is_number(value) or value in _UNCOUNTED) or is_number(unit) or is_number(event or "0"):
            continue
        if unit in _UNCOUNTED:
            continue
        found = {"event": event, "value": value, "unit": unit}
        if not after[0].endswith("%") and not is_number(after[0]):
            found["cgroup"] = after.pop(0)
        if after[0].endswith("%"):
            found["variation"] = after.pop(0)
        if len(after) < 2 or not is_number(after[0]) or not re.fullmatch(r"\d{1,3}([.,]\d\d?)?", after[1]):
            continue
        found |= dict(zip(("run_time", "percent_running", "metric", "metric_unit"), after, strict=False))
        before = list(cells[:at])
        if before and is_number(before[0]):
            found["interval"] = before.pop(0)
        if before:
            found["where"] = before[0]
        return found
    return None


def separator_of(top: Sequence[str]) -> str | None:
    """None unless these lines are perf's, with no header of someone's own."""
    lines = [
        line for line in top if line.strip() and not line.lstrip('"').startswith("#") and len(line) < 4096
    ]
    for separator in SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        counters = [_counter(row) for row in rows]
        if not any(counters):
            continue
        first = next(i for i, counter in enumerate(counters) if counter)
        headed = any(sum(map(bool, row)) > 3 for row in rows[:first])
        # Most events have no unit, and the others have one of few.
        typical = any(one and one["unit"] in ("", "msec", "ns", "Joules", "MiB") for one in counters)
        if typical and not headed:
            return separator
    return None


def from_lines(
    path: Path, lines: Iterable[str], separator: str, needed: Sequence[str], each_run: bool
) -> Data:
    records = []
    strays = 0
    for number, line in enumerate(lines, 1):
        cells = _cells(line, separator) if len(line) < 4096 else [line]
        if counter := _counter(cells):
            if separator == "," and counter.get("interval", "").isdecimal():
                raise UserError(
                    f"{path}, line {number}: its decimal commas cannot be told from those between cells;"
                    f" run perf stat with -x';' or with LC_ALL=C"
                )
            records.append(counter)
        # A further metric of the event above has a line that starts with empty cells.
        elif sum(map(bool, cells[:4])) and not cells[0].startswith("#") and cells[1:4] != [""] * 3:
            strays += 1
    data = _table(path, records, needed, each_run)
    if strays:
        data.notes.append(f"Left out {counted(strays, 'line')} with no counter.")
    return data


def from_json(
    path: Path, objects: Sequence[Mapping[str, Any]], needed: Sequence[str], each_run: bool
) -> Data:
    keys = {
        "interval": "interval", **dict.fromkeys(_PLACES, "where"), "cgroup": "cgroup", "event": "event",
        "counter-value": "value", "unit": "unit", "variance": "variation", "event-runtime": "run_time",
        "pcnt-running": "percent_running", "metric-value": "metric", "metric-unit": "metric_unit",
    }  # fmt: skip
    records = [
        {name: str(one[key]) for key, name in keys.items() if key in one}
        for one in objects
        if one.get("event") and "counter-value" in one
    ]
    return _table(path, records, needed, each_run)


def _table(path: Path, records: list[dict[str, str]], needed: Sequence[str], each_run: bool) -> Data:
    """A row for each counter. If an event is asked for by name, each event is a column."""
    seen = Counter[tuple[str | None, ...]]()
    for record in records:
        key = tuple(map(record.get, ("interval", "where", "cgroup", "event")))
        seen[key] += 1
        record["run"] = str(seen[key])
    if max(seen.values(), default=0) == 1:
        for record in records:
            del record["run"]
    naming = [name for name in _LABELS[:4] if any(name in record for record in records)]
    events = {record["event"].casefold() for record in records}
    named = any(name.casefold() in events for name in needed)
    if not named and not (each_run and naming and not needed):
        return Data.of(path, records, _LABELS, Origin("value", naming=["event", *naming]))
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for record in records:
        place = {name: record.get(name, "") for name in naming}
        rows.setdefault(tuple(place.values()), place)[record["event"]] = record["value"]
    units = {record["event"]: record["unit"] for record in records if record.get("unit")}
    return Data.of(path, list(rows.values()), _LABELS, Origin(units=units, naming=naming))
