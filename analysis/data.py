"""A table to analyse. Its cells stay text until a column is asked for as numbers or as levels."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, suggest
from ..core.samples import Floats
from ..core.tables import Table

MAX_VALUE = 1e100


class Factor(NamedTuple):
    name: str
    levels: list[str]
    """As the file spells them, in the order that they first come."""
    codes: NDArray[np.intp]

    def only(self, rows: NDArray[np.bool_]) -> "Factor":
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return Factor(self.name, [self.levels[i] for i in kept], codes)


class Data:
    def __init__(self, table: Table, notes: Iterable[str] = (), labels: Iterable[str] = ()) -> None:
        """`labels` are the columns that name a row, and are no measurement even if they hold numbers."""
        self.table, self.notes, self.labels = table, list(notes), set(labels)
        self.columns = [name for name in table.header if name]

    @classmethod
    def of(
        cls, source: str | Path, records: Sequence[Mapping[str, object]], labels: Iterable[str] = ()
    ) -> "Data":
        header = list(dict.fromkeys(name for record in records for name in record))
        rows = [
            ["" if (cell := record.get(name)) is None else str(cell) for name in header] for record in records
        ]
        return cls(Table(Path(source), ",", header, rows, list(range(1, len(rows) + 1)), set()), (), labels)

    def __len__(self) -> int:
        return len(self.table.rows)

    def has(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.columns)

    def name(self, written: str) -> str:
        """As the table spells it."""
        if not self.has(written):
            raise UserError(f"{self.table.path} has no column '{written}'; {suggest(written, self.columns)}")
        return self.table.header[self.table.position(written)]

    def texts(self, name: str) -> list[str]:
        position = self.table.position(self.name(name))
        return [row[position] for row in self.table.rows]

    def numbers(self, name: str) -> Floats:
        """NaN where a cell is empty."""
        values = np.array(self.table.numbers([self.name(name)])[0], float)
        for i in np.flatnonzero(abs(values) > MAX_VALUE)[:1]:
            where = f"{self.table.path}, line {self.table.lines[i]}"
            raise UserError(
                f"{where}: '{self.texts(name)[i][:40]}' in column '{name}' is too large; leave the cell empty"
            )
        return values

    def numeric_columns(self) -> list[str]:
        return [name for name in self.columns if name not in self.labels and self._numeric(name)]

    def measurements(self, *, lenient: bool = False) -> dict[str, Floats]:
        """Every column that is mostly numbers. Text in one is an error, unless `lenient` lets it be passed
        over."""
        found = {}
        for name in filter(self._numeric, self.columns) if lenient else self.numeric_columns():
            with contextlib.suppress(*[UserError] * lenient):
                found[name] = self.numbers(name)
        return found

    def _numeric(self, name: str) -> bool:
        cells, count = (
            [cell for cell in self.texts(name)[:: len(self) // 200 + 1] if cell.upper() not in ("", "NA")],
            0,
        )
        for cell in cells:
            with contextlib.suppress(ValueError):
                float(cell.replace(",", ".").replace("−", "-"))
                count += 1
        return count > len(cells) / 2

    def factor(self, name: str) -> Factor:
        places: dict[str, int] = {}
        codes = np.array([places.setdefault(cell, len(places)) for cell in self.texts(name)], np.intp)
        return Factor(self.name(name), list(places), codes)

    def where(self, conditions: Mapping[str, str]) -> "Data":
        kept = np.ones(len(self), bool)
        for name, value in conditions.items():
            factor = self.factor(name)
            if value not in factor.levels:
                raise UserError(f"no row has {factor.name}={value}; {suggest(value, factor.levels)}")
            kept &= factor.codes == factor.levels.index(value)
        rows = np.flatnonzero(kept).tolist()
        table = self.table._replace(
            rows=[self.table.rows[i] for i in rows], lines=[self.table.lines[i] for i in rows]
        )
        return Data(table, self.notes, self.labels)
