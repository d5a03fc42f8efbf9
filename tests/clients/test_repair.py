"""The main job: a badly pinned job is repaired, and a healthy one is left alone."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import (
    CPUS,
    EXAMPLES,
    MPIRUN,
    SPIN,
    TRIMTAB,
    assert_left_alone,
    need,
    need_two_cpus,
    python,
    recorded,
    trimtab,
    trimtab_json,
    until,
)

from trimtab.core.records import Finding, Volume


def lammps(binding):
    need("mpirun", "lmp")
    need_two_cpus()
    return [
        *MPIRUN,
        "--bind-to",
        binding,
        "-np",
        "2",
        "lmp",
        "-in",
        EXAMPLES / "in.lj",
        "-var",
        "steps",
        "6000",
    ]


def thermo(output):
    return re.search(r"^ *Step .*?(?=^Loop)", output, re.M | re.S)[0]


def test_lammps():
    healthy = trimtab("run", "--", *lammps("core:overload-allowed"))
    assert_left_alone()

    repaired = trimtab("run", "--", "taskset", "-c", CPUS[0], *lammps("none"))
    assert thermo(repaired.stdout) == thermo(healthy.stdout)
    # MPI_Init binds each rank to every CPU in turn, so who is found where depends on the moment.
    assert re.search(r"shared CPU \d+ while CPU \d+ sat idle\.", repaired.stderr), repaired.stderr
    assert re.search(rf"Moved .+ to CPU {CPUS[1]} at", repaired.stderr), repaired.stderr
    assert "Next time: mpirun --bind-to core " in repaired.stderr
    report = trimtab_json("report", "last")
    assert "taskset" not in report["next"]["argv"]
    action = next(action for action in report["actions"] if action["actuator"] == "pin")
    assert any(re.match("rank[01]:lmp:", task) for moved in report["actions"] for task in moved["tasks"])
    (decision,) = (decision for decision in report["decisions"] if decision["id"] == action["decision"])
    assert decision["inputs"]["wait"] > 0.2 < decision["memberships"]["wait"]["high"]


def test_gromacs():
    need("gmx")
    need_two_cpus()
    subprocess.run([EXAMPLES / "water/prepare.sh"], capture_output=True, check=True)
    mdrun = "gmx -nobackup mdrun -s water.tpr -ntmpi 1 -ntomp 2 -notunepme -reprod -nsteps 3000 -c"
    subprocess.run([*mdrun.split(), "alone.gro"], capture_output=True, check=True)
    badly = ["env", f"OMP_PLACES={{{CPUS[0]}}}", "OMP_PROC_BIND=true", *mdrun.split(), "repaired.gro"]
    assert "Next time: OMP_PLACES=cores OMP_PROC_BIND=spread" in trimtab("run", "--", *badly).stderr
    assert Path("repaired.gro").read_text() == Path("alone.gro").read_text()
    assert "pin" in [action["actuator"] for action in trimtab_json("report", "last")["actions"]]


def test_observe_advises_and_changes_nothing(stacked):
    stacked.run("--observe")
    until(lambda: recorded(Finding))
    assert stacked.masks == stacked.home
    assert "Changed nothing, as --observe asks." in stacked.stop()


@pytest.mark.parametrize(
    "prefix",
    [[TRIMTAB, "run", "--cpus", CPUS[0]], ["taskset", "-c", CPUS[0], TRIMTAB, "run"]],
    ids=["cpus", "own"],
)
def test_it_stays_inside_what_the_job_was_given(stacked, prefix):
    stacked.start(*prefix)
    assert [finding.kind for finding in until(lambda: recorded(Finding))] == ["oversubscribed"]
    assert stacked.masks == stacked.home


def test_the_decision_is_the_rule_files(stacked):
    rules = trimtab("rules", "show").stdout
    Path("mine.yaml").write_text(rules.replace("    actuator: pin\n", ""))
    stacked.run("--rules", "mine.yaml")
    until(lambda: recorded(Finding))
    assert stacked.masks == stacked.home


def test_a_neighbours_cpu_is_not_taken(stacked, spawn):
    spawn(["taskset", "-c", CPUS[1], *python(SPIN)])
    stacked.run()
    until(lambda: any(volume.through > 2 for volume in recorded(Volume)))
    assert stacked.masks == stacked.home
    stacked.stop()
    explanation = trimtab_json("explain", "last")
    assert_left_alone(explanation)
    (miss,) = (miss for miss in explanation["not_fired"] if miss["output"] == "stacked")
    assert "spare_cpu is idle" in [blocker["clause"] for blocker in miss["blockers"]]


def test_a_lease_that_is_no_longer_wanted_expires(stacked):
    stacked.run().wait_for_repair()
    os.kill(stacked.pids[1], signal.SIGSTOP)
    until(lambda: stacked.masks == stacked.home, seconds=30)
    os.kill(stacked.pids[1], signal.SIGCONT)
    assert "because it was no longer needed" in stacked.stop()


def test_watch_repairs_and_ctrl_c_undoes(stacked, spawn):
    stacked.start()
    watch = spawn([TRIMTAB, "watch", stacked.pids[0]], stderr=subprocess.PIPE)
    stacked.wait_for_repair()
    watch.send_signal(signal.SIGINT)
    assert "Moved" in watch.communicate(timeout=20)[1]
    assert (watch.returncode, stacked.masks) == (0, stacked.home)


def test_watch_ends_with_the_job(spawn):
    job = spawn(["sleep", "2"])
    trimtab("watch", job.pid)
    report = trimtab_json("report", "last")
    assert (report["command"], report["state"], report["exit_code"]) == ("sleep 2", "finished", None)


def test_a_real_quota_is_found(stacked, cgroup):
    stacked.start(TRIMTAB, "run", *cgroup("cpu", "cpu.cfs_quota_us", "cpu.max", 40000))
    until(lambda: "throttled" in [finding.kind for finding in recorded(Finding)])
    assert "Next time: raise the CPU quota" in stacked.stop()
