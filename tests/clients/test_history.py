"""Real jobs, run more than once: phases, memory, contracts, explanations, replay and learning."""

import json
import os
import sqlite3
import subprocess
import sys
import time
import timeit
from pathlib import Path

import pytest
from support import (
    CPUS,
    EXAMPLES,
    MPIRUN,
    TRIMTAB,
    assert_left_alone,
    build,
    need,
    need_two_cpus,
    python,
    recorded,
    refusal,
    trimtab,
    trimtab_json,
    until,
)

from trimtab.core.records import Finding
from trimtab.rules.shipped import SHIPPED

PHASED = [sys.executable, EXAMPLES / "phased.py"]


def work_for(seconds):
    """The WORK that makes its computing last this long on this machine."""
    return str(seconds / 30 / timeit.timeit("sum(i * i % 7 for i in range(10**6))", number=1))


@pytest.mark.alone
def test_phases_are_listed_and_the_second_run_has_its_own_model(monkeypatch):
    monkeypatch.setenv("WORK", work_for(1.5))
    for rounds, used in ((4, "general"), (1, "own")):
        marks = [line.split() for line in trimtab("run", *PHASED, rounds).stdout.splitlines()]
        report = trimtab_json("report", "last")
        phases = report["phases"]
        assert [phase["name"] for phase in phases] == [name for name, _ in marks]
        assert [phase["start"] for phase in phases] == pytest.approx(
            [float(at) - float(marks[0][1]) for _, at in marks], abs=0.5
        )
        assert (phases[-1]["end"], report["model"]["used"]) == (report["wall_seconds"], used)
    (body,) = (
        sqlite3.connect(report["path"])
        .execute("SELECT body FROM records WHERE record = 'learned'")
        .fetchone()
    )
    assert {"compute", "io", "waiting"} <= set(
        json.loads(body)["model"]["names"][: report["model"]["states"]]
    )


def test_too_little_data_is_said():
    trimtab("run", "sleep", 1.5)
    assert "too little data" in trimtab("report", "last", "--detail").stdout
    assert [phase["name"] for phase in trimtab_json("report", "last")["phases"]] == ["waiting"]


def test_a_damaged_model_leaves_control_working(stacked):
    stacked.run().wait_for_repair().stop()
    with sqlite3.connect(trimtab_json("report", "last")["path"]) as db:
        model = {"names": ["io"], "start": [], "transitions": [], "means": [], "variances": []}
        db.execute(
            "UPDATE records SET body = ? WHERE record = 'learned'", [json.dumps({"key": "", "model": model})]
        )
    for name in ("stop", "pids"):
        Path(name).unlink()
    assert "model of phases went unused" in stacked.run().wait_for_repair().stop()


def test_the_second_run_remembers_and_a_healthy_one_is_left_alone(monkeypatch):
    need_two_cpus()
    monkeypatch.setenv("WORK", work_for(1.2))
    looks = []
    for prefix in (["taskset", "-c", CPUS[0]], ["taskset", "-c", CPUS[0]], []):
        trimtab("run", "--", *prefix, *PHASED, 1, 2)
        report = trimtab_json("report", "last")
        began = {finding["kind"]: finding["at"] for finding in report["findings"]}
        looks.append(
            [(action["remembered"], action["at"] - began["stacked"] < 0.15) for action in report["actions"]]
        )
    assert looks == [[(False, False)], [(True, True)], []]


KNOBBED = """
import time
from trimtab import probe
knob = probe.knob("pace", 1, choices=[1, 2, 4])
until = time.monotonic() + 4.5
while time.monotonic() < until:
    end = time.monotonic() + 0.01 / knob()
    while time.monotonic() < end: pass
    probe.progress()
"""


@pytest.mark.alone
def test_a_tuned_knob_is_set_at_once_next_time():
    for _ in range(2):
        trimtab("run", *python(KNOBBED))
    (action,) = trimtab_json("report", "last")["actions"]
    assert (action["text"], action["remembered"]) == ("Set pace to 4", True)
    trimtab("run", "--exact", *python(KNOBBED))
    assert_left_alone()


@pytest.mark.alone
def test_a_slow_run_breaks_its_contract():
    said = []
    for seconds in (1, 1, 1, 1.3, 1):
        said.append(trimtab("run", "sh", "-c", "sleep $NAP", env=os.environ | {"NAP": str(seconds)}).stderr)
    assert ["departed from the 3 earlier runs" in text for text in said] == [False] * 3 + [True, False]
    (finding,) = trimtab_json("report", trimtab_json("runs")[3]["id"])["findings"]
    assert ([d["metric"] for d in finding["differences"]], finding["degree"] > 0.5) == (
        ["wall_seconds"],
        True,
    )


def test_explain_a_live_job_and_a_finished_one(stacked):
    stacked.run().wait_for_repair()
    live = trimtab_json("explain", "last")
    stacked.stop()
    for found, state in ((live, "running"), (trimtab_json("explain", "last"), "finished")):
        reason = found["actions"][0]["decision"]
        assert (found["state"], reason["output"], reason["phase"]) == (state, "stacked", "contended")
        assert (
            reason["memberships"]["wait"]["high"]
            == max(reason["strengths"].values())
            == pytest.approx(1, abs=0.4)
        )
        (spinning,) = (entry for entry in found["not_fired"] if entry["output"] == "spinning")
        assert "can_stop_spin is yes" in [blocker["clause"] for blocker in spinning["blockers"]]
    text = trimtab("explain", "last").stdout
    assert all(
        words in text for words in ("Moved", "wait was", "The phase was contended", "Strength", "held back")
    )
    assert "did you mean 'stacked'" in refusal("explain", "last", "--rule", "stackd")
    assert "outside the run" in refusal("explain", "last", "--at", 500)


def edited(*pairs):
    text = SHIPPED.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new, 1)
    Path("mine.yaml").write_text(text)
    return "mine.yaml"


def test_explain_names_a_hold_and_replay_shows_what_a_shorter_one_would_do(stacked):
    stacked.run(
        "--observe",
        "--rules",
        edited(
            ("hold: 0.15 ", "hold: 99 "),
        ),
    )
    explain = [TRIMTAB, "explain", "last"]
    # Seldom, since asking takes the CPU that the rule must see idle.
    until(
        lambda: "must hold for 99 s" in subprocess.run(explain, capture_output=True, text=True).stdout,
        every=2,
    )
    stacked.stop()
    replayed = trimtab_json("rules", "replay", "last", SHIPPED)
    assert ({d["actuator"] for d in replayed["added"]}, replayed["dropped"]) == ({"pin"}, [])


def test_a_lossless_run_replays_to_the_same_decisions(spawn, crowd):
    need_two_cpus()
    # It also reads a metric that is not kept for every run.
    rules = edited(("  blocked_share:\n", "  blocked_share:\n    metric: process_user\n"))
    run = spawn(
        [
            TRIMTAB,
            "run",
            "--tolerance",
            0,
            "--rules",
            rules,
            "--allow",
            "shrink",
            build("teams.c", "-fopenmp"),
        ]
    )
    for size in "2121":
        neighbours = crowd(int(size == "1"))
        until(lambda size=size: Path("team").exists() and Path("team").read_text() == size)
        trimtab("explain", until(lambda: trimtab_json("jobs"))[0]["id"])
        for neighbour in neighbours:
            neighbour.kill()
    Path("stop").touch()
    run.wait()
    replayed = trimtab_json("rules", "replay", "last")
    assert replayed["decisions"] == replayed["recorded"]
    assert {"teams_too_large", "io_wait"} <= {decision["output"] for decision in replayed["decisions"]}


def test_the_rules_on_ranks_replay_too():
    need("mpirun")
    need_two_cpus()
    trimtab(
        "run", "--tolerance", 0, "--", *MPIRUN, "-np", 2, build("uneven.c", compiler="mpicc.openmpi"), 2, 10
    )
    replayed = trimtab_json("rules", "replay", "last")
    assert replayed["decisions"] == replayed["recorded"]
    assert "straggler" in [decision["output"] for decision in replayed["decisions"]]


def test_rules_learned_from_a_persons_settings_repair_the_next_job(stacked):
    assert "nothing to learn" in refusal("rules", "learn")
    for _ in range(2):
        before = len(recorded(Finding))
        stacked.run("--observe")
        until(lambda before=before: len(recorded(Finding)) > before)
        time.sleep(1)
        trimtab("set", "last", "pin=spread")
        time.sleep(3)  # polling would take a CPU, and this stretch must be healthy
        stacked.stop()
        for name in ("stop", "pids"):
            Path(name).unlink()
    (lesson,) = trimtab_json("rules", "learn", "-o", "learned.yaml")["actuators"]
    assert (lesson["actuator"], len(lesson["held_out"]), lesson["learned"]["false_alarms"]) == ("pin", 1, 0)
    assert lesson["learned"]["caught"] > 0
    stacked.run("--rules", "learned.yaml").wait_for_repair().stop()
