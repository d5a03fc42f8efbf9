"""Under a real Slurm, with one node of two CPUs."""

import os
import subprocess
from pathlib import Path

import pytest
from hosts import OTHER, OWNER, masks
from support import CPUS, EXAMPLES, TRIMTAB, assert_left_alone, need, python, recorded, until

from trimtab.core.records import Finding, Task

SCRAPE = (
    "import http.client as h; c = h.HTTPConnection('127.0.0.1:9775'); c.request('GET', '/metrics');"
    " print(c.getresponse().read().decode())"
)
CONF = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/slurm
SlurmdSpoolDir={folder}/slurm
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/cgroup
TaskPlugin=task/affinity{cpusets}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=200
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
TaskEpilog={epilog}
NodeName=localhost CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=2000
PartitionName=main Nodes=ALL Default=YES OverSubscribe=FORCE:2
"""


@pytest.fixture
def node(new_host, request):
    need("slurmctld", "slurmd", "sbatch", "munged")
    host = new_host("localhost")
    folder = host.folder / "etc"
    folder.mkdir()
    (folder / "slurm.conf").write_text(
        CONF.format(
            folder=folder, epilog=EXAMPLES / "slurm/task-epilog.sh", cpusets=getattr(request, "param", "")
        )
    )
    (folder / "cgroup.conf").write_text(
        "ConstrainCores=yes\nConstrainRAMSpace=yes\n"
        + "CgroupPlugin=cgroup/v1\n" * Path("/sys/fs/cgroup/freezer").is_dir()
    )
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    host.variables = {
        "SLURM_CONF": folder / "slurm.conf",
        "PATH": f"{Path(TRIMTAB).parent}:/usr/sbin:/usr/bin",
    }
    host.run("ip", "addr", "add", "10.77.0.1/32", "dev", "lo")
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    host.start("munged", "-F", "--force", f"--socket={folder}/munge.sock", *files, **quiet)
    until((folder / "munge.sock").exists)
    host.start("slurmctld", "-D", **quiet)
    until(lambda: ":1AA1 " in Path(f"/proc/{host.pid}/net/tcp").read_text())
    host.start("slurmd", "-D", "-N", "localhost", **quiet)
    until(lambda: host.run("sinfo", "-h", "-o", "%t", status=None).stdout == "idle\n", 60)
    yield host
    (host.folder / "stop").touch()
    host.run("scancel", "--partition=main", "--signal=KILL", "--full", status=None)
    until(lambda: not host.run("squeue", "-h").stdout, 60)


def submit(node, script, *options, user=OWNER):
    return node.run("sbatch", "--parsable", *options, "--wrap", script, user=user).stdout.strip()


def live(node, user="root"):
    return {job["slurm_job_id"]: job for job in node.json("jobs", user=user)}


def finished(node, name, user=OWNER):
    until(lambda: any(name in (run["id"], run["slurm_job_id"]) for run in node.json("runs", user=user)), 40)
    return node.json("report", name, user=user)


def test_a_badly_bound_job_is_found_advised_on_and_repaired_when_its_owner_asks(node):
    node.serve("aggregator")
    node.serve("agent")
    (script, pids), idle = node.spinners("bad", CPUS[0]), node.folder / "idle.pids"
    job = submit(node, script, "--cpus-per-task=2", "--mem=1000")
    neighbour = submit(
        node, f"echo $$ > {idle}; until [ -e stop ]; do sleep 0.2; done", "--ntasks=1", user=OTHER
    )
    until(lambda: pids.exists() and idle.exists() and len(live(node)) == 2, 40)
    assert [(j["user"], j["cpus"], j["observe"]) for j in live(node, OWNER).values()] == [
        (OWNER, "0-1", True)
    ]
    untouched = masks(idle)
    until(lambda: recorded(Finding, node.state))
    assert "shared CPU 0" in node.run(TRIMTAB, "report", job, user=OWNER).stdout
    assert masks(pids) == [{CPUS[0]}] * 2
    assert node.json("report", job, user=OWNER)["efficiency"]["cpus"] == 2

    scraped = node.run(*python(SCRAPE)).stdout
    assert f'trimtab_job_allocated_cpus{{jobid="s{job}",node="localhost"}} 2' in scraped

    assert "no job matches" in node.refusal("set", job, "rules=on", user=OTHER)
    assert "no run matches" in node.refusal("report", job, user=OTHER)
    node.run(TRIMTAB, "set", job, "rules=on", user=OWNER)
    until(lambda: masks(pids) == [{CPUS[0]}, {CPUS[1]}])
    assert masks(idle) == untouched
    (node.folder / "stop").touch()

    report = finished(node, job)
    assert ([action["actuator"] for action in report["actions"]], report["command"]) == (["pin"], "sh")
    used = report["efficiency"]
    assert used["allocated_memory_bytes"] == 1000 * 2**20
    assert 0.2 < used["cpu_efficiency"] < 0.9
    assert "--mem=100M" in used["settings"][0]
    finished(node, neighbour, OTHER)
    assert_left_alone(node.json("explain", neighbour, user=OTHER))
    assert "CPU used:" in (node.folder / f"slurm-{job}.out").read_text()
    assert node.audit(event="command", who=f"user {OWNER}", text="rules=on")
    assert node.audit(event="action", owner=OWNER, job=f"s{job}")


@pytest.mark.parametrize("node", [",task/cgroup"], indirect=True)
def test_the_site_can_act_but_never_outside_an_allocation_and_labels_cannot_be_forged(node):
    node.serve("aggregator", "--metrics", "off")
    node.serve("agent", "--act")
    script, pids = node.spinners("narrow", "$(taskset -pc $$ | sed 's/.* //')")
    job = submit(node, f"srun {script}", "--ntasks=1")
    until(lambda: pids.exists() and live(node), 40)
    given = masks(pids)
    until(lambda: recorded(Finding, node.state))
    assert (masks(pids), len(given[0])) == (given, 1)

    forged = node.run("env", f"SLURM_JOB_ID={job}", TRIMTAB, "run", "sleep", 0.5, user=OTHER)
    assert "not in its cgroup" in forged.stderr
    assert [run["slurm_job_id"] for run in node.json("runs", user=OTHER)] == [None]
    assert node.audit(kind="forgery", who=f"user {OTHER}")
    (node.folder / "stop").touch()
    finished(node, job)
    assert_left_alone(node.json("explain", job, user=OWNER))

    (node.folder / "stop").unlink()
    script, pids = node.spinners("wide", CPUS[0])
    step = node.start("srun", "--cpus-per-task=2", *script.split(), user=OWNER)
    until(lambda: pids.exists() and masks(pids) == [{CPUS[0]}, {CPUS[1]}], 40)
    (node.folder / "stop").touch()
    assert step.wait(30) == 0
    assert 0 < finished(node, str(int(job) + 1))["efficiency"]["memory_efficiency"] < 0.5

    wrapped = node.run("srun", "--ntasks=2", TRIMTAB, "run", "sleep", 1.5, user=OWNER)
    assert wrapped.stderr.count("trimtab: run s") == 1
    report = finished(node, str(int(job) + 2))
    assert {task["rank"] for task in report["tasks"] if task["name"] == "sleep" and not task["tid"]} == {0, 1}


def test_with_no_service_a_steps_ranks_share_one_private_agent(node):
    job = ["sh", "-c", "until [ -e stop ]; do sleep 0.5; done"]
    step = node.start("srun", "--ntasks=2", TRIMTAB, "run", *job, user=OWNER, stderr=subprocess.PIPE)
    assert len(until(lambda: node.json("jobs", user=OWNER), 40)) == 1
    until(lambda: {task.rank for task in recorded(Task, node.folder / OWNER)} >= {0, 1}, 40)
    (node.folder / "stop").touch()
    said = step.communicate(timeout=60)[1]
    assert (step.returncode, said.count("trimtab: run s1x0")) == (0, 1), said
    report = finished(node, "1")
    assert {task["rank"] for task in report["tasks"] if task["name"] == "sh" and not task["tid"]} == {0, 1}
    assert report["efficiency"]["cpus"] == 2


def test_an_experiment_runs_as_an_array_that_keeps_each_blocks_order(node):
    node.serve("aggregator", "--metrics", "off")
    node.serve("agent")
    run = """sh -c 'echo $1 >> order$SLURM_ARRAY_TASK_ID; sleep 0.7' sh {size}"""
    spec = f"methods:\n  m:\n    run: {run}\nfactors: {{size: [a, b, c]}}\nblocks: 2\nwarmups: 0"
    (node.folder / "array.yaml").write_text(spec)
    planned = node.json("experiment", "run", "array.yaml", "--dry-run", user=OWNER)
    assert node.json("experiment", "run", "array.yaml", "--slurm", user=OWNER)["done"] == 6
    ran = [level for block in (1, 2) for level in (node.folder / f"order{block}").read_text().split()]
    assert ran == [trial["setting"]["size"] for trial in planned]
    means = [
        ranking["settings"][0]["mean"]
        for ranking in node.json("experiment", "report", "array", user=OWNER)["rankings"]
    ]
    assert 0.7 <= min(means) <= max(means) < 1.5
