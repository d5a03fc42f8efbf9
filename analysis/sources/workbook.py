"""A sheet of an .xlsx workbook, as lines of CSV."""

import datetime
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ...core.errors import UserError
from ...core.tables import MAX_BYTES, MAX_TITLE_LINES, check_size
from ...core.text import series
from ..units import split_title
from .layouts import joined

MAX_CELLS = 2**22


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} s"
    return " ".join(str(value).splitlines())


def _top(sheet: Any) -> set[str]:
    """The names in its first rows."""
    sheet.reset_dimensions()  # some programs write wrong ones
    cells = [_text(cell) for row in islice(sheet.values, MAX_TITLE_LINES) for cell in row if cell is not None]
    return {name.casefold() for cell in cells for name in (cell, split_title(cell)[0])}


def sheet_lines(path: Path, needed: Sequence[str], notes: list[str]) -> Iterator[str]:
    """Of the first visible sheet that names the most of the needed columns."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 20} MiB; split it")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it drops
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            tops = {sheet: _top(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
            if not (sheets := [sheet for sheet, names in tops.items() if names]):
                raise UserError(f"{path} has no sheet with anything in its first {MAX_TITLE_LINES} rows")
            sheet = max(sheets, key=lambda one: sum(name.casefold() in tops[one] for name in needed))
            if others := [f"'{other.title}'" for other in sheets if other is not sheet]:
                notes.append(f"Read the sheet '{sheet.title}', and not {series(others)}.")
            rows = []
            cells = 0
            for row in sheet.values:
                cells += len(row) or 1
                check_size(path, cells, 1, MAX_CELLS)
                rows.append([_text(value) for value in row])
    # openpyxl has no exception of its own for a damaged part, and XML's errors are SyntaxErrors.
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        OSError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise UserError(
            f"{path} is not a whole .xlsx workbook ({error}); save it as one, or as CSV"
        ) from None
    width = max(map(len, rows))
    return (joined(row + [""] * (width - len(row)), ",") for row in rows)
