import random
from math import exp, log, sin, sqrt
from statistics import median

import pytest
from scipy import stats

from trimtab.control.trials import LossBudget, ProgressReading, Trial, log_rates, student_t


def simulate(gain, seed, seconds=120, noise=0.2, memory=0.0, drift=0.0, rate=2000, reflex=False):
    """A job ticks every 0.1 s, and the action comes at 0.4 s. Gives the trial, share lost and time."""
    chance, marks, trial, error, lost = random.Random(seed), [ProgressReading(0, 0, 0)], None, 0.0, 0.0
    for tick in range(1, seconds * 10):
        error = memory * error + sqrt(1 - memory**2) * chance.gauss(0, noise)
        on = trial is not None and trial.on
        done = marks[-1].amount + rate / 10 * exp(error + drift * sin(tick / 30 + seed)) * (gain if on else 1)
        marks.append(ProgressReading(tick / 10, done, int(done)))
        lost += (1 - (gain if on else 1) / max(gain, 1)) / 10 if trial else 0
        if trial:
            trial.observe(marks[-1])
            if trial.result:
                break
        elif tick == 4:
            trial = Trial(marks[-1], [] if reflex else log_rates(marks), LossBudget(0), chance, urgent=True)
    return trial, lost / marks[-1].time, marks[-1].time


@pytest.mark.parametrize(
    "conditions",
    [{}, {"noise": 0.5}, {"memory": 0.8}, {"drift": 0.5}, {"rate": 30}, {"reflex": True}],
    ids=["plain", "noisy", "correlated", "drifting", "slow", "reflex"],
)
def test_an_action_that_does_nothing_is_seldom_called_a_gain_or_a_loss(conditions):
    trials = [simulate(1, seed, **conditions)[0] for seed in range(500)]
    assert sum(trial.gain is not None and trial.gain.low > 1 for trial in trials) <= 0.05 * 500
    assert sum(trial.result in ("no gain", "loss") for trial in trials) >= 0.9 * 500
    assert sum(trial.result == "loss" for trial in trials) <= 0.08 * 500


def test_a_collapse_is_repaired_for_good_within_a_second():
    trial, lost, seconds = simulate(8, seed=0)
    assert (trial.result, lost, seconds < 1.5) == ("keep", 0, True)
    assert trial.gain.low < 8 < trial.gain.high


@pytest.mark.parametrize(("gain", "result"), [(8, "keep"), (0.2, "loss")])
def test_a_reflex_is_judged_with_no_time_before_it(gain, result):
    trial, _, seconds = simulate(gain, seed=0, noise=0.1, reflex=True)
    assert (trial.result, seconds < 2) == (result, True)
    assert trial.gain.low < gain < trial.gain.high


def scripted(before, rate_of):
    """An urgent trial of a job whose rate is `rate_of(on, off_windows)`, counting those that have begun."""
    mark, off_windows = ProgressReading(0, 0, 0), 0
    trial = Trial(mark, list(map(log, before)), LossBudget(0), random.Random(0), urgent=True)
    while not trial.result and mark.time < 300:
        was_on, done = trial.on, mark.amount + rate_of(trial.on, off_windows) / 10
        trial.observe(mark := ProgressReading(mark.time + 0.1, done, int(done)))
        off_windows += was_on and not trial.on
    return trial, off_windows


def test_a_programs_slow_start_does_not_pass_for_a_collapse():
    trial, _ = scripted([100], lambda *_: 2000)
    assert trial.result == "no gain"


def test_one_lucky_off_window_costs_a_collapsed_job_only_a_few_more():
    trial, off_windows = scripted([], lambda on, count: 8000 if on else 5000 if count == 1 else 1000)
    assert (trial.result, off_windows <= 4) == ("keep", True)


def test_a_modest_gain_is_found_within_the_budget_and_its_interval_holds():
    outcomes = [simulate(1.4, seed, noise=0.1) for seed in range(200)]
    assert sum(trial.result == "keep" for trial, _, _ in outcomes) >= 195
    assert sum(trial.gain.low <= 1.4 <= trial.gain.high for trial, _, _ in outcomes) >= 180
    assert max(lost for _, lost, _ in outcomes) < 0.02


@pytest.mark.parametrize(("gain", "noise", "within"), [(0.5, 0.1, 1.0), (0.5, 0.3, 1.0), (0.85, 0.05, 4.0)])
def test_harm_is_called_a_loss_and_soon(gain, noise, within):
    outcomes = [simulate(gain, seed, noise=noise) for seed in range(200)]
    assert sum(trial.result == "loss" and trial.gain.high < 1 for trial, _, _ in outcomes) >= 190
    assert median(seconds - 0.4 for _, _, seconds in outcomes) <= within


def test_with_no_progress_there_is_no_result_and_no_off_window():
    trial, lost, _ = simulate(2, seed=0, rate=0)
    assert (trial.result, trial.gain, lost) == (None, None, 0)


def test_windows_stretch_to_hold_enough_events():
    assert log_rates([ProgressReading(t, 2 * t, 2 * t) for t in range(7)]) == [log(2), log(2)]


@pytest.mark.parametrize("freedom", [3, 5, 11, 50])
def test_students_t(freedom):
    assert student_t(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.01)
