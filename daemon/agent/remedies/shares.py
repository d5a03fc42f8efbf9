"""How many threads each process is held to."""

from collections.abc import Iterable

from ....sensors.demand import BusyProcess, ThreadDemand
from ....sensors.probed import Probed
from .wishes import Wish

# Changing a count ends or starts threads, so a new one must be seen this many times running.
STEADY_LOOKS = 3


class Shares:
    def __init__(self, wish: Wish | None = None) -> None:
        """With a person's `wish`, the crowding does not count."""
        self.wish = wish
        self.threads: dict[Probed, int] = {}
        self._looks: dict[Probed, int] = {}

    def follow(self, crowd: ThreadDemand, members: Iterable[BusyProcess]) -> None:
        for member in members:
            if (probed := member.probed) and (
                share := int(self.wish.of(probed.rank) or 0) if self.wish else crowd.share(member)
            ):
                differs = share != self.threads.setdefault(probed, share)
                self._looks[probed] = (self._looks.get(probed, 0) + 1) * differs
                if self._looks[probed] >= STEADY_LOOKS:
                    self.threads[probed] = share

    def drop(self, probed: Probed) -> None:
        self.threads.pop(probed, None)
        self._looks.pop(probed, None)
