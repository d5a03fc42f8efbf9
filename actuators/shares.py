"""How many threads each process is held to."""

from weakref import WeakKeyDictionary

from ..core.errors import UserError
from ..sensors.probed import MAX_TEAM, Probed

# Changing a count ends or starts threads, so a new one must be seen this many times running.
STEADY_EVALUATIONS = 3


class Shares:
    """Keeps each process's count steady while its share of the CPUs wavers."""

    def __init__(self) -> None:
        self._differed: WeakKeyDictionary[Probed, int] = WeakKeyDictionary()

    def steady(self, probed: Probed, share: int, held: int | None) -> int:
        self._differed[probed] = 0 if held in (None, share) else self._differed.get(probed, 0) + 1
        return share if held is None or self._differed[probed] >= STEADY_EVALUATIONS else held


def parse_threads(text: str) -> int | None:
    """None for 'auto'."""
    if text == "auto":
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_TEAM):
        raise UserError(f"threads takes a number from 1 up, or auto, not '{text}'")
    return int(text)
