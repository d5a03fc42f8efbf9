"""Peaks and exits of real processes, and the cgroup's records."""

import signal
import subprocess

import pytest
from support import python, until, write_tree

from trimtab.core.identity import identify
from trimtab.core.memory_cgroup import MemoryCgroup
from trimtab.sensors.exits import Exits
from trimtab.sensors.memory_peak import LastMoments, MemoryPeak
from trimtab.sensors.tree import ProcessTree

MIB = 2**20
STEPS = "import os, sys\nfor line in sys.stdin:\n exec(line)\n print(flush=True)"


class Driven:
    """A process that is told what to do, and is read only between its steps."""

    def __init__(self, spawn):
        self.process = spawn(python(STEPS), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.tree = ProcessTree(identify(self.process.pid), None, ())

    def do(self, line):
        print(line, file=self.process.stdin, flush=True)
        self.process.stdout.readline()
        self.tree.read_details(None)
        return self.tree.processes


@pytest.fixture
def driven(spawn):
    job = Driven(spawn)
    yield job
    job.tree.close()


def test_a_spike_between_two_readings_is_seen(driven):
    peak = MemoryPeak()
    peak.update(driven.do("pass"))
    before = peak.peak_bytes
    peak.update(driven.do("b'x' * (120 << 20)"))
    assert peak.peak_bytes - before == pytest.approx(120 * MIB, rel=0.05)
    assert peak.held_bytes < 30 * MIB


def test_pages_that_forked_workers_share_count_once(driven):
    peak = MemoryPeak()
    peak.update(driven.do("kept = b'x' * (100 << 20)"))
    alone = peak.peak_bytes
    for _ in range(3):
        peak.update(driven.do("os.fork() or os.read(os.pipe()[0], 1)"))
    assert len(driven.tree.processes) == 4
    assert alone <= peak.peak_bytes < 1.15 * alone


def test_a_spike_just_before_the_end_is_allowed_for(driven):
    last = LastMoments()
    processes = driven.do("while os.times().user < 0.55: pass")
    assert last.update(processes.values(), 10 * MIB) == 0
    print("b'x' * (200 << 20); os._exit(0)", file=driven.process.stdin, flush=True)
    driven.process.wait()
    assert last.update([], 10 * MIB) >= 200 * MIB


@pytest.mark.parametrize(("number", "suspect"), [(signal.SIGKILL, True), (signal.SIGTERM, False)])
def test_how_a_zombie_ended_is_read(driven, number, suspect):
    exits = Exits()
    exits.update(1, driven.do("pass").values())
    driven.process.send_signal(number)
    until(lambda: driven.process.status() == "zombie")
    driven.tree.read_details(None)
    exits.update(2, driven.tree.processes.values())
    assert ([ended.signal for ended in exits.suspects], exits.latest_at) == ([number] * suspect, 2)


def test_v2_gives_the_jobs_peak_and_kills_and_the_tightest_limit(tmp_path):
    job = "sys/fs/cgroup/slurm/job_7"
    write_tree(tmp_path, {
        "proc/1/cgroup": "0::/slurm/job_7/step_0\n",
        "proc/self/mountinfo": "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
        "sys/fs/cgroup/slurm/memory.max": "9000\n",
        "sys/fs/cgroup/slurm/memory.stat": "anon 8500\n",
        f"{job}/memory.max": "1000\n",
        f"{job}/memory.peak": "900\n",
        f"{job}/memory.stat": "anon 200\nfile 150\nshmem 50\n",
        f"{job}/memory.events": "oom 5\noom_kill 2\n",
        f"{job}/step_0/memory.stat": "anon 1\n",
    })  # fmt: skip
    found = MemoryCgroup(1, "job_7", tmp_path)
    assert (found.is_the_jobs, found.limit_bytes(), found.peak_bytes(), found.oom_kills()) == (
        True,
        1000,
        900,
        2,
    )
    assert (found.held_and_cache_bytes(), found.room_bytes()) == ((250, 100), 500)


def test_v1_keeps_the_kills_of_a_step_that_has_gone(tmp_path):
    job = "cg/slurm/job_7"
    write_tree(tmp_path, {
        "proc/1/cgroup": "4:memory:/slurm/job_7\n",
        "proc/self/mountinfo": "1 1 0:1 / /cg rw - cgroup cgroup rw,memory\n",
        f"{job}/memory.limit_in_bytes": "9223372036854771712\n",
        f"{job}/memory.stat": "hierarchical_memory_limit 4096\n",
        f"{job}/step_0/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n",
    })  # fmt: skip
    found = MemoryCgroup(1, "job_7", tmp_path)
    assert (found.limit_bytes(), found.oom_kills()) == (4096, 1)
    (tmp_path / job / "step_0/memory.oom_control").unlink()
    assert found.oom_kills() == 1
