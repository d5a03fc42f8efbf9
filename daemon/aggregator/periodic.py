"""Work that the aggregator repeats on another thread."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from .training import Submit

log = logging.getLogger(__name__)

T = TypeVar("T")
MAX_REST_SECONDS = 120.0


class Periodic(Generic[T]):
    """One task. After each turn it rests, for longer if the turn was long or failed."""

    def __init__(
        self, what: str, submit: Submit, work: Callable[[], T], seconds: float, share: float = 1.0
    ) -> None:
        """`share` is the most of the time that it should take. `what` completes 'cannot ...' in the log."""
        self._what, self._submit, self._work, self._seconds, self._share = what, submit, work, seconds, share
        self._turn: Future[tuple[T, float]] | None = None
        self._failures = 0
        self.next_due = 0.0

    def _timed(self) -> tuple[T, float]:
        began = time.monotonic()
        return self._work(), time.monotonic() - began

    def poll(self, now: float) -> T | None:
        """Gives what a turn gave, once."""
        if now >= self.next_due:
            self._turn, self.next_due = self._submit(self._timed), math.inf
        if not self._turn or not self._turn.done():
            return None
        turn, self._turn = self._turn, None
        if error := turn.exception():
            if not self._failures:
                log.error("cannot %s: %s", self._what, error)
            self._failures += 1
            self.next_due = now + min(self._seconds * self._failures, MAX_REST_SECONDS)
            return None
        result, took = turn.result()
        self._failures = 0
        self.next_due = now + max(self._seconds, min(took / self._share, MAX_REST_SECONDS))
        return result

    def hurry(self) -> None:
        if not self._turn:
            self.next_due = 0.0
