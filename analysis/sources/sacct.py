"""Slurm's accounts, from `sacct -P`. A job has a row, and so has each of its steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.tables import Table
from ...core.text import counted
from ..data import Data, Origin
from ..units import quantity

_NO_VALUE = ("Unknown", "INVALID", "UNLIMITED", "Partition_Limit")


def from_table(table: Table, needed: Sequence[str], each_run: bool) -> Data | None:
    """For `each_run`, a job counts once, and only if it completed."""
    key = next((name for name in ("JobID", "JobIDRaw") if name.casefold() in table.positions), None)
    if not key:
        return None
    rows = table.rows.copy()
    for word in _NO_VALUE:
        rows[rows == word] = ""
    table = replace(table, rows=rows)
    notes: list[str] = []
    asked = {name.casefold() for name in needed}
    if each_run and key.casefold() not in asked:
        table = _without_steps(table, table.position(key), notes)
    if each_run and "state" in table.positions and "state" not in asked:
        completed = np.array([cell.upper() == "COMPLETED" for cell in table.rows[:, table.position("State")]])
        if completed.any() and not completed.all():
            notes.append(f"Left out {counted(int((~completed).sum()), 'row')} whose State is not COMPLETED.")
            table = table.only(completed)
    labels = [
        name for name in table.header if name.casefold() in ("jobid", "jobidraw", "jobname", "exitcode")
    ]
    naming = [name for name in labels if name.casefold() != "exitcode"]
    response = "Elapsed" if "elapsed" in table.positions else None
    return Data(table, notes, labels, Origin(response, naming=naming))


def _without_steps(table: Table, key: int, notes: list[str]) -> Table:
    """Each job's row takes the largest Max… of its steps. The steps of a single job are its runs."""
    ids = [cell.partition(".") for cell in table.rows[:, key].tolist()]
    jobs = {job: i for i, (job, _, step) in enumerate(ids) if not step}
    if len(jobs) in (0, len(ids)):
        return table
    numbered = np.array([step.isdecimal() for _, _, step in ids])
    if len(jobs) == 1 and numbered.sum() > 1:
        notes.append(f"There is one job, so its {numbered.sum()} numbered steps count as the runs.")
        return table.only(numbered)

    def size(cell: str) -> float:
        found = quantity(cell.replace(",", "."), 1024)
        try:
            return float(found.number) * found.scale if found else -1.0
        except ValueError:
            return -1.0

    for column, title in enumerate(table.header):
        if title.casefold().startswith("max") and not title.casefold().endswith(("node", "task")):
            cells = table.rows[:, column]
            for i, (job, _, _) in enumerate(ids):
                if job in jobs and size(cells[i]) > size(cells[jobs[job]]):
                    cells[jobs[job]] = cells[i]
    notes.append(f"Each job counts once: its steps ({len(ids) - len(jobs)} rows) give only its Max… columns.")
    return table.only(np.array([not step for _, _, step in ids]))
