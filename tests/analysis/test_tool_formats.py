# ruff: noqa: E501
import datetime
import gzip
import json
import math
from pathlib import Path

import openpyxl
import pytest
from support import reference

from trimtab.analysis.sources import read_data
from trimtab.core.errors import UserError


def case(name):
    return reference(f"../cases/tables/{name}")


def read(text, *needed, each_run=False):
    Path("t").write_text(text)
    return read_data(Path("t"), needed, each_run=each_run)


def column(title, *cells):
    data = read("\n".join(f"x\t{cell}" for cell in (title, *cells)), "x", title)
    return data.numbers(title).tolist(), data.unit(title)


@pytest.mark.parametrize(
    ("title", "cells", "values", "unit"),
    [
        ("t", ["1-19:18:36", "03:09:20", "00:01.001", "2-03:30"], [155916, 11360, 1.001, 185400], "s"),
        ("t", ["10m3.000s", "0m40,5s", "1h 2min", "450 µs", "0"], [603, 40.5, 3720, 450e-6, 0], "s"),
        ("t", ["1 day, 2:00:00", "0 days 00:01:02", "1,5 ms"], [93600, 62, 0.0015], "s"),
        ("t (ms)", ["1.5 s", "20", "5.6 ± 2.3"], [1500, 20, 5.6], "ms"),
        ("MaxRSS", ["980M", "1.20G", "512", "2 MB"], [980 * 2**20, 1.2 * 2**30, 512, 2e6], "B"),
        ("USED [MIB]", ["30000 MiB", "2 GiB"], [30000, 2048], "MIB"),
        ("rows", ["2k", "1M", "7"], [2000, 1e6, 7], None),
        ("used [MiB]", ["30000 MiB", "2 GiB"], [30000, 2048], "MiB"),
        ("power", ["259.12 W", "[N/A]"], [259.12, math.nan], "W"),
        ("rate", ["3 GB/s", "4 GB/s"], [3, 4], "GB/s"),
        ("rate", ["3 GB/s", "400 MB/s"], [3e9, 4e8], "B/s"),
    ],
)
def test_values_with_units(title, cells, values, unit):
    assert column(title, *cells) == (pytest.approx(values, nan_ok=True), unit)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3 ms", "4"], "line 3: '4' in column 't' has no unit"),
        (["3 ms", "4 W"], "line 3: '4 W' in column 't' cannot be turned into s"),
        (["3 ms", "4 furlongs"], "line 3: '4 furlongs' in column 't' is not a number"),
        (["3 ms", "1:75"], "'1:75' in column 't' is not a number"),
    ],
)
def test_units_that_do_not_agree(cells, message):
    with pytest.raises(UserError, match=message):
        column("t", *cells)


@pytest.mark.parametrize(
    "text",
    [
        "# a comment, of 2 lines\n# flags n time\n-O2   1  9.5\n\n-O3\t2 NA\n-O3 4 2.5 # noisy\n",
        "flags n time (s)\n-O2 1 9,5\n-O3 2 NA\n-O3 4 2,5\n",
        '"flags" "n" "time"\n"1" "-O2" 1 9.5\n"2" "-O3" 2 NA\n"7" "-O3" 4 2.5\n',
        "flags\tn\ttime\n1\t-O2\t1\t9.5\n2\t-O3\t2\tNA\n3\t-O3\t4\t2.5\n",
        '"flags";"n";"time"\n"1";"-O2";1;9,5\n"2";"-O3";2;NA\n"3";"-O3";4;2,5\n',
        '"";"flags";"n";"time"\n"1";"-O2";1;9,5\n"2";"-O3";2;NA\n"3";"-O3";4;2,5\n',
        "Runs\n\n| flags | n | time |\n|:--|--:|--:|\n| `-O2` | 1 | 9.5 |\n| -O3 | 2 | |\n| -O3 | 4 | 2.5 |\n",
        "flags  n  time\n----- -- -----\n  -O2  1   9.5\n  -O3  2\n  -O3  4   2.5\n",
        '[{"flags": "-O2", "n": 1, "time": 9.5}, {"flags": "-O3", "n": 2},\n{"flags": "-O3", "n": 4, "time": 2.5}]',
    ],
)  # fmt: skip
@pytest.mark.parametrize("needed", [(), ("n", "time")])
def test_layouts(text, needed):
    data = read(text, *needed)
    assert (data.texts("flags"), data.numbers("n").tolist()) == (["-O2", "-O3", "-O3"], [1, 2, 4])
    assert data.numbers("time").tolist() == pytest.approx([9.5, math.nan, 2.5], nan_ok=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n a time\n1 2 3\n2 3 4\n4 5\n", "line 4: it has 2 cells between spaces"),
        ("n,time\n1,9,5\n2,4,5\n", "more cells than the header"),
        ("gzip,1,0.53\nxz,1,2.5\n", "has no header"),
        ("36,89,msec,task-clock,36893455,100,00,0,977,CPUs\n1,,faults,36893455,100,00,4,3,K/sec\n", "LC_ALL=C"),
        (" Performance counter stats for 'true':\n\n  49  page-faults\n", "run perf stat with -x"),
        ('{"runs": []}', "is JSON, but not from"),
        ('{"benchmarks": [{"name": "a", "stats": 3}]}', "not as its tool writes it"),
        ("PK\x03\x04 and no more", "not a whole .xlsx"),
    ],
)  # fmt: skip
def test_refusals_name_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_row_names_before_an_empty_last_column_are_not_guessed():
    rows = "".join(f"{i}\t{i % 3}\t9.5\t\n" for i in range(1, 13))
    with pytest.raises(UserError, match="If the first is a row name"):
        read(f"threads\ttime\tnote\n{rows}", "time")


def test_a_workbook():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Runs")
    for row in (
        ["May"],
        [],
        ["n", "Time (s)", "wall"],
        [1, 1.234, datetime.timedelta(hours=30)],
        [2, 0.5, datetime.time(0, 1, 2)],
        ["Total", 1.734],
    ):
        sheet.append(row)
    book.save("t.xlsx")
    data = read_data(Path("t.xlsx"), ["n", "time"])
    assert [data.numbers(name).tolist() for name in ("n", "time", "wall")] == [
        [1, 2],
        [1.234, 0.5],
        [108000, 62],
    ]
    assert (data.table.lines.tolist(), data.notes[0]) == ([4, 5], "Read the sheet 'Runs', and not 'Sheet'.")


@pytest.mark.parametrize(("name", "rows"), [("gb1.csv", 10), ("gb.csv", 30)])
def test_google_benchmarks_csv(ask, name, rows):
    ranked = ask("rank", case(name), "--by", "real_time")
    assert (ranked[0]["name"], len(ranked)) == ("BM_fill/262144", rows)
    found = ask("predict", case(name), "--at", "arg=1048576", "--where", "benchmark=BM_fill")
    assert (found["value"], found["unit"]) == (pytest.approx(4 * 450e-6, rel=0.2), "s")


def test_google_benchmarks_json_and_console():
    def row(name, real, **more):
        return {
            "name": name,
            "run_type": "iteration",
            "iterations": 3,
            "real_time": real,
            "cpu_time": 2,
            "time_unit": "us",
        } | more

    rows = [row("BM_mean/n:8/real_time/threads:2", 2, k=math.nan), row("BM_bad", 0, error_occurred=True)]
    rows += [row(f"BM_b/4/5_{name}", real, run_type="aggregate") for name, real in (("mean", 7), ("max", 9))]
    Path("t.json.gz").write_bytes(gzip.compress(json.dumps({"benchmarks": rows}, indent=2).encode()))
    data = read_data(Path("t.json.gz"))
    assert data.numbers("real_time").tolist() == [2e-6, 7e-6]
    assert [data.texts(name) for name in ("benchmark", "threads", "arg2")] == [
        ["BM_mean", "BM_b"],
        ["2", ""],
        ["", "5"],
    ]
    assert all(words in " ".join(data.notes) for words in ("BM_bad", "only the means", "they waited"))
    console = read("-----\nBenchmark   Time   CPU   Iterations\n-----\nBM_a/1   1.5 ms   1.4 ms   9 k=3\n")
    assert console.numbers("time").tolist() == [0.0015]


def test_perf_stat():
    assert read_data(case("perf2.csv")).texts("event") == ["task-clock", "page-faults", "context-switches"]
    run = "# started on Sunday\n\n{};msec;task-clock;3,5%;1282292;100,00;0,271;CPUs utilized\n7;;cycles;0%;9;50,00;;\n"
    data = read(run.format("1,28") + "the program's output\n" + run.format("2,5"), "task-clock")
    assert (data.numbers("task-clock").tolist(), data.texts("run")) == ([1.28, 2.5], ["1", "2"])
    data = read(
        " 0.1066,S0,2,72,,cpu/event=0x3c,umask=0/,19,100.00,,\n 0.2088,S0,2,<not counted>,msec,task-clock,0,100.00,,\n"
    )
    assert (data.texts("event"), data.texts("where")) == (
        ["cpu/event=0x3c,umask=0/", "task-clock"],
        ["S0"] * 2,
    )
    assert read('# started\n{"counter-value" : "49.0", "unit" : "", "event" : "faults"}\n').numbers(
        "value"
    ) == [49]


def test_the_means_of_pytest_benchmark_and_hyperfine(ask):
    assert ask("rank", case("pytest-benchmark.json"), "--by", "mean")[0]["name"] == "test_sum[1000]"
    assert ask("rank", case("hf.csv"), "--by", "mean")[0]["name"] == "gzip -6 -c in.bin"
    tests = [
        {"name": f"t[{n}]", "params": {"n": n}, "stats": {"mean": n, "data": [n - 0.1, n + 0.1]}}
        for n in (1, 2)
    ]
    Path("t.json").write_text(json.dumps({"benchmarks": tests}))
    assert ask("anova", "t.json", "--factors", "n")["terms"]["n"]["f"] == pytest.approx(50)


def test_sacct():
    every = read_data(case("sacct.txt"))
    assert every.numbers("Elapsed").tolist() == every.numbers("ElapsedRaw").tolist()
    jobs = read(case("sacct.txt").read_text() + "9|sim|1|32|00:00:01|1|00:01.0||FAILED\n", each_run=True)
    assert (len(every), len(jobs), jobs.numbers("MaxRSS")[0]) == (60, 15, 980 * 2**20)


def test_nvidia_smi_with_and_without_units():
    with_units, without = (read_data(case(name)) for name in ("nvsmi.csv", "nvsmi-na.csv"))
    assert with_units.numbers("memory.used").tolist() == without.numbers("memory.used [MiB]").tolist()
    assert (with_units.numbers("power.draw")[0], math.isnan(without.numbers("power.draw")[3])) == (
        259.12,
        True,
    )


@pytest.mark.parametrize(
    ("name", "at", "value"), [("mmss.csv", "threads=32", 21.75), ("spaces.dat", "nodes=64", 2.56)]
)
def test_predictions_from_other_tables(ask, name, at, value):
    assert ask("predict", case(name), "--at", at)["value"] == pytest.approx(value, rel=0.01)
