"""A stored run as pandas frames. docs/python.md describes it."""

import os
from collections.abc import Collection
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..core.errors import UserError, suggest
from ..core.records import Task
from ..reports.run.names import task_names
from ..reports.run.report import full_report
from ..store.reader import Run
from . import runs


def _table(key: str) -> "cached_property[pd.DataFrame]":
    return cached_property(lambda run: pd.DataFrame(run.report[key]))


class StoredRun:
    """A run's report, tables and samples."""

    findings, actions, decisions, phases = (
        _table(key) for key in ("findings", "actions", "decisions", "phases")
    )
    tasks, regions, marks, files = (_table(key) for key in ("tasks", "regions", "marks", "files"))

    def __init__(self, run: Run) -> None:
        self._run = run
        self.report: dict[str, Any] = full_report(run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._run.__exit__()

    def __repr__(self) -> str:
        return f"<run {self.report['id']}: {self.report['command']!r}>"

    def samples(self, scope: str = "thread", metrics: Collection[str] | str = ()) -> pd.DataFrame:
        """`time`, `task`, and a column for each metric: the scope's, or else those named."""
        known, names = {m.name: m for m in self._run.metrics()}, task_names(self._run.records(Task))
        chosen = (
            [metrics]
            if isinstance(metrics, str)
            else [*metrics] or [n for n, m in known.items() if m.scope == scope]
        )
        if not chosen:
            raise UserError(
                f"'{scope}' is no scope; {suggest(scope, dict.fromkeys(m.scope for m in known.values()))}"
            )
        if unknown := [name for name in chosen if name not in known]:
            raise UserError(f"'{unknown[0]}' is no metric; {suggest(unknown[0], known)}")
        pieces = [pd.DataFrame({"time": np.empty(0), "task": pd.Series(dtype=str)})]
        for prefix, times, block in self._run.blocks({known[name].sensor for name in chosen}):
            ticks, rows = np.nonzero(block.present)
            tasks = np.array([names.get(prefix + row, prefix + row) for row in block.layout.rows], object)
            columns = {
                m: block.values[ticks, rows, i] for i, m in enumerate(block.layout.metrics) if m in chosen
            }
            pieces.append(pd.DataFrame({"time": times[ticks], "task": tasks[rows], **columns}))
        whole = pd.concat(pieces).reindex(columns=["time", "task", *chosen])
        return (
            pd.DataFrame(whole.groupby(["time", "task"], as_index=False).first())
            .dropna(how="all", subset=chosen)
            .reset_index(drop=True)
        )


def open_run(run: str | int | os.PathLike[str] = "last") -> StoredRun:
    """By its id, the start of one, a Slurm job id, 'last', or the path of its file."""
    return StoredRun(runs.open_run(str(run)))
