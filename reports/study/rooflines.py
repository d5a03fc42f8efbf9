"""Runs under the roofline, as a table and in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from ...analysis.machines import NEAR_ROOF
from ...core.text import counted, series
from ...experiments.roofline import RooflinePoint

VALIDATED = 0.1


def headers(points: Sequence[RooflinePoint]) -> list[str]:
    model = ["ECM", "ERROR"] if any(point.ecm for point in points) else []
    return ["FLOP/B", "GFLOP/s", "ROOF", "OF ROOF", "BOUND", *model, "RUN"]


def rows(points: Sequence[RooflinePoint]) -> Iterator[list[object]]:
    modelled = any(point.ecm for point in points)
    for work, placed, ecm in points:
        if ecm:
            model = [f"{ecm['gflops']:.3g}", "(basis)" if ecm["calibrates"] else f"{ecm['error']:+.0%}"]
        else:
            model = ["", ""] if modelled else []
        yield [
            f"{placed.intensity:.3g}",
            f"{placed.gflops:.3g}",
            f"{placed.roof_gflops:.3g}",
            f"{placed.share_of_roof:.0%}",
            placed.bound,
            *model,
            work.label,
        ]


def lines(points: Sequence[RooflinePoint]) -> Iterator[str]:
    bounds = Counter(point.placed.bound for point in points)
    named = [f"{name} ({count})" if len(points) > 1 else name for name, count in bounds.most_common()]
    yield f"Bound by {series(named, 8)}."
    if far := sum(e.placed.share_of_roof < NEAR_ROOF and e.placed.bound != "communication" for e in points):
        yield (
            f"Under {NEAR_ROOF:.0%} of the roof, and so held back more by latency, scalar code or"
            f" waiting: {counted(far, 'run')}."
        )
    if over := sum(point.placed.share_of_roof > 1.2 for point in points):
        yield (
            f"Above the roof, so a cache holds some of the data or the counts are too high:"
            f" {counted(over, 'run')}."
        )
    if errors := [abs(point.ecm["error"]) for point in points if point.ecm and not point.ecm["calibrates"]]:
        within = sum(error <= VALIDATED for error in errors)
        yield (
            f"The ECM model is within {VALIDATED:.0%} for {within} of {len(errors)}; its median error"
            f" is {median(errors):.0%}."
        )
    yield from (f"Counts: {source}." for source in dict.fromkeys(point.work.source for point in points))
