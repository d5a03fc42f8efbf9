"""Where threads should go. Pure functions of a topology: nothing here touches a task."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from ..core.topology import NOISE, Topology

if TYPE_CHECKING:
    from ..sensors.signals import Signals

POLICIES = ("by-node", "fill", "spread")
# A CPU that is less idle than this is somebody's.
MIN_IDLE_SHARE = 0.5


class Placeable(NamedTuple):
    """A thread, as the planner sees it."""

    cpu: int
    mask: frozenset[int]
    use: float
    demand: float


class Move(NamedTuple):
    """One thread's new CPU, and its new mask."""

    runner: int
    """Its index in the list that was planned for."""
    cpu: int
    mask: frozenset[int]


def runners(signals: "Signals") -> list[Placeable]:
    use, demand = (signals.column(name).tolist() for name in ("cpu", "demand"))
    return [
        Placeable(cpu, mask, used if used > 0 else 0.0, wanted if wanted > 0 else 0.0)  # NaN counts as none
        for cpu, mask, used, wanted in zip(signals.cpus, signals.masks, use, demand, strict=True)
    ]


def cpu_order(policy: str, topology: Topology, given: Collection[int]) -> list[int]:
    """The CPUs in the order that a policy hands them to threads.

    Fill and spread use every core once before any core's second hardware thread, and the fast cores of a
    hybrid processor before the slow ones.
    """
    cpus = sorted(cpu for cpu in given if cpu in topology.cpus)
    if policy == "by-node":
        return cpus
    slowness = _slowness(topology)
    on_core: Counter[int] = Counter()
    on_socket: Counter[tuple[int, int, int]] = Counter()
    keys = {}
    for cpu in cpus:
        place = topology.cpus[cpu]
        tier = (on_core[place.core], slowness[cpu])
        turn = on_socket[*tier, place.socket]
        keys[cpu] = (*tier, place.socket, turn) if policy == "fill" else (*tier, turn, place.socket)
        on_core[place.core] += 1
        on_socket[*tier, place.socket] += 1
    return sorted(cpus, key=keys.__getitem__)


def deal(policy: str, topology: Topology, given: Collection[int], ranks: Sequence[int | None]) -> list[int]:
    """A CPU for each thread, given their ranks in order. Spread keeps a rank on one socket if it fits."""
    order = cpu_order(policy, topology, given)
    free: list[int] = []
    dealt: list[int] = []
    for rank, threads in groupby(ranks):
        count = len(list(threads))
        free = free or list(order)
        if policy == "spread" and rank is not None:
            sockets = {cpu: topology.cpus[cpu].socket for cpu in free}
            room = Counter(sockets.values())
            roomiest = max(room, key=room.__getitem__)
            if room[roomiest] >= count:
                chosen = [cpu for cpu in free if sockets[cpu] == roomiest][:count]
                free = [cpu for cpu in free if cpu not in chosen]
                dealt += chosen
                continue
        for _ in range(count):
            free = free or list(order)
            dealt.append(free.pop(0))
    return dealt


def _slowness(topology: Topology) -> dict[int, int]:
    return {cpu: rank for rank, kind in enumerate(reversed(topology.kinds)) for cpu in kind}


def smallest_repair(
    topology: Topology,
    idle: Mapping[int, float],
    runners: Sequence[Placeable],
    movable: Sequence[int],
    near_gpus: Collection[int] = (),
) -> list[Move]:
    """The fewest moves that even out the load between crowded CPUs and idle ones.

    `idle` is the idle share of each CPU that the job was given, and no thread goes elsewhere. One that shares
    a CPU goes `near_gpus` if it can, and else stays on its NUMA node if it can. No other leaves its node.

    `movable` lists the runners that may move; the first stay where they are if any do.
    """
    load: defaultdict[int, float] = defaultdict(float)
    used: defaultdict[int, float] = defaultdict(float)
    for runner in runners:
        load[runner.cpu] += runner.demand
        used[runner.cpu] += runner.use
    own = load.copy()
    for cpu in {*idle, *load}:
        if (foreign := 1 - idle.get(cpu, 0.0) - used[cpu]) > NOISE:
            load[cpu] += foreign
    slowness = _slowness(topology)
    on_core: defaultdict[int, float] = defaultdict(float)
    for cpu, place in topology.cpus.items():
        on_core[place.core] += load[cpu]
    spare = [cpu for cpu, share in idle.items() if share >= MIN_IDLE_SHARE and cpu in topology.cpus]

    moves = []
    staying = Counter(runners[index].cpu for index in movable)
    sent: set[tuple[int, int]] = set()
    for index in reversed(movable):
        runner = runners[index]
        if (home := topology.cpus.get(runner.cpu)) is None:
            continue
        choices = []
        for cpu in spare:
            # For the last to follow the others would only stack them elsewhere.
            if staying[runner.cpu] == 1 and (runner.cpu, cpu) in sent:
                continue
            place = topology.cpus[cpu]
            remote = place.node != home.node
            unstacks = load[cpu] + runner.demand < load[runner.cpu] - NOISE / 2
            # To flee another program is no reason to join one of the job's own threads.
            unstacks &= own[cpu] < NOISE or own[cpu] + runner.demand < own[runner.cpu]
            unpacks = on_core[place.core] < NOISE and on_core[home.core] > 2 - 2 * NOISE and not remote
            if (unstacks or unpacks) and topology.out_of_reach(cpu, runner.cpu, runner.mask):
                core_load, other_cache = round(on_core[place.core]), place.l3 != home.l3
                far = cpu not in near_gpus
                choices.append((round(load[cpu]), far, remote, core_load, slowness[cpu], other_cache, cpu))
        if choices:
            target = min(choices)[-1]
            staying[runner.cpu] -= 1
            sent.add((runner.cpu, target))
            for cpu, change in ((runner.cpu, -runner.demand), (target, runner.demand)):
                load[cpu] += change
                own[cpu] += change
                on_core[topology.cpus[cpu].core] += change
            # The mask keeps its size, since programs choose their thread counts from it.
            mask = runner.mask if target in runner.mask else runner.mask - {runner.cpu} | {target}
            moves.append(Move(index, target, mask))
    return moves[::-1]
