"""The program's own progress, regions, sensors and knobs."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    EXAMPLES,
    TRIMTAB,
    actions,
    assert_left_alone,
    build,
    python,
    refusal,
    trimtab,
    trimtab_json,
    until,
)

from trimtab import probe

KNOBS = """
import os, time
from trimtab import probe
knobs = [probe.knob("size", 4, -5, 100, tune=False), probe.knob("rate", 0.5, 0, 1, tune=False),
         probe.knob("interval", choices=["Fast", "safe"], tune=False)]
while not os.path.exists("stop"):
    probe.sensor("load", float(os.path.exists("loaded")))
    with open("draft", "w") as file:
        print(*(knob.value for knob in knobs), end="", file=file)
    os.rename("draft", "values")
    time.sleep(0.01)
"""
RULES = """
inputs:
  load: {metric: sensor.load, range: [0, 1], terms: {high: {triangle: [0, 1, 1]}}}
outputs:
  size: {range: [0, 100], terms: {large: {triangle: [70, 80, 90]}}, actuator: knob.size, hold: 0}
rules: [if load is high then size is large]
"""


def values_become(text):
    until(lambda: Path("values").exists() and Path("values").read_text() == text)


def test_outside_trimtab_they_do_nothing():
    probe.progress(3)
    probe.sensor("x").set(1)
    with probe.region("r"):
        assert (probe.knob("a", 4, 1, 8).value, probe.knob("b", choices=[len, max])()) == (4, len)
    with pytest.raises(ValueError, match="low <= default <= high"):
        probe.knob("c", 9, 1, 8)


@pytest.mark.parametrize(("compiler", "standard"), [("gcc", "c99"), ("g++", "c++11")])
def test_the_header(bench, compiler, standard):
    flags = [
        f"-std={standard}",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "-no-pie",
        f"-I{probe.get_include()}",
    ]
    program = build(EXAMPLES / "transpose.c", *flags, compiler=compiler)
    assert bench.run(program, "3") == bench.run(program, "3", LD_PRELOAD="") == "corner 1\n"
    (page,) = bench.pages()
    assert (page.header().progress, page.slots["count"].sum()) == (3, 3)
    assert {(v["name"], v["value"]) for v in page.variables if v["kind"]} == {
        (b"block", 1024),
        (b"corner", 1),
    }


def test_people_set_knobs(spawn):
    run = spawn([TRIMTAB, "run", *python(KNOBS)], stderr=subprocess.PIPE)
    values_become("4 0.5 Fast")
    until(lambda: trimtab_json("jobs"))
    trimtab("set", "last", "size=-5", "rate=0.1", "knob.interval=safe")
    values_become("-5 0.1 safe")
    assert "a whole number from -5 to 100" in refusal("set", "last", "rate=0", "size=1.5")
    assert "did you mean 'safe'" in refusal("set", "last", "knob.interval=save")
    trimtab("set", "last", "rate=0", "size=auto")
    values_become("4 0.0 safe")
    trimtab("undo", "last")
    values_become("4 0.5 Fast")
    Path("stop").touch()
    run.communicate()
    assert (
        f"knob:size:{trimtab_json('report', 'last')['pid']},4"
        in trimtab("export", "last", "--scope", "variable").stdout
    )


def test_a_rule_reads_a_sensor_and_sets_a_knob(spawn):
    Path("rules.yaml").write_text(RULES)
    run = spawn([TRIMTAB, "run", "--rules", "rules.yaml", *python(KNOBS)], stderr=subprocess.PIPE)
    values_become("4 0.5 Fast")
    Path("loaded").touch()
    values_become("80 0.5 Fast")
    run.kill()
    values_become("4 0.5 Fast")


@pytest.mark.alone
def test_the_best_implementation_is_found():
    assert trimtab("run", sys.executable, EXAMPLES / "choose.py", 30000).stdout == "total 948900000\n"
    (action,) = actions()
    assert (action["text"], action["gain_low"] > 2) == ("Tuned method to by_bins", True)
    (region,) = trimtab_json("report", "last")["regions"]
    assert (region["name"], region["kind"], region["count"]) == ("count", "named", 30000)


def test_exact_tunes_nothing():
    trimtab("run", "--exact", sys.executable, EXAMPLES / "choose.py", 120)
    assert {
        row.rpartition(",")[2]
        for row in trimtab("export", "last", "--scope", "variable").stdout.splitlines()
        if "knob:" in row
    } == {"0"}
    explanation = trimtab_json("explain", "last")
    # On a busy machine its spin may be stopped, which --exact allows.
    assert_left_alone(
        explanation | {"actions": [a for a in explanation["actions"] if a["actuator"] != "spin"]}
    )
