"""What a stream's frames are of, and how finely each series is kept. A frame carries only what changed."""

from decimal import Decimal
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray

from ..samples import Floats

MAX_FRAME_VALUES = 2**21
MAX_LAYOUT_BYTES = 2**25
MAX_EXPONENT = 300
MAX_DIGITS = 9
MAX_CHOSEN = 8
LOOSE_UNITS = 4
"""A loose series is within this many units of the truth, and a tight one within one."""

Unit = tuple[
    Annotated[int, msgspec.Meta(ge=0, le=999)],
    Annotated[int, msgspec.Meta(ge=-MAX_EXPONENT, le=MAX_EXPONENT)],
]
"""A mantissa and a power of ten. Mantissa 0 means that values are exact multiples of that power."""
EXACT: Unit = (0, 0)
Index = Annotated[int, msgspec.Meta(ge=0, le=2**31)]


class Layout(msgspec.Struct, frozen=True):
    """Fields travel by their position, so new ones go last."""

    rows: list[str] = []
    sensor: str = ""
    scope: str = ""
    metrics: list[str] = []
    digits: Annotated[int, msgspec.Meta(ge=0, le=MAX_DIGITS)] = 0
    """The decimal places of the times."""
    units: list[Unit] = []
    grains: list[Unit] = []
    """The units at the default tolerance, if they differ. Tasks are compared on this scale."""
    signed: list[Index] = []
    """The metrics that have been below zero. No other is decoded so."""
    tight: bool = False
    """Whether every series is."""
    plan: int = 0
    classes: list[Index] = []
    """Each row's; empty if all are in class 0."""
    representatives: list[Index] = []
    outliers: list[Index] = []
    chosen: list[Index] = []


class Block(NamedTuple):
    """A frame's samples."""

    layout: Layout
    times: Floats
    values: Floats
    """Times by rows by metrics. NaN is missing."""
    present: NDArray[np.bool_]
    """Times by rows: whether the row was sampled at all."""
    bounds: Floats
    """How far each value may be from the truth."""


def unit_for(tolerance: float) -> Unit:
    """The largest unit that keeps loose series strictly within the tolerance."""
    unit = Decimal(min(tolerance / LOOSE_UNITS * (1 - 1e-9), 10.0**MAX_EXPONENT))
    exponent = unit.adjusted() - 2
    return (int(unit.scaleb(-exponent)), exponent) if unit and exponent >= -MAX_EXPONENT else EXACT


def loose_bounds(units: list[Unit]) -> Floats:
    return np.array([float(f"{LOOSE_UNITS * mantissa}e{exponent}") for mantissa, exponent in units])


def write_changes(old: Layout, new: Layout) -> bytes:
    pairs = zip(msgspec.structs.astuple(old), msgspec.structs.astuple(new), strict=True)
    changes: dict[int, Any] = {field: now for field, (then, now) in enumerate(pairs) if then != now}
    if not changes:
        return b""
    if 0 in changes:
        kept, gone = 0, []
        for i, row in enumerate(old.rows):
            if kept < len(new.rows) and new.rows[kept] == row:
                kept += 1
            else:
                gone.append(i)
        changes[0] = gone, new.rows[kept:]
    plain = msgspec.msgpack.encode(changes)
    return min(plain, zstandard.compress(plain), key=len) if len(plain) > 48 else plain


def read_changes(old: Layout, data: bytes) -> Layout:
    """Raises ValueError if they are damaged."""
    try:
        if data.startswith(zstandard.FRAME_HEADER):
            if not 0 <= zstandard.frame_content_size(data) <= MAX_LAYOUT_BYTES:
                raise ValueError("the frame's layout is too large")
            data = zstandard.decompress(data)
        changes = msgspec.msgpack.decode(data, type=dict[Index, Any])
        if 0 in changes:
            gone, added = msgspec.convert(changes[0], tuple[set[int], list[str]])
            changes[0] = [row for i, row in enumerate(old.rows) if i not in gone] + added
        named = {Layout.__struct_fields__[field]: value for field, value in changes.items()}
        new = msgspec.convert(msgspec.structs.asdict(old) | named, Layout)
    except (zstandard.ZstdError, msgspec.DecodeError, IndexError, RecursionError) as error:
        raise ValueError(f"the frame's layout is damaged: {error}") from None
    rows, metrics = len(new.rows), len(new.metrics)
    if not (
        0 < rows * metrics <= MAX_FRAME_VALUES
        and old.metrics in ([], new.metrics)
        and len(new.units) == metrics
        and len(new.grains) in (0, metrics)
        and len(new.classes) in (0, rows)
        and len(new.chosen) <= MAX_CHOSEN
        and max([0, *new.signed, *new.chosen]) < metrics
        and max([0, *new.representatives, *new.outliers]) < rows
    ):
        raise ValueError("the frame's layout contradicts itself")
    return new
