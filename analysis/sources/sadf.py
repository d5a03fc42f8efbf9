"""sysstat's recordings, from `sadf -d`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...core.errors import UserError
from ...core.tables import TEXT, Table
from ..data import Data
from .totals import without_totals

HEADER = re.compile(r'"?#\s*hostname"?([;,\t])"?interval', re.IGNORECASE)
_KEYS = ["hostname", "interval", "timestamp"]
_INSTANCES = ("CPU", "DEV", "IFACE", "FILESYSTEM", "MOUNTPOINT", "INTR", "TTY", "FCHOST")


def from_lines(path: Path, lines: Iterable[str], needed: Sequence[str]) -> Data:
    """One section if that has all that is needed. Otherwise they are joined, with a row for each moment."""
    notes: list[str] = []
    if not (tables := [without_totals(table, notes) for table in _sections(path, lines)]):
        raise UserError(
            f"{path} has no header from sadf at the start of a line; export it again with sadf -d"
        )
    labels = [
        name
        for table in tables
        for name in table.header
        if name.lower() in _KEYS or name.upper() in _INSTANCES
    ]
    whole = [data for table in tables if all(map((data := Data(table, notes, labels)).has, needed))]
    if whole and (needed or len(tables) == 1):
        return whole[0]
    return Data(_joined(tables), notes, labels)


def _sections(path: Path, text: Iterable[str]) -> Iterator[Table]:
    sections: dict[tuple[str, tuple[str, ...]], dict[int, list[list[str]]]] = {}
    separator = ""
    header: tuple[str, ...] = ()
    section: dict[int, list[list[str]]] = {}
    for number, line in enumerate((line.rstrip("\r\n") for line in text), 1):
        if match := HEADER.match(line):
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
    start = next((i for i, name in enumerate(header) if name.upper() in _INSTANCES), len(header))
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
        first = 3 + (table.header[3:4] != [] and table.header[3].upper() in _INSTANCES)
        several = first == 4 and len(set(table.rows[:, 3])) > 1
        for row in table.rows.tolist():
            record = moments.setdefault((row[0], row[2]), dict(zip(table.header[:3], row, strict=False)))
            for name, cell in zip(table.header[first:], row[first:], strict=True):
                record[f"{name}[{row[3]}]" if first == 4 and (several or name in taken) else name] = (
                    cell.replace(",", ".")
                )
        taken.update(table.header)
    return Data.of(tables[0].path, list(moments.values())).table
