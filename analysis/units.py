"""Cells that are not plain numbers: durations, sizes, and values with other units."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..core.errors import UserError
from ..core.samples import Floats
from ..core.tables import MISSING, TEXT, Table, is_number

SECONDS = "s"
BYTES = "B"
_MAX_CELL = 64
_SECONDS_IN = {
    name: seconds
    for names, seconds in (
        ("ps", 1e-12),
        ("ns nsec", 1e-9),
        ("us µs μs usec", 1e-6),
        ("ms msec", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}
_POWERS = {"": 0, "m": -1, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5}
_NUMBER = r"[-+−]?(?:\d[\d.,'’ \xa0\u202f]*\d|\d\.?|[.,]\d+)(?:[eE][-+−]?\d+)?"
_WITH_UNIT = re.compile(rf"({_NUMBER})\s*([^\d\s.,]\S*)?(?:\s*±.*)?")
_PREFIXED = re.compile(
    r"([mkKMGTP]?)(i?)(B|bytes|(?:B|b|bit|(?i:flop|op))/s|bps|(?i:flops?)|W|Wh|J|Hz|V|/s|)"
)
_UNPREFIXED = ("%", "x", "×", "C", "°C")
_CLOCK = re.compile(r"(?:(\d+)(-| days?,? ))?(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?")
_PART = r"(\d+(?:[.,]\d+)?) ?([a-zµμ]+) ?"
_PARTS = re.compile(rf"(?:{_PART}){{2,5}}")
_TITLE = re.compile(r"(?:# ?)?(.+?) ?(?:[(\[]([^()\[\]]+)[)\]])?")
_ABOUT_MEMORY = re.compile(r"rss|mem|vm|disk|byte|size|heap|cache|read|writ|buf|block|used|avail|free", re.I)


class Quantity(NamedTuple):
    """A cell, as a number that is still text, and what that is to be multiplied by to give `base`."""

    number: str
    scale: float = 1.0
    base: str | None = None
    """None for a plain number, and empty for one with only a prefix, such as 980M."""
    written: str = ""


class Column(NamedTuple):
    """A column's numbers, all in one unit."""

    values: Floats
    unit: str | None = None
    note: str | None = None
    """Of a reading that had to be chosen."""


def split_title(title: str) -> tuple[str, str | None]:
    """'power.draw [W]' gives the name and the unit."""
    match = _TITLE.fullmatch(title) if len(title) < 200 else None
    return (match[1], match[2]) if match else (title, None)


def _unit(text: str, thousand: int) -> tuple[float, str] | None:
    """Its size in its base unit, and that unit. `thousand` is what a K alone stands for."""
    if text in _SECONDS_IN:
        return _SECONDS_IN[text], SECONDS
    if re.fullmatch(r"(?i)[kmgtp]ib", text):
        text = f"{text[0].upper()}iB"
    if text in _UNPREFIXED:
        return 1, text
    if not (match := _PREFIXED.fullmatch(text)) or (match[2] and _POWERS[match[1]] < 1):
        return None
    prefix, binary, base = match.groups()
    step = 1024 if binary else 1000 if base else thousand
    return float(step) ** _POWERS[prefix], BYTES if base == "bytes" or (binary and not base) else base


@lru_cache(2**16)
def quantity(cell: str, thousand: int = 1000) -> Quantity | None:
    if is_number(cell):
        return Quantity(cell)
    if len(cell) > _MAX_CELL:
        return None
    if clock := _CLOCK.fullmatch(cell):
        days, _, first, second, third, fraction = clock.groups()
        # As in Slurm, two fields are minutes and seconds, unless days come before them.
        fields = (first, second, third or 0) if third or days else (0, first, second)
        seconds = sum(int(field) * size for field, size in zip(fields, (3600, 60, 1), strict=True))
        seconds += int(days or 0) * 86400 + float(f"0.{fraction or 0}")
        return Quantity("1", seconds, SECONDS, "clock" if third or days or fraction else "mm:ss")
    if _PARTS.fullmatch(cell):
        parts = re.findall(_PART, cell)
        if all(unit in _SECONDS_IN for _, unit in parts):
            seconds = sum(float(number.replace(",", ".")) * _SECONDS_IN[unit] for number, unit in parts)
            return Quantity("1", seconds, SECONDS, "clock")
    if (match := _WITH_UNIT.fullmatch(cell)) and is_number(match[1]):
        if not match[2]:
            return Quantity(match[1])
        if unit := _unit(match[2], thousand):
            return Quantity(match[1], *unit, match[2])
    return None


def read_column(table: Table, title: str) -> Column:
    """In the unit that the title names. If it names none, durations are in seconds and sizes in bytes, and
    other values keep their unit if they all have the same."""
    name, titled = split_title(title)
    thousand = 1024 if _ABOUT_MEMORY.search(name) else 1000
    wanted = _unit(titled, thousand) if titled else None
    try:
        return Column(table.numbers([title])[0], titled if wanted else None)
    except UserError:
        cells = table.rows[:, table.position(title)].tolist()
        found = [quantity(cell, thousand) or Quantity(cell) for cell in cells]
    numbers = np.array([one.number for one in found], TEXT)[:, None]
    values = replace(table, header=[title], rows=numbers).numbers([title])[0]
    scales = np.array([one.scale for one in found])
    written = {one.written for one in found if one.base is not None}
    if not (bases := [one.base for one in found if one.base is not None]):
        return Column(values, titled if wanted else None)
    base = next(filter(None, bases), "")
    if wanted and base in (wanted[1], ""):
        unit, size = titled, wanted[0]
    elif base not in (SECONDS, BYTES, "") and len(written) == 1:
        unit, size = written.copy().pop(), next(one.scale for one in found if one.base)
    else:
        unit, size = base or (BYTES if thousand == 1024 else None), 1.0
        if base not in (BYTES, ""):
            _refuse_plain(table, title, cells, found, values)
    for i, one in enumerate(found):
        if one.base not in (None, base) and (one.base or base != BYTES):
            raise UserError(
                f"{table.path}, line {table.lines[i]}: '{cells[i]}' in column '{title}' cannot be turned into"
                f" {base}, as the others are; give each kind of value a column"
            )
    plain = np.array([one.base is None for one in found])
    note = None
    if "mm:ss" in written and "clock" not in written:
        note = f"Times such as 1:30 in '{title}' are read as minutes and seconds."
    elif any(one.base == "" for one in found):
        note = f"In '{title}', K is read as {thousand:,}, and M and G as its powers."
    return Column(values * np.where(plain, 1, scales / size), unit, note)


def _refuse_plain(
    table: Table, title: str, cells: Sequence[str], found: Sequence[Quantity], values: Floats
) -> None:
    for i, one in enumerate(found):
        if one.base is None and values[i] != 0 and cells[i].lower() not in MISSING:
            raise UserError(
                f"{table.path}, line {table.lines[i]}: '{cells[i][:40]}' in column '{title}' has no unit, and"
                f" others there have one; add it"
            )
