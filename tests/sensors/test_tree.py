import os
import random
import subprocess

import psutil
import pytest
from support import python, until, write_tree

from trimtab.core.identity import TaskId, identify
from trimtab.sensors.base import JobSources
from trimtab.sensors.births import Births
from trimtab.sensors.labels import parse_pid_environ, rank_of
from trimtab.sensors.node import Node
from trimtab.sensors.tasks import Io, Processes, Switches
from trimtab.sensors.tree import ProcessTree

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def refreshed(tree):
    tree.read_times()
    tree.read_details(None)
    return tree


def follow(process, **options):
    process.stdout.readline()
    return refreshed(ProcessTree(identify(process.pid), None, (), **options))


def test_agrees_with_psutil(spawn):
    code = """
import subprocess, threading, time
open("/proc/self/comm", "wb").write(b"a) b\\n(\\xe2\\x82")
data = bytearray(sum(range(5_000_000)) % 7 + 30_000_000)
threading.Thread(target=time.sleep, args=[99]).start()
subprocess.Popen(["sh", "-c", "sleep 99 & echo; wait"]).wait()
"""
    job = spawn(python(code), **PIPES)
    tree = follow(job)
    until(lambda: job.status() == "sleeping")
    sources = JobSources(refreshed(tree), *[None] * (len(JobSources._fields) - 1))
    assert set(tree.processes) == {job.pid, *(child.pid for child in job.children(recursive=True))}
    assert len(tree.processes) == 3
    root = tree.processes[job.pid]
    assert set(root.threads) == {thread.id for thread in job.threads()}
    assert root.stat.name == b"a) b\n(\xe2\x82"
    user, system, _, _, threads, resident, virtual = Processes(sources).read()[root.key]
    assert (user, system, threads, virtual) == (*job.cpu_times()[:2], 2, job.memory_info().vms)
    assert resident == pytest.approx(job.memory_info().rss, rel=0.05)
    assert Io(sources).read()[root.key][0] == job.io_counters().read_chars
    main = root.threads[job.pid]
    assert Switches(sources).read()[main.key] == list(job.num_ctx_switches())
    assert main.mask == set(job.cpu_affinity())
    assert main.cpu_seconds == pytest.approx(user + system, abs=0.03)


def test_exited_children_are_counted_once(spawn):
    code = """
import os, time
print(flush=True)
for _ in range(6):
    if os.fork() == 0:
        while time.process_time() < 0.1: pass
        os._exit(0)
    os.wait()
open("done", "w")
input()
"""
    job = spawn(python(code), **PIPES)
    tree = follow(job)
    until(lambda: refreshed(tree) and os.access("done", os.F_OK))
    assert refreshed(tree).cpu_seconds == pytest.approx(sum(job.cpu_times()[:4]), abs=0.03)
    assert tree.cpu_seconds > 0.55


def test_an_orphan_stays_a_member(spawn):
    job = spawn(["sh", "-c", "sleep 99 & echo; read line"], **PIPES)
    tree = follow(job)
    (child,) = job.children()
    job.stdin.write("\n")
    job.stdin.flush()
    job.wait()
    assert list(refreshed(tree).processes) == [child.pid]


def test_a_reused_pid_is_another_task():
    me = identify(os.getpid())
    assert not ProcessTree(TaskId(me.id, me.start_ticks - 1), None, ()).processes


def test_past_the_limit_it_says_so_and_holds_no_more(spawn):
    job = spawn(["sh", "-c", "for i in $(seq 20); do sleep 99 & done; echo; wait"], **PIPES)
    before = psutil.Process().num_fds()
    tree = follow(job, max_threads=5)
    assert (len(tree.threads), tree.truncated) == (5, True)
    tree.close()
    assert psutil.Process().num_fds() == before


def test_only_listed_variables_are_kept():
    environment = parse_pid_environ(b"TOKEN=secret\0SLURM_PROCID=0\0PMIX_RANK=3\0OMP_PLACES={0}\0")
    assert environment == {"SLURM_PROCID": "0", "PMIX_RANK": "3", "OMP_PLACES": "{0}"}
    assert rank_of(environment) == 3
    assert rank_of({"PMI_RANK": "x"}) is None


def test_only_its_own_births_make_a_job_search_proc(spawn):
    code = """
import subprocess, threading, time
print(flush=True)
input()
(thread := threading.Thread(target=time.sleep, args=[99])).start()
print(thread.native_id, flush=True)
input()
print(subprocess.Popen(["sleep", "99"]).pid, flush=True)
input()
"""
    job, stranger = spawn(python(code), **PIPES), spawn(["sleep", "99"])
    tree = follow(job)

    def searches_for(newest):
        tree._births = Births()
        for _ in range(2):
            tree._births.take(newest - 1)
        return tree.discover(newest)

    assert not searches_for(stranger.pid)
    for processes, threads in ((1, 2), (2, 3)):
        job.stdin.write("\n")
        job.stdin.flush()
        assert searches_for(int(job.stdout.readline()))
        assert (len(tree.processes), len(tree.threads)) == (processes, threads)


def test_births_are_seen_twice_and_unknown_after_a_wrap_or_a_rush():
    births, me = Births(), os.getpid()
    own = [(me, os.getppid())]
    told = [
        births.take(newest) for newest in (me - 1, me - 1, me, me, me, me - 5, me - 5, me - 5, me + 99, None)
    ]
    assert told == [None, None, own, own, [], None, None, [], None, None]


def test_a_child_that_exits_before_it_is_added_again_costs_nothing(spawn):
    job, child = spawn(["sh", "-c", "echo; read line"], **PIPES), spawn(["sleep", "99"])
    tree, child_id = follow(job), identify(child.pid)
    tree.add(child_id)
    assert len(refreshed(tree).threads) == 2
    child.kill()
    child.wait()
    tree.add(child_id)
    assert [thread.tid for thread in refreshed(tree).threads] == [job.pid]


def test_exits_at_any_moment_leave_the_tree_true_and_no_descriptor_behind(spawn):
    job = spawn(["sh", "-c", "echo; read line"], **PIPES)
    before, rng = psutil.Process().num_fds(), random.Random(14)
    tree, children, ids = follow(job), [], [identify(job.pid)]

    def start():
        children.append(spawn(["sleep", "99"]))
        ids.append(identify(children[-1].pid))
        tree.add(ids[-1])

    def end():
        if children:
            (child := children.pop(rng.randrange(len(children)))).kill()
            child.wait()

    steps = [
        start, end, tree.read_times, lambda: tree.read_details(None), lambda: tree.discover(None),
        lambda: tree.add(rng.choice(ids[-3:])), lambda: [process.io() for process in tree.processes.values()],
    ]  # fmt: skip
    for _ in range(500):
        rng.choice(steps)()
    assert {thread.tid for thread in refreshed(tree).threads} == {job.pid, *(c.pid for c in children)}
    tree.close()
    assert psutil.Process().num_fds() == before


def test_a_closed_handle_never_reads_the_file_that_took_its_descriptor(spawn):
    tree = follow(spawn(["sh", "-c", "echo; read line"], **PIPES))
    (thread,) = tree.threads
    tree.close()
    other = refreshed(ProcessTree(identify(os.getpid()), None, ()))
    for read in (thread.read_times, thread.read_details, thread.process.read):
        with pytest.raises(OSError, match="Bad file descriptor"):
            read()
    thread.process.close()
    assert os.getpid() in refreshed(other).processes


def test_later_children_are_found_where_loadavg_is_the_hosts(spawn, tmp_path):
    """As under lxcfs."""
    write_tree(tmp_path, {"proc/loadavg": "0.00 0.00 0.00 1/900 4000000\n"})
    (tmp_path / "proc/sys").symlink_to("/proc/sys")
    job = spawn(["sh", "-c", "echo; read line; sleep 99 & echo $!; wait"], **PIPES)
    tree, node = follow(job), Node(tmp_path)
    for _ in range(3):
        tree.discover(node.newest_pid())
    job.stdin.write("\n")
    job.stdin.flush()
    child = int(job.stdout.readline())
    tree.discover(node.newest_pid())
    assert child in tree.processes
