"""A run's samples as CSV, one stretch of time at a time, so that memory does not grow with the run."""

import csv
from collections.abc import Collection
from typing import TextIO

import numpy as np

from ..core.records import Task
from ..core.text import spreadsheet_cell
from ..store.reader import Run
from .report import task_names


def export_csv(run: Run, scopes: Collection[str], out: TextIO) -> None:
    """One row for each time and task. No scopes means all of them."""
    metrics = [metric.name for metric in run.metrics() if not scopes or metric.scope in scopes]
    column = {name: i for i, name in enumerate(metrics)}
    names = {key: spreadsheet_cell(name) for key, name in task_names(run.records(Task)).items()}
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["time", "task", *map(spreadsheet_cell, metrics)])
    for chunks in run.parts():
        rows: dict[tuple[float, str], list[str]] = {}
        for chunk in chunks:
            if chunk.metrics[0] not in column:
                continue
            # A sensor's metrics share a scope, and stand side by side.
            first = column[chunk.metrics[0]]
            values = chunk.values.transpose(2, 1, 0)
            for tick, row in np.argwhere(~np.isnan(values).all(axis=2)).tolist():
                cells = rows.setdefault((chunk.times[tick], chunk.rows[row]), [""] * len(metrics))
                cells[first : first + len(chunk.metrics)] = map(_number, values[tick, row].tolist())
        for (time, key), cells in sorted(rows.items(), key=lambda item: item[0][0]):
            writer.writerow([time, names.get(key) or spreadsheet_cell(key), *cells])


def _number(value: float) -> str:
    if value != value:
        return ""
    return f"{value:.0f}" if 1e6 <= value < 1e15 else f"{value:.7g}"
