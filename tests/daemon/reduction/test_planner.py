"""Streams and the planner, joined as they are live."""

import numpy as np
import pytest
from traces import inject, lock_step, master_and_workers

from trimtab.core.frames.playback import in_time_order, play
from trimtab.core.messages import Plan
from trimtab.core.samples import Samples
from trimtab.daemon.reduction.planner import Planner
from trimtab.daemon.reduction.scales import live_scale
from trimtab.daemon.reduction.stream import Stream


class Played:
    def __init__(self, values, per_node=64, plan=None):
        """A task is absent while its first metric is NaN. A `plan` is never replaced."""
        names, planner = [f"m{i}" for i in range(values.shape[2])], Planner("job")
        firsts = range(0, values.shape[1], per_node)
        streams = {f"{first}/": Stream("s", "process", names, lambda *_: 1.0) for first in firsts}
        plans, self.batches, self.history = {}, {node: [] for node in streams}, []
        for start in range(0, len(values), 10):
            for first, (node, stream) in zip(firsts, streams.items(), strict=True):
                for time, rows in enumerate(values[start : start + 10, first : first + per_node], start):
                    there = np.flatnonzero(rows[:, 0] == rows[:, 0])
                    stream.pending.append(
                        Samples("", float(time), [str(first + i) for i in there], rows[there])
                    )
                frames = stream.flush({}, plan or plans.get(node)).frames
                self.batches[node].append([(64, frame) for frame in frames])
                for frame in frames:
                    planner.add(node, 0.0, 64, frame)
            review = planner.review(planner.take(), thorough=True)["process"]
            plans |= review.plans
            named = review.grouping and review.grouping.renamed(lambda task: task.partition("/")[2])
            self.history.append(named or self.history[-1])
        self.last = self.history[-1]
        self.values, self.bounds = np.full((2, *values.shape), np.nan)
        for time, _, block, at in in_time_order([play(own, own) for own in self.batches.values()]):
            rows = list(map(int, block.layout.rows))
            self.values[int(time), rows], self.bounds[int(time), rows] = block.values[at], block.bounds[at]
        assert (abs(self.values - values) <= self.bounds)[values == values].all()
        assert np.nanmax(self.bounds) <= 0.05

    def classes(self, window=-1):
        return {
            group.id: sorted(map(int, group.tasks)) for group in self.history[window].classes if group.tasks
        }


def kinds(sizes, ticks=80, metrics=8):
    return np.concatenate([lock_step(ticks, size, metrics, seed) for seed, size in enumerate(sizes)], axis=1)


@pytest.mark.parametrize("sizes", [[1], [40], [1, 1], [1, 63], [30, 20, 10], [6] * 7])
def test_it_picks_the_number_of_classes_and_clusters_once(sizes):
    played = Played(kinds(sizes))
    assert sorted(played.classes().values()) == [
        c.tolist() for c in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    ]
    assert (played.last.clusterings, played.last.outliers) == (1, [])
    assert all(group.representative in group.tasks for group in played.last.classes)


def test_noise_is_one_class():
    played = Played(np.random.default_rng(0).normal(0, 0.2, (100, 48, 6)))
    assert len(played.classes()) == 1


def test_a_class_splits_when_behaviour_changes_and_the_ids_stay():
    values = kinds([20, 30], ticks=160)
    values[50:100, 40:, 3] += 0.5
    played = Played(values)
    before = played.classes(3)
    assert played.classes(8) == {
        **{label: [task for task in tasks if task < 40] for label, tasks in before.items()},
        2: list(range(40, 50)),
    }
    assert played.classes() == before
    assert played.history[4].clusterings == 1


def test_tasks_come_and_go():
    values = kinds([10, 10])
    values[:35, [3, 15]] = values[55:, [0, 10, 11]] = np.nan
    played = Played(values)
    assert sorted(played.classes().values()) == [list(range(1, 10)), list(range(12, 20))]
    assert sorted(task for group in played.last.classes for task in group.ended) == ["0", "10", "11"]
    assert (played.classes().keys(), played.last.outliers) == (played.classes(0).keys(), [])


@pytest.mark.parametrize("per_node", [1, 16])
def test_a_straggler_a_leak_and_a_spike_are_found(per_node):
    played = Played(inject(master_and_workers(120, 48), 50, 7, 20, 41), per_node)
    assert {outlier.task for outlier in played.last.outliers} == {"7", "20", "41"}


def test_an_outlier_is_promoted_at_once_with_the_moments_before_it_exact():
    values = lock_step(100, 32, 6)
    values[64:67, 5, 2] += 0.6
    played = Played(values)
    assert (played.values[55:70, 5] == values[55:70, 5]).all()
    assert 0 < played.bounds[75, 5].max() <= 0.0125 < played.bounds[95, 5].max()


def test_only_the_representatives_chosen_metrics_are_tight():
    played = Played(lock_step(40, 16, 6))
    (group,) = played.last.classes
    tight = {(str(task), f"m{metric}") for task, metric in np.argwhere(played.bounds[-1] <= 0.0125)}
    assert tight == {(group.representative, metric) for metric in played.last.metrics} != set()


def test_a_wrong_plan_costs_only_bytes():
    stale = Plan(
        "job", "process", 1, ["m1", "gone"], 5, ["0", "gone"], {"1": 2, "12": 2, "gone": 3}, ["gone"]
    )
    sizes = [
        sum(len(frame) for batch in Played(kinds([10, 10]), plan=plan).batches["0/"] for _, frame in batch)
        for plan in (None, stale)
    ]
    assert sizes[0] < sizes[1]


def test_projection_chooses_one_metric_for_each_thing_that_varies():
    random, ticks = np.random.default_rng(0), np.arange(80)[:, None, None]
    values = random.normal(0.5, 0.005, (80, 24, 20))
    values[:, :, [3, 4, 5]] += 0.4 * np.sin(ticks / 2)
    values[:, :, [11, 12]] += 0.4 * np.sin(ticks / 3.1 + 1)
    chosen = set(Played(values).last.metrics)
    assert [len(chosen & group) for group in ({"m3", "m4", "m5"}, {"m11", "m12"}, chosen)] == [1, 1, 2]


def test_pursuit_finds_what_has_little_variance_but_is_far_from_gaussian():
    random = np.random.default_rng(0)
    values = random.normal(0, 0.3, (30, 200, 8))
    values[:, :, 0] += np.sin(np.arange(30) / 2)[:, None]
    values[:, :, 6] = 0.1 * random.choice([-1.5, 1.5], (30, 200))
    assert set(Played(values).last.metrics) >= {"m0", "m6"}


def test_live_scales():
    assert [live_scale("cpu", peak) for peak in (0.01, 1.0, np.nan)] == [1, 1, 1]
    assert live_scale("process_resident", 3e9) == 2**31
    assert live_scale("current_cpu", 63) == live_scale("cgroup_memory_limit", 1e9) == 0
