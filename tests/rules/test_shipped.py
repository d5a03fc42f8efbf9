"""Each shipped rule fires on its trouble, and does not fire on what only looks like it."""

import pytest
from simulation import signals_of, thread
from support import flat_machine

from trimtab.actuators.placement import runners, smallest_repair
from trimtab.control.memory import INHERITED_TRUST
from trimtab.core.phases import PHASES
from trimtab.rules.evaluator import Evaluator
from trimtab.rules.loader import load_rules
from trimtab.rules.shipped import SHIPPED
from trimtab.sensors.derived import FILE_INPUTS
from trimtab.sensors.file_signals import FileSignals

BASE = load_rules(SHIPPED)
HEALTHY = [thread(0, wait=0.02), thread(1, wait=0.02)]
STACKED = [thread(0, cpu=0.5, wait=0.5)] * 2
QUOTA = {"cgroup_quota": 1.0, "cgroup_cpu": 1.0, "cgroup_periods": 10.0}
MEMORY = {"cgroup_memory_limit": 100.0, "cgroup_shared": 0.0, "cgroup_memory": 100.0}

CASES = {
    "healthy": (HEALTHY, [0, 0], {}, set()),
    "stacked": (STACKED, [0, 1], {}, {"stacked", "unused_cpus"}),
    "stacked, but all else is busy": (STACKED, [0, 0], {}, set()),
    "stacked on all that it was given": (STACKED, [0, 1], {"given": {0}}, {"oversubscribed"}),
    "stacked, with only another NUMA node idle": (
        STACKED, [0, 1], {"topology": flat_machine(2, nodes=2)}, {"stacked_across_numa", "unused_cpus"},
    ),
    "waiting, but free to move": ([thread(0, {0, 1}, 0.5, 0.5)] * 2, [0, 1], {"mean_use": 1.0}, set()),
    "oversubscribed": ([thread(i % 2, {0, 1}, 0.25, 0.75) for i in range(8)], [0, 0], {}, {"oversubscribed"}),
    "many threads, mostly asleep": (HEALTHY + [thread(0, cpu=0.001)] * 50, [0, 0], {}, set()),
    "unused CPUs": ([thread(0)], [0, 1, 1, 1], {}, {"unused_cpus"}),
    "unused CPUs in a GPU job": ([thread(0)], [0, 1, 1, 1], {"gpu": 1.0}, set()),
    "a serial stretch in a busy job": ([thread(0)], [0, 1, 1, 1], {"mean_use": 0.9}, set()),
    "throttled": (STACKED, [0, 1], QUOTA | {"cgroup_throttled_periods": 9.0}, {"throttled"}),
    "within its quota": (HEALTHY, [0, 0], QUOTA | {"cgroup_throttled_periods": 0.0}, set()),
    "memory nearly full": (HEALTHY, [0, 0], MEMORY | {"cgroup_anonymous": 97.0}, {"memory_pressure"}),
    "memory full of cache": (HEALTHY, [0, 0], MEMORY | {"cgroup_anonymous": 20.0}, set()),
    "stalled on memory": (HEALTHY, [0, 0], {"cgroup_memory_stall": 0.3}, {"memory_pressure"}),
    "memory on another node": (HEALTHY, [0, 0], {"remote_share": 0.5}, {"remote_memory"}),
    "a little memory on another node": (HEALTHY, [0, 0], {"remote_share": 0.2}, set()),
    "waiting for I/O": (HEALTHY, [0, 0], {"blocked_share": 0.7}, {"io_wait"}),
    "a checkpoint": ([thread(0, {0, 1}, 0.2)], [0.8, 1], {"phase": PHASES.index("io")}, set()),
    "a pause": ([thread(0, {0, 1}, 0.2)], [0.8, 1], {"phase": PHASES.index("waiting")}, {"unused_cpus"}),
    "a little I/O": (HEALTHY, [0, 0], {"blocked_share": 0.1}, set()),
}  # fmt: skip


def new_evaluator():
    return Evaluator(BASE, ["thread", "job"])


def moves(evaluation):
    signals, stacked = (
        evaluation.signals,
        evaluation.firing.get("stacked") or evaluation.firing.get("stacked_across_numa", []),
    )
    return smallest_repair(signals.topology, signals.idle, runners(signals), stacked)


def settle(evaluator, threads, idle, ticks=40, **known):
    for tick in range(ticks):
        evaluation = evaluator.evaluate(signals_of(tick / 10, (tick + 1) / 10, threads, idle, **known))
    return evaluation


@pytest.mark.parametrize(("threads", "idle", "known", "expected"), CASES.values(), ids=CASES)
def test_findings(threads, idle, known, expected):
    evaluator = new_evaluator()
    evaluation = settle(evaluator, threads, idle, **known)
    assert {name for name in evaluation.firing if BASE.outputs[name].finding} == expected
    assert bool(moves(evaluation)) == bool({"stacked", "stacked_across_numa"} & expected)


def test_one_bad_look_is_not_enough():
    evaluator = new_evaluator()
    assert "stacked" not in settle(evaluator, STACKED, [0, 1], ticks=1).firing


def test_a_full_node_is_unstacked_in_one_step_and_its_helpers_stay():
    threads = [thread(0, cpu=1 / 128, wait=127 / 128)] * 128 + [thread(0, cpu=0.0)] * 16
    evaluator = new_evaluator()
    evaluation = settle(evaluator, threads, [0] + [1] * 127, ticks=2)
    planned = moves(evaluation)
    assert (
        sorted(move.runner for move in planned) == sorted(move.cpu for move in planned) == list(range(1, 128))
    )


SHARING = [thread(cpu, {0, 1}, 0.5, 0.5) for cpu in (0, 1)]


@pytest.mark.parametrize(
    ("threads", "idle", "known", "expected"),
    [
        (SHARING, [0, 0], {}, set()),
        (SHARING, [0, 0], {"can_stop_spin": 1}, {"spin"}),
        (SHARING, [0, 0], {"can_stop_spin": 1, "can_shrink": 0.3}, {"spin"}),
        (SHARING, [0, 0], {"can_stop_spin": 1, "can_shrink": 1}, {"threads"}),
        (SHARING, [0, 0], {"can_stop_spin": 1, "can_shrink": 1, "shrunk": 1}, {"threads", "spin"}),
        (SHARING, [0, 0], {"can_limit_blas": 1, "can_slice": 1}, {"blas"}),
        (SHARING, [0, 0], {"can_slice": 1}, {"slice"}),
        (STACKED, [0, 1], {"can_stop_spin": 1, "can_shrink": 1}, {"pin"}),
        (HEALTHY, [0, 0], {"can_stop_spin": 1, "can_shrink": 1, "can_limit_blas": 1, "can_slice": 1}, set()),
    ],
)
def test_the_choice_of_actuator(threads, idle, known, expected):
    evaluation = settle(new_evaluator(), threads, idle, **known)
    assert {BASE.outputs[name].actuator for name in evaluation.firing} - {None} == expected


def test_a_passing_neighbour_is_waited_out_until_the_remedy_has_proved_itself():
    for trust, looks in ((0, 4), (INHERITED_TRUST, 2), (1, 1)):
        for ticks in filter(None, (looks - 1, looks)):
            evaluation = settle(new_evaluator(), SHARING, [0, 0], ticks, can_stop_spin=1, helped_spin=trust)
            assert ("spinning" in evaluation.firing) == (ticks == looks)


@pytest.mark.parametrize(("idle", "renewed"), [([0, 0], True), ([0, 1], False)])
def test_threads_are_given_back_when_the_neighbour_leaves(idle, renewed):
    evaluator = new_evaluator()
    evaluation = settle(evaluator, [thread(0, {0, 1})], idle, asked_threads=2, shrunk=1)
    assert any("threads" in BASE.outputs[name].renews for name in evaluation.firing) == renewed


COLD = {"file_reading": 1, "file_stall": 0.8}
STREAMED = {"file_sequential": 1, "file_passes": 1}
FILE_CASES = {
    "cold and strided": (COLD | {"file_strided": 1}, "prefetch"),
    "cached and strided": ({"file_strided": 1, "file_reading": 1}, None),
    "relieved by prefetching": ({"file_strided": 1, "file_reading": 1, "file_prefetching": 1}, "prefetch"),
    "strided writes": (COLD | {"file_strided": 1, "file_reading": 0}, None),
    "cold and sequential": (COLD | STREAMED, None),
    "cold and random": (COLD | {"file_random": 1}, "no_readahead"),
    "cached and random": ({"file_random": 1, "file_reading": 1}, None),
    "on a known route": (COLD | {"file_random": 1, "file_predictable": 0.9}, "prefetch"),
    "streamed with memory short": (STREAMED | {"memory_use": 0.97}, "drop_behind"),
    "read again with memory short": (STREAMED | {"memory_use": 0.97, "file_passes": 2}, None),
}


def evaluate_file(signals):
    evaluator, known = (
        Evaluator(BASE, ["file"]),
        dict.fromkeys((m.name for m in FILE_INPUTS.metrics), 0) | signals,
    )
    return evaluator, [evaluator.evaluate(FileSignals(tick, tick + 1, ["file"], known)) for tick in range(2)][
        -1
    ]


@pytest.mark.parametrize(("signals", "expected"), FILE_CASES.values(), ids=FILE_CASES)
def test_hints(signals, expected):
    actuators = {BASE.outputs[name].actuator for name in evaluate_file(signals)[1].firing}
    assert actuators - {None} == {expected} - {None}


@pytest.mark.parametrize(("size", "depth"), [(4096, 48), (139264, 30), (2**24, 12)])
def test_smaller_reads_are_prefetched_deeper(size, depth):
    evaluator, evaluation = evaluate_file({"file_request": size})
    assert evaluator.values(evaluation, "reads_ahead")[0] == pytest.approx(depth, abs=0.5)
