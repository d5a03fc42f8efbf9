"""What large_node.py runs in its guest. An emulator can judge findings and masks, but no time or gain.

CPUs 0 and 1 share a core, and CPUs 8 to 15 are the second socket and NUMA node.
"""

import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from harness import TRIMTAB

from trimtab.clients import open_run

CGROUPS = Path("/sys/fs/cgroup")


class Scene(NamedTuple):
    """One job, and what must come of it."""

    command: str
    finding: str | None
    """The first. None if there must be no advice and no action."""
    placed: Callable[[list[int]], bool] = lambda _: True
    """Whether the CPUs that its threads ended on are right."""
    cgroup: Mapping[str, str] = {}


def on_own_cores_of_the_first_node(cpus: list[int]) -> bool:
    return len({cpu // 2 for cpu in cpus}) == len(cpus) and max(cpus) < 8


SCENES = {
    "two threads on one CPU": Scene("./held 15 0 0 0", "stacked", on_own_cores_of_the_first_node),
    "two threads on one core": Scene("./held 15 0 0 1", "packed_cores", on_own_cores_of_the_first_node),
    "a cpuset with one CPU on each node": Scene(
        "./held 15 0 0 0", "stacked_across_numa", lambda cpus: cpus == [0, 8], {"cpuset.cpus": "0,8"}
    ),
    "one thread on each core": Scene(
        "./held 15 0 0 2", None, lambda cpus: cpus == [0, 2], {"cpuset.cpus": "0-3"}
    ),
    "memory that one thread wrote for two nodes": Scene(
        "taskset -c 0 ./held 30 300 0 8", "remote_memory", lambda cpus: cpus == [0, 8], {"cpuset.cpus": "0,8"}
    ),
    "interleaved memory": Scene(
        "numactl --interleave=all ./held 30 300 0 8", None, cgroup={"cpuset.cpus": "0,8"}
    ),
    "a memory limit": Scene("./held 15 900 0", "out_of_memory", cgroup={"memory.max": "600M"}),
}  # fmt: skip


def play(number: int, name: str, scene: Scene) -> bool:
    (group := CGROUPS / f"scene{number}").mkdir()
    for file, value in scene.cgroup.items():
        (group / file).write_text(value)
    # Trimtab is slow here. So it stays out of the job's cgroup, and a receipt makes the job wait for it.
    job = ["sh", "-c", f"echo $$ > {group}/cgroup.procs; exec {scene.command}"]
    done = subprocess.run([TRIMTAB, "run", "--receipt=receipt", "--", *job], stdout=subprocess.PIPE)
    cpus = sorted(map(int, done.stdout.split()))
    with open_run("last") as run:
        report = run.report
    kinds = [finding["kind"] for finding in report["findings"]]
    found = kinds[:1] == [scene.finding] if scene.finding else not report["advice"] and not report["actions"]
    undone = all(action["undone_at"] is not None for action in report["actions"])
    right = found and undone and scene.placed(cpus)
    print(f"{name}: {'right' if right else 'WRONG'}; {kinds} on CPUs {cpus}", flush=True)
    for record in (*report["findings"], *report["actions"]):
        print(f"    {record['at']:.0f} s: {record['text']}", flush=True)
    return right


(CGROUPS / "cgroup.subtree_control").write_text("+cpu +cpuset +memory")
chosen = [name for name in SCENES if any(part in name for part in sys.argv[1:] or [""])]
if sum(play(number, name, SCENES[name]) for number, name in enumerate(chosen)) == len(chosen) > 0:
    print("Every scene was right.")
