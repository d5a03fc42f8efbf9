"""Restarts, upgrades and new keys, none of which may lose anything."""

import contextlib
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hosts import OTHER, OWNER, SERVICE, Host
from slurm_site import SlurmSite
from support import CPUS, ROOT, TRIMTAB, build, need, need_two_cpus, python, recorded, require, until

from trimtab.core.records import Action, Ending, Gap, Task
from trimtab.daemon.transport import unix

RELEASED = "4136493"
IDLE = ["sh", "-c", "until [ -e end ]; do sleep 0.3; done"]
PROGRESS = """
import os, time
from trimtab import probe
knob = probe.knob("size", 1, 1, 9, tune=False)
while not os.path.exists("end"):
    with open("size.draft", "w") as file:
        print(int(knob.value), *sorted(os.sched_getaffinity(0)), file=file)
    os.rename("size.draft", "size")
    time.sleep(0.05)
"""
# With two workers, Linux at times finds a placement in which their spinning costs little.
POOL = """
import multiprocessing, os, numpy as np
def work(seed):
    x = np.random.default_rng(seed).random((700, 700))
    while not os.path.exists("end"):
        x @ x[0]
multiprocessing.Pool(8).map(work, range(8), 1)
"""
# Starts a service as systemd does, with the descriptors that it has stored.
WITH_STORE = """
import os, socket, sys
with socket.socket(socket.AF_UNIX) as line:
    line.connect(sys.argv[1])
    names, stored, _, _ = socket.recv_fds(line, 4096, 64)
for number, descriptor in enumerate([os.dup2(one, 100 + one) for one in stored], 3):
    os.dup2(descriptor, number)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDNAMES=names.decode())
os.execvp(sys.argv[2], sys.argv[2:])
"""


@pytest.fixture
def slurm(spawn, site):
    made = SlurmSite(Host(spawn, site, "localhost"), scripts=["prolog"])
    yield made
    (made.head.folder / "end").touch()
    made.close()


def test_the_prolog_gives_each_job_the_probe_unless_its_user_opts_out(slurm):
    show = "sh -c 'echo $LD_PRELOAD; grep -c _preload /proc/$$/maps; true'"
    script = f"srun {show}; TRIMTAB_NO_PROBE=1 srun {show}; srun ./checked"
    shutil.copy(
        build("int main(void) { return 0; }\n", "-fsanitize=address", name="checked"), slurm.head.folder
    )
    job = slurm.submit(script, "--export=ALL,LD_PRELOAD=libm.so.6")
    slurm.wait()
    preloaded, mapped, *opted_out = (slurm.head.folder / f"slurm-{job}.out").read_text().split()
    assert (preloaded.count("_preload"), preloaded[:10], int(mapped) > 0) == (1, "libm.so.6:", True)
    assert opted_out == ["libm.so.6", "0"]


def test_after_an_agents_restart_settings_and_probes_come_back(slurm):
    need_two_cpus()
    head, stored = slurm.head, {}
    notify, store = (
        socket.socket(type=socket.SOCK_DGRAM, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX),
    )
    for name, line in (("notify", notify), ("store", store)):
        line.bind(str(head.folder / name))
        (head.folder / name).chmod(0o666)
    store.listen()
    notify.setblocking(False)

    def has_stored():
        with contextlib.suppress(BlockingIOError):
            while True:
                said, descriptors, _, _ = socket.recv_fds(notify, 4096, 1)
                stored.update((said.rpartition(b"=")[2], one) for one in descriptors)
        return any(name.split(b"-")[0].decode() in pids for name in stored)

    def restart(*prefix):
        slurm.agents["node1"].kill()
        until(lambda: not unix.answers(head.folder / "node1.run/agent.sock"))
        slurm.agents["node1"] = slurm.start_agent("node1", f"NOTIFY_SOCKET={head.folder}/notify", *prefix)

    def hand_back():
        with store.accept()[0] as line:
            socket.send_fds(line, [b":".join(stored)], list(stored.values()))

    def state():
        return (head.folder / "size").exists() and (head.folder / "size").read_text().split()

    restart()
    job = slurm.submit(python(PROGRESS), "-c2", "-w", "node1")
    until(state, 60)
    pids = until(lambda: {str(t.pid) for t in recorded(Task, head.state) if t.name.startswith("python")})
    until(has_stored)
    for words in (["pin=spread"], ["interval=0.5"], [f"pin={CPUS[1]}", "size=7", "rules=on"]):
        head.run(TRIMTAB, "set", job, *words, user=OWNER)
    until(lambda: state() == ["7", str(CPUS[1])])

    threading.Thread(target=hand_back).start()
    restart(*python(WITH_STORE, head.folder / "store"))
    until(lambda: len(head.audit(event="command", who=f"user {OWNER}, before the agent restarted")) == 4, 40)
    until(lambda: state() == ["7", str(CPUS[1])])
    head.run(TRIMTAB, "set", job, "size=3", user=OWNER)
    until(lambda: state() == ["3", str(CPUS[1])])
    assert [live["observe"] for live in head.json("jobs")] == [False]
    head.run(TRIMTAB, "undo", job, user=OWNER)
    assert "pin" not in (head.folder / f"node1.run/s{job}.settings").read_text()


def test_an_unwrapped_job_with_a_crowded_pool_is_repaired_and_its_saving_counts(slurm):
    need_two_cpus()
    head = slurm.head
    command = f"OPENBLAS_NUM_THREADS=2 {sys.executable} pool.py"
    (head.folder / "pool.py").write_text(POOL)
    job = slurm.submit(command, "-c2", "--mem=1000", "-w", "node1")
    until(lambda: head.json("jobs"), 60)
    head.run(TRIMTAB, "set", job, "rules=on", user=OWNER)
    # The first off window mostly settles it. If not, the trial's budget allows another every 12 s or so.
    until(lambda: any((action.gain_low or 0) > 1 for action in recorded(Action, head.state)), 200, every=0.3)
    (head.folder / "end").touch()
    (row,) = until(lambda: head.json("usage", user=OWNER), 60)
    assert row["saved_cpu_seconds"] > 0
    assert head.json("usage", user=OTHER) == []


@pytest.mark.sharing
def test_a_key_is_rotated_while_a_job_runs(new_host, site):
    node, keys, own = new_host("node1"), site / "keys", site / "own/node1.secret"
    node.run(TRIMTAB, "keys", "make", "--keys", keys, "node1")
    own.parent.mkdir()
    shutil.copy(keys / "node1.secret", own)
    node.serve("aggregator", "--listen", "tcp://127.0.0.1:9776", "--keys", keys, "--metrics", "off")
    agent = node.serve("agent", "--connect", "tcp://127.0.0.1:9776", "--key", own)
    job = node.start(TRIMTAB, "run", *IDLE, user=OWNER, stderr=subprocess.PIPE)
    until(lambda: recorded(Task, node.state), 60)

    def ports():
        rows = map(str.split, Path(f"/proc/{agent.pid}/net/tcp").read_text().splitlines())
        return {row[1] for row in rows if row[2].endswith(f":{9776:04X}")}

    before = ports()
    node.run(TRIMTAB, "keys", "rotate", "--keys", keys, "node1")
    assert "still has two keys" in node.refusal("keys", "rotate", "--keys", keys, "node1", user="root")
    node.run("install", "-o", SERVICE, "-m", 600, keys / "node1.secret", own)
    until(lambda: ports() - before, 60)
    node.run(TRIMTAB, "keys", "revoke", "--old", "--keys", keys, "node1")
    assert len(node.json("keys", "list", "--keys", keys)) == 1
    node.run(TRIMTAB, "set", "last", "interval=0.5", user=OWNER)
    (node.folder / "end").touch()
    assert "not stored" not in job.communicate(timeout=60)[1]
    until(lambda: recorded(Ending, node.state))
    assert (recorded(Gap, node.state), node.audit(kind="key")) == ([], [])


@pytest.mark.sharing
def test_the_released_agents_spool_arrives_and_it_is_served(new_host, site):
    need("git")
    old = site / "old/trimtab"
    old.mkdir(parents=True)
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED], capture_output=True)
    require(archive.returncode == 0, "the released commit, in this clone's history")
    subprocess.run(["tar", "-xC", old], input=archive.stdout, check=True)
    (old / "__init__.py").touch()
    node = new_host("node1")
    released = ["env", f"PYTHONPATH={old.parent}", sys.executable, "-m", "trimtab.clients"]
    assert str(old) in node.run(*released[:3], "-c", "import trimtab.core as c; print(c.__file__)").stdout
    node.start("env", f"TRIMTAB_HOME={node.state}", *released, "agent", "--system", user=SERVICE)
    until(lambda: unix.answers(node.runtime / "agent.sock"), 60)
    assert "holds the run" in node.run(*released, "run", "sleep", 1, user=OWNER).stderr
    node.serve("aggregator", "--metrics", "off")
    node.start(*released, "run", *IDLE, user=OWNER)
    until(lambda: len(recorded(Ending, node.state)) == 1 and node.json("jobs"), 60)
    node.run(TRIMTAB, "set", "last", "interval=0.5", user=OWNER)
    (node.folder / "end").touch()
    until(lambda: len(recorded(Ending, node.state)) == 2)
    assert node.run(*released, "runs", user=OWNER).stdout.count("sleep") == 2
    assert [row["jobs"] for row in node.json("usage")] == [2]
    assert "sleep" in node.run(TRIMTAB, "export", "last", "--scope", "process").stdout
    assert node.audit(event="refusal") == []
