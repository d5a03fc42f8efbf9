"""A table to analyse. Its cells stay text until a column is asked for as numbers or as levels."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, suggest
from ..core.samples import Floats
from ..core.tables import MISSING, TEXT, Cells, Table, check_size, is_number

MAX_VALUE = 1e100


def renumbered(codes: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The codes that occur, and each row's place among them. Counting is far quicker than sorting."""
    if codes.max(initial=0) > len(codes):
        return np.unique(codes, return_inverse=True)
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[codes]


class FactorColumn(NamedTuple):
    """A column read as categories: its levels, and each row's place among them."""

    name: str
    levels: list[str]
    """As the file spells them, in the order that they first come."""
    codes: NDArray[np.intp]

    def only(self, rows: NDArray[np.bool_]) -> "FactorColumn":
        kept, codes = renumbered(self.codes[rows])
        return FactorColumn(self.name, [self.levels[i] for i in kept], codes)


class Data:
    """A table, with notes on how it was read."""

    def __init__(self, table: Table, notes: Iterable[str] = (), labels: Iterable[str] = ()) -> None:
        """`labels` are the columns that name a row, and are no measurement even if they hold numbers."""
        self.table, self.notes, self.labels = table, list(notes), set(labels)
        self.columns = [name for name in table.header if name]

    @classmethod
    def of(
        cls, source: str | Path, records: Sequence[Mapping[str, object]], labels: Iterable[str] = ()
    ) -> "Data":
        header = {name: i for i, name in enumerate(dict.fromkeys(chain(*records)))}
        check_size(source, len(records), len(header))
        rows = np.zeros((len(records), len(header)), TEXT)
        for row, record in zip(rows, records, strict=True):
            for name, cell in record.items():  # NumPy 2.0 garbles long texts that are put by a list of places
                row[header[name]] = "" if cell is None else str(cell)
        return cls(Table(Path(source), ",", list(header), rows, np.arange(1, len(rows) + 1)), (), labels)

    def __len__(self) -> int:
        return len(self.table.rows)

    def has(self, name: str) -> bool:
        return bool(name) and name.casefold() in self.table.positions

    def name(self, written: str) -> str:
        """As the table spells it."""
        if not self.has(written):
            raise UserError(f"{self.table.path} has no column '{written}'; {suggest(written, self.columns)}")
        return self.table.header[self.table.position(written)]

    def _cells(self, name: str) -> Cells:
        return self.table.rows[:, self.table.position(self.name(name))]

    def texts(self, name: str) -> list[str]:
        return self._cells(name).tolist()

    def numbers(self, name: str) -> Floats:
        """NaN where a cell is empty."""
        values = self.table.numbers([self.name(name)])[0]
        for i in np.flatnonzero(abs(values) > MAX_VALUE)[:1]:
            where = f"{self.table.path}, line {self.table.lines[i]}: '{self._cells(name)[i][:40]}'"
            raise UserError(f"{where} in column '{name}' is too large; leave the cell empty")
        return values

    def unit(self, name: str) -> str | None:
        return None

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
        sample = self._cells(name)[:: len(self) // 200 + 1].tolist()
        cells = [cell for cell in sample if cell.lower() not in MISSING]
        return sum(map(is_number, cells)) > len(cells) / 2

    def factor(self, name: str) -> FactorColumn:
        places: dict[str, int] = {}
        codes = np.fromiter((places.setdefault(cell, len(places)) for cell in self._cells(name)), np.intp)
        return FactorColumn(self.name(name), list(places), codes)

    def where(self, conditions: Mapping[str, str]) -> "Data":
        kept = np.ones(len(self), bool)
        for name, value in conditions.items():
            factor = self.factor(name)
            if value not in factor.levels:
                raise UserError(f"no row has {factor.name}={value}; {suggest(value, factor.levels)}")
            kept &= factor.codes == factor.levels.index(value)
        return Data(self.table.only(kept) if conditions else self.table, self.notes, self.labels)
