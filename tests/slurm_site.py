"""A real Slurm with two nodes. Each has its own host name, PIDs, slurmd and agent."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from hosts import OWNER, SERVICE, as_user
from support import EXAMPLES, TRIMTAB, need, until

from trimtab.daemon.transport import unix

NODES = ("node1", "node2")
CONF = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
FirstJobId={first}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool.%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/jobs.log
MailProg=/bin/true
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=200
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
AuthInfo=socket={folder}/munge.sock,cred_expire=5
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=DEFAULT CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=8000
NodeName=node1 NodeAddr=127.0.0.1 Port=7001
NodeName=node2 NodeAddr=127.0.0.1 Port=7002
PartitionName=main Nodes=ALL Default=YES OverSubscribe=FORCE:6
"""
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class SlurmSite:
    def __init__(self, head, *, scripts=(), settings="{}"):
        """`scripts` has 'prolog', 'epilog' or both."""
        need("slurmctld", "slurmd", "sbatch", "munged")
        self.head, self.folder, self._inits = head, head.folder / "etc", {}
        folder, self.keys = self.folder, head.folder / "keys"
        folder.mkdir()
        # Other tests' Slurms share the cgroups, which bear jobs' ids.
        conf = CONF.format(folder=folder, first=1000 * (head.pid % 60000 + 1))
        conf += "".join(f"Task{kind.title()}={EXAMPLES}/slurm/task-{kind}.sh\n" for kind in scripts)
        (folder / "slurm.conf").write_text(conf)
        v1 = "CgroupPlugin=cgroup/v1\n" if Path("/sys/fs/cgroup/freezer").is_dir() else ""
        (folder / "cgroup.conf").write_text(
            f"ConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n{v1}"
        )
        (folder / "trimtab.yaml").write_text(settings)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        head.variables = {
            "SLURM_CONF": folder / "slurm.conf",
            "PATH": f"{Path(TRIMTAB).parent}:/usr/sbin:/usr/bin",
        }
        head.run("ip", "addr", "add", "10.77.0.1/32", "dev", "lo")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        head.start("munged", "-F", "--force", f"--socket={folder}/munge.sock", *files, **QUIET)
        head.run(TRIMTAB, "keys", "make", "--keys", self.keys, *NODES)
        until((folder / "munge.sock").exists)
        head.start("slurmctld", "-D", **QUIET)
        self.aggregator = self.start_aggregator()
        until(lambda: ":1AA1 " in Path(f"/proc/{head.pid}/net/tcp").read_text())
        for node in NODES:
            self._start_node(node)
        self.agents = {node: self.start_agent(node) for node in NODES}
        until(lambda: head.run("sinfo", "-h", "-o", "%t", status=None).stdout == "idle\n", 60)
        until(lambda: all(node in self._read(head.state / "nodes.json") for node in NODES), 60)

    def _read(self, path):
        return path.read_text() if path.exists() else ""

    def start_aggregator(self):
        listen = ["--listen", "tcp://127.0.0.1:9776", "--keys", self.keys]
        return self.head.serve("aggregator", *listen, "--config", self.folder / "trimtab.yaml")

    def _start_node(self, node):
        """On the node, its own runtime folder stands where the head's does."""
        (runtime := self.head.folder / f"{node}.run").mkdir()
        self.head.run("chown", SERVICE, runtime)
        steps = f"hostname {node}; mount --bind {runtime} {self.head.runtime}; slurmd -D -N {node} & wait"
        holder = self.head.start("unshare", "-u", "-p", "-f", "--mount-proc", "sh", "-ec", steps, **QUIET)
        self._inits[node] = until(lambda: [c for c in holder.children() if c.children()])[0].pid
        until(lambda: (self.folder / f"{node}.log").exists(), 60)

    def on(self, node, *words, user=OWNER, capabilities=()):
        """The words for `head.run` or `head.start` that run a command on a node."""
        enter = ["nsenter", f"-t{self._inits[node]}", "-u", "-m", "-p", *as_user(user, capabilities)]
        home = self.head.folder / user
        return [
            *enter,
            "env",
            "-C",
            self.head.folder,
            f"TRIMTAB_HOME={home}",
            f"XDG_RUNTIME_DIR={home}",
            *words,
        ]

    def start_agent(self, node, *prefix):
        """Gives the agent's own process."""
        options = ["--connect", "tcp://127.0.0.1:9776", "--key", self.keys / f"{node}.secret"]
        words = ["env", f"TRIMTAB_HOME={self.head.state}", *prefix, TRIMTAB, "agent", "--system", *options]
        config = ["--config", self.folder / "trimtab.yaml"]
        entered = self.head.start(*self.on(node, *words, *config, user=SERVICE, capabilities=["sys_nice"]))
        until(lambda: unix.answers(self.head.folder / f"{node}.run/agent.sock"), 60)
        return entered.children()[0]

    def submit(self, script, *options, user=OWNER):
        script = script if isinstance(script, str) else shlex.join(map(str, script))
        return self.head.run("sbatch", "--parsable", *options, "--wrap", script, user=user).stdout.strip()

    def wait(self, seconds=120):
        until(lambda: not self.head.run("squeue", "-h").stdout, seconds, every=0.3)

    def logged(self):
        """Slurm's own log of the jobs that have ended: each line's fields."""
        lines = self._read(self.folder / "jobs.log").splitlines()
        return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines]

    def close(self):
        self.head.run("scancel", "--partition=main", "--signal=KILL", "--full", status=None)
        self.wait()
