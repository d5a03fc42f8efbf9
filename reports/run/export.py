"""Decoded frames as CSV, a tick at a time, so that memory does not grow with the run."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TextIO

import numpy as np

from ...core.frames.layout import Layout
from ...core.frames.playback import Tick
from ...core.samples import Floats
from ...core.text import spreadsheet_cell

PLAN_COLUMNS = ("class", "role", "chosen")


def _cell(text: str) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow([spreadsheet_cell(text)])
    return line.getvalue() if text else ""


def _lines(values: Floats) -> list[str]:
    """Each number in the fewest digits that give it back exactly: rounding would widen its bound."""
    text = str(values.tolist()).replace(".0,", ",").replace(".0]", "]").replace("nan", "").replace(" ", "")
    return text[2:-2].split("],[")


def _plan_cells(layout: Layout) -> list[list[str]]:
    roles = dict.fromkeys(layout.representatives, "representative") | dict.fromkeys(
        layout.outliers, "outlier"
    )
    chosen = _cell(" ".join(layout.metrics[i] for i in layout.chosen))
    classes = layout.classes or [0] * len(layout.rows)
    return [[str(label), roles.get(i, ""), chosen] for i, label in enumerate(classes)]


def write_csv(
    ticks: Iterable[Tick], metrics: Sequence[str], name: Callable[[int, str], str], out: TextIO,
    *, bounds: bool, blank_rows: bool,
) -> None:  # fmt: skip
    """One row for each time and task. `name` gives a task's, from its source's place and its key."""
    extra = [*PLAN_COLUMNS, *(f"{metric}_bound" for metric in metrics)] if bounds else []
    out.write(",".join(map(_cell, ["time", "task", *metrics, *extra])) + "\n")
    column = {metric: i for i, metric in enumerate(metrics)}
    task_cell = lru_cache(2**17)(lambda source, key: _cell(name(source, key)))
    for time, same in groupby(ticks, key=lambda tick: tick.time):
        (stamp,) = _lines(np.array([[time]]))
        for source, own in groupby(same, key=lambda tick: tick.source):
            for key, cells in _rows(list(own), column, bounds, blank_rows):
                out.write(f"{stamp},{task_cell(source, key)},{cells}\n")


def _rows(
    ticks: Sequence[Tick], column: dict[str, int], bounds: bool, blank_rows: bool
) -> Iterator[tuple[str, str]]:
    """The samples that one node's sensors took at one time, joined by task."""
    position: dict[str, int] = {}
    parts, plans = [], {}
    for _, _, block, tick in ticks:
        layout = block.layout
        if all(metric in column for metric in layout.metrics):
            rows = np.flatnonzero(
                block.present[tick] if blank_rows else ~np.isnan(block.values[tick]).all(axis=1)
            )
            places = [position.setdefault(layout.rows[i], len(position)) for i in rows.tolist()]
            cells = np.ix_(places, [column[metric] for metric in layout.metrics])
            parts.append((cells, block.values[tick, rows], block.bounds[tick, rows]))
            if bounds and layout.plan:
                # A task's sensors share its class. Each knows only its own metrics among the chosen.
                for key, own in zip(layout.rows, _plan_cells(layout), strict=True):
                    _, role, chosen = plans.get(key, ["", "", ""])
                    plans[key] = [own[0], min(role or own[1], own[1] or role), f"{chosen} {own[2]}".strip()]
    if not position:
        return
    values, limits = np.full((2, len(position), len(column)), np.nan)
    for cells, own_values, own_bounds in parts:
        values[cells], limits[cells] = own_values, own_bounds
    lines = _lines(values)
    if bounds:
        limits[np.isnan(values)] = np.nan
        middles = (",".join(plans.get(key, ["", "", ""])) for key in position)
        lines = map(",".join, zip(lines, middles, _lines(limits), strict=True))
    yield from zip(position, lines, strict=True)
