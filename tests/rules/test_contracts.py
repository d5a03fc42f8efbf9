import numpy as np
import pytest

from trimtab.control.detectors.baseline import baseline_of, differences
from trimtab.core.records import RunMeasures


def measured(random, noise, slowdown=1.0):
    wall = 10 * slowdown * random.lognormal(0, noise)
    return {
        "wall_seconds": wall, "cpu_seconds": 2 * wall * random.normal(1, 0.01), "compute_seconds": 0.8 * wall,
        "wait_seconds": random.exponential(0.3), "io_seconds": abs(random.normal(1, 0.3)), "io_bytes": 0.0,
        "peak_resident_bytes": random.normal(1e9, 3e7), "progress": 500.0,
    }  # fmt: skip


def share_flagged(runs, noise, slowdown):
    random, flagged = np.random.default_rng(0), 0
    for _ in range(400):
        baseline = baseline_of([RunMeasures("", measured(random, noise)) for _ in range(runs)])
        flagged += bool(differences(baseline, measured(random, noise, slowdown), final=True))
    return flagged / 400


@pytest.mark.parametrize("runs", [3, 5, 20])
@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
def test_under_one_normal_run_in_twenty_is_flagged(runs, noise):
    assert share_flagged(runs, noise, 1.0) <= 0.05


@pytest.mark.parametrize(("runs", "noise"), [(3, 0.02), (5, 0.03), (20, 0.05)])
def test_a_run_slowed_by_30_percent_is_flagged(runs, noise):
    assert share_flagged(runs, noise, 1.3) >= 0.95


def test_the_metrics_that_differ_are_named_and_a_live_job_is_never_short():
    random = np.random.default_rng(0)
    baseline = baseline_of([RunMeasures("", measured(random, 0.01)) for _ in range(5)])
    values = measured(random, 0.01) | {"peak_resident_bytes": 3e9, "progress": 400.0}
    found = differences(baseline, values, final=True)
    assert [(d.metric, d.degree == 1) for d in found] == [("peak_resident_bytes", True), ("progress", False)]
    assert [d.metric for d in differences(baseline, values, final=False)] == ["peak_resident_bytes"]


def test_departures_are_left_out_until_they_are_the_rule():
    usual, slow = (
        RunMeasures("", {"wall_seconds": 10.0}),
        RunMeasures("", {"wall_seconds": 20.0}, departed=True),
    )
    assert baseline_of([usual] * 2) is None
    assert baseline_of([usual] * 3 + [slow] * 2).bands["wall_seconds"].usual == 10
    assert baseline_of([usual] * 3 + [slow] * 3).bands["wall_seconds"].usual == 20
