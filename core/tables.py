"""CSV tables as people save them: any usual separator, decimal commas, a title, empty rows, any case."""

import contextlib
import csv
import gzip
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from .errors import UserError

MAX_BYTES = 256 * 2**20
MAX_LINE_BYTES = 16 * 2**20
MAX_TITLE_LINES = 50
PIECE_CELLS = 2**18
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
    marks: set[str]
    """The decimal marks that the file has been seen to use."""

    def position(self, name: str) -> int:
        exact = [i for i, title in enumerate(self.header) if title == name]
        found = exact or [i for i, title in enumerate(self.header) if title.casefold() == name.casefold()]
        if len(found) > 1:
            raise UserError(f"{self.path} has {len(found)} columns named '{name}'; keep one")
        return found[0]

    def numbers(self, names: Sequence[str]) -> list[list[float]]:
        """A list for each named column, with NaN for an empty cell."""
        positions = [self.position(name) for name in names]
        if self.separator == "," and not self.marks - {"."}:
            with contextlib.suppress(ValueError):  # the plain case, ten times as fast
                columns = [[row[i] or "nan" for row in self.rows] for i in positions]
                if not any("_" in "".join(cells) for cells in columns):
                    return [list(map(float, cells)) for cells in columns]
        columns = [[row[i].lower().replace("−", "-") for row in self.rows] for i in positions]
        # "1,234" may be a decimal or a thousand. It is a decimal only if the file agrees.
        self.marks.update(
            m
            for cells in columns
            for cell in cells
            for m in ",."
            if m in cell and not _GROUPED.fullmatch(cell)
        )
        decimal = self.marks or ({",", "."} if self.separator == ";" else {"."})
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


def read_table(path: Path, needed: Sequence[str], *, lenient: bool = False) -> Table:
    """The header is the first line that names every needed column. If `lenient`, and there is none, or none
    is needed, it is the first that is as wide as the rows below it."""
    whole, *pieces = read_pieces(path, needed, MAX_BYTES, lenient=lenient)
    for piece in pieces:
        whole.rows.extend(piece.rows)
        whole.lines.extend(piece.lines)
    return whole


def read_pieces(
    path: Path, needed: Sequence[str], max_bytes: int, *, lenient: bool = False
) -> Iterator[Table]:
    """A table some rows at a time, so that a large one is never held as text. A `.gz` file is unpacked."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = _limited(path, file, max_bytes)
            top = list(islice(lines, MAX_TITLE_LINES))
            start, separator, header = (_any_header if lenient else _find_header)(path, top, needed)
            table, width = Table(path, separator, header, [], [], set()), len(header)
            reader = csv.reader(chain(top[start + 1 :], lines), delimiter=separator, skipinitialspace=True)
            for raw in reader:
                row, line = list(map(str.strip, raw)), start + 1 + reader.line_num
                if not any(row) or row[:width] == header or (row[0].startswith("# ") and not any(row[1:])):
                    continue
                if any(row[width:]):
                    raise UserError(
                        f"{path}, line {line}: more cells than the header; quote any with '{separator}'"
                    )
                if len(table.rows) * width >= PIECE_CELLS:
                    yield table
                    table = table._replace(rows=[], lines=[])
                table.rows.append(row if len(row) == width else (row + [""] * width)[:width])
                table.lines.append(line)
            yield table
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file ({error}); check its quotes") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}); copy it again") from None


def _limited(path: Path, file: IO[str], max_bytes: int) -> Iterator[str]:
    room = max_bytes if path.stat().st_size <= max_bytes else -1
    while room >= 0 and (line := file.readline(MAX_LINE_BYTES)):
        if len(line) == MAX_LINE_BYTES:
            raise UserError(f"{path} has a line longer than the limit of 16 MiB; check that it is a CSV file")
        room -= len(line)
        yield line
    if room < 0:
        raise UserError(f"{path} is larger than the limit of {max_bytes >> 20} MiB; split it")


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


def _any_header(path: Path, lines: Sequence[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    with contextlib.suppress(UserError):
        if len(needed) > 1:  # one name alone might be a title
            return _find_header(path, lines, needed)
    best: tuple[tuple[bool, int], int, str, list[str]] | None = None
    for separator in SEPARATORS[::-1]:  # the comma last, since it may be a decimal one
        rows = [
            [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])] for line in lines
        ]
        filled = [sum(map(bool, row)) for row in rows]
        width = max(filled, default=0)
        for number, row in enumerate(rows):
            # R leaves the first title empty. A line of numbers is no header.
            if filled[number] >= max(width - 1, min(width, 2), 1) and not all(
                map(_NUMBER.fullmatch, filter(None, row))
            ):
                score = width > 1, sum(len(other) == len(row) for other in rows[number:])
                if best is None or score > best[0]:
                    best = score, number, separator, row[: max(i for i, cell in enumerate(row) if cell) + 1]
                break
    if best is None:
        raise UserError(f"{path} has no header; give it a first line that names its columns")
    return best[1:]
