"""Tables from files. Each tool's own format has a file here, and is known by what the file holds."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import UserError
from ...core.tables import MAX_BYTES, MAX_TITLE_LINES, Table, read_table, text_lines
from ..data import Data
from ..units import quantity
from . import google_benchmark, hyperfine, layouts, perf_stat, pytest_benchmark, sacct, sadf, workbook
from .totals import without_totals

_COUNTING = re.compile(r"reps?|repeat|repetition|replicate|run|row|trial|block|id|index|seed|timestamp", re.I)
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|$))')


def read_data(path: Path, needed: Sequence[str] = (), *, each_run: bool = False) -> Data:
    """`needed` helps to find the header, the sheet, or the section of an sadf export. With `each_run`, a
    tool's output is given as one row for each independent run, as statistics need it."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB; split it")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"\xd0\xcf\x11\xe0" or path.suffix.lower() in (".ods", ".numbers", ".xlsb"):
        raise UserError(
            f"{path} is a workbook, but no plain .xlsx one; save it as .xlsx with no password, or as CSV"
        )
    notes: list[str] = []
    is_workbook = magic == b"PK\x03\x04"
    lines = (
        workbook.sheet_lines(path, needed, notes)
        if is_workbook
        else text_lines(path, MAX_BYTES, longest=MAX_BYTES)
    )
    top = list(islice(lines, MAX_TITLE_LINES))
    data = _read(path, top, chain(top, lines), needed, each_run, is_workbook)
    if not len(data):
        raise UserError(f"{path} has a header but no rows; check that it was saved whole")
    data.notes[:0] = notes
    return data


def _read(
    path: Path, top: list[str], lines: Iterator[str], needed: Sequence[str], each_run: bool, is_workbook: bool
) -> Data:
    opening = "".join(line[:4096] for line in top)
    if (start := _json_start(top)) is not None:
        return _from_json(path, islice(lines, start, None), needed, each_run)
    if sadf.HEADER.search(opening):
        return sadf.from_lines(path, lines, needed)
    if google_benchmark.CONSOLE_HEADER.search(opening):
        return google_benchmark.from_console(path, lines)
    if "Performance counter stats for" in opening:
        raise UserError(f"{path} is perf's report for reading, with rounded figures; run perf stat with -x,")
    if separator := perf_stat.separator_of(top):
        return perf_stat.from_lines(path, lines, separator, needed, each_run)
    source = lines if is_workbook else layouts.rewritten(path, top, lines)
    table = read_table(path, needed, lenient=True, lines=source)
    _check_header(table, needed)
    notes: list[str] = []
    table = without_totals(table, notes)
    for read in (
        hyperfine.from_table,
        google_benchmark.from_table,
        lambda t: sacct.from_table(t, needed, each_run),
    ):
        if len(table.rows) and (data := read(table)) is not None:
            data.notes[:0] = notes
            return data
    return Data(table, notes, filter(_COUNTING.fullmatch, table.header))


def _json_start(top: Sequence[str]) -> int | None:
    """Its line. A preamble may come before it, but in a table that is a cell."""
    for i, line in enumerate(top):
        if _JSON_START.match(line):
            follows_text = any(other.strip() and not other.startswith(("#", "```")) for other in top[:i])
            return None if follows_text and line.strip() != "{" else i
    return None


def _check_header(table: Table, needed: Sequence[str]) -> None:
    """A first row of measurements must not become the header."""
    if not len(table.rows) or any(map(Data(table).has, needed)):
        return
    above, below = ([bool(quantity(cell)) for cell in row] for row in (table.header, table.rows[0].tolist()))
    measured = [title for title in table.header if quantity(title) and not title.isdecimal()]
    if measured and sum(above) >= sum(below):
        raise UserError(
            f"{table.path} has no header, since its first row has values such as '{measured[0]}'; give it a"
            f" first line that names its columns"
        )


def _from_json(path: Path, lines: Iterator[str], needed: Sequence[str], each_run: bool) -> Data:
    # Google Benchmark writes these, which JSON does not have.
    text = re.sub(r'(?m)": -?(NaN|Infinity)(,?\s*)$', r'": null\2', "".join(lines))
    try:
        # perf writes an object on each line, among comments.
        values = msgspec.json.Decoder().decode_lines(re.sub(r"(?m)^(#|```).*", "", text))
        document: Any = values[0] if len(values) == 1 else values
        if isinstance(document, dict) and "counter-value" in document:
            document = values
        if isinstance(document, list):
            objects = msgspec.convert(document, list[dict[str, Any]])
            if any("counter-value" in one for one in objects):
                return perf_stat.from_json(path, objects, needed, each_run)
            data = Data.of(path, objects)
            data.labels.update(filter(_COUNTING.fullmatch, data.columns))
            return data
        if "results" in document:
            return hyperfine.from_json(path, document["results"])
        if "benchmarks" in document:
            benchmarks = msgspec.convert(document["benchmarks"], list[dict[str, Any]])
            if any("stats" in one for one in benchmarks):
                return pytest_benchmark.from_json(path, benchmarks, needed, each_run)
            return google_benchmark.from_json(path, benchmarks)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is not as its tool writes it ({error}); export it again") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not whole JSON ({error}); export it again") from None
    raise UserError(
        f"{path} is JSON, but not from hyperfine, Google Benchmark, pytest-benchmark or perf; write it as a"
        f" list of objects, or as CSV"
    )
