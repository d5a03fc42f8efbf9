import subprocess

import psutil
from support import TRIMTAB, build, need_two_cpus, recorded, until

from trimtab.actuators.slice import Slicer, resume_job
from trimtab.core.identity import identify
from trimtab.core.records import Action


def stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def test_turns_alternate_and_a_lone_group_runs(spawn, tmp_path):
    jobs = [spawn(["sleep", "99"]) for _ in range(3)]
    slicers = [
        Slicer(tmp_path, name, "g", frozenset(cpus))
        for name, cpus in zip("abc", ([0], [0], [1]), strict=True)
    ]
    for slicer, job in zip(slicers, jobs, strict=True):
        slicer.add_processes(0.0, [identify(job.pid)])
    for now, expected in ((0.1, [False, True, False]), (0.4, [True, False, False])):
        assert [slicer.take_turn(now) for slicer in slicers] == [1, 1, 0]
        until(lambda expected=expected: list(map(stopped, jobs)) == expected)
    resume_job(tmp_path, "a")
    assert slicers[1].take_turn(0.7) == 0
    until(lambda: not any(map(stopped, jobs)))


def test_two_runs_take_turns_and_nothing_stays_stopped_after_kill_9(spawn):
    need_two_cpus()
    command = [TRIMTAB, "run", "--no-probe", "--allow", "slice", build("teams.c", "-fopenmp")]
    runs = [spawn(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) for _ in range(2)]
    jobs = [until(lambda run=run: [c for c in run.children() if c.name() == "teams"])[0] for run in runs]
    until(lambda: [action.actuator for action in recorded(Action)] == ["slice"] * 2)
    for turn in ([False, True], [True, False]):  # so the last has just begun
        until(lambda turn=turn: list(map(stopped, jobs)) == turn)
    ours = [
        process for run in runs for process in (run, *run.children(recursive=True)) if process not in jobs
    ]
    for process in ours:  # all frozen first, so that none can tidy up
        process.suspend()
    assert stopped(jobs[0])
    for process in ours:
        process.kill()
    until(lambda: not any(map(stopped, jobs)))
    assert all(job.is_running() and job.status() != psutil.STATUS_ZOMBIE for job in jobs)
