"""CSV tables as people save them: any usual separator, decimal commas, a title, empty rows, any case."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .errors import UserError

MAX_BYTES = 256 * 2**20
MAX_TITLE_LINES = 50
SEPARATORS = ",;\t|"
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Table(NamedTuple):
    path: Path
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]

    def position(self, name: str) -> int:
        exact = [i for i, title in enumerate(self.header) if title == name]
        found = exact or [i for i, title in enumerate(self.header) if title.casefold() == name.casefold()]
        if len(found) > 1:
            raise UserError(f"{self.path} has {len(found)} columns named '{name}'; keep one")
        return found[0]

    def numbers(self, names: Sequence[str]) -> list[list[float]]:
        """A list for each named column, with NaN for an empty cell."""
        positions = [self.position(name) for name in names]
        columns = [[row[i].lower().replace("−", "-") for row in self.rows] for i in positions]
        # "1,234" may be a decimal or a thousand. It is a decimal only if the file agrees.
        marks = {
            m
            for cells in columns
            for cell in cells
            for m in ",."
            if m in cell and not _GROUPED.fullmatch(cell)
        }
        decimal = marks or ({",", "."} if self.separator == ";" else {"."})
        return [
            [self._number(cell, line, name, decimal) for cell, line in zip(cells, self.lines, strict=True)]
            for name, cells in zip(names, columns, strict=True)
        ]

    def _number(self, cell: str, line: int, name: str, decimal: set[str]) -> float:
        if cell in _MISSING:
            return math.nan
        if not _NUMBER.fullmatch(cell):
            problem = "is not a number; write it like 1234.5, or leave the cell empty"
        elif _GROUPED.fullmatch(cell) and decimal != {cell[-4]}:
            problem = (
                "may be a decimal or a thousand; save the file with commas between cells, and plain numbers"
            )
        else:
            return float(cell.replace(",", "."))
        raise UserError(f"{self.path}, line {line}: '{cell[:40]}' in column '{name}' {problem}")


def read_table(path: Path, needed: Sequence[str]) -> Table:
    """The header is the first line that names every needed column."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines(MAX_BYTES + 1) if path.stat().st_size <= MAX_BYTES else None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    if lines is None or sum(map(len, lines)) > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB; split it")
    try:
        start, separator, header = _find_header(path, lines, needed)
        table = Table(path, separator, header, [], [])
        reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
        for raw in reader:
            row, line = [cell.strip() for cell in raw], start + 1 + reader.line_num
            if not any(row) or row[: len(header)] == header or (row[0].startswith("# ") and not any(row[1:])):
                continue
            if any(row[len(header) :]):
                raise UserError(
                    f"{path}, line {line}: more cells than the header has; quote any that hold '{separator}'"
                )
            table.rows.append((row + [""] * len(header))[: len(header)])
            table.lines.append(line)
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file ({error}); check its quotes") from None
    return table


def _find_header(path: Path, lines: Sequence[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    fewest = list(needed)
    for number, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            header = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            titles = {title.casefold() for title in header}
            missing = [name for name in needed if name.casefold() not in titles]
            if not missing:
                while not header[-1]:
                    header.pop()
                # With one column there is no separator, and a comma can only be a decimal one.
                return number, separator if separator in line else "\t", header
            fewest = min(fewest, missing, key=len)
    raise UserError(f"{path} has no column '{fewest[0]}'; its header must name {', '.join(needed)}")
