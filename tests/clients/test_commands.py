import csv
import io
import os
import shutil
import time
from itertools import pairwise
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from support import CPUS, python, refusal, trimtab, trimtab_json, until

from trimtab.clients.cli import trimtab as top


def exported(*arguments):
    return list(csv.DictReader(io.StringIO(trimtab("export", *arguments).stdout)))


def commands(group, path=()):
    yield path
    for name in group.list_commands(None) if isinstance(group, click.Group) else ():
        if not (command := group.get_command(None, name)).hidden:
            yield from commands(command, (*path, name))


@pytest.mark.parametrize("path", list(commands(top)), ids=" ".join)
def test_help_has_an_example(path):
    assert "Example:" in CliRunner().invoke(top, [*path, "--help"]).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "Missing argument"),
        ("runz", "did you mean 'run'"),
        ("run --cpus x true", "not a CPU list"),
        ("run --cpus 9999 true", "names none of the CPUs"),
        ("run --tag x true", "not a tag"),
        ("run --interval 0 true", "give from 0.02"),
        ("run --rules absent.yaml true", "does not exist"),
        ("watch 2147483647", "no process"),
        ("report last", "there are none"),
        ("export ./absent.trimtab", "no file"),
        ("set last pin=0", "no job matches"),
        ("aggregator --metrics nonsense", "not an address"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    assert message in refusal(*arguments.split())


def test_set_and_undo(stacked):
    stacked.run().wait_for_repair()
    (job,) = until(lambda: trimtab_json("jobs"))
    assert (job["pid"], trimtab_json("runs")) == (stacked.pids[0], [])

    trimtab("set", job["id"][:4], f"pin={CPUS[1]}")
    time.sleep(1)  # a person's setting overrides the rules, however bad it is
    assert stacked.masks == [{CPUS[1]}] * 2
    trimtab("set", "last", "pin=by-node")
    assert stacked.masks == [{CPUS[0]}, {CPUS[1]}]
    assert "not given CPU 999" in refusal("set", "last", "pin=999")
    assert "did you mean 'pin'" in refusal("set", "last", f"pin={CPUS[0]}", "pinn=1")
    assert stacked.masks == [{CPUS[0]}, {CPUS[1]}]

    trimtab("undo", "last")
    time.sleep(1)
    assert stacked.masks == stacked.home
    trimtab("set", "last", "rules=on")
    stacked.wait_for_repair().stop()
    assert [action["by"] for action in trimtab_json("report", "last")["actions"]] == [
        "rules",
        "user",
        "user",
        "rules",
    ]


def test_sensors_are_set_while_the_job_runs(stacked):
    stacked.run("--observe")
    until(lambda: trimtab_json("jobs"))
    trimtab("set", "last", "processes=off", "interval=0.1", "job.window=3", "job.reduce=count")
    time.sleep(1.5)
    stacked.stop()
    rows = exported("last")
    end = float(rows[-1]["time"])
    late = [row for row in rows if float(row["time"]) > end - 1]
    assert any(row["process_user"] for row in rows) and not any(row["process_user"] for row in late)
    counts = [row["job_threads"] for row in late if row["job_threads"]]
    assert len(counts) > 6
    assert set(counts) == {"3"}


@pytest.mark.alone
def test_export_adds_up_to_the_totals():
    trimtab("run", *python("import time\nwhile time.process_time() < 2: pass"))
    report, rows = trimtab_json("report", "last"), exported("last", "--scope", "thread")
    assert list(rows[0])[:3] == ["time", "task", "cpu"]
    steps = [b - a for a, b in pairwise([0, *(float(row["time"]) for row in rows)])]
    assert sorted(steps)[len(steps) // 2] <= 0.25
    total = sum(step * float(row["cpu"]) for step, row in zip(steps, rows, strict=True))
    assert total == pytest.approx(report["cpu_seconds"], abs=0.3)
    assert report["wall_seconds"] >= report["cpu_seconds"] >= 2
    assert ([phase["name"] for phase in report["phases"]], report["files"]) == (["compute"], [])


def test_a_copied_run_opens_anywhere(monkeypatch):
    trimtab("run", "true")
    (run,) = trimtab_json("runs")
    shutil.copy(run["path"], "what? #1.trimtab")
    monkeypatch.setenv("TRIMTAB_HOME", "elsewhere")
    assert trimtab_json("report", "what? #1.trimtab")["id"] == run["id"]


def test_users_text_stays_text():
    name = "=1+1\x1b[2J\n\udcff"
    Path(name).symlink_to(shutil.which("sleep"))
    trimtab("run", "--tag", f"k={name}", f"./{name}", "1", env=os.environ | {"TOKEN": "hunter2"})
    for arguments in (["runs"], ["report", "last"], ["export", "last"]):
        assert "\x1b" not in trimtab(*arguments).stdout
    assert all(row["task"].startswith("'=1+1") for row in exported("last", "--scope", "process"))
    assert b"hunter2" not in Path(trimtab_json("runs")[0]["path"]).read_bytes()
