"""A trace: CSV with the columns time, task, and then one for each metric."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import UserError
from .samples import Floats
from .tables import MISSING, Table, read_pieces

MAX_TRACE_BYTES = 2**31
MAX_TRACE_CELLS = 2**27
MAX_TRACE_METRICS = 1024
_LIKE_A_NUMBER = re.compile(r"\W*(\d|inf)", re.IGNORECASE)

TraceTick = tuple[float, NDArray[np.int64], Floats]
"""A time, its tasks, and their values."""


class Trace(NamedTuple):
    """Its rows are in the order of time, and then of task."""

    tasks: list[str]
    """In order of first appearance."""
    metrics: list[str]
    times: Floats
    owners: NDArray[np.int64]
    """Each row's task."""
    values: Floats
    left_out: Sequence[str] = ()
    """Columns of words, such as remarks."""

    def ranges(self) -> dict[str, float]:
        """Of each metric's finite values."""
        finite = np.isfinite(self.values)
        lows = self.values.min(axis=0, where=finite, initial=np.inf).tolist()
        highs = self.values.max(axis=0, where=finite, initial=-np.inf).tolist()
        spans = (min(max(high - low, 0.0), sys.float_info.max) for low, high in zip(lows, highs, strict=True))
        return dict(zip(self.metrics, spans, strict=True))

    def ticks(self) -> Iterator[TraceTick]:
        edges = [0, *(np.flatnonzero(self.times[1:] != self.times[:-1]) + 1).tolist(), len(self.times)]
        for start, end in pairwise(edges):
            yield float(self.times[start]), self.owners[start:end], self.values[start:end]


def _columns(table: Table) -> tuple[list[str], list[str]]:
    """The metrics, and the columns of words."""
    keys = table.position("time"), table.position("task")
    named = {i: name for i, name in enumerate(table.header) if i not in keys and name}
    if not 0 < len(named) <= MAX_TRACE_METRICS:
        raise UserError(
            f"{table.path} has {len(named)} metrics; give from 1 to {MAX_TRACE_METRICS} columns of them"
        )
    words = []
    for i, name in named.items():
        cells = [cell for cell in set(table.rows[:, i].tolist()) if cell.lower() not in MISSING]
        if cells and not any(map(_LIKE_A_NUMBER.match, cells)):
            words.append(name)
    metrics = [name for name in named.values() if name not in words]
    return (metrics, words) if metrics else (words, [])


def read_trace(path: Path) -> Trace:
    tasks: dict[str, int] = {}
    metrics, words, pieces = [], [], []
    for table in read_pieces(path, ["time", "task"], MAX_TRACE_BYTES, MAX_TRACE_CELLS):
        if not metrics:
            metrics, words = _columns(table)
        if unnamed := [i for i in table.positions.get("", ()) if (table.rows[:, i] != "").any()]:
            raise UserError(f"{path}: column {unnamed[0] + 1} has values but no name; name it, or remove it")
        owners = [
            tasks.setdefault(task, len(tasks)) for task in table.rows[:, table.position("task")].tolist()
        ]
        time = table.header[table.position("time")]
        pieces.append((table.numbers([time, *metrics]).T, np.array(owners, np.int64), table.lines))
    if not tasks:
        raise UserError(f"{path} has no rows under its header; give a trace such as `trimtab export` prints")
    numbers, whose, lines = map(np.concatenate, zip(*pieces, strict=True))
    del pieces
    if (lacking := np.flatnonzero(~np.isfinite(numbers[:, 0]) | (whose == tasks.get("", -1)))).size:
        raise UserError(
            f"{path}, line {lines[lacking[0]]}: the row lacks its time or its task; fill it in, or remove it"
        )
    order = np.lexsort((whose, numbers[:, 0]))
    if (order[1:] < order[:-1]).any():
        numbers, whose = numbers[order], whose[order]
    times = numbers[:, 0]
    if (repeated := np.flatnonzero((times[1:] == times[:-1]) & (whose[1:] == whose[:-1]))).size:
        i = repeated[0]
        raise UserError(
            f"{path}, lines {lines[order[i]]} and {lines[order[i + 1]]}: one task has two rows at one time;"
            " keep one"
        )
    return Trace(list(tasks), metrics, times, whose, numbers[:, 1:], words)
