from pathlib import Path

import pytest
from support import EXAMPLES, refusal, trimtab, trimtab_json

from trimtab.core.errors import UserError
from trimtab.rules.loader import load_rules
from trimtab.rules.shipped import SHIPPED, shipped_rules

GOOD = (EXAMPLES / "relief.yaml").read_text()


def written(text):
    Path("r.yaml").write_text(text)
    return Path("r.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("if wait is low", "if wiat is low", "line 15: 'wiat' is no input; did you mean 'wait'"),
        ("is mild", "is wild", "line 15: 'wild' is no term of 'relief'"),
        ("low then", "low", "line 15: expected .*'then'"),
        ("with 0.8", "with 8", "line 16: a weight must be from 0 to 1"),
        ("[0.2, 2, 2]", "[2, 0.2, 2]", "line 7: the points of a triangle must be in rising order"),
        ("[0.2, 2, 2]", "[0,2, 2, 2]", "line 7: a triangle takes 3 numbers, not 4"),
        ("[0.2, 2, 2]", "[.nan, 2, 2]", "line 7: .* must be a number"),
        ("trapezoid", "trapezium", "line 6: 'trapezium' is no key .* did you mean 'trapezoid'"),
        ("range: [0, 2]", "range: [2, 2]", "line 4: a range must go from a lower"),
        ("      high:", "      low:", "line 7: 'low' is already on line 6"),
        ("    range: [0, 1]\n", "", "line 9: output 'relief' has no 'range'"),
        ("  relief:\n", "  relief:\n    finding: $taks\n", r"line 10: '\$taks' is no field"),
        ("  relief:\n", "  relief:\n    actuator: prefetch\n", "line 10: prefetch acts on files"),
        ("  relief:\n", "  relief:\n    scope: file\n    actuator: pin\n", "line 11: 'pin' is no"),
        ("  relief:\n", "  relief:\n    depth: relief\n", "line 9: 'depth' goes with"),
        ("    terms:\n      low", "\tterms:\n      low", "line 5: not valid YAML"),
        ("if wait is low", "if " + "(" * 99 + "wait is low" + ")" * 99, "line 15: brackets nest deeper"),
        ("[0, 2]", "[" * 50 + "]" * 50, "nests deeper than the limit"),
        ("inputs:", "#" * 2**20 + "\ninputs:", "larger than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_the_line(old, new, message):
    with pytest.raises(UserError, match=message):
        load_rules(written(GOOD.replace(old, new)))


def test_a_file_saved_on_windows_loads_alike():
    assert load_rules(written("\ufeff" + GOOD.replace("\n", "\r\n"))) == load_rules(EXAMPLES / "relief.yaml")


def test_the_cached_shipped_rules_equal_the_file(tmp_path):
    assert shipped_rules(tmp_path) == shipped_rules(tmp_path) == load_rules(SHIPPED)
    assert len(list(tmp_path.glob("rules-*"))) == 1


def test_check():
    assert trimtab_json("rules", "check", written(trimtab("rules", "show").stdout))["warnings"] == []
    (warning,) = trimtab_json("rules", "check", written(GOOD.replace("wait", "wiat")))["warnings"]
    assert (warning["line"], warning["text"].endswith("did you mean 'wait'?")) == (3, True)
    assert "line 3" in refusal("run", "--rules", "r.yaml", "--", "touch", "ran")
    assert not Path("ran").exists()
    assert "line 15" in refusal("rules", "check", written(GOOD.replace("is mild", "mild")))
