"""Whose frames the aggregator decodes for its reviews.

Storing a frame costs a small part of what decoding it does. So past a limit a job's nodes take turns, and
every frame is still stored. A node that waits keeps its last plan, which costs bytes and never accuracy.
"""

from collections import OrderedDict
from typing import NamedTuple

from .open_run import NodePart

MAX_FOLLOWED = 1024
# Half make way each time. The other half carry the classes over, and give the newcomers peers.
SWAP_SECONDS = 60.0


class Swap(NamedTuple):
    """The nodes whose turns end, and those whose turns begin."""

    dropped: list[NodePart]
    taken_up: list[NodePart]


class ReviewQuota:
    """Which nodes are decoded now, and which wait for a turn."""

    def __init__(self) -> None:
        self.followed: OrderedDict[NodePart, None] = OrderedDict()
        self._waiting: OrderedDict[NodePart, None] = OrderedDict()
        self._swap_at = 0.0

    def add(self, now: float, part: NodePart) -> bool:
        """Says whether it is followed from its first frame."""
        if not self._waiting:
            self._swap_at = now + SWAP_SECONDS
        room = not self._waiting and len(self.followed) < MAX_FOLLOWED
        (self.followed if room else self._waiting)[part] = None
        return room

    def remove(self, part: NodePart) -> None:
        self.followed.pop(part, None)
        self._waiting.pop(part, None)

    def swap(self, now: float) -> Swap:
        swap = Swap([], [])
        if self._waiting and now >= self._swap_at:
            self._swap_at = now + SWAP_SECONDS
            wanted = min(len(self._waiting), MAX_FOLLOWED // 2)
            while len(self.followed) + wanted > MAX_FOLLOWED:
                swap.dropped.append(self.followed.popitem(last=False)[0])
        while self._waiting and len(self.followed) < MAX_FOLLOWED:
            swap.taken_up.append(part := self._waiting.popitem(last=False)[0])
            self.followed[part] = None
        self._waiting |= dict.fromkeys(swap.dropped)
        return swap
