from pathlib import Path

import numpy as np
import pytest
from browser import opened
from support import EXAMPLES, recorded, trimtab, trimtab_json, until

from trimtab.analysis.soft import clusters, score, similarity
from trimtab.core.errors import PointedError
from trimtab.core.records import Volume

TABLE = "name,wait,cpu,time,cswch/s\na,9,1,10,1\nb,3,1,8,2\nc,6.75,1,9,3\nd,,1,2,4\ne,1,0,1,5\n"


def test_scaleas_figures():
    assert similarity(score(np.array([36.0, 72]))[:, None])[0, 1] == 0.5
    assert round(similarity(score(np.array([8.0, 12]), "s", 64)[:, None])[0, 1], 4) == 0.9609
    assert similarity(np.array([[0.0] * 9, [1.0] * 9]))[0, 1] == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(wait/cpu is very high) and (time is high)", {"a": 1, "e": 0, "c": 0.25}),
        ("TIME IS SLIGHTLY HIGH", {"a": 1, "b": 0.6**0.5}),
        ("wait is not high", {"b": 1, "c": 0.5, "d": 0}),
        ("time is low or wait is high and time is medium", {"e": 0.8, "c": 0.2, "a": 0}),
        ('(time - wait) * -2 + 10 is low or "cswch/s" is high', {"b": 1, "e": 1, "a": 0}),
    ],
)
def test_queries(ask, text, expected):
    Path("t.csv").write_text(TABLE)
    rows = ask("query", "t.csv", text)
    assert [row["degree"] for row in rows] == sorted((row["degree"] for row in rows), reverse=True)
    assert {row["name"]: row["degree"] for row in rows if row["name"] in expected} == pytest.approx(expected)


def test_a_rule_files_terms_are_in_their_own_units(ask):
    Path("t.csv").write_text("task,wait\na,0.05\nb,0.2\n")
    found = ask("query", "t.csv", "wait is low", "--rules", EXAMPLES / "relief.yaml")
    assert [row["degree"] for row in found] == pytest.approx([1, 0.5])


@pytest.mark.parametrize(
    ("text", "at", "message"),
    [
        ("time is hgih", "hgih", "did you mean 'high'"),
        ("time is high and tmie is low", "tmie is low", "did you mean 'time'"),
        ("time is", "", "expected a term"),
        ("(time is high", "", "expected '\\)'"),
        ("time > 3", "> 3", "no meaning"),
        ("wait is low or time", "time", "where a condition is needed"),
        ("__import__('os') is high", "('os') is high", "expected"),
        ("(" * 40 + "time", "(" * 8 + "time", "nest deeper"),
    ],
)
def test_a_mistake_is_pointed_at(ask, text, at, message):
    Path("t.csv").write_text(TABLE)
    with pytest.raises(PointedError, match=message) as caught:
        ask("query", "t.csv", text)
    assert caught.value.after == at


def test_the_caret():
    Path("t.csv").write_text(TABLE)
    assert trimtab("query", "t.csv", "time is hgih", status=2).stderr.splitlines()[1:] == [
        "  time is hgih",
        " " * 10 + "^",
    ]


def test_ranks_classes_and_near_misses(ask):
    Path("t.csv").write_text(TABLE)
    found = {
        row["name"]: row for row in ask("rank", "t.csv", "--by", "time=3,wait", "--threshold", "wait=3.5")
    }
    assert (found["b"]["rank"], found["d"]["rank"]) == pytest.approx([(3 * 0.8 + 1 / 3) / 4, 0.2])
    assert found["d"]["classes"] == pytest.approx({"low": 0.6, "medium": 0.4})
    assert [[*found[name]["bottlenecks"].get("wait", ())] for name in "abe"] == [
        ["serious"],
        ["negligible"],
        [],
    ]


def test_clusters_in_fifty_dimensions_with_a_small_one():
    chance, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 30, 2])
    found = clusters(chance.normal(chance.random((3, 50))[groups], 0.05)).degrees
    assert (found.argmax(axis=1).tolist(), found.max(axis=1).min() > 0.9) == (groups.tolist(), True)


@pytest.mark.sharing
def test_a_real_runs_threads_and_bottlenecks(stacked):
    stacked.run("--observe")
    until(lambda: any(volume.through > 1.5 for volume in recorded(Volume)))
    stacked.stop()
    key = trimtab_json("runs")[0]["id"]
    assert trimtab_json("query", key, "(wait/cpu is very high) and (time is high)")[0]["degree"] > 0.5
    first = trimtab_json("report", key)["bottlenecks"][0]
    assert (first["what"], "severe" in first["degrees"]) == ("waiting for a CPU", True)
    assert trimtab_json("similar", key, "--by", "cpu,wait", "--html", "s.html")["similarity"][0][1] > 0.8
    with opened("s.html") as page:
        assert len(page.find_elements("tag name", "img")) == 1
