"""Shrinks the teams of OpenMP regions that may be shrunk, and searches for each one's best size."""

from collections import Counter
from collections.abc import Callable, Hashable

from ....control.trials import WINDOW_SECONDS
from ....control.tuner import ROUNDS, TeamSearch, Timing
from ....core.records import Action
from ....core.text import counted, series
from ....probe.page import Kind
from ....sensors.demand import ThreadDemand
from ....sensors.probed import Probed, Site
from ..ledger import Ledger
from .remedy import Remedy
from .shares import Shares


class ShrinkTeams(Remedy[ThreadDemand]):
    name = "threads"
    linger_seconds = 0.15

    def __init__(self, ledger: Ledger, shrinkable: Callable[[Site], bool]) -> None:
        super().__init__(ledger)
        self._shrinkable = shrinkable
        self.shares = Shares()
        self._shrunk_before: dict[Probed, int] = {}
        self._times: dict[Probed, tuple[int, int, float]] = {}
        """Nanoseconds in shrinkable regions and in all, and the share of the first when they last grew."""
        self._search: TeamSearch | None = None
        self._searched = 0
        self._window: tuple[float, dict[Hashable, Timing]] = 0.0, {}

    def slots(self, probed: Probed) -> list[int]:
        return [i for i, site in probed.sites.items() if site.kind == Kind.OPENMP and self._shrinkable(site)]

    def _shrinkable_share(self, probed: Probed) -> float:
        if not (slots := self.slots(probed)):
            return 0.0
        own, whole = int(probed.page.slots["total_ns"][slots].sum()), probed.header.region_ns
        own_before, whole_before, share = self._times.get(probed, (0, 0, 0.0))
        if whole > whole_before:
            share = min(max((own - own_before) / (whole - whole_before), 0), 1)
            self._times[probed] = own, whole, share
        return share

    def ability(self, crowd: ThreadDemand, /) -> float:
        return max(
            (self._shrinkable_share(m.probed) for m in crowd.members if m.probed and crowd.share(m) < m.team),
            default=0.0,
        )

    def plan(self, crowd: ThreadDemand, /) -> None:
        self.shares.follow(crowd, (m for m in crowd.members if m.probed and m.team and self.slots(m.probed)))

    def send(self, on: bool) -> None:
        for probed, share in self.shares.threads.items():
            slots = self.slots(probed)
            if probed not in self._shrunk_before:
                self._shrunk_before[probed] = int(probed.page.slots["shrunk"].sum())
            everything = len(slots) == sum(site.kind == Kind.OPENMP for site in probed.sites.values())
            probed.page.command("vetted", len(slots) if on and everything else 0)
            for slot in slots:
                probed.page.limit_team(slot, self._size(probed.sites[slot], share) if on else 0)

    def _size(self, site: Site, share: int) -> int:
        search = self._search
        return share if search is None else min((search.best or {}).get(site, search.size), share)

    def read_back(self) -> tuple[str, list[str]] | None:
        shrunk = {
            probed.key: self.shares.threads[probed]
            for probed, before in self._shrunk_before.items()
            if int(probed.page.slots["shrunk"].sum()) > before
        }
        return (
            (f"Shrank OpenMP teams to {counted(max(shrunk.values()), 'thread')}", list(shrunk))
            if shrunk
            else None
        )

    def tick(self, now: float) -> None:
        super().tick(now)
        most = max(self.shares.threads.values(), default=0)
        if self.action is None or self.by_user or self._ledger.on_trial:
            return
        if most != self._searched:
            self._search = None
            # Each halving may run its windows at half speed, and teams of one at next to none.
            cost = ROUNDS * WINDOW_SECONDS * (1.5 - 2 / max(most, 2))
            if most < 2 or not self._ledger.budget.allows(now, cost):
                return
            self._ledger.budget.spent += cost
            self._search, self._searched, self._window = TeamSearch(most), most, (now, self._timings())
        elif self._search and self._search.best is None and now - self._window[0] >= WINDOW_SECONDS:
            before, after = self._window[1], self._timings()
            self._search.report({site: after[site].plus(before.get(site, Timing()), -1) for site in after})
            self._window = now, after
            self._tell(self.action, self._search, most)
        else:
            return
        self.send(True)

    def _tell(self, action: Action, search: TeamSearch, most: int) -> None:
        sizes = Counter((search.best or {}).values())
        if min(sizes, default=most) < most:
            chosen = [f"{size} for {counted(n, 'region')}" for size, n in sorted(sizes.items(), reverse=True)]
            action.text += f" (a search then chose {series(chosen)})"
            self._ledger.outbox.write(action)

    def _timings(self) -> dict[Hashable, Timing]:
        timings: dict[Hashable, Timing] = {}
        for probed in self.shares.threads:
            for slot in self.slots(probed):
                own = Timing(
                    *(float(probed.page.slots[field][slot]) for field in ("count", "total_ns", "squares"))
                )
                timings[probed.sites[slot]] = timings.get(probed.sites[slot], Timing()).plus(own)
        return timings

    def part_with(self, probed: Probed) -> None:
        self.shares.drop(probed)
        self._shrunk_before.pop(probed, None)
        self._times.pop(probed, None)

    def forget(self) -> None:
        self.shares, self._shrunk_before, self._search, self._searched = Shares(), {}, None, 0
