from itertools import combinations, groupby
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, write_tree

from trimtab.core.errors import UserError
from trimtab.core.provenance import checked_out, system_facts
from trimtab.experiments.commands import commands_of
from trimtab.experiments.designs import plan
from trimtab.experiments.loader import load_spec
from trimtab.experiments.reproduction import compare_experiments, conclusions_of
from trimtab.experiments.results import Experiment, Result


def spec_of(factors, rest=""):
    run = " ".join(f"{{{name}}}" for name in factors)
    listed = "".join(f"\n  {name}: {levels}" for name, levels in factors.items())
    Path("e.yaml").write_text(f"methods:\n  m:\n    run: app {run}\nfactors:{listed}\n{rest}")
    return load_spec(Path("e.yaml"))


def test_a_split_split_plot_keeps_its_plots_together_in_a_seeded_order():
    factors = {
        "c": list(range(13)),
        "a": "{levels: [1, 2, 3], plot: whole}",
        "b": "{levels: [x, y], plot: sub}",
    }
    trials = plan(spec_of(factors, "design: split-split-plot"))
    assert len({(t.block, *t.setting.values()) for t in trials}) == len(trials) == 234
    assert [len([*own]) for _, own in groupby(trials, lambda t: (t.block, t.setting["a"]))] == [26] * 9
    assert [
        len([*own]) for _, own in groupby(trials, lambda t: (t.block, t.setting["a"], t.setting["b"]))
    ] == [13] * 18
    assert plan(spec_of(factors, "design: split-split-plot\nblocks: 4"))[:234] == trials
    assert plan(spec_of(factors, "design: split-split-plot\nseed: 2")) != trials


@pytest.mark.parametrize(
    ("count", "fraction", "resolution"),
    [(3, 2, 3), (5, 2, 5), (7, 16, 3), (8, 16, 4), (8, 4, 5), (12, 128, 4)],
)
def test_fractions_have_the_best_known_resolution(count, fraction, resolution):
    trials = plan(
        spec_of(
            {f"f{i}": [-1, 1] for i in range(count)}, f"design: fractional\nfraction: 1/{fraction}\nblocks: 1"
        )
    )
    signs = np.array([[*map(int, trial.setting.values())] for trial in trials])
    words = (word for size in range(1, count + 1) for word in combinations(range(count), size))
    assert (len(signs), len(next(w for w in words if signs[:, w].prod(axis=1).sum()))) == (
        2**count // fraction,
        resolution,
    )


def test_screening_varies_one_factor_at_a_time():
    trials = plan(spec_of({"a": [1, 2, 3], "b": [1, 2]}, "design: screening\nblocks: 1"))
    assert sorted("".join(trial.setting.values()) for trial in trials) == ["11", "12", "21", "31"]


def test_a_level_is_one_argument_unless_it_is_a_list():
    spec = spec_of({"a": """["x y; rm $HOME {a}", [-O2, -g], 010]"""}, "blocks: 1")
    commands = sorted(commands_of(spec, trial, Path()).run for trial in plan(spec))
    assert commands == [["app", "-O2", "-g"], ["app", "010"], ["app", "x y; rm $HOME {a}"]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{order}", "{ordr}", "line 6: .*did you mean 'order'"),
        (" {size}", "", "no method uses the factor size"),
        ("matvec.c -o", "matvec.c && true -o", "no shell"),
        ("blocks: 3", "blocks: 1", "at least 2 blocks"),
        ("blocks: 3", "blocks: 2.5", "whole number"),
        ("design: split-plot", "design: factorial", "must be split-plot"),
        ("[1, 2]", "[1, 1]", "each given once"),
        ("[1, 2]", "[0]", "from 1 up"),
        ("  time:", "  tmie:", "did you mean 'time'"),
        ("sum (", "sum ((", "no regular expression"),
    ],
)
def test_mistakes_name_their_line(old, new, message):
    Path("e.yaml").write_text((EXAMPLES / "matvec/matvec.yaml").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        load_spec(Path("e.yaml"))


def made_up(name, seconds, rest="", **facts):
    spec = spec_of(
        {"size": [1, 2], "flags": list("abcd"), "idle": [0, 1]}, f"name: {name}\nblocks: 4\n{rest}"
    )
    experiment, chance = Experiment.begin(spec, Path()), np.random.default_rng(len(name))
    for number, block, setting, _ in plan(spec):
        luck = chance.normal(0, 0.02)
        values = {"time": int(setting["size"]) * seconds[setting["flags"]] * float(np.exp(luck))}
        values |= {
            "job_wait": 1 + luck + chance.normal(0, 0.005),
            "job_cpu": int(setting["size"]) + chance.normal(0, 0.1),
        }
        status = "failed" if setting["flags"] == "d" and block == 2 else "ok"
        experiment.record(Result(number, block, setting, status, values=values, provenance=facts))
    return experiment


@pytest.mark.parametrize("rest", ["", "design: screening"])
def test_the_conclusions_find_what_was_planted(rest):
    conclusions = conclusions_of(made_up("e", {"a": 2, "b": 1, "c": 1, "d": 0.5}, rest))
    assert {s.levels["flags"] for s in conclusions.rankings[0].settings if s.equivalent} == {"b", "c"}
    assert {one.factor: one.matters for one in conclusions.influences} == {
        "size": True,
        "flags": True,
        "idle": False,
    }
    assert list(conclusions.leftovers) == ["job_wait"]


def test_repetition_and_replication():
    times = {"a": 2, "b": 1, "c": 1.5, "d": 3}
    first, slower = made_up("e", times, numa_balancing="0"), {flags: 1.5 * t for flags, t in times.items()}
    cases = [
        ("ee", times, "0"),
        ("eee", slower, "0"),
        ("eeee", slower, "1"),
        ("eeeee", times | {"a": 0.5}, "1"),
    ]
    found = [compare_experiments(first, made_up(name, own, numa_balancing=on)) for name, own, on in cases]
    assert [(one["kind"][:5], one["reproduced"]) for one in found] == [
        ("repet", True), ("repet", False), ("repli", True), ("repli", False),
    ]  # fmt: skip
    assert found[2]["differences"] == {"numa_balancing": ["0", "1"]}
    assert found[2]["ratio"]["low"] < 1.51 and found[2]["ratio"]["high"] > 1.49


def test_system_facts(tmp_path):
    files = {
        "sys/devices/system/cpu/online": "0-3",
        "sys/kernel/mm/transparent_hugepage/enabled": "always [madvise] never",
    }
    files |= {
        "proc/sys/kernel/numa_balancing": "1\n",
        ".git/HEAD": "ref: refs/heads/x\n",
        ".git/packed-refs": f"{'a' * 40} refs/heads/x\n",
    }
    write_tree(tmp_path, files)
    facts = system_facts(tmp_path)
    assert (facts["transparent_huge_pages"], facts["numa_balancing"], "governor" in facts) == (
        "madvise",
        "1",
        False,
    )
    assert checked_out(tmp_path / "sys") == "a" * 40
