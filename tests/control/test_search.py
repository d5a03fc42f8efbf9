import random
from math import log

import pytest

from trimtab.actuators.team_search import TeamSearch, Timing
from trimtab.control.tuner import Tuner, spread_over


@pytest.mark.parametrize("best", [2, 48, 700, 4096])
def test_the_tuner_comes_near_the_best_of_a_wide_range(best):
    chance = random.Random(best)
    tuner = Tuner(spread_over(2, 4096, whole=True), chance, refine=True, whole=True)
    windows = 0
    while tuner.best is None:
        assert 2 <= tuner.value <= 4096
        tuner.report(-0.5 * abs(log(tuner.value / best)) + chance.gauss(0, 0.03), 0.2)
        windows += 1
    assert abs(log(tuner.best / best)) < log(1.3)
    assert windows < 35


def searched(most, regions):
    chance, search, tried = random.Random(0), TeamSearch(most), set()
    while search.best is None:
        tried.add(search.size)
        calls = {
            name: [time(search.size) * chance.uniform(0.9, 1.1) for _ in range(50)]
            for name, time in regions.items()
        }
        search.report({name: Timing(50, sum(t), sum(x * x for x in t)) for name, t in calls.items()})
    return search.best, tried


def test_each_region_gets_one_thread_or_the_common_size():
    regions = {"tiny": lambda n: 1 + n, "large": lambda n: 640 / n + 10 * n}
    assert searched(32, regions)[0] == {"tiny": 1, "large": 8}


def test_regions_that_scale_keep_their_threads_and_end_the_search_early():
    assert searched(64, {"large": lambda n: 1 / n}) == ({"large": 64}, {64, 32, 1})
