import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support import reference

from trimtab.analysis.data import Data
from trimtab.analysis.differences import ratio
from trimtab.analysis.selection import NORMALISATIONS, select


def table(values, **more):
    return Data.of("", [{f"m{i}": v for i, v in enumerate(row)} | more for row in values.tolist()])


@pytest.mark.parametrize("method", ["entropy", "svd"])
@pytest.mark.parametrize("normalisation", NORMALISATIONS)
def test_nine_independent_columns_and_their_multiples(method, normalisation):
    nine = np.random.default_rng(0).random((120, 9)) + 0.5
    found = select(table(np.hstack([nine, 2 * nine, 7 * nine]), steady=1), None, method, normalisation)
    assert (found.dimension, found.collinear) == (9, True)
    assert sorted(int(name[1:]) % 9 for name in found.selected) == list(range(9))
    assert found.notes == ["Dropped 1 column with a constant value: steady."]


def test_entropy_against_its_definition():
    chance = np.random.default_rng(2)
    values = chance.normal(chance.integers(0, 2, (60, 6)) * np.arange(6))

    def by_definition(columns):
        distances = pdist(values[:, columns] / np.ptp(values[:, columns], axis=0))
        alike = np.exp(-np.log(2) / distances.mean() * distances)
        return -(alike * np.log(alike) + (1 - alike) * np.log(1 - alike)).sum()

    chosen = []
    for _ in range(4):
        chosen.append(min(set(range(6)) - set(chosen), key=lambda i: by_definition([*chosen, i])))
    assert select(table(values), count=4).selected == [f"m{i}" for i in chosen]


def test_rajaperf(ask):
    path = reference("traces/rajaperf-topdown-O0-O2.csv.gz")
    expected = json.loads(reference("traces/rajaperf-topdown-O0-O2.expected.json").read_text())
    matrix = np.array(expected["correlation"])
    found = ask("select", path, "--factors", "kernel,opt")
    assert found["correlations"] == pytest.approx(
        dict(zip(expected["varying"][1:], matrix[0, 1:], strict=True))
    )
    assert found["eigenvalues"] == pytest.approx(np.linalg.eigvalsh(matrix[1:, 1:])[::-1], abs=1e-9)
    assert 3 < len(found["selected"]) == found["dimension"] < 10
    assert not {"branch_mispredict", "machine_clears"} <= set(found["selected"])
    assert all(effect["significant"] for effect in found["effects"] if effect["term"] == "kernel")


def test_which_factor_moves_which_metric_and_the_agents_settings(ask):
    chance = np.random.default_rng(0)
    rows = [
        f"{a},{b},{chance.normal(3 * a)},{chance.normal(3 * b)},{chance.normal()}"
        for a in (0, 1)
        for b in (0, 1)
        for _ in range(9)
    ]
    Path("t.csv").write_text("\n".join(["a,b,wait,cpu,noise", *rows]))
    found = ask("select", "t.csv", "--factors", "a,b", "--settings", "tight.yaml")
    assert {(e["metric"], e["term"]) for e in found["effects"] if e["significant"]} == {
        ("wait", "a"),
        ("cpu", "b"),
    }
    assert "wait: 0.0125" in Path("tight.yaml").read_text()
    assert "sound" in ask("agent", "--check", "--config", "tight.yaml", text=True)


@pytest.mark.parametrize("runs", [1, 4])
def test_a_ratios_interval_covers_as_it_claims(runs):
    chance = np.random.default_rng(0)
    found = [
        ratio(
            *(np.exp(chance.normal(mean, 0.1, runs)) for mean in (0, 0.3)), [np.exp(chance.normal(0, 0.1, 5))]
        )
        for _ in range(400)
    ]
    assert np.mean([one.low < np.exp(0.3) < one.high for one in found]) == pytest.approx(0.95, abs=0.035)
