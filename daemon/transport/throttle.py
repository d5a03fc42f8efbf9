"""Token buckets, one for each peer."""

from collections.abc import Hashable

MAX_PEERS = 20000
# A peer may use this share of a service's time, after a burst. Each message costs at least a little.
TIME_SHARE = 0.25
BURST_SECONDS = 3.0
LEAST_MESSAGE_SECONDS = 0.0005
# One peer's refusals of one kind are logged this often, after a burst. The rest are counted in the next line.
REFUSALS_PER_SECOND = 0.2
REFUSAL_BURST = 20


class Throttle:
    """Limits each peer to `rate` tokens a second, after a burst."""

    def __init__(self, rate: float = TIME_SHARE, burst: float = BURST_SECONDS) -> None:
        self._rate, self._burst = rate, burst
        self._free_at: dict[Hashable, float] = {}
        """When each peer's bucket will be full again."""

    def allows(self, now: float, peer: Hashable) -> bool:
        return (self._free_at.get(peer, now) - now) * self._rate < self._burst

    def charge(self, now: float, peer: Hashable, cost: float) -> None:
        self._free_at[peer] = max(self._free_at.pop(peer, now), now) + cost / self._rate
        if len(self._free_at) > MAX_PEERS:
            del self._free_at[next(iter(self._free_at))]

    def take(self, now: float, peer: Hashable) -> bool:
        """One token, if there is one."""
        if allowed := self.allows(now, peer):
            self.charge(now, peer, 1)
        return allowed
