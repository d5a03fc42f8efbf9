"""A table to analyse. Its cells stay text until a column is asked for as numbers or as levels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, suggest
from ..core.samples import Floats
from ..core.tables import MISSING, TEXT, Cells, Table, check_size
from .units import quantity, read_column, split_title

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


class Origin(NamedTuple):
    """What a tool's format tells about the table that it wrote."""

    response: str | None = None
    """The column to analyse, unless another is asked for."""
    units: Mapping[str, str] = {}
    naming: Sequence[str] = ()
    """The columns that tell one row from another. The other labels follow from them."""
    aliases: Mapping[str, str] = {}
    sequential: str | None = None
    """The tool's name, if it makes all runs of one setting before those of the next."""
    whole_processes: bool = False
    """Whether each time includes the start of a process."""


class Data:
    """A table, with notes on how it was read."""

    def __init__(
        self,
        table: Table,
        notes: Iterable[str] = (),
        labels: Iterable[str] = (),
        origin: Origin | None = None,
    ) -> None:
        """`labels` are the columns that name a row, and are no measurement even if they hold numbers."""
        self.table = table
        self.notes = list(notes)
        self.labels = set(labels)
        self.origin = origin or Origin()
        self.columns = [name for name in table.header if name]
        # A title may be written without its unit, if no other is then the same.
        short = [split_title(title)[0].casefold() for title in self.columns]
        counts = Counter(short)
        self._aliases = {
            name: title for name, title in zip(short, self.columns, strict=True) if counts[name] == 1
        }
        self._aliases |= {alias.casefold(): title for alias, title in self.origin.aliases.items()}

    @classmethod
    def of(
        cls,
        source: str | Path,
        records: Sequence[Mapping[str, object]],
        labels: Iterable[str] = (),
        origin: Origin | None = None,
    ) -> "Data":
        header = {name: i for i, name in enumerate(dict.fromkeys(chain(*records)))}
        check_size(source, len(records), len(header))
        rows = np.zeros((len(records), len(header)), TEXT)
        for row, record in zip(rows, records, strict=True):
            for name, cell in record.items():  # NumPy 2.0 garbles long texts that are put by a list of places
                row[header[name]] = "" if cell is None else str(cell)
        return cls(
            Table(Path(source), ",", list(header), rows, np.arange(1, len(rows) + 1)), (), labels, origin
        )

    def __len__(self) -> int:
        return len(self.table.rows)

    def has(self, name: str) -> bool:
        return bool(name) and (name.casefold() in self.table.positions or name.casefold() in self._aliases)

    def name(self, written: str) -> str:
        """As the table spells it."""
        if not self.has(written):
            raise UserError(f"{self.table.path} has no column '{written}'; {suggest(written, self.columns)}")
        if written.casefold() not in self.table.positions:
            written = self._aliases[written.casefold()]
        return self.table.header[self.table.position(written)]

    def _cells(self, name: str) -> Cells:
        return self.table.rows[:, self.table.position(self.name(name))]

    def texts(self, name: str) -> list[str]:
        return self._cells(name).tolist()

    def numbers(self, name: str) -> Floats:
        """NaN where a cell is empty."""
        values, _, note = read_column(self.table, self.name(name))
        if note and note not in self.notes:
            self.notes.append(note)
        if (huge := np.flatnonzero(abs(values) > MAX_VALUE)).size:
            where = (
                f"{self.table.path}, line {self.table.lines[huge[0]]}: '{self._cells(name)[huge[0]][:40]}'"
            )
            raise UserError(f"{where} in column '{name}' is too large; leave the cell empty")
        return values

    def unit(self, name: str) -> str | None:
        """That of `numbers`, if it is known."""
        title = self.name(name)
        return self.origin.units.get(title) or read_column(self.table, title).unit

    def numeric_columns(self) -> list[str]:
        return [name for name in self.columns if name not in self.labels and self._numeric(name)]

    def measurements(self, *, lenient: bool = False) -> dict[str, Floats]:
        """Every column that is mostly numbers. Text in one is an error, unless `lenient` lets it be passed
        over."""
        found = {}
        for name in filter(self._numeric, self.columns) if lenient else self.numeric_columns():
            try:
                found[name] = self.numbers(name)
            except UserError:
                if not lenient:
                    raise
        return found

    def _numeric(self, name: str) -> bool:
        sample = self._cells(name)[:: len(self) // 200 + 1].tolist()
        cells = [cell for cell in sample if cell.lower() not in MISSING]
        return sum(quantity(cell) is not None for cell in cells) > len(cells) / 2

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
        chosen = Data(self.table.only(kept) if conditions else self.table, (), self.labels, self.origin)
        chosen.notes = self.notes  # shared, since reading a column may add one
        return chosen
