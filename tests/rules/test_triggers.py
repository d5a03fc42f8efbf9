import numpy as np

from trimtab.rules.model import Output
from trimtab.rules.triggers import Trigger


def states(values, **settings):
    trigger = Trigger(Output(range=(0, 1), terms={}, on=0.6, off=0.4, **settings))
    return [len(trigger.update(t, t + 1, ["a"], np.array([value]))) for t, value in enumerate(values)]


def test_hysteresis():
    assert states([0.5, 0.7, 0.5, 0.3, 0.5, np.nan]) == [0, 1, 1, 0, 0, 0]


def test_a_hold_starts_again_after_a_break():
    assert states([1, 1, 0, 1, 1, 1], hold_seconds=3) == [0, 0, 0, 0, 0, 1]


def test_cool_down():
    trigger = Trigger(Output(range=(0, 1), terms={}, on=0.6, off=0.4, cooldown_seconds=2))
    trigger.cool(10, ["a"])
    assert [trigger.rested(11, "a"), trigger.rested(11, "b"), trigger.rested(12, "a")] == [False, True, True]
