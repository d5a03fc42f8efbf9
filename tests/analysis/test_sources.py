import csv
import json
from pathlib import Path

import numpy as np
import pytest
from support import reference

from trimtab.analysis.sources import read_data
from trimtab.core.errors import UserError

CLEAN = "size,time,load\n1,1.5,3\n1,1.25,4\n0.5,2.5,4\n0.5,2.75,9\n"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Runs of 3 May, by Ann;;\n\n" + CLEAN.replace(",", ";").replace(".", ",") + ";;\n",
        "time\n" + CLEAN.replace(",", "\t").upper(),
        CLEAN + "Total,8,20\n",
        CLEAN.replace(",", " , ").replace("\n", "\n\n"),
    ],
)
def test_as_people_save_them(ask, saved):
    found = []
    for text in (CLEAN, saved):
        Path("t.csv").write_text(text)
        tested = ask("anova", "t.csv", "--response", "time", "--factors", "size", "--posthoc", "lsd")
        (means,) = (one["means"] for one in tested["posthoc"].values())
        selected = [name.lower() for name in ask("select", "t.csv")["selected"]]
        found.append((list(tested["terms"].values()), [level.replace(",", ".") for level in means], selected))
    assert found[0] == found[1]
    assert found[0][1] == ["0.5", "1"]


@pytest.mark.parametrize("name", ["gzip-level", "tool-by-level", "no-parameters"])
def test_hyperfine(name):
    runs, means = (read_data(reference(f"exports/hyperfine-{name}.{kind}")) for kind in ("json", "csv"))
    results = json.loads(reference(f"exports/hyperfine-{name}.json").read_text())["results"]
    command = runs.factor("command")
    own = np.bincount(command.codes, runs.numbers("time")) / np.bincount(command.codes)
    assert list(own) == pytest.approx([result["mean"] for result in results]) == list(means.numbers("time"))
    for parameter in results[0].get("parameters", {}):
        assert runs.factor(parameter).levels == means.factor(parameter).levels


def test_hyperfines_parameters_are_factors_and_its_failures_are_left_out(ask):
    export = json.loads(reference("exports/hyperfine-tool-by-level.json").read_text())
    export["results"][0]["exit_codes"][0] = 1
    Path("h.json").write_text(json.dumps(export))
    found = ask("anova", "h.json", "--response", "time", "--factors", "tool,level")
    assert (list(found["terms"]), found["notes"][:1]) == (
        ["tool", "level", "tool:level"],
        ["Left out 1 run that failed."],
    )
    Path("h.json").write_text(json.dumps(export)[:-9])
    with pytest.raises(UserError, match="export it again"):
        read_data(Path("h.json"))


@pytest.mark.parametrize("name", ["multi", "wide-epoch"])
def test_sadf_against_sars_averages(ask, name):
    data, lines = (
        read_data(reference(f"exports/sadf-{name}.csv")),
        reference("exports/sadf-multi.sar-averages.txt").read_text(),
    )
    header, averages = [], {}
    for row in filter(None, map(str.split, lines.splitlines())):
        header = header if row[0] == "Average:" else row
        averages |= {
            k: v for k, v in zip(header, row, strict=True) if row[0] == "Average:" and k not in averages
        }
    for column in ("%user", "cswch/s", "kbmemfree", "ldavg-1"):
        assert data.numbers(column).mean() == pytest.approx(float(averages[column]), rel=0.03)
    assert len(data) == 60
    assert "interval" not in ask("select", reference(f"exports/sadf-{name}.csv"))["metrics"]


def test_sadf_by_cpu(ask):
    path = reference("exports/sadf-cpu.csv")
    found = ask("anova", path, "--response", "%usr", "--factors", "CPU", "--posthoc", "lsd")["posthoc"]["CPU"]
    assert found["means"] == pytest.approx({"-1": 20.68, "0": 19.64, "1": 21.72}, rel=0.02)
    # As -h folds it, with a restart.
    header, *rows = csv.reader(path.read_text().splitlines(), delimiter=";")
    folded = [rows[i] + rows[i + 1][3:] + rows[i + 2][3:] for i in range(0, len(rows), 3)]
    restart = ["node01", "-1", "2026-12-25 16:32:05 UTC", "LINUX-RESTART\t(2 CPU)"]
    Path("h.csv").write_text("\n".join(map(";".join, [[*header[:-1], "%idle[...]"], restart, *folded])))
    assert read_data(Path("h.csv")).table.rows.tolist() == rows
