"""Real threads, pinned through the controller and its journal."""

import json
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from simulation import new_job
from support import CPUS, need_two_cpus, python, require, until

from trimtab.actuators import affinity
from trimtab.actuators.base import Subject
from trimtab.actuators.journal import Journal, read_entries, recover
from trimtab.actuators.pin import take_turn
from trimtab.control import events
from trimtab.core.errors import UserError
from trimtab.core.identity import TaskId, identify
from trimtab.core.records import Action
from trimtab.core.topology import read_topology
from trimtab.daemon.agent.steering import Steering
from trimtab.daemon.outbox import Outbox
from trimtab.sensors.handles import Process, Thread
from trimtab.sensors.probes import Probes

pytestmark = pytest.mark.sharing

# For each line of input it starts a thread, a child, an orphan and a daemon, and prints their ids.
BREEDER = """
import subprocess, sys, threading, time
for _ in sys.stdin:
    thread = threading.Thread(target=time.sleep, args=[99])
    thread.start()
    orphans = [
        int(subprocess.check_output(["sh", "-c", "sleep 30 >&- & echo $!"], start_new_session=daemon))
        for daemon in (False, True)
    ]
    print(thread.native_id, subprocess.Popen(["sleep", "99"]).pid, *orphans, flush=True)
"""
BOTH, FIRST, SECOND = set(CPUS), set(CPUS[:1]), set(CPUS[1:])


class Pinned:
    """A person's commands on some processes' first threads."""

    def __init__(self, *processes, cpus=CPUS, folder=Path(), holder=None):
        self.threads = [Thread(Process(process.pid), process.pid) for process in processes]
        job, self.outbox = new_job("job", mode="watch", cpus=list(cpus)), Outbox(0.0)
        tree = SimpleNamespace(threads=self.threads, processes={})
        subject = Subject(
            job,
            tree,
            Probes(),
            folder,
            None,
            read_topology,
            lambda: frozenset([*CPUS, 1000]),
            list,
            None,
            None,
        )
        self.steering = Steering(subject, self.outbox, Journal(folder, "job", holder))

    def _ask(self, event):
        answers = []
        self.steering.ask(0.0, event, answers.append)
        return answers[0]

    def pin(self, cpus=SECOND):
        return self._ask(lambda ticket: events.Set(ticket, "ann", {"pin": ",".join(map(str, cpus))}))

    def undo(self):
        return self._ask(events.Undo)


@pytest.fixture
def job(spawn):
    need_two_cpus()
    return spawn(python(BREEDER), stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def test_the_journal_comes_first(job, monkeypatch):
    journalled, set_affinity = [], os.sched_setaffinity

    def spy(tid, mask):
        journalled.append(read_entries(Path("job.leases"))[0].undo.original)
        set_affinity(tid, mask)

    monkeypatch.setattr(os, "sched_setaffinity", spy)
    assert Pinned(job).pin().ok
    assert (journalled, os.sched_getaffinity(job.pid)) == ([BOTH], SECOND)


def test_never_outside_what_was_given(job):
    os.sched_setaffinity(job.pid, FIRST)
    (line,) = Pinned(job, cpus=FIRST).pin().lines
    assert (line, os.sched_getaffinity(job.pid)) == (
        f"pin was not set: the job was not given CPU {CPUS[1]}",
        FIRST,
    )


def test_a_mask_that_the_kernel_narrows_is_taken_back(job):
    assert "allows only" in Pinned(job, cpus=[*CPUS, 1000]).pin({CPUS[1], 1000}).lines[0]
    assert (os.sched_getaffinity(job.pid), Path("job.leases").exists()) == (BOTH, False)


def test_a_reused_id_is_left_alone(job):
    pinned = Pinned(job)
    pinned.threads[0].stat.start_ticks -= 1
    with pytest.raises(UserError, match="nothing was pinned"):
        pinned.pin()
    assert os.sched_getaffinity(job.pid) == BOTH


@pytest.mark.parametrize("crash", [False, True])
def test_undo_covers_heirs_that_were_never_seen_and_spares_a_stranger(job, spawn, crash):
    pinned = Pinned(job, holder=TaskId(os.getpid(), 0))
    pinned.pin()
    stranger = spawn(["sleep", "99"])
    os.sched_setaffinity(stranger.pid, SECOND)
    print(file=job.stdin, flush=True)
    heirs = list(map(int, job.stdout.readline().split()))
    try:
        assert [os.sched_getaffinity(tid) for tid in heirs] == [SECOND] * 4
        assert recover(Path()) == (1, []) if crash else pinned.undo().ok
        assert [os.sched_getaffinity(tid) for tid in (job.pid, *heirs)] == [BOTH] * 5
        assert (os.sched_getaffinity(stranger.pid), Path("job.leases").exists()) == (SECOND, False)
    finally:
        os.kill(heirs[-1], signal.SIGKILL)


def test_a_second_pin_undoes_to_the_first_original(job):
    pinned = Pinned(job)
    pinned.pin()
    pinned.pin(FIRST)
    assert os.sched_getaffinity(job.pid) == FIRST
    pinned.undo()
    assert os.sched_getaffinity(job.pid) == BOTH


def test_what_the_job_set_since_stands(job):
    pinned = Pinned(job)
    pinned.pin()
    os.sched_setaffinity(job.pid, FIRST)
    pinned.undo()
    assert os.sched_getaffinity(job.pid) == FIRST


@pytest.fixture
def cpuset(job):
    """Moves the job to a cpuset of its own, and gives what changes that."""
    v1 = Path("/sys/fs/cgroup/cpuset")
    group = (v1 if v1.is_dir() else v1.parent) / f"trimtab-pin-{os.getpid()}"
    require(os.access(group.parent, os.W_OK), "the right to make a cgroup")
    group.mkdir()

    def change(cpus):
        (group / "cpuset.cpus").write_text(",".join(map(str, cpus)))

    change(BOTH)
    (group / "cpuset.mems").write_text("0")
    (group / "cgroup.procs").write_text(str(job.pid))
    yield change
    job.kill()
    job.wait()
    until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()


def test_an_undone_thread_follows_its_cpuset_again(job, cpuset):
    cpuset(FIRST)
    pinned = Pinned(job)
    assert pinned.pin(FIRST).ok and pinned.undo().ok
    cpuset(BOTH)
    assert os.sched_getaffinity(job.pid) == BOTH


def test_a_thread_whose_cpu_was_taken_away_is_undone_too(job, cpuset):
    pinned = Pinned(job)
    pinned.pin()
    cpuset(FIRST)
    assert pinned.undo().ok
    cpuset(BOTH)
    assert os.sched_getaffinity(job.pid) == BOTH


@pytest.mark.parametrize("fault", ["refused", "ignored"])
def test_a_failed_undo_is_not_called_done_and_blocks_no_other(job, spawn, monkeypatch, fault):
    other, set_affinity = spawn(["sleep", "99"]), os.sched_setaffinity
    pinned = Pinned(job, other)
    pinned.pin()

    def fail_one(tid, mask):
        if tid != job.pid:
            set_affinity(tid, mask)
        elif fault == "refused":
            raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(affinity.os, "sched_setaffinity", fail_one)
    assert (pinned.undo().ok, os.sched_getaffinity(other.pid)) == (False, BOTH)
    (action,) = (record for record in pinned.outbox.summary() if isinstance(record, Action))
    assert action.undone_at is None and f"thread {job.pid}" in action.error


def test_recovery_leaves_live_holders_and_other_namespaces_alone(job):
    Pinned(job).pin()
    path = Path("job.leases")
    contents = json.loads(path.read_text())
    assert contents["holder"][1] == identify(os.getpid()).start_ticks
    dead = contents | {"holder": [os.getpid(), 0]}
    for kept in (contents, dead | {"pid_namespace": 1}):
        path.write_text(json.dumps(kept))
        assert (recover(Path()).changes, os.sched_getaffinity(job.pid), path.exists()) == (0, SECOND, True)
    path.write_text(json.dumps(dead))
    Path("torn.leases").write_text('{"boot_id": ')
    assert (recover(Path()).changes, os.sched_getaffinity(job.pid)) == (1, BOTH)
    assert not list(Path().glob("*.leases"))


def test_two_agents_do_not_act_on_one_measurement(tmp_path):
    times = ((9.9, 10.0), (9.9, 10.01), (10.05, 10.15))
    assert [take_turn(tmp_path, *pair) for pair in times] == [True, False, True]
