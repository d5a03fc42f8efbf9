import csv
import io
import json
from math import nan
from pathlib import Path

import numpy as np
import pytest
import yaml
from fuzzy_oracle import simulator
from support import EXAMPLES, reference, trimtab, trimtab_json

from trimtab.rules.engine import Engine
from trimtab.rules.loader import load_rules
from trimtab.rules.model import clauses
from trimtab.rules.shipped import SHIPPED

CONTROLLERS = ["sampling-interval", "frequency-governor", "io-throttle-gaps"]


def rule_file(name):
    """A reference controller, rewritten in trimtab's language."""
    source = json.loads(reference(f"fuzzy/{name}.json").read_text())

    def variables(kind):
        return {
            name: {
                "range": v["range"],
                "terms": {t: {s["shape"]: s["params"]} for t, s in v["terms"].items()},
            }
            for name, v in source[kind].items()
        }

    def sentence(rule):
        tests = (f"{c['var']} is {'not ' * c.get('not', False)}{c['term']}" for c in rule["if"])
        results = " and ".join(f"{name} is {term}" for name, term in rule["then"].items())
        return f"if {f' {rule_connective(rule)} '.join(tests)} then {results} with {rule.get('weight', 1)}"

    def rule_connective(rule):
        return rule.get("connective", "and")

    sections = {"inputs": variables("inputs"), "outputs": variables("outputs")}
    sections |= {"operators": source["operators"], "rules": list(map(sentence, source["rules"]))}
    Path("rules.yaml").write_text(yaml.safe_dump(sections, sort_keys=False))
    return Path("rules.yaml")


def columns(text):
    rows = list(csv.DictReader(io.StringIO(text)))
    return {name: np.array([float(row[name] or nan) for row in rows]) for name in rows[0]}


@pytest.mark.parametrize("name", CONTROLLERS)
def test_matches_fuzzylite(name):
    table = reference(f"fuzzy/{name}.expected.csv")
    expected, found = (
        columns(table.read_text()),
        columns(trimtab("rules", "eval", rule_file(name), table).stdout),
    )
    assert list(found) == list(expected)
    base = load_rules(Path("rules.yaml"))
    for column, variable in (base.inputs | base.outputs).items():
        np.testing.assert_allclose(found[column], expected[column], atol=0.002 * np.ptp(variable.range))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [*CONTROLLERS[:2], SHIPPED, EXAMPLES / "relief.yaml"], ids=str)
def test_matches_scikit_fuzzy(name):
    base = load_rules(rule_file(name) if isinstance(name, str) else name)
    random = np.random.default_rng(1)
    inputs = np.array([random.uniform(*variable.range, 25) for variable in base.inputs.values()])
    read = {clause.input for rule in base.rules for clause in clauses(rule.condition)}
    oracle = simulator(base, 2001)
    oracle.inputs({name: values for name, values in zip(base.inputs, inputs, strict=True) if name in read})
    oracle.compute()
    for (output, variable), found in zip(
        base.outputs.items(), Engine(base).infer(inputs).outputs, strict=True
    ):
        np.testing.assert_allclose(found, oracle.output[output], atol=0.002 * np.ptp(variable.range))


def strength(condition, a, b=0.0):
    Path("r.yaml").write_text(f"""
inputs:
  a: &ramp {{range: [0, 1], terms: {{high: {{triangle: [0, 1, 1]}}}}}}
  b: *ramp
outputs: {{out: *ramp}}
rules: [if {condition}]
""")
    return Engine(load_rules(Path("r.yaml"))).infer(np.array([[a], [b]])).strengths[0, 0]


@pytest.mark.parametrize(
    ("condition", "a", "expected"),
    [
        ("a is very high then out is high", 0.5, 0.25),
        ("a is slightly high then out is high", 0.25, 0.5),
        ("a is not very high then out is high", 0.5, 0.75),
        ("a is very not high then out is high", 0.2, 0.64),
        ("a IS high THEN out is high WITH 0.5", 0.6, 0.3),
        ("a is high or a is high and b is high then out is high", 0.7, 0.7),
        ("(a is high or a is high) and b is high then out is high", 0.7, 0),
        ("a is high then out is high", 50, 1),
        ("a is not high then out is high", nan, 0),
    ],
)
def test_hedges_weights_and_precedence(condition, a, expected):
    assert strength(condition, a) == pytest.approx(expected)


def test_a_task_gets_the_same_answer_alone_or_among_others():
    base = load_rules(SHIPPED)
    engine, inputs = Engine(base), np.random.default_rng(2).random((len(base.inputs), 150)).repeat(2, axis=1)
    alone = np.hstack([engine.infer(inputs[:, [i]]).outputs for i in range(300)])
    np.testing.assert_allclose(engine.infer(inputs).outputs, alone, atol=1e-12)


def test_eval_passes_labels_through_as_text():
    Path("in.csv").write_text("task;WAIT\n=cmd();1,5\nunknown;\n")
    rows = trimtab("rules", "eval", EXAMPLES / "relief.yaml", "in.csv").stdout.splitlines()
    assert (rows[0], rows[1][:16], rows[2]) == ("task,wait,relief", "'=cmd(),1.5,0.82", "unknown,,")
    assert trimtab_json("rules", "eval", EXAMPLES / "relief.yaml", "in.csv")[1]["relief"] is None


def test_eval_in_an_ascii_locale():
    Path("in.csv").write_text("task,wait\nZoë,0\n")
    done = trimtab("rules", "eval", EXAMPLES / "relief.yaml", "in.csv", env={"PYTHONIOENCODING": "ascii"})
    assert "Zo\\xeb,0," in done.stdout
