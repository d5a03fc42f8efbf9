"""What the rules of scope 'file' see: one row for each busy file of each process."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import nan
from typing import NamedTuple

import numpy as np

from ....core.catalogue import FILE_LOOKS
from ....core.samples import Floats, Samples
from ....rules.patterns.network import CLASSES, classify
from ....sensors.probed import Probed
from .routes import Routes

MAX_ROWS = 256
MIN_ACCESSES = 8


class Opened(NamedTuple):
    probed: Probed
    place: int

    @property
    def path(self) -> str:
        return self.probed.accesses.paths[self.place]

    @property
    def key(self) -> str:
        return f"{self.path.rpartition('/')[2][-40:]}:{self.probed.id.id}#{self.place}"

    def count(self, name: str) -> int:
        return int(self.probed.page.files[name][self.place])


class FileSight:
    """A rules.judge.Sight."""

    def __init__(
        self, start: float, end: float, keys: list[str], known: Mapping[str, Floats | float]
    ) -> None:
        self.start, self.end, self.keys = start, end, keys
        self._known = {**known, "span_ms": round(1000 * (end - start))}
        self.rows: list[Opened] = []
        self.states: list[int | None] = []
        """For a row that follows an earlier route more surely than a stride, its place on that."""

    def value(self, name: str) -> Floats | float:
        return self._known.get(name, nan)

    def trail(self) -> Samples:
        columns = [np.broadcast_to(self.value(metric.name), len(self.keys)) for metric in FILE_LOOKS.metrics]
        return Samples(FILE_LOOKS.name, self.end, self.keys, np.array(columns, float).T)


class Looker:
    def __init__(self, routes: Routes, started: float) -> None:
        self._routes, self.looked_at = routes, round(started, 3)
        self._before: dict[Probed, tuple[int, Floats]] = {}

    def _changes(self, probed: Probed) -> dict[Opened, Floats]:
        """Accesses, nanoseconds stalled and prefetches since the last look.

        The first gives none, so that a trial has some of the trouble to compare with.
        """
        calls, before = self._before.get(probed, (0, None))
        if calls == probed.header.file_calls or not probed.accesses.paths:
            return {}
        files = probed.page.files[: max(probed.accesses.paths) + 1]
        totals = np.array([files[name] for name in ("accesses", "stall_ns", "prefetches")], float).T
        self._before[probed] = probed.header.file_calls, totals.copy()
        if before is None:
            return {}
        busy = totals[:, 0] >= MIN_ACCESSES
        totals[: len(before)] -= before
        found = np.flatnonzero(busy & (totals[:, 0] > 0)).tolist()
        return {Opened(probed, index): totals[index] for index in found if index in probed.accesses.paths}

    def look(self, now: float, live: Iterable[Probed], of_job: Mapping[str, float]) -> FileSight:
        # To the millisecond, as they are stored, so that a replay counts each hold alike.
        start, self.looked_at = self.looked_at, round(now, 3)
        changes = {row: change for probed in live for row, change in self._changes(probed).items()}
        rows = sorted(changes, key=lambda row: -changes[row][1])[:MAX_ROWS]
        if not rows:
            return FileSight(start, self.looked_at, [], of_job)
        windows = np.array([row.probed.accesses.window(row.place) for row in rows])
        classes = dict(zip(CLASSES, classify(windows).T, strict=True))
        _, stalled, prefetches = np.array([changes[row] for row in rows]).T
        moved = Counter[str]()
        for row in rows:
            moved[row.path] += int(row.probed.page.files["tallies"][row.place, :2, :, 1].sum())
        located = [
            self._routes.locate(*row) if random > 0.2 else (None, 0.0)
            for row, random in zip(rows, classes["random"].tolist(), strict=True)
        ]
        sight = FileSight(start, self.looked_at, [row.key for row in rows], {
            **of_job,
            **{f"file_{name}": classes[name] for name in ("sequential", "strided", "random", "uniform")},
            "file_reading": 1 - classes["writing"],
            "file_predictable": np.array([foreseen for _, foreseen in located]),
            "file_stall": np.clip(stalled / 1e9 / (self.looked_at - start), 0, 1),
            "file_request": windows["size"].sum(axis=1) // np.maximum((windows["size"] > 0).sum(axis=1), 1),
            "file_passes": np.array([moved[row.path] / max(row.count("extent"), 1) for row in rows]),
            "file_prefetching": (prefetches > 0).astype(float),
        })  # fmt: skip
        strided = classes["strided"].tolist()
        sight.rows, sight.states = (
            rows,
            [state if sure > strided[i] else None for i, (state, sure) in enumerate(located)],
        )
        return sight

    def part_with(self, probed: Probed) -> None:
        self._before.pop(probed, None)
