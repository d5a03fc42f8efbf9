"""Builds what the rules of scope 'file' see, over the time since they last did."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from ....core.samples import Floats
from ....rules.patterns.network import CLASSES, classify
from ....sensors.file_signals import FileSignals, OpenFile
from ....sensors.probed import Probed
from .routes import Routes

MAX_ROWS = 256
MIN_ACCESSES = 8


class FileObserver:
    """Classifies the latest accesses of each busy file."""

    def __init__(self, routes: Routes, started: float) -> None:
        self._routes, self.observed_at = routes, round(started, 3)
        self._before: dict[Probed, tuple[int, Floats]] = {}

    def _changes(self, probed: Probed) -> dict[OpenFile, Floats]:
        """Accesses, nanoseconds stalled and prefetches since the last time.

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
        return {OpenFile(probed, index): totals[index] for index in found if index in probed.accesses.paths}

    def observe(self, now: float, live: Iterable[Probed], of_job: Mapping[str, float]) -> FileSignals:
        # To the millisecond, as they are stored, so that a replay counts each hold alike.
        start, self.observed_at = self.observed_at, round(now, 3)
        changes = {row: change for probed in live for row, change in self._changes(probed).items()}
        rows = sorted(changes, key=lambda row: -changes[row][1])[:MAX_ROWS]
        if not rows:
            return FileSignals(start, self.observed_at, [], of_job)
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
        signals = FileSignals(start, self.observed_at, [row.key for row in rows], {
            **of_job,
            **{f"file_{name}": classes[name] for name in ("sequential", "strided", "random", "uniform")},
            "file_reading": 1 - classes["writing"],
            "file_predictable": np.array([foreseen for _, foreseen in located]),
            "file_stall": np.clip(stalled / 1e9 / (self.observed_at - start), 0, 1),
            "file_request": windows["size"].sum(axis=1) // np.maximum((windows["size"] > 0).sum(axis=1), 1),
            "file_passes": np.array([moved[row.path] / max(row.total("extent"), 1) for row in rows]),
            "file_prefetching": (prefetches > 0).astype(float),
        })  # fmt: skip
        strided = classes["strided"].tolist()
        signals.files = rows
        signals.forecasts = {
            i: partial(self._forecast, rows[i], state)
            for i, (state, sure) in enumerate(located)
            if state is not None and sure > strided[i]
        }
        return signals

    def _forecast(self, file: OpenFile, state: int) -> bytes:
        return self._routes.forecast(*file, state).tobytes()

    def on_exit(self, probed: Probed) -> None:
        self._before.pop(probed, None)
