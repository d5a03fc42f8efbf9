"""Tables from files: CSV, hyperfine's exports, and those of `sadf -d`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ..core.errors import UserError
from ..core.tables import MAX_BYTES, TEXT, Table, read_table
from ..core.text import counted
from .data import Data

_COUNTING = {
    "rep",
    "reps",
    "repeat",
    "repetition",
    "replicate",
    "run",
    "trial",
    "block",
    "id",
    "index",
    "seed",
}
MAX_TOTALS = 8
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
_SADF_HEADER = re.compile(r'"?#\s*hostname"?([;,\t])"?interval', re.IGNORECASE)
_SADF_KEYS = ["hostname", "interval", "timestamp"]
_SADF_INSTANCES = ("CPU", "DEV", "IFACE", "FILESYSTEM", "MOUNTPOINT", "INTR", "TTY", "FCHOST")


class _Benchmark(msgspec.Struct):
    command: str
    times: list[float]
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}


class _Hyperfine(msgspec.Struct):
    results: list[_Benchmark]


def read_data(path: Path, needed: Sequence[str] = ()) -> Data:
    """`needed` helps to find the header, or the section of an sadf export."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB; split it")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        top = file.read(4096)
    if top.lstrip().startswith("{"):
        data = _hyperfine(path)
    elif _SADF_HEADER.search(top):
        data = _sadf(path, needed)
    else:
        table = read_table(path, needed, lenient=True)
        if [name.lower() for name in table.header[:4]] == ["command", "mean", "stddev", "median"]:
            data = _hyperfine_means(table)
        else:
            notes: list[str] = []
            labels = [name for name in table.header if name.lower() in _COUNTING]
            data = Data(_without_totals(table, notes), notes, labels)
    if not len(data):
        raise UserError(f"{path} has a header but no rows; check that it was saved whole")
    return data


def _without_totals(table: Table, notes: list[str]) -> Table:
    """A spreadsheet's rows of totals, at its foot. A name that other rows have too is a level."""
    names = table.rows[:, 0]
    for _ in range(MAX_TOTALS):
        if len(names) < 2 or not _TOTAL.fullmatch(name := names[-1]) or (names == name).sum() > 1:
            break
        names = names[:-1]
        notes.append(f"Left out line {table.lines[len(names)]}, '{name}', which looks like a total.")
    return table.only(slice(len(names)))


def _hyperfine(path: Path) -> Data:
    try:
        results = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Hyperfine, strict=False).results
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path} is not whole JSON from hyperfine --export-json ({error}); export it again"
        ) from None
    records = [
        {"command": result.command, **result.parameters, "time": time}
        for result in results
        for time, code in zip(result.times, result.exit_codes or [0] * len(result.times), strict=False)
        if code == 0
    ]
    data = Data.of(path, records, [name for result in results for name in result.parameters])
    if failed := sum(len(result.times) for result in results) - len(records):
        if not records:
            raise UserError(f"every run in {path} failed; mend the command, and run hyperfine again")
        data.notes.append(f"Left out {counted(failed, 'run')} that failed.")
    return data


def _hyperfine_means(table: Table) -> Data:
    header = [
        re.sub("(?i)^parameter_", "", "time" if i == 1 else name) for i, name in enumerate(table.header)
    ]
    note = "hyperfine's CSV has only each command's mean; --export-json keeps every run."
    return Data(replace(table, header=header), [note], header[8:])


def _sadf(path: Path, needed: Sequence[str]) -> Data:
    """One section if that has all that is needed. Otherwise they are joined, with a row for each moment."""
    notes: list[str] = []
    if not (tables := [_without_totals(table, notes) for table in _sections(path)]):
        raise UserError(
            f"{path} has no header from sadf at the start of a line; export it again with sadf -d"
        )
    labels = [
        name
        for table in tables
        for name in table.header
        if name.lower() in _SADF_KEYS or name.upper() in _SADF_INSTANCES
    ]
    whole = [data for table in tables if all(map((data := Data(table, notes, labels)).has, needed))]
    if whole and (needed or len(tables) == 1):
        return whole[0]
    return Data(_joined(tables), notes, labels)


def _sections(path: Path) -> Iterator[Table]:
    sections: dict[tuple[str, tuple[str, ...]], dict[int, list[list[str]]]] = {}
    separator, header, section = "", (), {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if match := _SADF_HEADER.match(line):
            separator = match[1]
            header = tuple(cell.strip('#" ') for cell in line.rstrip(separator).split(separator))
            section = sections.setdefault((separator, header), {})
        elif header:
            row = [cell.strip('" ') for cell in line.rstrip(separator).split(separator)]
            if len(row) > 3 and row[1] != "-1":  # which marks a restart or a comment
                section[number] = _unfolded(header, row, f"{path}, line {number}")
    for (separator, header), section in sections.items():
        rows = np.array([row for own in section.values() for row in own], TEXT).reshape(-1, len(header))
        lines = np.array([number for number, own in section.items() for _ in own], np.int64)
        yield Table(path, separator, [name.removesuffix("[...]") for name in header], rows, lines)


def _unfolded(header: Sequence[str], row: list[str], where: str) -> list[list[str]]:
    """With -h, the columns from an instance's name up to '[...]' repeat for each CPU or device."""
    if len(row) == len(header):
        return [row]
    ends = [i + 1 for i, name in enumerate(header) if name.endswith("[...]")]
    start = next((i for i, name in enumerate(header) if name.upper() in _SADF_INSTANCES), len(header))
    extra = len(row) - len(header)
    if len(ends) != 1 or extra < 0 or start >= ends[0] or extra % (ends[0] - start):
        raise UserError(f"{where}: its cells do not match the header; export it with sadf -d, without -h")
    width, rest = ends[0] - start, row[ends[0] + extra :]
    return [row[:start] + row[i : i + width] + rest for i in range(start, ends[0] + extra, width)]


def _joined(tables: Sequence[Table]) -> Table:
    """A column of one of several CPUs or devices is named like 'rxkB/s[eth0]'."""
    moments: dict[tuple[str, str], dict[str, str]] = {}
    taken: set[str] = set()
    for table in tables:
        first = 3 + (table.header[3:4] != [] and table.header[3].upper() in _SADF_INSTANCES)
        several = first == 4 and len(set(table.rows[:, 3])) > 1
        for row in table.rows.tolist():
            record = moments.setdefault((row[0], row[2]), dict(zip(table.header[:3], row, strict=False)))
            for name, cell in zip(table.header[first:], row[first:], strict=True):
                record[f"{name}[{row[3]}]" if first == 4 and (several or name in taken) else name] = (
                    cell.replace(",", ".")
                )
        taken.update(table.header)
    return Data.of(tables[0].path, list(moments.values())).table
