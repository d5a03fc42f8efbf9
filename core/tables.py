"""CSV tables as people save them: any usual separator, decimal commas, a title, empty rows, any case."""

import contextlib
import csv
import gzip
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, AnyStr

import numpy as np
from numpy.typing import NDArray

from .errors import UserError
from .samples import Floats

MAX_BYTES = 256 * 2**20
MAX_CELLS = 2**26
MAX_LINE_BYTES = 16 * 2**20
MAX_TITLE_LINES = 50
PIECE_CELLS = 2**16
SEPARATORS = ",;\t|"
MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "<na>"}
    | {"[n/a]", "[not supported]", "[unknown error]"}  # nvidia-smi
    | {"<not counted>", "<not supported>"}  # perf
)
TEXT = np.dtypes.StringDType()
"""16 bytes for a cell, where a list of strings takes 80."""
Cells = NDArray[Any]

_LEAD = r"[-+−]?[1-9]\d{0,2}"
_NUMBER = re.compile(r"[-+−]?((\d+([.,]\d*)?|[.,]\d+)([eE][-+−]?\d+)?|(?ai:inf(inity)?))")
_GROUPED = re.compile(rf"{_LEAD}([.,'’ \xa0\u202f])\d{{3}}(\1\d{{3}})*((?!\1)[.,]\d+)?")
# These are also sought in many cells at once, with a line for each. "1,234" may be a decimal or a thousand.
_DOUBTFUL = re.compile(rf"^{_LEAD}[.,]\d{{3}}$", re.MULTILINE)
_OTHER_MARK = {".": ",", ",": "."}
_SURE_DECIMAL = {
    mark: re.compile(rf"^(?!{_LEAD}[.,]\d{{3}}$)[-+−]?\d*[{mark}]\d+([eE][-+−]?\d+)?$", re.MULTILINE)
    for mark in ".,"
}
_SURE_THOUSANDS = {
    mark: re.compile(
        rf"^{_LEAD}[{mark}]\d{{3}}(([{mark}]\d{{3}})+|[{other}]\d+)([{other}]\d+)?$", re.MULTILINE
    )
    for mark, other in _OTHER_MARK.items()
}


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell))


def check_size(path: Path | str, rows: int, columns: int, max_cells: int = MAX_CELLS) -> None:
    if rows * columns > max_cells:
        raise UserError(f"{path} has more than the limit of {max_cells:,} cells; split it")


@dataclass(frozen=True)
class Table:
    """The cells of a file of rows, as text, under its header."""

    path: Path
    separator: str
    header: list[str]
    rows: Cells
    lines: NDArray[np.int64]
    decimal_marks: set[str] = field(default_factory=set)
    thousands_marks: set[str] = field(default_factory=set)
    """Those that the file has been seen to use."""

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """By title, with its case folded."""
        found: dict[str, list[int]] = {}
        for i, title in enumerate(self.header):
            found.setdefault(title.casefold(), []).append(i)
        return found

    def position(self, name: str) -> int:
        alike = self.positions[name.casefold()]
        found = [i for i in alike if self.header[i] == name] or alike
        if len(found) > 1:
            raise UserError(f"{self.path} has {len(found)} columns named '{name}'; keep one")
        return found[0]

    def only(self, rows: NDArray[np.bool_] | slice) -> "Table":
        return replace(self, rows=self.rows[rows], lines=self.lines[rows])

    def numbers(self, names: Sequence[str]) -> Floats:
        """A row for each named column, with NaN for an empty cell."""
        positions = [self.position(name) for name in names]
        blocks = self._blocks(len(positions))
        texts = ["\n".join(self._cells(block, positions)) for block in blocks]
        self._learn_marks(texts)
        found = np.empty((len(self.rows), len(names)))
        for block, text in zip(blocks, texts, strict=True):
            found[block].flat[:] = self._plain(text, found[block].size) or [
                self._number(cell, at, names)
                for at, cell in enumerate(self._cells(block, positions), block.start * len(names))
            ]
        return found.T

    def _blocks(self, width: int) -> list[slice]:
        step = PIECE_CELLS // width + 1
        return [slice(start, start + step) for start in range(0, len(self.rows), step)]

    def _cells(self, block: slice, positions: Sequence[int]) -> list[str]:
        return self.rows[block].take(positions, axis=1).ravel().tolist()

    def _learn_marks(self, texts: Sequence[str]) -> None:
        """From some columns, or if they leave it open from the others, or else from the separator."""
        decimal = self.decimal_marks
        for text, mark in product(texts, ".,"):
            if mark in text and mark not in decimal and _SURE_DECIMAL[mark].search(text):
                decimal.add(mark)
            if mark in text and _SURE_THOUSANDS[mark].search(text):
                decimal.add(_OTHER_MARK[mark])
                self.thousands_marks.add(mark)
        if decimal or not any(map(_DOUBTFUL.search, texts)):
            return
        for block in self._blocks(len(self.header)) if self.separator != "," else ():
            text = "\n".join(self.rows[block].ravel().tolist())
            decimal.update(mark for mark, sure in _SURE_DECIMAL.items() if sure.search(text))
        if not decimal:
            decimal.update(".," if self.separator == ";" else ".")

    def _plain(self, text: str, count: int) -> list[float] | None:
        """The usual case, ten times as fast."""
        mark = max(self.decimal_marks, default=".")
        if len(self.decimal_marks) < 2 and _OTHER_MARK[mark] not in text and "_" not in text:
            with contextlib.suppress(ValueError):
                found = [float(cell or "nan") for cell in text.replace(mark, ".").split("\n")]
                return found if len(found) == count else None
        return None

    def _number(self, cell: str, at: int, names: Sequence[str]) -> float:
        if cell.lower() in MISSING:
            return math.nan
        problem = "may be a decimal or a thousand; save the file with commas between cells, and plain numbers"
        grouped, plain = _GROUPED.fullmatch(cell), cell.replace("−", "-")
        if grouped and _DOUBTFUL.fullmatch(cell):
            if self.decimal_marks == {grouped[1]}:
                return float(plain.replace(",", "."))
            if grouped[1] in self.thousands_marks - self.decimal_marks:
                return float(plain.replace(grouped[1], ""))
        elif grouped or _NUMBER.fullmatch(cell):
            return float((plain.replace(grouped[1], "") if grouped else plain).replace(",", "."))
        else:
            problem = "is not a number; write it like 1234.5, or leave the cell empty"
        row, column = divmod(at, len(names))
        raise UserError(
            f"{self.path}, line {self.lines[row]}: '{cell[:40]}' in column '{names[column]}' {problem}"
        )


def read_table(
    path: Path, needed: Sequence[str], *, lenient: bool = False, lines: Iterator[str] | None = None
) -> Table:
    """The header is the first line that names every needed column. If `lenient`, and there is none, or none
    is needed, it is the first that is as wide as the rows below it. `lines` stand in for the file's own."""
    pieces = list(read_pieces(path, needed, MAX_BYTES, MAX_CELLS, lenient=lenient, lines=lines))
    numbers = np.concatenate([piece.lines for piece in pieces])
    end = len(numbers)
    whole = replace(pieces[0], rows=np.empty((end, len(pieces[0].header)), TEXT), lines=numbers)
    while pieces:  # each is freed once it is copied
        rows = pieces.pop().rows
        whole.rows[end - len(rows) : end], end = rows, end - len(rows)
    return whole


def read_pieces(
    path: Path,
    needed: Sequence[str],
    max_bytes: int,
    max_cells: int,
    *,
    lenient: bool = False,
    lines: Iterator[str] | None = None,
) -> Iterator[Table]:
    """A table some rows at a time, so that a large one is never held as text."""
    line_count = 0
    if lines is None and path.is_file():  # a pipe can be read only once
        with _opened(path, "rb") as raw:
            blocks = _limited(path, iter(lambda: raw.read(2**20), b""), max_bytes)
            line_count = sum(block.count(b"\n") for block in blocks)
    lines = lines or text_lines(path, max_bytes)
    top = list(islice(lines, MAX_TITLE_LINES))
    start, separator, header = (_any_header if lenient else _find_header)(path, top, needed)
    check_size(path, line_count - start - 1, len(header), max_cells)
    table = Table(path, separator, header, np.empty(0, TEXT), np.empty(0, np.int64))
    count = 0
    try:
        for cells, numbers in _rows(table, chain(top[start + 1 :], lines), start + 1):
            check_size(path, count := count + len(numbers), len(header), max_cells)
            rows = np.array(list(map(str.strip, cells)), TEXT).reshape(-1, len(header))
            yield _tidied(replace(table, rows=rows, lines=np.array(numbers, np.int64)))
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file ({error}); check its quotes") from None


@contextlib.contextmanager
def _opened(path: Path, mode: str, **options: Any) -> Iterator[Any]:
    """A `.gz` file is unpacked."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, mode, **options) as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}); copy it again") from None


def text_lines(path: Path, max_bytes: int, longest: int = MAX_LINE_BYTES) -> Iterator[str]:
    with _opened(path, "rt", encoding="utf-8-sig", newline="") as file:
        for line in _limited(path, iter(lambda: file.readline(longest), ""), max_bytes):
            if len(line) == longest:
                raise UserError(
                    f"{path} has a line longer than the limit of {longest >> 20} MiB;"
                    f" check that it is a CSV file"
                )
            yield line


def _limited(path: Path, parts: Iterator[AnyStr], max_bytes: int) -> Iterator[AnyStr]:
    room = max_bytes if path.stat().st_size <= max_bytes else -1
    while room >= 0 and (part := next(parts, None)):
        room -= len(part)
        yield part
    if room < 0:
        raise UserError(f"{path} is larger than the limit of {max_bytes >> 20} MiB; split it")


def _rows(table: Table, lines: Iterator[str], skipped: int) -> Iterator[tuple[list[str], list[int]]]:
    """Some rows' cells, as many for each as the header has, and the lines on which they begin."""
    # The last, empty line gives an empty row unless an open quote swallows it.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=table.separator, skipinitialspace=True)
    width, cells, numbers, row, line = len(table.header), [], [], [], skipped + 1
    for row in reader:
        if row:
            if len(cells) >= PIECE_CELLS:
                yield cells, numbers
                cells, numbers = [], []
            if len(row) > width and any(map(str.strip, row[width:])):
                raise UserError(
                    f"{table.path}, line {line}: more cells than the header;"
                    f" quote any with '{table.separator}'"
                )
            cells += row if len(row) == width else (row + [""] * width)[:width]
            numbers.append(line)
        line = skipped + reader.line_num + 1
    if row:
        raise UserError(f"{table.path}, line {numbers[-1]}: a quote is never closed; close it, or remove it")
    yield cells, numbers


def _tidied(table: Table) -> Table:
    """Without empty rows, comments, Markdown's fences, and the header where it comes again."""
    first, alone = table.rows[:, 0], (table.rows[:, 1:] == "").all(axis=1)
    remark = (first == "") | np.strings.startswith(first, "# ") | np.strings.startswith(first, "```")
    unwanted = (alone & remark) | (table.rows == np.array(table.header, TEXT)).all(axis=1)
    return table.only(~unwanted) if unwanted.any() else table


def split_line(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # by the wrong separator, a wide table's line is one cell that is too long
        return []


def _trimmed(header: list[str]) -> list[str]:
    return header[: max(i for i, title in enumerate(header) if title) + 1]


def _find_header(path: Path, lines: Sequence[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    fewest = list(needed)
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            titles = {title.casefold() for title in split_line(line, separator) if title}
            missing = [name for name in needed if name.casefold() not in titles]
            if not missing:
                # With one column there is no separator, and a comma can only be a decimal one.
                return number, separator if separator in line else "\t", _trimmed(split_line(line, separator))
            fewest = min(fewest, missing, key=len)
    raise UserError(f"{path} has no column '{fewest[0]}'; its header must name {', '.join(needed)}")


def _any_header(path: Path, lines: Sequence[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    with contextlib.suppress(UserError):
        if len(needed) > 1:  # one name alone might be a title
            return _find_header(path, lines, needed)
    best: tuple[tuple[bool, int], int, str, list[str]] | None = None
    for separator in SEPARATORS[::-1]:  # the comma last, since it may be a decimal one
        rows = [split_line(line, separator) for line in lines]
        filled = [sum(map(bool, row)) for row in rows]
        width = max(filled, default=0)
        for number, row in enumerate(rows):
            # R leaves the first title empty. A line of numbers is no header.
            if filled[number] >= max(width - 1, min(width, 2), 1) and not all(
                map(_NUMBER.fullmatch, filter(None, row))
            ):
                score = width > 1, sum(len(other) == len(row) for other in rows[number:])
                if best is None or score > best[0]:
                    best = score, number, separator, _trimmed(row)
                break
    if best is None:
        raise UserError(f"{path} has no header; give it a first line that names its columns")
    return best[1:]
