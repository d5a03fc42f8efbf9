import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES, refusal, trimtab

from trimtab.rules.check import doubts
from trimtab.rules.engine import Engine
from trimtab.rules.loader import load_rules
from trimtab.rules.shipped import SHIPPED
from trimtab.rules.writer import write_rules

TERMS = "low: {triangle: [0, 0, 0.4]}, high: {triangle: [0.6, 1, 1]}"
INPUT = f"range: [0, 1], terms: {{{TERMS}, over: {{triangle: [2, 3, 4]}}}}"


def written(*rules, metric="wait", keys=""):
    Path("r.yaml").write_text(
        f"inputs:\n  a: {{metric: {metric}, {INPUT}}}\n  b: {{metric: cpu, {INPUT}}}\n"
        f"outputs:\n  y: {{{keys} range: [0, 1], terms: {{{TERMS}}}}}\nrules:\n"
        + "".join(f"  - {r}\n" for r in rules)
    )
    return load_rules(Path("r.yaml"))


WHOLE = "if a is low and b is low then y is low", "if a is not low or b is not low then y is high"


@pytest.mark.parametrize(
    ("rules", "line", "kind", "words"),
    [
        (["if a is low or b is low or a is high then y is low"], 5, "gap", "0.6 and b is 0.4 to 1"),
        ([*WHOLE, "if a is high and b is low then y is low"], 9, "conflict", "line 8"),
        ([*WHOLE, "if a is low and b is low and a is high then y is low"], 9, "never_fires", "together"),
        ([*WHOLE, "if a is over then y is low"], 9, "never_fires", "nowhere in the range"),
        ([*WHOLE, "if a is low then y is low with 0"], 9, "never_fires", "weight"),
    ],
)  # fmt: skip
def test_each_doubt_is_found_alone(rules, line, kind, words):
    (doubt,) = doubts(written(*rules))
    assert (doubt.line, doubt.kind) == (line, kind)
    assert words in doubt.text


def test_sound_rules_raise_no_doubt():
    assert doubts(load_rules(SHIPPED)) == doubts(written(*WHOLE, "if a is high then y is low with 0.2")) == []


def test_an_output_that_nothing_can_turn_on():
    rules = [rule.replace("y is high", "y is low") for rule in WHOLE]
    assert [doubt.kind for doubt in doubts(written(*rules, keys="finding: x,"))] == ["never_fires"]


def test_an_unknown_metric_gets_the_nearest_name():
    written(*WHOLE, metric="runable_threads")
    (warning,) = json.loads(trimtab("rules", "check", "r.yaml", "--json", "--strict", status=1).stdout)[
        "warnings"
    ]
    assert (warning["kind"], "'runnable_threads'" in warning["text"]) == ("unknown_metric", True)


CLAUSES = st.builds(
    "{} is {} {}".format, *map(st.sampled_from, ("ab", ["", "not", "very"], ["low", "high", "over"]))
)
CONDITIONS = st.recursive(
    CLAUSES, lambda c: st.builds("({} {} {})".format, c, st.sampled_from(["and", "or"]), c), max_leaves=5
)


@given(st.lists(CONDITIONS, min_size=1, max_size=3))
def test_gaps_and_dead_rules_agree_with_the_engine_on_a_grid(conditions):
    base = written(*(f"if {condition} then y is low" for condition in conditions))
    strengths = Engine(base).infer(np.reshape(np.meshgrid(*[np.arange(41) / 40] * 2), (2, -1))).strengths
    found = doubts(base)
    assert [d.line - 7 for d in found if d.kind == "never_fires"] == np.flatnonzero(
        ~strengths.any(axis=1)
    ).tolist()
    assert any(d.kind == "gap" for d in found) == (strengths.any() and not strengths.any(axis=0).all())


def test_plots():
    trimtab("rules", "check", "--plot", "p.svg", "--rule", "stacked")
    assert all(words in Path("p.svg").read_text() for words in ("Input spare_cpu", "Surface of stacked"))
    assert ".png" in refusal("rules", "check", EXAMPLES / "relief.yaml", "--plot", "p.doc")


def test_a_written_rule_file_reads_back():
    Path("r.yaml").write_text(text := write_rules(base := load_rules(SHIPPED)))
    assert write_rules(again := load_rules(Path("r.yaml"))) == text
    values = np.random.default_rng(0).random((len(base.inputs), 50))
    assert np.array_equal(*(Engine(b).infer(values).outputs for b in (base, again)), equal_nan=True)
