import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flat_machine, unpack

from trimtab.actuators.placement import POLICIES, Move, Placeable, cpu_order, deal, smallest_repair
from trimtab.core.topology import Cpu, Topology, read_topology

MACHINES = [
    "xeon-6230-2s-interleaved", "xeon-4108-2s", "epyc-7451-2s", "power9-2s-gpu-nodes", "kunpeng-arm-2s",
    "i7-1370p-hybrid", "xeon-e5-2680v3-offline",
]  # fmt: skip


@cache
def machine(name):
    with tempfile.TemporaryDirectory() as folder:
        unpack("topology", name, folder)
        return read_topology(Path(folder))


def repair(topology, cpus, given=None):
    """Plans for busy threads, each held on one of `cpus`."""
    runners = [Placeable(cpu, frozenset({cpu}), 1 / cpus.count(cpu), 1.0) for cpu in cpus]
    idle = {cpu: float(cpu not in cpus) for cpu in given or topology.cpus}
    return smallest_repair(topology, idle, runners, range(len(cpus)))


def test_a_stacked_thread_goes_near_the_gpu_if_a_cpu_is_idle_there():
    topology, stacked = flat_machine(8, nodes=2), [Placeable(0, frozenset({0}), 0.5, 1.0)] * 2
    home, other = topology.cpus[0].node, topology.cpus[7].node
    near_gpu = {cpu for cpu, place in topology.cpus.items() if place.node == other}

    def nodes(near, busy):
        idle = {cpu: float(cpu not in busy) for cpu in topology.cpus}
        return [
            topology.cpus[move.cpu].node for move in smallest_repair(topology, idle, stacked, [0, 1], near)
        ]

    assert (nodes((), {0}), nodes(near_gpu, {0}), nodes(near_gpu, {0, *near_gpu})) == (
        [home],
        [other],
        [home],
    )


def test_ranks_do_not_all_flee_a_busy_launcher_to_one_cpu():
    rank, launcher = (Placeable(0, frozenset({0}), 0.25, demand) for demand in (0.6, 1.0))
    moves = smallest_repair(flat_machine(2), {0: 0.0, 1: 1.0}, [rank, rank, launcher, launcher], [0, 1])
    assert [(move.runner, move.cpu) for move in moves] == [(1, 1)]


def test_a_thread_does_not_flee_a_neighbour_onto_its_teammates_cpu():
    team = [Placeable(0, frozenset({0}), 0.3, 0.5), Placeable(1, frozenset({1}), 0.3, 0.3)]
    assert smallest_repair(flat_machine(2), {0: 0.0, 1: 0.7}, team, [0]) == []


def test_the_published_example():
    places = {cpu: Cpu(cpu % 20, cpu % 20 // 10, cpu % 20 // 10, cpu % 20 // 10) for cpu in range(40)}
    topology = Topology(places, [list(places)])
    assert cpu_order("fill", topology, places)[:4] == [0, 1, 2, 3]
    assert cpu_order("spread", topology, places)[:4] == [0, 10, 1, 11]


@pytest.mark.parametrize("name", MACHINES)
def test_policies_on_real_machines(name):
    topology = machine(name)
    places = topology.cpus
    cores, sockets = ({getattr(place, field) for place in places.values()} for field in ("core", "socket"))
    orders = {policy: cpu_order(policy, topology, range(1024)) for policy in POLICIES}
    assert orders["by-node"] == sorted(orders["fill"]) == sorted(orders["spread"]) == list(places)
    for policy in ("fill", "spread"):
        assert {places[cpu].core for cpu in orders[policy][: len(cores)]} == cores
    assert {places[cpu].socket for cpu in orders["spread"][: len(sockets)]} == sockets
    filled = [places[cpu].socket for cpu in orders["fill"][: len(cores)]]
    assert filled == sorted(filled)


def test_a_hybrid_uses_its_fast_cores_first():
    topology = machine("i7-1370p-hybrid")
    assert cpu_order("fill", topology, topology.cpus)[:7] == [0, 2, 4, 6, 8, 10, 12]


@pytest.mark.parametrize("name", MACHINES)
def test_repairs_on_real_machines_take_whole_cores_of_the_same_node(name):
    topology = machine(name)
    home = min(topology.cpus)
    moves = repair(topology, [home] * 4)
    assert [move.runner for move in moves] == [1, 2, 3]
    places = [topology.cpus[cpu] for cpu in (home, *(move.cpu for move in moves))]
    assert len({place.core for place in places}) == 4
    assert len({place.node for place in places}) == 1


def test_it_crosses_numa_nodes_only_when_its_own_is_full():
    assert [move.cpu for move in repair(flat_machine(8, nodes=2), [0, 0, 0, 0])] == [3, 2, 1]
    assert [move.cpu for move in repair(flat_machine(4, nodes=2), [0, 0, 1])] == [2]


@pytest.mark.parametrize(("ranks", "threads"), [(1, 4), (2, 8), (4, 5), (8, 8)])
def test_spread_keeps_each_rank_on_one_socket(ranks, threads):
    topology = machine("xeon-6230-2s-interleaved")
    cpus = deal("spread", topology, topology.cpus, [rank for rank in range(ranks) for _ in range(threads)])
    sockets = [
        {topology.cpus[cpu].socket for cpu in cpus[i : i + threads]} for i in range(0, len(cpus), threads)
    ]
    assert (len(set(cpus)), sockets) == (len(cpus), [{rank % 2} for rank in range(ranks)])


def test_it_leaves_somebody_elses_cpu_alone():
    runners = [Placeable(0, frozenset({0}), 0.5, 1.0)] * 2
    assert smallest_repair(flat_machine(2), {0: 0.0, 1: 0.1}, runners, [0, 1]) == []


def test_a_mask_keeps_its_size():
    runners = [Placeable(cpu, frozenset({0, 1}), 0.6, 1.0) for cpu in (0, 1, 0)]
    moves = smallest_repair(flat_machine(3), {0: 0.0, 1: 0.0, 2: 1.0}, runners, [0, 1, 2])
    assert moves == [Move(2, 2, frozenset({1, 2}))]


@given(st.lists(st.integers(0, 7), min_size=1, max_size=8), st.sets(st.integers(0, 7)))
def test_a_repair_stays_inside_and_moves_no_more_than_it_must(cpus, more):
    given_cpus = {*cpus, *more}
    moves = repair(flat_machine(8), cpus, given_cpus)
    after = list(cpus)
    for move in moves:
        assert move.mask <= given_cpus
        after[move.runner] = move.cpu
    assert len(set(after)) == min(len(cpus), len(given_cpus))
    if len(cpus) <= len(given_cpus):
        assert len(moves) == len(cpus) - len(set(cpus))
