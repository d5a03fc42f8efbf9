"""Tells memory that keeps growing from memory that has settled."""

from itertools import pairwise

from ...core.records import Growth

MAX_POINTS = 64
PARTS = 4
MIN_SECONDS = 2.0
MIN_BYTES = 64 * 2**20
# The slowest part must have grown at this share of the mean rate.
STEADINESS = 0.4


class GrowthTracker:
    """Keeps the least memory held in each of a bounded number of intervals, so that spikes do not count."""

    def __init__(self) -> None:
        self._points: list[tuple[float, float]] = []
        self._spacing = 0.1
        self._interval_began = 0.0

    def add(self, at: float, held_bytes: float) -> bool:
        """Says whether an interval has ended."""
        points = self._points
        if points and at - self._interval_began < self._spacing:
            if held_bytes < points[-1][1]:
                points[-1] = at, held_bytes
            return False
        self._interval_began = at
        if len(points) >= MAX_POINTS:
            self._points = [
                min(pair, key=lambda p: p[1]) for pair in zip(points[::2], points[1::2], strict=True)
            ]
            self._spacing = (at - points[0][0]) / len(self._points)
        self._points.append((at, held_bytes))
        return True

    def growth(self) -> Growth | None:
        """The longest steady growth that goes on until now, and has lasted for half of the run."""
        points = self._points
        if len(points) <= PARTS or points[-1][1] - points[0][1] < MIN_BYTES:
            return None
        for first in (0, len(points) // 4, len(points) // 2):
            if found := _steady(points[first:]):
                return found
        return None


def _steady(points: list[tuple[float, float]]) -> Growth | None:
    (began, first), (end, last) = points[0], points[-1]
    if len(points) <= PARTS or end - began < MIN_SECONDS or last - first < MIN_BYTES:
        return None
    rate = (last - first) / (end - began)
    marks = [points[round(part * (len(points) - 1) / PARTS)] for part in range(PARTS + 1)]
    if any(b[1] - a[1] < STEADINESS * rate * (b[0] - a[0]) for a, b in pairwise(marks)):
        return None
    # The first part may include the loading of its data.
    middle, held = marks[PARTS // 2]
    return Growth(round(began, 3), round(end, 3), round((last - held) / (end - middle)), last)
