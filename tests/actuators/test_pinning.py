import os
import subprocess
from pathlib import Path

import pytest
from support import CPUS, need_two_cpus, python

from trimtab.actuators.journal import Journal
from trimtab.actuators.pinning import Pin, Pinner, recover
from trimtab.actuators.turns import take_turn
from trimtab.core.identity import TaskId, identify

# For each line of input it starts a thread and a child, and prints their ids.
BREEDER = """
import subprocess, sys, threading, time
for _ in sys.stdin:
    thread = threading.Thread(target=time.sleep, args=[99])
    thread.start()
    print(thread.native_id, subprocess.Popen(["sleep", "99"]).pid, flush=True)
"""
BOTH, SECOND = set(CPUS), frozenset(CPUS[1:])


@pytest.fixture
def job(spawn):
    need_two_cpus()
    return spawn(python(BREEDER), stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.fixture
def pinner(tmp_path):
    return Pinner(Journal(tmp_path, "job"), CPUS)


def pin(process, mask=SECOND, action="1"):
    return Pin(action, identify(process.pid), identify(process.pid), frozenset(mask))


def breed(job):
    print(file=job.stdin, flush=True)
    return list(map(int, job.stdout.readline().split()))


def test_the_journal_comes_first(job, pinner, tmp_path, monkeypatch):
    journalled, set_affinity = [], os.sched_setaffinity

    def spy(tid, mask):
        journalled.append(Journal(tmp_path, "job").read().leases[0].original)
        set_affinity(tid, mask)

    monkeypatch.setattr(os, "sched_setaffinity", spy)
    assert pinner.apply([pin(job)], None) == [None]
    assert (journalled, os.sched_getaffinity(job.pid)) == ([BOTH], SECOND)


def test_no_journal_no_change(job, tmp_path):
    (error,) = Pinner(Journal(tmp_path / "absent", "job"), CPUS).apply([pin(job)], None)
    assert "journal cannot be written" in error
    assert os.sched_getaffinity(job.pid) == BOTH


def test_never_outside_what_was_given(job, tmp_path):
    os.sched_setaffinity(job.pid, CPUS[:1])
    (error,) = Pinner(Journal(tmp_path, "job"), CPUS[:1]).apply([pin(job)], None)
    assert (error, os.sched_getaffinity(job.pid)) == (f"the job was not given CPU {CPUS[1]}", {CPUS[0]})


def test_a_mask_that_the_kernel_narrows_is_taken_back(job, tmp_path):
    pinner = Pinner(Journal(tmp_path, "job"), [*CPUS, 1000])
    (error,) = pinner.apply([pin(job, {CPUS[1], 1000})], None)
    assert "allows only" in error
    assert (os.sched_getaffinity(job.pid), pinner.leases) == (BOTH, [])


def test_a_reused_id_is_left_alone(job, pinner):
    stranger = TaskId(job.pid, identify(job.pid).start_ticks - 1)
    assert pinner.apply([Pin("1", stranger, stranger, SECOND)], None) == ["the thread has ended"]


def test_undo_covers_those_born_during_the_lease(job, pinner, tmp_path):
    pinner.apply([pin(job)], None)
    heirs = breed(job)
    assert [os.sched_getaffinity(tid) for tid in heirs] == [SECOND] * 2
    pinner.release()
    assert [os.sched_getaffinity(tid) for tid in (job.pid, *heirs)] == [BOTH] * 3
    assert not list(tmp_path.glob("*.leases"))


def test_a_second_lease_undoes_to_the_first_original(job, pinner):
    pinner.apply([pin(job)], None)
    pinner.apply([pin(job, CPUS[:1], "2")], None)
    pinner.release()
    assert os.sched_getaffinity(job.pid) == BOTH


def test_what_the_job_set_since_stands(job, pinner):
    pinner.apply([pin(job)], None)
    os.sched_setaffinity(job.pid, CPUS[:1])
    pinner.release()
    assert os.sched_getaffinity(job.pid) == {CPUS[0]}


def test_one_failed_undo_blocks_no_other(job, pinner, spawn, monkeypatch):
    other, set_affinity = spawn(["sleep", "99"]), os.sched_setaffinity
    pinner.apply([pin(job), pin(other)], None)

    def refuse_one(tid, mask):
        if tid == job.pid:
            raise PermissionError(1, "Operation not permitted")
        set_affinity(tid, mask)

    monkeypatch.setattr(os, "sched_setaffinity", refuse_one)
    _, failures = pinner.release()
    assert (len(failures), os.sched_getaffinity(other.pid)) == (1, BOTH)


def test_recovery_undoes_a_dead_holders_leases_but_not_a_live_ones(job, pinner, tmp_path):
    pinner.apply([pin(job)], None)
    assert (recover(tmp_path), os.sched_getaffinity(job.pid)) == ([], SECOND)
    Journal(tmp_path, "job").write(TaskId(os.getpid(), 0), pinner.leases)
    Path("torn.leases").write_text('{"boot_id": ')
    assert (len(recover(tmp_path)), os.sched_getaffinity(job.pid)) == (1, BOTH)
    assert not list(tmp_path.glob("*.leases"))


def test_two_agents_do_not_act_on_one_measurement(tmp_path):
    assert [take_turn(tmp_path, *times) for times in ((9.9, 10.0), (9.9, 10.01), (10.05, 10.15))] == [
        True, False, True,
    ]  # fmt: skip
