"""`reduce` and `restore`, and reduction in a live run."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from support import SPIN, python, reference, refusal, trimtab, trimtab_json
from traces import lock_step, master_and_workers, parse, read_text, worst_errors, write_trace


def reduced(trace, *options):
    found = trimtab_json("reduce", trace, "--frames", "frames", *options)
    assert found["bytes"] == Path("frames").stat().st_size
    return found, worst_errors(read_text(trace), trimtab("restore", "frames").stdout)


def test_a_real_trace_is_smaller_than_a_deadband_makes_it():
    found, errors = reduced(reference("traces/emmy-job1403244.csv.gz"))
    assert errors.max() <= 0.05
    assert found["bytes"] <= 105_337 / 1.15  # the deadband of benchmarks/reduction.py
    assert len(found["classes"]) == 1


def test_a_trace_shorter_than_a_frame_still_has_classes():
    found, errors = reduced(reference("traces/fritz-72core-a.csv.gz"), "--tasks-per-node", 18)
    assert (errors.max() <= 0.05, sum(map(len, found["classes"])), found["nodes"]) == (True, 72, 4)


def test_a_master_and_its_workers():
    trace = write_trace(Path("t.csv"), master_and_workers(40, 256))
    found, _ = reduced(trace, "--tasks-per-node", 64)
    assert sorted(found["classes"], key=len) == [["t0"], [f"t{i}" for i in range(1, 256)]]
    assert 0 < len(found["metrics"]) <= 6
    assert found["ratio"] > 100


@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_tolerances_overall_and_by_metric(batch):
    trace = write_trace(Path("t.csv"), lock_step(30, 5, 3, noise=0.2))
    options = "--tolerance", "20%", "--tolerance", "CPU=lossless", "--tolerance", "sent=0.01"
    _, (cpu, memory, sent) = reduced(trace, "--batch", batch, *options)
    assert cpu == 0 < sent <= 0.01 < memory <= 0.2


def test_odd_values_and_names_come_back():
    text = 'time,task,a,"b,c",d\n-1.5,"x,y",1e308,5,\n-1.5,é,-1e308,5,\n0.001,é,,,\n1e+16,-3,0.1,5,inf\n'
    Path("t.csv").write_text(text)
    trimtab("reduce", "t.csv", "--frames", "frames", "--tolerance", "0")
    np.testing.assert_equal(parse(trimtab("restore", "frames").stdout), parse(text))


def test_the_frames_do_not_look_ahead():
    values = lock_step(60, 8, 3)
    other = np.concatenate([values[:40], values[:39:-1]])  # the same ranges
    printed = []
    for trace in (values, other):
        trimtab("reduce", write_trace(Path("t.csv"), trace), "--frames", "frames")
        printed.append(trimtab("restore", "frames").stdout.splitlines())
    assert printed[0][: 1 + 40 * 8] == printed[1][: 1 + 40 * 8]
    assert printed[0] != printed[1]


@pytest.mark.parametrize("damage", ["cut", "flip", "end"])
def test_damage_gives_an_error_and_what_came_before(damage):
    trimtab("reduce", write_trace(Path("t.csv"), lock_step(300, 8, 6, noise=0.1)), "--frames", "frames")
    whole, data = trimtab("restore", "frames").stdout, bytearray(Path("frames").read_bytes())
    half = len(data) // 2
    flipped = data[:half] + bytes([data[half] ^ 4]) + data[half + 1 :]
    Path("frames").write_bytes({"cut": data[:half], "flip": flipped, "end": data[:-9]}[damage])
    done = trimtab("restore", "frames", status=2)
    assert whole.startswith(done.stdout)
    assert len(done.stdout) > len(whole) / 3
    assert ("damaged" if damage == "flip" else "cut short") in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("time,task,a\n", [], "no rows"),
        ("time,a\n1,2\n", [], "no column 'task'"),
        ("time,task\n1,x\n", [], "0 metrics"),
        ("time,task,a\n1,x,1\n1,x,2\n", [], "lines 2 and 3"),
        ("time,task,a\n1,x,fast\n", [], "line 2: 'fast'"),
        ("time,task,a\n,x,1\n", [], "lacks its time"),
        ("time,task,a\n1,x,1\n", ["--tolerance", "5"], "from 0 to 1"),
        ("time,task,flops\n1,x,1\n", ["--tolerance", "flop=0"], "did you mean 'flops'"),
        ("time,task,a\n1,x,1\n", ["--frames", "t.csv"], "the trace itself"),
        ("time,task,a\n1,x,1\n", ["--frames", "no/frames"], "no folder"),
    ],
)
def test_mistakes_lose_nothing(text, options, message):
    Path("t.csv").write_text(text)
    Path("frames").write_text("older")
    assert message in refusal("reduce", "t.csv", "--frames", "frames", *options)
    assert (Path("t.csv").read_text(), Path("frames").read_text()) == (text, "older")
    assert "not a frames file" in refusal("restore", "t.csv")


WORKERS = f"""
import os, signal, time
signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
for _ in range(16):
    if not os.fork():
        time.sleep(4.5)
        os._exit(0)
signal.alarm(5)
{SPIN}
"""


def test_a_live_run_is_stored_reduced_with_its_classes_and_exact_totals():
    trimtab("run", "--tolerance", "process_resident=0", "--", *python(WORKERS))
    report = trimtab_json("report", "last")
    reduction = report["reduction"]
    assert sorted(len(c["tasks"] + c["ended"]) for c in reduction["scopes"]["process"]["classes"]) == [1, 16]
    assert reduction["saved_bytes"] > reduction["bytes"] > 0
    assert 0 < reduction["bounds"]["cpu"] <= 0.05
    assert "process_resident" not in reduction["bounds"]
    assert max(task["totals"].get("cpu", 0) for task in report["tasks"]) == pytest.approx(
        report["cpu_seconds"], abs=0.4
    )
    assert "Processes form 2 classes" in trimtab("report", "last", "--detail").stdout

    done = trimtab("export", "last", "--scope", "process", "--bounds")
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert {row["class"] for row in rows} == {"", "0", "1"}
    assert "representative" in {row["role"] for row in rows}
    assert {row["process_resident_bound"] for row in rows} <= {"0", ""}
    assert max(float(row["process_user_bound"] or 0) for row in rows) <= reduction["bounds"]["process_user"]
    assert "which saves" in done.stderr

    Path("t.csv").write_text(trimtab("export", "last").stdout)
    assert reduced(Path("t.csv"))[1].max() <= 0.05
