from math import nan

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from trimtab.sensors.catalogue import SENSORS
from trimtab.sensors.windows import Rates, Window


def column(rates, time, totals):
    values = np.repeat([[float(total)] for total in totals.values()], rates.width, axis=1)
    return rates.update(time, list(totals), values)[:, 0]


def new_rates(sensor, zero_at=None):
    rates = Rates(SENSORS[sensor], zero_at)
    rates.width = len(SENSORS[sensor].metrics)
    return rates


def test_a_counter_that_goes_backwards_loses_one_rate():
    rates = new_rates("disks")
    found = [column(rates, time, {"a": total})[0] for time, total in [(0, 10), (2, 30), (3, 5), (4, 6)]]
    assert_array_equal(found, [nan, 10, nan, 1])


def test_a_new_disk_has_a_past_but_a_new_thread_has_none():
    for sensor, first_rate in (("disks", nan), ("switches", 50)):
        rates = new_rates(sensor)
        column(rates, 0, {"a": 1, "b": 1})
        assert_array_equal(column(rates, 1, {"c": 50, "b": 4}), [first_rate, 3])


def test_gauges_pass_through():
    assert column(new_rates("load"), 0, {"node": 7}) == [7]


@pytest.mark.parametrize(
    ("reducer", "expected"), [("mean", [5, 1]), ("min", [4, 1]), ("max", [6, 1]), ("count", [2, 1])]
)
def test_windows_slide_and_follow_rows(reducer, expected):
    window = Window(3, reducer)
    for value in (100, 4, nan):
        window.update(["gone", "a"], np.array([[0.0], [value]]))
    assert_array_equal(window.update(["a", "new"], np.array([[6.0], [1.0]]))[:, 0], expected)
