"""The routes that a job's reads take: kept for later runs, and matched against those of earlier ones."""

from collections import deque
from collections.abc import Mapping

import numpy as np
import zstandard

from ....core.records import MAX_ROUTE_STEPS, Route, RouteModel
from ....probe.page import FORECAST_STEPS
from ....rules.patterns.routes import Predictor, Steps
from ....sensors.probed import Probed
from ...outbox import Outbox

MIN_STEPS = 64
MAX_FOLLOWED = 32
MAX_ROUTES = 4
RECENT_STEPS = 24


class Routes:
    """Follows a job's reads of its files along the routes of earlier runs."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self.models: Mapping[str, RouteModel] = {}
        """By path."""
        self._predictors: dict[str, Predictor] = {}
        self._followed: dict[tuple[Probed, int], bytearray] = {}
        self._recent: dict[tuple[Probed, int], deque[int]] = {}
        self._kept: list[tuple[str, bytes]] = []

    def follow(self, probed: Probed) -> None:
        for index, steps in probed.accesses.take_steps(probed.header.route_steps).items():
            if probed.accesses.paths[index] in self.models:
                recent = self._recent.setdefault((probed, index), deque(maxlen=RECENT_STEPS))
                recent.extend(steps[-RECENT_STEPS:].tolist())
            if (probed, index) in self._followed or (len(steps) > 3 and len(self._followed) < MAX_FOLLOWED):
                route = self._followed.setdefault((probed, index), bytearray())
                route += steps[: MAX_ROUTE_STEPS - len(route) // 8].astype("<u8").tobytes()

    def locate(self, probed: Probed, index: int) -> tuple[int | None, float]:
        """Where on its earlier routes a file's reader is, and how well they have foreseen its latest
        steps."""
        path = probed.accesses.paths[index]
        if path not in self.models or (probed, index) not in self._recent:
            return None, 0.0
        if path not in self._predictors:
            self._predictors[path] = Predictor(self.models[path])
        return self._predictors[path].locate(np.array(self._recent[probed, index], np.uint64))

    def forecast(self, probed: Probed, index: int, state: int) -> Steps:
        return self._predictors[probed.accesses.paths[index]].forecast(state, FORECAST_STEPS - 1)

    def on_exit(self, probed: Probed, irregular: set[str]) -> None:
        """Keeps the longest routes through the files that were read at random."""
        for index, path in probed.accesses.paths.items():
            self._recent.pop((probed, index), None)
            if len(route := self._followed.pop((probed, index), b"")) >= 8 * MIN_STEPS and path in irregular:
                self._kept = sorted([*self._kept, (path, bytes(route))], key=lambda kept: -len(kept[1]))[
                    :MAX_ROUTES
                ]

    def close(self) -> None:
        for path, steps in self._kept:
            self._outbox.write(Route(self._outbox.new_key(), path, zstandard.compress(steps)))
