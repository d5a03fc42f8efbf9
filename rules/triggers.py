"""From an output's value to a steady yes or no: a threshold with hysteresis, a hold and a cool-down."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..core.samples import Floats
from .model import Output


class Trigger:
    """Turns an output's values into on and off, with hysteresis, a hold and a cooldown."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.hold_seconds = output.hold_seconds
        self.since: dict[str, float] = {}
        """When each task that is now on came on."""
        self._cool_until: dict[str, float] = {}
        self._acted_at = float("-inf")

    def update(self, start: float, end: float, keys: Sequence[str], values: Floats) -> list[int]:
        """Takes values measured from `start` to `end`; gives the tasks that have been on for the hold."""
        output = self._output
        above = np.flatnonzero(values >= output.off).tolist()
        if output.scope == "job":
            keys = ["job"] * len(keys)
        on = [i for i in above if keys[i] in self.since or values[i] >= output.on]
        self.since = {keys[i]: self.since.get(keys[i], start) for i in on}
        return [i for i in on if end - self.since[keys[i]] >= self.hold_seconds]

    def rested(self, now: float, key: str) -> bool:
        return self._cool_until.get(key, now) <= now

    def ready(self, now: float, key: str) -> bool:
        """Whether a task that is on may be acted on: it has rested, and shown the trouble afresh."""
        fresh = now - max(self.since.get(key, self.since.get("job", now)), self._acted_at)
        return self.rested(now, key) and now > self._acted_at and fresh >= self.hold_seconds

    @property
    def troubled_since(self) -> float:
        """When the present trouble began, or the last action if that is later."""
        return max(min(self.since.values()), self._acted_at)

    def cool(self, now: float, keys: Iterable[str], stretch: float = 1.0) -> None:
        """After an action. It leaves `update` alone, so that a replay needs only what the rules saw."""
        self._cool_until = {key: until for key, until in self._cool_until.items() if until > now}
        self._cool_until |= dict.fromkeys(keys, now + self._output.cooldown_seconds * stretch)
        self._acted_at = now
