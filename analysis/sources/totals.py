"""The rows of totals that people add to a spreadsheet."""

import re

from ...core.tables import Table

MAX_TOTALS = 8
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)


def without_totals(table: Table, notes: list[str]) -> Table:
    """A spreadsheet's rows of totals, at its foot. A name that other rows have too is a level."""
    names = table.rows[:, 0]
    for _ in range(MAX_TOTALS):
        if len(names) < 2 or not _TOTAL.fullmatch(name := names[-1]) or (names == name).sum() > 1:
            break
        names = names[:-1]
        notes.append(f"Left out line {table.lines[len(names)]}, '{name}', which looks like a total.")
    return table.only(slice(len(names)))
