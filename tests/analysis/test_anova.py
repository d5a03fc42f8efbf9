import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support import reference, refusal

from trimtab.analysis.anova import ErrorTerm, FactorLayout, analyse
from trimtab.analysis.data import Data
from trimtab.analysis.posthoc import METHODS, LevelMeans, compare, letter_groups
from trimtab.core.errors import UserError

SETS = [
    "nist-SiRstv", "nist-AtmWtAg", "nist-SmLs01", "nist-SmLs04", "nist-SmLs07", "oats", "gomez-rice", "npk",
    "warpbreaks", "orchardsprays", "chickwts", "sweetpotato", "moore-unbalanced", "relearn-unbalanced",
    "rajaperf-stream",
]  # fmt: skip


def alike(found, expected, rel, key=""):
    """All that is expected is found. The studentized range is good only to about 1e-8, absolutely."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            alike(found[name], value, rel, name)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            alike(one, other, rel)
    elif isinstance(found, float):
        assert found == pytest.approx(expected, rel=rel, abs=1e-6 if key == "p" else 1e-12), key
    else:
        assert found == expected, key


@pytest.mark.parametrize("name", SETS)
def test_against_r_and_nist(ask, name):
    expected = json.loads(reference(f"anova/{name}.expected.json").read_text())
    words = [
        "anova",
        reference(f"anova/{name}.csv"),
        "--response",
        expected["response"],
        "--design",
        expected["design"],
    ]
    words += [
        "--factors",
        ",".join(expected["factors"]),
        *["--block", expected["block"]] * bool(expected["block"]),
    ]
    found = ask(*words, *["--posthoc", "all"] * ("posthoc" in expected))
    assert (found["terms"].keys(), found["errors"].keys()) == (
        expected["terms"].keys(),
        expected["errors"].keys(),
    )
    rel = 1e-3 if expected.get("difficulty") == "higher" else 1e-6
    alike(
        found,
        {key: expected[key] for key in ("terms", "errors", "posthoc", "n", "r_squared") if key in expected},
        rel,
    )
    for kind in (1, 3) if "ss_type" in expected else ():
        alike(ask(*words, "--type", kind)["terms"], expected[f"terms_type{kind}"], rel)


def test_santiagos_figures():
    error = ErrorTerm(48, 48 * 843507260)
    means = np.array([1298664.0, 1292889, 1274171])
    found = compare(LevelMeans(list("xyz"), means, [32] * 3, np.eye(3) / 32, "residual", error), "lsd")
    assert (round(found["critical_value"], 5), round(found["critical_range"])) == (2.01063, 14599)
    assert list(found["groups"].values()) == ["a", "a", "b"]
    # 51 runs in three groups, with that factor's and that error's sums of squares.
    step, noise = (10491710221 / 34) ** 0.5, [0, *[(843507260**0.5) * sign for sign in (1, -1)] * 8]
    data = Data.of("", [{"a": level, "y": level * step + e} for level in range(3) for e in noise])
    test = analyse(data, "y", FactorLayout(["a"])).terms["a"]
    assert (round(test.f, 2), round(test.p, 4)) == (6.22, 0.004)


@pytest.mark.parametrize("lost", [0, 3])
def test_split_plots_with_no_effect_give_one_false_positive_in_twenty(lost):
    chance, cells, hits = (
        np.random.default_rng(1),
        np.array([*product(range(4), range(3), range(3))]),
        np.zeros(4),
    )
    for _ in range(500):
        y = chance.normal(0, 2, (4, 3))[cells[:, 0], cells[:, 1]] + chance.normal(0, 1, len(cells))
        kept = chance.permutation(len(cells))[lost:]
        data = Data.of(
            "",
            [{"block": b, "a": a, "c": c, "y": v} for (b, a, c), v in zip(cells[kept], y[kept], strict=True)],
        )
        right = analyse(data, "y", FactorLayout(["a", "c"], "block", [1]), lenient=True).terms
        naive = analyse(data, "y", FactorLayout(["a", "c"], "block"), lenient=True).terms
        hits += [test.p < 0.05 for test in (right["a"], right["c"], right["a:c"], naive["a"])]
    assert hits[:3] / 500 == pytest.approx([0.05] * 3, abs=0.03)
    assert hits[3] / 500 > 0.15


def test_four_unbalanced_factors_against_statsmodels():
    import pandas as pd
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    chance = np.random.default_rng(0)
    frame = pd.DataFrame({name: chance.integers(0, 2 + (name == "a"), 400) for name in "abcd"})
    frame["y"] = chance.normal(frame["a"] * frame["b"])
    model = ols("y ~ " + "*".join(f"C({name}, Sum)" for name in "abcd"), frame).fit()
    for kind in (2, 3):
        found = analyse(
            Data.of("", frame.to_dict("records")), "y", FactorLayout(list("abcd")), ss_type=kind
        ).terms
        for name, test in found.items():
            theirs = anova_lm(model, typ=kind).loc[
                ":".join(f"C({factor}, Sum)" for factor in name.split(":"))
            ]
            assert (test.ss, test.p) == pytest.approx((theirs["sum_sq"], theirs["PR(>F)"]), rel=1e-6)


def test_contrasts_transforms_and_the_table_for_people(ask):
    words = ["anova", reference("anova/warpbreaks.csv"), "--response", "breaks", "--factors", "wool,tension"]
    found = ask(*words, "--contrast", "tension: L vs M, H", "--contrast", "Tension: L=1, M=-1")
    assert [one["estimate"] for one in found["contrasts"]] == pytest.approx([12.3611111, 10])
    assert found["contrasts"][1]["p"] == pytest.approx(0.0085521421)
    assert found["residuals"]["transform"] == "log"
    text = ask(*words, "--transform", "log", "--posthoc", ",".join(METHODS), text=True)
    assert ("pass the checks" in text, "SCHEFFE" in text) == (True, True)
    with pytest.raises(UserError, match="sum to zero"):
        ask(*words, "--contrast", "tension: L=1")


def test_letters_when_the_differences_are_not_in_a_row():
    assert letter_groups(3, [(0, 1)]) == ["a", "b", "ab"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,x,1 1,y,2 2,x,3 2,y,5", "no replicates"),
        ("1,x,1 1,x,2 1,y,2 1,y,4 2,x,3 2,x,5", "a=2, b=y is empty"),
        ("1,x,1 1,x,2 1,y,2 1,y,4", "'a' has only one level"),
        ("1,x,1 1,x,2 2,y,2 2,y,4", "b is confounded with a"),
        ("1,x,1 1,x,fast 2,y,2", "line 3: 'fast' in column 'y' is not a number"),
        ("1,x,1 1,y,1 2,x,1 2,y,1", "same in every row"),
        ("1,x,1 1,y,2 2,x,3 2,y,5 2,y,5", "agree exactly"),
        ("1,x,inf 1,y,2", "too large"),
    ],
)
def test_what_cannot_be_analysed_says_why(ask, rows, message):
    Path("t.csv").write_text("\n".join(["a,b,y", *rows.split()]))
    with pytest.raises(UserError, match=message):
        ask("anova", "t.csv", "--response", "y", "--factors", "a,b")


def test_a_misspelt_column():
    Path("t.csv").write_text("Results\nflags;time\na;1,5\n")
    assert "did you mean 'flags'" in refusal("anova", "t.csv", "--response", "time", "--factors", "flgs")
