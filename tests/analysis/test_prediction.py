import csv
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from support import reference

from trimtab.analysis.averaging import LawAverage
from trimtab.analysis.prediction import extrapolate
from trimtab.core.errors import UserError

LAWS = [
    lambda p: 2 + 100 / p, lambda p: 5 + 3 * np.log2(p), lambda p: 10 + 0.5 * p, lambda p: p * np.log2(p),
    lambda p: 3 + p**0.5, lambda p: 0.1 * p**2, lambda p: 7 + 0 * p, lambda p: 1 + 0.02 * p**1.5,
]  # fmt: skip


def write(rows):
    Path("t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))


def test_simulated_laws_at_four_times_the_scale():
    chance = np.random.default_rng(0)
    scales = np.repeat(2.0 ** np.arange(1, 7), 3)
    errors, covered, highs = [], [], []
    for law, _ in product(LAWS, range(4)):
        found = LawAverage(scales[:, None], law(scales) * chance.normal(1, 0.02, len(scales))).estimate(
            np.array([256.0])
        )
        errors.append(abs(found.value / law(256) - 1))
        covered.append(found.low < law(256) * chance.normal(1, 0.02) < found.high)
        highs.append(found.high / law(256))
    assert np.quantile(errors, 0.95) < 0.15
    assert np.mean(covered) > 0.9
    assert np.median(highs) < 1.2


def test_real_strong_scaling_with_the_largest_scale_held_out():
    series = defaultdict(list)
    for name, *row in list(csv.reader(reference("scaling/archer.csv").read_text().splitlines()))[1:]:
        series[name].append(row)
    errors, covered = [], []
    for rows in (np.array(rows, float) for rows in series.values()):
        out = rows[:, 0] == rows[:, 0].max()
        found = extrapolate(["nodes"], rows[~out, :1], "time", rows[~out, 1], rows[out, :1][0])
        truth = rows[out, 1].mean()
        errors.append(abs(found.value / truth - 1))
        covered.append(found.low < truth < found.high)
    # A log-log line through the last two scales has a median error of 14.4%.
    assert (np.median(errors) < 0.14, max(errors) < 1, np.mean(covered) > 0.85) == (True, True, True)


@pytest.mark.parametrize("response", ["gflops", "y"])
def test_a_throughput(ask, response):
    Path("t.csv").write_text(reference("../cases/tables/gflops.csv").read_text().replace("gflops", response))
    found = ask("predict", "t.csv", "--response", response, "--at", "threads=128")
    assert (found["value"], found["law"][:6], found["warnings"]) == (
        pytest.approx(362, rel=0.02),
        "Amdahl",
        [],
    )


def test_data_that_cannot_support_the_question(ask):
    write([("nodes", "time"), (1, 100), (2, 50), (4, 26), (8, 14), (16, 30)])
    found = ask("predict", "t.csv", "--at", "nodes=64")
    assert found["backtest"] == {
        "parameter": "nodes",
        "up_to": 8,
        "at": 16,
        "error": pytest.approx(-0.73, abs=0.03),
    }
    assert all(
        words in " ".join(found["warnings"]) for words in ("did not foretell", "turns up", "cannot answer")
    )


def test_relearn_with_the_largest_scale_held_out(ask):
    header, *rows = csv.reader(reference("scaling/relearn.csv").read_text().splitlines())
    main = ("main()", "Simulation loop", "Connectivity update", "Find target neurons (w/ RMA)")
    write([header, *(row for row in rows if row[1] != "512" and row[0] in main)])
    found = ask("predict", "t.csv", "--response", "value", "--at", "ranks=512,neurons=9000", "--by", "series")
    for part in found["parts"]:
        truth = np.mean([float(row[4]) for row in rows if row[:3] == [part["name"], "512", "9000"]])
        assert (part["value"], part["low"] < truth < part["high"]) == (pytest.approx(truth, rel=0.1), True)
    assert "Too few points: ranks" in found["warnings"][0]


def test_amdahl_the_point_of_waste_and_the_region_that_will_dominate(ask):
    write(
        [
            ("region", "threads", "time"),
            *(row for p in (1, 2, 4, 8, 16) for row in (("solve", p, 5 + 95 / p), ("halo", p, 0.2 * p))),
        ]
    )
    found = ask("predict", "t.csv", "--at", "threads=128", "--by", "region")
    halo, solve = found["parts"]
    assert (found["dominant"], halo["model"], solve["model"]) == ("halo", "0.2 * threads", "5 + 95 / threads")
    # Doubling p saves 47.5 / (5 p + 95), which is a tenth at 76.
    assert (solve["law"], solve["enough"]) == (
        "Amdahl's law, with a serial share of 5.0%",
        {"threads": pytest.approx(76, abs=1)},
    )
    assert "far outside the data" in found["warnings"][0]
    assert "differ in region" in ask("predict", "t.csv", "--at", "threads=16")["warnings"][0]


def test_three_parameters(ask):
    write(
        [
            ("p", "n", "m", "t"),
            *(
                (p, n, m, n**2 * m / p + 50 * np.log2(p))
                for p, n, m in product([2, 4, 8, 16], [10, 20, 40, 80], [1, 2, 3])
            ),
        ]
    )
    found = ask("predict", "t.csv", "--response", "t", "--at", "p=64,n=200,m=6")
    assert found["value"] == pytest.approx(200**2 * 6 / 64 + 300, rel=0.01)


@pytest.mark.parametrize(
    ("rows", "message"), [([(4, 1), (4, 2)], "has 1 value"), ([(0, 1), (4, 2)], "must lie between")]
)
def test_what_cannot_be_fitted(ask, rows, message):
    write([("p", "time"), *rows])
    with pytest.raises(UserError, match=message):
        ask("predict", "t.csv", "--at", "p=8")


@pytest.mark.parametrize("times", [(8, 4), (8, 4, 2), (0, 0, 0), (-1, 0, 3)])
def test_very_few_points_get_a_warning(ask, times):
    write([("p", "time"), *((2**i, time) for i, time in enumerate(times))])
    found = ask("predict", "t.csv", "--at", "p=8")
    assert (found["low"] <= found["value"] <= found["high"], "Too few" in found["warnings"][0]) == (
        True,
        True,
    )
