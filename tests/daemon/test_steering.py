"""Threads are steered under contention, and given back."""

import os
import subprocess
from pathlib import Path

import pytest
from support import (
    CPUS,
    EXAMPLES,
    TRIMTAB,
    actions,
    assert_left_alone,
    build,
    need_two_cpus,
    recorded,
    refusal,
    trimtab,
    trimtab_json,
    until,
)

from trimtab.actuators.headroom import shortage
from trimtab.core.records import Action, Note

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def team_becomes(size):
    until(lambda: Path("team").exists() and Path("team").read_text() == str(size))


def finish(run):
    Path("stop").touch()
    printed, said = run.communicate(timeout=30)
    assert (printed, run.returncode) == ("done\n", 0), said
    return said


@pytest.fixture
def teams(spawn):
    need_two_cpus()
    program = build("teams.c", "-fopenmp")
    return lambda *options: spawn([TRIMTAB, "run", *options, program], **PIPES)


@pytest.mark.alone
def test_a_healthy_job_gets_no_action_and_its_region_is_resolved():
    need_two_cpus()
    trimtab("run", "--allow", "shrink,slice", build(EXAMPLES / "stencil.c", "-fopenmp"), 400, 20000)
    report = trimtab_json("report", "last")
    (region,) = report["regions"]
    assert_left_alone()
    assert (region["count"], region["function"]) == (20000, "main._omp_fn.0")
    assert "#pragma omp" in Path(region["file"]).read_text().splitlines()[region["line"] - 1]
    assert region["min_seconds"] < region["mean_seconds"] < region["max_seconds"] > region["sd_seconds"] > 0


@pytest.mark.alone
def test_two_separate_runs_both_stop_spinning(teams):
    runs = [teams(), teams()]
    until(lambda: len(recorded(Action)) >= 2)
    assert all("Next time: OMP_WAIT_POLICY=passive" in finish(run) for run in runs)
    assert {action.actuator for action in recorded(Action)} == {"spin"}


@pytest.mark.alone
def test_the_gain_of_stopping_the_spin_is_measured(teams):
    # Two jobs may fall into step and lose nothing. Two threads on one CPU always collapse.
    run = teams("--cpus", CPUS[0], "--", "env", f"GOMP_CPU_AFFINITY={CPUS[0]}")
    (action,) = until(lambda: [action for action in recorded(Action) if action.gain])
    assert (action.actuator, action.gain_low > 2) == ("spin", True)
    assert "× more progress (95% interval" in finish(run)


def test_teams_shrink_while_a_neighbour_stays(teams, crowd):
    run = teams("--allow", "shrink")
    for _ in range(2):
        team_becomes(2)
        (neighbour,) = crowd()
        team_becomes(1)
        until(lambda: any(action.undone_at is None for action in recorded(Action)))
        neighbour.kill()
    team_becomes(2)
    assert "because the contention had ended" in finish(run)


@pytest.mark.parametrize(
    ("function", "options", "actuator"),
    [
        ("main.* identical", [], "threads"),
        ("main.*", [], "spin"),
        ("main.*", ["--allow", "threads"], "threads"),
        ("other* identical", ["--allow", "threads"], "spin"),
        ("* identical", ["--exact"], "spin"),
    ],
)
def test_the_list_decides_what_may_shrink(teams, crowd, function, options, actuator):
    Path("config/trimtab").mkdir(parents=True)
    Path("config/trimtab/shrinkable.txt").write_text(f"teams {function}\n")
    crowd(2)
    teams(*options)
    until(lambda: actuator in [action.actuator for action in recorded(Action)])
    assert actuator == "threads" or {action.actuator for action in recorded(Action)} == {"spin"}


def test_a_dead_agents_commands_lapse(teams, crowd):
    crowd()
    run = teams("--allow", "shrink")
    team_becomes(1)
    for process in (run, *run.children(recursive=True)):
        if process.name() != "teams":
            process.suspend()
    team_becomes(2)


@pytest.mark.alone
def test_set_by_hand(teams):
    run = teams("--allow", "shrink", "--observe")
    until(lambda: trimtab_json("jobs"))
    (job,) = (child for child in run.children() if child.name() == "teams")
    assert trimtab("set", "last", "threads=1").stdout == "Limited OpenMP teams to 1 thread.\n"
    team_becomes(1)
    trimtab("set", "last", "threads=8")
    team_becomes(2)
    assert trimtab("set", "last", "spin=off").stdout == "Stopped OpenMP's spin-waiting.\n"
    assert job.num_threads() == 4
    trimtab("undo", "last")
    until(lambda: job.num_threads() == 2)
    finish(run)
    assert [action["actuator"] for action in actions()] == ["threads", "threads", "spin"]


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "not known to be safe"), (["--exact"], "--exact"), (["--no-probe"], "needs the probe")],
)
@pytest.mark.sharing
def test_an_unsafe_setting_is_refused(teams, options, message):
    teams("--observe", *options)
    until(lambda: trimtab_json("jobs"))
    assert message in refusal("set", "last", "threads=1")


@pytest.mark.parametrize(
    "limit", ["ulimit -v 200000", "ulimit -d 40000", "export OMP_STACKSIZE=3G; ulimit -v 5000000", "pids"]
)
def test_under_a_tight_limit_the_spin_is_left_on(teams, crowd, cgroup, limit):
    crowd(2)
    prefix = (
        cgroup("pids", "pids.max", "pids.max", 3) if limit == "pids" else ["sh", "-c", f'{limit}; exec "$0"']
    )
    run = teams("--", *prefix)
    until(lambda: recorded(Note))
    assert "leaves too little room" in finish(run)
    assert actions() == []


def test_a_tight_limit_on_processes_is_seen(spawn):
    job = spawn(["prlimit", "--nproc=20", "sleep", "99"])
    until(lambda: job.name() == "sleep")
    assert (shortage(job.pid, 8, 2**23, []), shortage(os.getpid(), 8, 2**23, [])) == ("ulimit -u", None)
