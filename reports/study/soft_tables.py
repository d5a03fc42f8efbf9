"""The rows that `query`, `rank` and `similar` work on: a file's, an experiment's or a run's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...analysis.data import Data
from ...analysis.soft import score
from ...clients.output import say
from ...clients.runs import open_run
from ...core.errors import UserError
from ...core.samples import Floats
from ...experiments.results import experiment_names
from ...store.format import SUFFIX
from ..run.run_tables import KINDS, run_table
from .statistics import open_table


def open_rows(name: str, kind: str | None, needed: Sequence[str]) -> Data:
    if (
        name in experiment_names()
        or ("." in name and not name.endswith(SUFFIX))
        or (Path(name).is_file() and not name.endswith(SUFFIX))
    ):
        data = open_table(name, needed)[0]
    else:
        with open_run(name, samples=False) as run:
            tables = [table for own in ([kind] if kind else KINDS) if len(table := run_table(run, own))]
        if not tables:
            raise UserError(
                f"run {name} has recorded no {kind or 'tasks'}; it may be too short, or still running"
            )
        data = max(tables, key=lambda table: sum(map(table.has, needed)))
    for note in data.notes:
        say(f"trimtab: {note}")
    return data


def row_names(data: Data) -> list[str]:
    """What tells each row from the others."""
    measured = data.numeric_columns()
    naming = [
        name
        for name in data.columns
        if name not in measured and not (name in ("rank", "kind") and data.columns[0] in ("task", "region"))
    ]
    cells = zip(*(data.texts(name) for name in naming[:6]), strict=True)
    return (
        [" ".join(filter(None, own)) for own in cells]
        if naming
        else [f"line {line}" for line in data.table.lines]
    )


def scores_of(data: Data, metrics: Sequence[str], curve: str) -> tuple[list[str], Floats]:
    columns = {data.name(name): data.numbers(name) for name in metrics} or {
        n: v for n, v in data.measurements().items() if np.nan_to_num(v).any()
    }
    if not columns:
        raise UserError(f"{data.table.path} has no column of numbers; check its separator and its header")
    return list(columns), np.column_stack([score(values, curve) for values in columns.values()])
