"""Usage as one page: the totals, the trend, who and what wasted most, and the worst jobs' cures."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ...core.messages import UsageReply
from ...core.text import counted
from ...core.usage import Charge, RunFilter, total
from ..usage import UNITS, charge_table, hours
from .page import COLOURS, WIDTH_INCHES, Part, picture, table, write_page

MAX_ROWS = 100


def write_usage_page(found: UsageReply, runs: RunFilter, path: Path) -> None:
    write_page(path, "Usage", _parts(found, runs))


def _parts(found: UsageReply, runs: RunFilter) -> Iterator[Part]:
    limits = (("from", runs.since, RunFilter().since), ("before", runs.until, RunFilter().until))
    when = [f"{word} {datetime.fromtimestamp(at):%Y-%m-%d %H:%M}" for word, at, none in limits if at != none]
    yield Part("quiet", f"Jobs that started {' and '.join(when)}." if when else "All jobs that have ended.")
    if not found.days:
        yield Part("verdict", "No job that you may see has ended in that time.")
        return
    whole = total("", found.days)
    yield Part(
        "verdict",
        f"{counted(whole.jobs, 'job')} had {hours(whole.allocated_cpu_seconds)} core-hours and wasted"
        f" {hours(whole.wasted_cpu_seconds)}. Repairs saved {hours(whole.saved_cpu_seconds)}.",
    )
    yield Part("quiet", UNITS)
    yield _trend(found.days)
    for by, rows in found.tables.items():
        yield Part("heading", f"By {by}")
        headers, cells = charge_table(rows[:MAX_ROWS])
        yield table([by.upper(), *(f">{header}" for header in headers)], cells)
        if len(rows) > MAX_ROWS:
            yield Part("quiet", f"And {len(rows) - MAX_ROWS} more; --csv has them all.")
    if found.worst:
        yield Part("heading", "The jobs that wasted most")
        yield table(
            ["RUN", "USER", "NAME", ">WASTED", "WHY", "NEXT TIME"],
            (
                [own.whole.key, user, own.name, hours(own.whole.wasted_cpu_seconds), own.trouble, own.cure]
                for user, own in ((job.user, job.charges) for job in found.worst)
            ),
        )


def _trend(days: Sequence[Charge]) -> Part:
    figure, dates = Figure((WIDTH_INCHES, 3)), np.array([day.key for day in days], "datetime64[D]")
    allocated, wasted, saved = np.array([day.amounts[1:4] for day in days]).T / 3600
    axes = figure.subplots()
    axes.bar(dates, allocated - wasted, color=COLOURS[0], label="useful")
    axes.bar(dates, wasted, bottom=allocated - wasted, color=COLOURS[1], label="wasted")
    axes.bar(dates, -saved, color=COLOURS[2], label="saved (below the axis)")
    margin = np.timedelta64(3, "D")
    axes.set(title="Core-hours, by the day (UTC) on which jobs started")
    axes.set_xlim(dates[0] - margin, dates[-1] + margin)
    axes.xaxis.set_major_locator(locator := AutoDateLocator())
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    figure.legend(loc="outside upper right", ncols=3)
    return picture(figure, "Useful, wasted and saved core-hours on each day")
