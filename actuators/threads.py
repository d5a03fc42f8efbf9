"""Shrinks the teams of OpenMP regions that may be shrunk, and searches for each one's best size."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..core.errors import UserError
from ..core.text import counted, series
from ..probe.page import Kind
from ..sensors.demand import ThreadDemand
from ..sensors.probed import Probed
from .base import Actuator, ActuatorSpec, Change, Effect, Refusals, Request, Subject, commands
from .override import Override, Ranks
from .shares import Shares, parse_threads
from .team_search import ROUNDS, TeamSearch, Timing

SEARCH_WINDOW_SECONDS = 0.19


class _Limit(NamedTuple):
    """A limit on the team of one parallel region."""

    slot: int
    share: int
    """The most threads for any of the process's teams."""
    size: int
    """For this region's."""


def _regions(probed: Probed) -> list[int]:
    return [slot for slot, site in probed.sites.items() if site.kind == Kind.OPENMP]


class ShrinkTeams(Actuator[ThreadDemand]):
    """Holds teams to their process's share of the CPUs. Each region has its own allowance."""

    spec = ActuatorSpec(
        "threads",
        ability="can_shrink",
        exact_bars="everybody",
        needs_probe=True,
        setting="threads",
        takes="a number or auto",
        usage="N|auto",
        examples=("auto",),
        does="the most threads in an OpenMP team or BLAS pool",
        taken_up="at its next parallel region",
        linger_seconds=0.15,
    )

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._shares = Shares()
        self._limited: defaultdict[Probed, set[int]] = defaultdict(set)
        self._shrunk_before: dict[Probed, int] = {}
        self._times: WeakKeyDictionary[Probed, tuple[Counter[str | None], Counter[str | None]]]
        """Nanoseconds in regions, by their allowance: in all, and how much they last grew."""
        self._times = WeakKeyDictionary()
        self._search: TeamSearch | None = None
        self._searched = 0
        self._window: tuple[float, dict[Hashable, Timing]] = 0.0, {}

    def _shrinkable_share(self, probed: Probed, allowed: Collection[str]) -> float:
        totals = Counter[str | None]()
        for slot in _regions(probed):
            totals[self.subject.allowance_for(probed.sites[slot])] += int(probed.page.slots["total_ns"][slot])
        before, grown = self._times.get(probed, (Counter(), Counter()))
        grown = totals - before or grown
        self._times[probed] = totals, grown
        return sum(grown[allowance] for allowance in (None, *allowed)) / max(grown.total(), 1)

    def ability(self, demand: ThreadDemand, allowed: Collection[str], /) -> float:
        crowded = (m.probed for m in demand.members if m.probed and demand.share(m) < m.team)
        return max((self._shrinkable_share(probed, allowed) for probed in crowded), default=0.0)

    def _change(self, probed: Probed, slot: int, share: int, search: TeamSearch | None) -> Change:
        site = probed.sites[slot]
        size = min((search.best or {}).get(site, search.size), share) if search else share
        allowance = self.subject.allowance_for(site)
        return Change(
            (probed, slot), _Limit(slot, share, size), probed.key, probed.rank, None, probed, allowance
        )

    def plan(self, demand: ThreadDemand, request: Request, /) -> list[Change]:
        shares = {probed: limit.share for probed, limit in commands(request.held)}
        for member in demand.members:
            if (probed := member.probed) and member.team:
                shares[probed] = self._shares.steady(probed, demand.share(member), shares.get(probed))
        return [
            self._change(p, slot, share, self._search) for p, share in shares.items() for slot in _regions(p)
        ]

    def revise(self, now: float, held: Sequence[Change], afford: Callable[[float], bool]) -> Sequence[Change]:
        most = max((change.value.share for change in held), default=0)
        if most != self._searched:
            self._search = None
            # Each halving may run its windows at half speed, and teams of one at next to none.
            if most < 2 or not afford(ROUNDS * SEARCH_WINDOW_SECONDS * (1.5 - 2 / most)):
                return held
            self._search, self._searched, self._window = TeamSearch(most), most, (now, _timings(held))
        elif self._search and self._search.best is None and now - self._window[0] >= SEARCH_WINDOW_SECONDS:
            before, after = self._window[1], _timings(held)
            self._search.report({site: after[site].plus(before.get(site, Timing()), -1) for site in after})
            self._window = now, after
        else:
            return held
        return [self._change(p, limit.slot, limit.share, self._search) for p, limit in commands(held)]

    def parse(self, text: str, ranks: Ranks) -> int | None:
        if (threads := parse_threads(text)) and not any(map(_regions, self._probes(ranks))):
            raise UserError("the job has run no OpenMP team or BLAS pool to limit; try again once it has")
        return threads

    def plan_override(self, override: Override, ranks: Ranks, held: Sequence[Change]) -> list[Change]:
        limits = {probed: limit for probed in self._probes() if (limit := override.of(probed.rank))}
        return [self._change(p, slot, limit, None) for p, limit in limits.items() for slot in _regions(p)]

    def describe(self, override: Override, ranks: Ranks, changes: Sequence[Change]) -> str:
        if override.empty:
            return "The rules choose the number of threads"
        return f"Limited OpenMP teams to {override.words(lambda n: counted(n, 'thread'))}" if changes else ""

    def apply(self, changes: Sequence[Change]) -> Refusals:
        for probed, limit in commands(changes):
            if probed not in self._shrunk_before:
                self._shrunk_before[probed] = int(probed.page.slots["shrunk"].sum())
            self._limited[probed].add(limit.slot)
            probed.page.limit_team(limit.slot, limit.size)
        self._vet(changes)
        return {}

    def _vet(self, changes: Sequence[Change]) -> None:
        """Any team but one of a single thread disturbs a process's other regions, so all must be limited."""
        for probed in dict(commands(changes)):
            count = len(self._limited[probed])
            probed.page.command("vetted", count if count == len(_regions(probed)) else 0)
            if not count:
                del self._limited[probed]
                self._shrunk_before.pop(probed, None)

    def read_back(self, changes: Sequence[Change]) -> Effect | None:
        shares = {probed: limit.share for probed, limit in commands(changes)}
        shrunk = {
            probed.key: share
            for probed, share in shares.items()
            if int(probed.page.slots["shrunk"].sum()) > self._shrunk_before[probed]
        }
        if not shrunk:
            small = shares and all(probed.header.team <= share for probed, share in shares.items())
            return Effect("Kept OpenMP teams from growing", [p.key for p in shares]) if small else None
        text = f"Shrank OpenMP teams to {counted(max(shrunk.values()), 'thread')}"
        sizes = Counter(((self._search and self._search.best) or {}).values())
        if min(sizes, default=self._searched) < self._searched:
            chosen = [f"{size} for {counted(n, 'region')}" for size, n in sorted(sizes.items(), reverse=True)]
            text += f" (a search then chose {series(chosen)})"
        return Effect(text, list(shrunk))

    def revert(self, changes: Sequence[Change]) -> list[str]:
        for probed, limit in commands(changes):
            self._limited[probed].discard(limit.slot)
            probed.page.limit_team(limit.slot, 0)
        self._vet(changes)
        if not self._limited:
            self._search, self._searched = None, 0
        return []


def _timings(changes: Sequence[Change]) -> dict[Hashable, Timing]:
    timings: dict[Hashable, Timing] = {}
    for probed, limit in commands(changes):
        own = Timing(
            *(float(probed.page.slots[name][limit.slot]) for name in ("count", "total_ns", "squares"))
        )
        site = probed.sites[limit.slot]
        timings[site] = timings.get(site, Timing()).plus(own)
    return timings
