"""Statistics that must not mislead."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import reference

from trimtab.experiments.designs import plan
from trimtab.experiments.exports import rule_files
from trimtab.experiments.loader import load_spec
from trimtab.experiments.reproduction import conclusions_of
from trimtab.experiments.results import Experiment, Result


def write(rows):
    Path("t.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))


def made_up(factors, seconds, blocks=3, rest="", **metrics):
    run = " ".join(f"{{{name}}}" for name in yaml.safe_load(factors))
    text = f"name: e\nmethods: {{m: {{run: 'echo {run}'}}}}\nblocks: {blocks}\nfactors: {factors}\n{rest}"
    Path("e.yaml").write_text(text)
    experiment = Experiment.begin(spec := load_spec(Path("e.yaml")), Path())
    for trial in plan(spec):
        values = {"time": float(seconds(trial.block, trial.setting)), **metrics}
        experiment.record(Result(trial.number, trial.block, trial.setting, "ok", values=values))
    return experiment


def test_repeats_within_a_sub_plot_are_no_replicates(ask):
    table = reference("../cases/tables/gomez.splitplot.subsample.txt")
    options = ["--response", "height", "--factors", "manage,time", "--block", "rep", "--design", "split-plot"]
    found = ask("anova", table, *options)
    term = found["terms"]["manage:time"]
    assert (round(term["f"], 3), round(term["p"], 2)) == (0.657, 0.85)
    assert {name: error["df"] for name, error in found["errors"].items()} == {
        "whole-plot": 14, "sub-plot": 48, "residual": 96,
    }  # fmt: skip


def test_two_factors_in_the_whole_plot(ask):
    cells = list(product(range(3), range(2), range(2), range(3)))
    write([("day", "a", "b", "c", "y"), *((*c, (i * i * 7) % 23 + 5 * c[1]) for i, c in enumerate(cells))])
    found = ask(
        "anova", "t.csv", "--response", "y", "--factors", "c,a,b", "--whole-plot", "a,b", "--block", "day"
    )
    # From R's aov(y ~ a * b * c + Error(day / (a:b))).
    assert {name: round(found["terms"][name]["f"], 3) for name in ("a", "a:b", "b:c")} == {
        "a": 3.942,
        "a:b": 6.061,
        "b:c": 0.471,
    }


def test_runs_that_were_not_interleaved(ask):
    found = ask("anova", reference("../cases/tables/hf-same.json"), "--factors", "command")
    assert round(found["terms"]["command"]["p"], 4) == 0.0064
    assert "hyperfine does not interleave" in found["notes"][0]
    for order, warned in (("aaabbb", True), ("ababab", False)):
        write([("flag", "time"), *zip(order, (1, 2, 4, 3, 6, 5), strict=True)])
        notes = ask("anova", "t.csv", "--response", "time", "--factors", "flag")["notes"]
        assert any("not interleaved" in note for note in notes) == warned


def test_a_slower_setting_in_noisy_runs_gets_the_blocks_that_would_tell(ask):
    luck = {"a": (1, 1.5, 0.7), "b": (3, 1.2, 2.3)}
    made_up("{flag: [a, b]}", lambda block, s: luck[s["flag"]][block - 1], job_wait=1, job_cpu=1)
    found = ask("experiment", "report", "e")
    # R's power.t.test(delta = 0.688, sd = 0.791, power = 0.8, "paired", "one.sided") needs 9.7 pairs.
    assert found["rankings"][0]["settings"][1]["more_blocks"] == 7
    text = ask("experiment", "report", "e", text=True)
    assert ("7 more blocks" in text, "use any" in text, "6 of 6 runs waited" in text) == (True, False, True)
    assert ask("anova", "e")["terms"] == found["anova"]["terms"]


def test_waits_in_the_watched_runs_are_no_fault_of_the_timed_ones(ask):
    timed = {"total_involuntary_switches": 9, "cpu_seconds": 1}
    made_up("{flag: [a, b]}", lambda block, _: 1 + block / 100, job_wait=1, job_cpu=1, **timed)
    assert "waited" not in ask("experiment", "report", "e", text=True)


def test_settings_that_are_shown_to_be_alike(ask):
    seconds = {"a": (10, 10.2, 9.9), "b": (10.1, 10, 10.1)}
    made_up("{flag: [a, b]}", lambda block, s: seconds[s["flag"]][block - 1], job_wait=0.01, job_cpu=1)
    text = ask("experiment", "report", "e", text=True)
    assert ("use any" in text, "more block" in text, "waited" in text) == (True, False, False)


def test_the_luck_of_a_whole_plot_is_no_difference():
    chance = np.random.default_rng(0)
    luck = {"a": (1, 1.3, 1.1), "b": (1.5, 1.25, 1.4)}
    experiment = made_up(
        f"{{flags: {{levels: [a, b], plot: whole}}, size: {list(range(8))}}}",
        lambda block, s: luck[s["flags"]][block - 1] * chance.normal(1, 0.001),
        rest="design: split-plot",
    )
    found = conclusions_of(experiment)
    assert found.anova.terms["flags"].p > 0.1
    assert all(
        setting.more_blocks for setting in found.rankings[0].settings if setting.levels["flags"] == "b"
    )


@pytest.mark.parametrize(
    ("small", "threads"),
    [
        ({"1": 1, "2": 3}, {"b.yaml": 1, "b.size=1.yaml": 1, "b.size=9.yaml": 2}),
        ({"1": 3, "2": 1}, {"b.yaml": 2}),
    ],
)
def test_the_rules_cover_every_given_level(small, threads):
    seconds = {"1": small, "9": {"1": 20, "2": 11}}
    chance = np.random.default_rng(0)
    experiment = made_up(
        "{size: [1, 9], threads: [1, 2]}",
        lambda _, s: seconds[s["size"]][s["threads"]] * chance.normal(1, 0.01),
        rest="given: [size]",
    )
    files = rule_files(experiment, conclusions_of(experiment), Path("b.yaml"))
    assert {path.name: yaml.safe_load(text)["start"]["threads"] for path, text in files.items()} == threads
    assert all(f"For size={size}, the best is" in files[Path("b.yaml")] for size in seconds)
