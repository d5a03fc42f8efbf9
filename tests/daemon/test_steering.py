"""Threads are steered under contention, and given back."""

import subprocess
from pathlib import Path

import pytest
from support import (
    CPUS,
    EXAMPLES,
    ROOT,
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

from trimtab.core.records import Action, Note
from trimtab.daemon.supervisor.probe_setup import reflex_wait
from trimtab.rules.loader import load_live_rules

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
    assert job.num_threads() == 2
    trimtab("undo", "last")
    until(lambda: all(action.undone_at for action in recorded(Action)))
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


def test_with_no_thread_to_spare_the_spin_still_stops(teams, crowd, cgroup):
    crowd(2)
    run = teams("--", *cgroup("pids", "pids.max", "pids.max", 2))
    until(lambda: recorded(Action))
    assert "Stopped OpenMP's spin-waiting" in finish(run)


def test_a_spin_that_cannot_be_stopped_is_said_to_stay(spawn, crowd):
    program = build("teams.c", "-fopenmp", compiler="clang")
    crowd(2)
    run = spawn([TRIMTAB, "run", "env", "OMP_WAIT_POLICY=active", program], **PIPES)
    until(lambda: any("OMP_WAIT_POLICY=active" in note.text for note in recorded(Note)))
    assert ("OMP:" in finish(run), actions()) == (False, [])


def test_a_reflex_is_recorded_from_when_it_began(teams, crowd):
    crowd(3)
    run = teams()
    until(lambda: recorded(Action))
    finish(run)
    # That is sooner than any rule holds.
    assert (actions()[0]["actuator"], actions()[0]["at"] < 0.35) == ("spin", True)


@pytest.mark.sharing
@pytest.mark.parametrize(
    ("options", "percent"), [([], "20"), (["--observe"], "0"), (["--rules", "r.yaml"], "0")]
)
def test_only_a_job_whose_rules_would_stop_a_spin_has_a_reflex(options, percent):
    shipped = trimtab("rules", "show").stdout
    Path("r.yaml").write_text(shipped.replace("    actuator: spin\n", ""))
    assert trimtab("run", *options, "printenv", "TRIMTAB_REFLEX").stdout == f"{percent}\n"


def test_the_shipped_reflex_follows_the_shipped_rules():
    assert reflex_wait(load_live_rules(ROOT / "rules/default.yaml")) == pytest.approx(reflex_wait(None))


@pytest.mark.sharing
def test_pools_start_at_the_size_of_a_quota_only_by_leave(cgroup):
    need_two_cpus()
    limited = [*cgroup("cpu", "cpu.cfs_quota_us", "cpu.max", 100000), TRIMTAB, "run"]
    show = ["sh", "-c", "echo $OMP_NUM_THREADS,$OPENBLAS_NUM_THREADS,$MKL_NUM_THREADS; sleep $0"]

    def run(*words, seconds="0"):
        return subprocess.run([*words, *show, seconds], capture_output=True, text=True, check=True)

    assert run(*limited).stdout == ",,\n"
    assert run("env", "OMP_NUM_THREADS=2", *limited, "--allow", "threads").stdout == "2,,\n"
    assert run(*limited, "--allow", "threads", "taskset", "3").stdout == ",,\n"
    done = run(*limited, "--allow", "threads", seconds="1")
    assert (done.stdout, "CPU quota" in done.stderr, "rounding" in done.stderr) == ("1,1,1\n", True, True)
    assert [(action["actuator"], action["at"]) for action in actions()] == [("threads", 0)]
