from pathlib import Path

import numpy as np

from trimtab.rules.check import doubts
from trimtab.rules.learning import UNWANTED, Examples, learn_rules
from trimtab.rules.loader import load_live_rules, load_rules
from trimtab.rules.shipped import SHIPPED
from trimtab.rules.writer import write_rules


def runs(actuator, label, count=9):
    found = []
    for seed in range(count):
        random = np.random.default_rng(seed)
        values = {name: random.random(60) for name in ("wait", "memory_use", "demand", "idle_share")}
        values["sensor.queue length"] = 900 * random.random(60)
        found.append(Examples(f"a{seed}", values, {actuator: label(values)}, np.full(60, UNWANTED)))
    return found


def learned(examples):
    base, (lesson,) = learn_rules(examples, load_rules(SHIPPED))
    if not lesson.problem:
        Path("r.yaml").write_text(write_rules(base))
        base = load_live_rules(Path("r.yaml"))
    return base, lesson


def test_a_hidden_policy_is_found_and_tested_on_runs_held_out():
    base, lesson = learned(
        runs("spin", lambda v: np.where((v["wait"] > 0.4) & (v["memory_use"] < 0.7), 1, UNWANTED))
    )
    assert (len(lesson.held_out), set(lesson.held_out) & set(lesson.trained_on)) == (3, set())
    assert lesson.learned.caught > 0.9 * lesson.learned.wanted > lesson.shipped.caught
    assert lesson.learned.false_alarms < 0.1 * lesson.learned.unwanted
    assert (base.inputs.keys(), base.outputs.keys()) == (
        {"wait", "memory_use", "crowding", "excess_threads"},
        {"spin_wanted", "crowded"},
    )
    assert doubts(base) == []


def test_a_knob_is_learned_from_the_programs_own_sensor():
    base, lesson = learned(runs("knob.batch", lambda v: np.where(v["sensor.queue length"] > 300, 64.0, 4.0)))
    assert [rule.text.rpartition(" ")[2] for rule in base.rules] == ["near_64", "near_4"]
    assert lesson.learned.caught > 0.9 * lesson.learned.wanted


def test_nothing_is_invented():
    assert "not wanted" in learned(runs("pin", lambda v: np.ones(60)))[1].problem
    assert "never" in learned(runs("pin", lambda v: np.full(60, UNWANTED)))[1].problem
    assert (
        "tells apart"
        in learned(runs("pin", lambda v: np.where(np.arange(60) % 2, 1, UNWANTED), 30))[1].problem
    )
    assert learned(runs("pin", lambda v: np.where(v["wait"] > 0.5, 1, UNWANTED), 1))[1].learned is None
