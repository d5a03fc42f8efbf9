"""The search on simulated hosts."""

import math
import random

import pytest
from scipy import stats

from trimtab.experiments.tuning.changes import StartChange
from trimtab.experiments.tuning.search import Outcome, Search, SearchBudget, paired_speedup

CHANGES = [
    StartChange("threads", ("threads",), urgent=True),
    StartChange("passive", ("waiting",), urgent=True),
    StartChange("active", ("waiting",)),
    StartChange("bind", ("places",)),
    *(StartChange(name, ("malloc",)) for name in ("keep", "jemalloc", "mimalloc", "tcmalloc")),
    StartChange("huge", ("huge",)),
    StartChange("blas", ("blas",)),
]


class Host:
    """Each run has its own noise, on top of a drift that wanders; a few are hit by a neighbour."""

    def __init__(self, seed, seconds, noise=0.1, drift=0.0, spikes=0.0, warming=0.0):
        self.chance, self.seconds, self.level, self.runs = random.Random(seed), seconds, 0.0, []
        self.noise, self.drift, self.spikes, self.warming = noise, drift, spikes, warming

    def time(self, candidate):
        self.level = 0.9 * self.level + self.chance.gauss(0, self.drift)
        hit = self.chance.uniform(1.3, 3) if self.chance.random() < self.spikes else 1
        factor = math.exp(self.level + self.chance.gauss(0, self.noise) - self.warming * len(self.runs))
        seconds = self.seconds(candidate) * factor * hit
        self.runs.append((candidate, seconds))
        return seconds

    def measure(self, planned):
        outcomes = []
        for one in planned:
            seconds = self.time(one.candidate)
            self.runs[-1] = one.candidate, min(seconds, one.limit_seconds)
            outcomes.append(Outcome(seconds if seconds <= one.limit_seconds else None, self.runs[-1][1]))
        return outcomes

    def search(self, seconds=math.inf, **options):
        """As `tune` starts it: after a run under watch and two bare ones, out of 25."""
        _, *baseline = (Outcome(self.time(()), 0.0) for _ in range(3))
        budget = SearchBudget(22, seconds - sum(seconds for _, seconds in self.runs))
        return Search(CHANGES, baseline, budget, self.measure, **options).run()


def product(gains):
    return lambda candidate: 10 / math.prod(gains.get(name, 1) for name in candidate)


@pytest.mark.parametrize(
    "noise", [{"noise": 0.2}, {"noise": 0.05, "drift": 0.1, "spikes": 0.15}, {"noise": 0.05, "warming": 0.02}]
)
def test_a_gain_is_seldom_claimed_where_there_is_none(noise):
    hosts = [Host(seed, product({}), **noise) for seed in range(200)]
    claims = sum(bool(host.search(seed=seed).winner) for seed, host in enumerate(hosts))
    assert claims <= 0.05 * len(hosts)
    assert max(len(host.runs) for host in hosts) <= 25


@pytest.mark.parametrize("spread", [False, True])
def test_winners_are_combined_and_the_interval_is_not_flattered(spread):
    seconds = product({"threads": 4, "keep": 1.3, "jemalloc": 1.15, "bind": 1.2, "active": 0.7})
    near = covered = 0
    for seed in range(100):
        found = (host := Host(seed, seconds, noise=0.03)).search(spread=spread)
        assert len(host.runs) <= 25
        near += seconds(found.winner) <= 1.05 * seconds(("threads", "keep", "bind"))
        covered += found.speedup.low <= 10 / seconds(found.winner) <= found.speedup.high
        assert next(iter(found.gains)) == "threads"
    assert near >= 90
    assert covered >= 90


def test_with_energy_as_the_goal_a_slower_start_can_win():
    def outcome(candidate):
        seconds = 15 if "passive" in candidate else 8 if "active" in candidate else 10
        watts = 50 if "passive" in candidate else 150 if "active" in candidate else 100
        return Outcome(seconds, seconds, seconds * watts * chance.uniform(0.999, 1.001))

    def measure(planned):
        assert all(outcome(one.candidate).seconds < one.limit_seconds for one in planned)
        return [outcome(one.candidate) for one in planned]

    chance = random.Random(1)
    found = Search(CHANGES, [outcome(())], SearchBudget(22), measure).run()
    assert (found.winner, found.speedup.value) == (("passive",), pytest.approx(1000 / 750, 0.01))


def test_a_small_gain_is_found_behind_a_large_fault():
    def seconds(candidate):
        return (0 if "passive" in candidate else 30) + (2 if "keep" in candidate else 3)

    assert Host(1, seconds, noise=0.01).search().winner == ("passive", "keep")


def test_changes_that_clash_are_not_kept_together():
    def seconds(candidate):
        return 20 if {"keep", "huge"} <= set(candidate) else product({"keep": 1.5, "huge": 1.2})(candidate)

    assert Host(1, seconds, noise=0.01).search().winner == ("keep",)


def test_a_hung_candidate_is_cut_off_and_never_run_again():
    host = Host(1, lambda candidate: math.inf if "passive" in candidate else 10, noise=0.01)
    assert host.search().winner == ()
    (cut,) = (seconds for candidate, seconds in host.runs if "passive" in candidate)
    assert cut < 14


def test_a_finalist_that_fails_in_the_final_pairs_does_not_win():
    def seconds(candidate):
        if "threads" not in candidate:
            return 10
        baselines = sum(not own for own, _ in host.runs)
        return math.inf if baselines > 4 else 2

    found = (host := Host(1, seconds, noise=0.01)).search()
    assert (found.finalist, found.winner) == (("threads",), ())


@pytest.mark.parametrize("budget", [100, 130, 200])
def test_the_budget_is_kept_and_what_was_left_out_is_named(budget):
    host = Host(1, product({"threads": 2}), noise=0.01)
    found = host.search(budget)
    assert sum(seconds for _, seconds in host.runs) <= budget
    assert "threads" in found.winner
    assert set(found.untried) == {c.name for c in CHANGES} - {name for own, _ in host.runs for name in own}


def test_the_interval_is_that_of_a_paired_t_test():
    slow, fast = [3.0, 3.4, 2.9, 3.8], [2.0, 2.1, 2.2, 2.4]
    expected = stats.ttest_rel(*([*map(math.log, own)] for own in (slow, fast))).confidence_interval()
    found = paired_speedup(slow, fast)
    assert [found.low, found.high] == pytest.approx([*map(math.exp, expected)])
