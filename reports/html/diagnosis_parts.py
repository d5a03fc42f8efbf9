"""The page's bar of where the time went, and its flame graph."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure

from ...control.detectors.base import RunTotals
from ...control.functions import Stack, stacks_of
from ...core.records import Frame, StackSamples
from ...core.time_uses import USES
from ..run.diagnosis import function_rows, shares_of, time_split
from ..run.names import short_function
from .page import COLOURS, WIDTH_INCHES, Part, label, picture, table

MAX_DEPTH = 24
MIN_DRAWN_SHARE = 0.004
ROW_INCHES = 0.22
LETTERS_ACROSS = 150
_OWN, _LIBRARY = "#f3b37f", "#bcd9ea"
_ON_A_CPU = ("computing", "spinning", "kernel", "page_faults")


class Box(NamedTuple):
    """One frame of a flame graph. Its place and width are shares of the whole."""

    depth: int
    left: float
    width: float
    frame: Frame


def flame_boxes(stacks: list[tuple[Stack, float]], depth: int = 0, left: float = 0.0) -> Iterator[Box]:
    """`stacks` have their shares. The widest callee comes first."""
    groups = defaultdict[tuple[str, str], list[tuple[Stack, float]]](list)
    for stack, share in stacks:
        if depth < len(stack):
            groups[stack[depth].name, stack[depth].file].append((stack, share))
    widths = [(sum(share for _, share in group), group) for group in groups.values()]
    for width, group in sorted(widths, key=lambda entry: -entry[0]):
        if width >= MIN_DRAWN_SHARE:
            yield Box(depth, left, width, group[0][0][depth])
            yield from flame_boxes(group, depth + 1, left)
        left += width


def _shortened(stack: Stack) -> Stack:
    if len(stack) <= MAX_DEPTH:
        return stack
    return (*stack[: MAX_DEPTH // 2 - 1], Frame("…", ""), *stack[-MAX_DEPTH // 2 :])


def _flame_graph(stacks: list[tuple[Stack, float]]) -> Figure:
    total = sum(seconds for _, seconds in stacks)
    boxes = list(flame_boxes([(_shortened(stack), seconds / total) for stack, seconds in stacks]))
    rows = max((box.depth for box in boxes), default=0) + 1
    figure = Figure(figsize=(WIDTH_INCHES, ROW_INCHES * rows + 0.1))
    axes = figure.subplots()
    axes.barh(
        [box.depth for box in boxes], [box.width for box in boxes], 1.0, [box.left for box in boxes],
        color=[_OWN if box.frame.own else _LIBRARY for box in boxes], edgecolor="white", linewidth=0.6,
    )  # fmt: skip
    for box in boxes:
        if (room := int(LETTERS_ACROSS * box.width) - 1) >= 4:
            axes.text(
                box.left + 0.003,
                box.depth,
                label(short_function(box.frame.name), room),
                va="center",
                fontsize=8,
            )
    axes.set(xlim=(0, 1), ylim=(-0.5, rows - 0.5))
    axes.set_axis_off()
    return figure


def _time_bars(shares: list[tuple[str, float]]) -> Figure:
    figure = Figure(figsize=(WIDTH_INCHES, 0.28 * len(shares) + 0.15))
    axes = figure.subplots()
    bars = axes.barh(
        [USES[name] for name, _ in shares], [share for _, share in shares],
        color=[COLOURS[0] if name in _ON_A_CPU else COLOURS[4] for name, _ in shares],
    )  # fmt: skip
    axes.bar_label(bars, [f"{share:.0%}" for _, share in shares], padding=3)
    axes.set(xlim=(0, 1.08), xticks=[], ylim=(len(shares) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
    return figure


def diagnosis_parts(run: RunTotals) -> Iterator[Part]:
    if shares := shares_of(time_split(run)):
        yield Part("heading", "Where the time went")
        words = ", ".join(f"{share:.0%} {USES[name]}" for name, share in shares)
        yield picture(_time_bars(shares), f"Its threads' time: {words}")
    if stacks := list(stacks_of(run.records(StackSamples))):
        yield Part("heading", "Functions")
        yield picture(_flame_graph(stacks), "A flame graph of the sampled CPU time")
        yield Part(
            "quiet", "Callers are below the functions that they call. The program's own code is orange."
        )
        yield table([">Share", "Function"], function_rows(run))
