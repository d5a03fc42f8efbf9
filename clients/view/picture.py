"""Where the view is, and what it shows there. Pictures are made off the screen's thread, and never change."""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import NamedTuple

from ..remote import ReachableJob

_BARS = "▁▂▃▄▅▆▇"  # a full block would merge with the row above


class Location(NamedTuple):
    """Each field that is set narrows the one before. A process may be reached with no class."""

    job: str | None = None
    node: str | None = None
    group: int | None = None
    pid: int | None = None
    region: str | None = None


class Row(NamedTuple):
    """One row of the table."""

    key: str
    cells: Callable[[], Sequence[str]]
    """Called only for a row that is on the screen."""
    inside: Location | None = None
    style: str = ""


class StyledLine(NamedTuple):
    """One styled line of text."""

    text: str
    style: str = ""


class Picture(NamedTuple):
    """All that the screen shows at one moment."""

    place: Location
    path: Sequence[str] = ("cluster",)
    state: str = ""
    trends: Sequence[StyledLine] = ()
    headers: Sequence[str] = ()
    """Those of numbers start with '>'. The first column, or one that starts with '*', takes the spare
    width."""
    rows: Sequence[Row] = ()
    cpu_map: Sequence[tuple[int, list[str]]] = ()
    """Each CPU with its busy threads."""
    story: Sequence[StyledLine] = ()
    live: ReachableJob | None = None
    ranks: Sequence[int] = ()
    """Those that keys steer here; empty for the whole job."""
    automatic: bool = False
    knobs: str = ""
    problem: str = ""


def sparkline(values: Sequence[float], top: float = 0.0) -> str:
    """From zero to `top`, or to the largest value if that is more."""
    top = max([top, 1e-12, *filter(isfinite, values)])
    return "".join(_BARS[round(6 * max(value, 0) / top)] if isfinite(value) else " " for value in values)


def figure(value: float) -> str:
    if not isfinite(value):
        return "-"
    return (
        f"{value:.3g}"
        if abs(value) >= 1e9
        else f"{value:,.0f}"
        if abs(value) >= 100
        else f"{value:.3g}"
        if abs(value) >= 1
        else f"{value:.2f}"
    )


def percent(share: float) -> str:
    return f"{share:.0%}" if isfinite(share) else "-"
