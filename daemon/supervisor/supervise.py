"""`trimtab run` and `trimtab watch`, once their options have been checked."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from ...clients.output import say
from ...core import clock
from ...core.cpulist import name_cpus
from ...core.errors import UserError
from ...core.identity import TaskId, boot_id, identify
from ...core.paths import host_name
from ...core.programs import program_of
from ...core.provenance import checked_out, system_facts
from ...core.records import AnyRecord, Ending, Job, Receipt, Usage
from ...core.text import decode, variables
from ...core.topology import read_topology
from ...reports.run.summary import summarise
from ...rules.model import RuleBase
from ...sensors.cgroup import Cgroup
from ...sensors.files import read_once
from ...sensors.labels import batch_labels, read_environment
from ...sensors.tree import ProcessTree
from ..service import stop_descriptor
from .agent_client import AgentClient
from .launch import Launch
from .probe_setup import ProbeSetup

MAX_ARGUMENT_CHARACTERS = 2**18


class Options(NamedTuple):
    observe: bool
    exact: bool
    allow: list[str]
    counters: bool
    shrinkable: list[tuple[str, str]]
    cpus: frozenset[int] | None
    rules: RuleBase | None
    tags: dict[str, str]
    interval_seconds: float | None
    tolerances: dict[str, float]


def _provenance(pid: int) -> dict[str, str]:
    folder = Path(
        os.path.realpath(f"/proc/{pid}/cwd" if os.access(f"/proc/{pid}/cwd", os.F_OK) else "/proc/self/cwd")
    )
    modules = variables(read_once(f"/proc/{pid}/environ") or b"").get("LOADEDMODULES", "")
    own = {
        "commit": checked_out(folder),
        "modules": decode(modules[:4096]).replace(":", " "),
    }
    return system_facts() | {name: fact for name, fact in own.items() if fact}


def _new_job(
    mode: Literal["run", "watch"],
    argv: Sequence[str],
    root: TaskId,
    cpus: frozenset[int],
    options: Options,
    **rest: Any,
) -> Job:
    kept, room = [], MAX_ARGUMENT_CHARACTERS
    for argument in argv:
        if (room := room - len(argument) - 1) < 0:
            kept.append("...")
            break
        kept.append(decode(argument))
    random = os.urandom(5)
    return Job(
        # It starts with a letter, so that no prefix of it is a Slurm job id.
        key="abcdef"[random[0] % 6] + random.hex()[1:],
        argv=kept,
        program=program_of(kept),
        mode=mode,
        uid=os.geteuid(),
        host=host_name(),
        boot_id=boot_id(),
        root=root,
        owner=identify(os.getpid()),
        cpus=sorted(cpus),
        steer=not options.observe,
        exact=options.exact,
        allow=options.allow,
        counters=options.counters,
        shrinkable=options.shrinkable,
        interval_seconds=options.interval_seconds,
        tolerances=options.tolerances,
        tags={decode(key): decode(value) for key, value in options.tags.items()},
        provenance=_provenance(root.id),
        rules=options.rules and msgspec.to_builtins(options.rules),
        **rest,
    )


def _report(job: Job, agent_client: AgentClient, records: list[AnyRecord], stored: bool | None) -> None:
    """Of the ranks that share a job on one node, only the last to end is given its records."""
    if records or not agent_client.shared:
        cpus = max((record.cpus for record in records if isinstance(record, Usage)), default=len(job.cpus))
        whole = msgspec.structs.replace(job, key=agent_client.run_id or job.key, cpus=list(range(cpus)))
        say(*summarise(whole, records, stored=stored))


def supervise_run(
    launch: Launch,
    argv: Sequence[str],
    cpus: frozenset[int],
    options: Options,
    probe_setup: ProbeSetup,
    receipt: Path | None,
) -> None:
    """Returns when the command has ended."""
    agent_client = AgentClient(options.rules, probe_setup)
    launch.helpers += agent_client.helpers
    launch.spared = agent_client.helpers if probe_setup.step else []
    if launch.held:
        agent_client.settle()
        launch.release()
    job = _new_job(
        "run", argv, identify(launch.pid), cpus, options,
        started_unix=launch.started_unix, started_clock=launch.started_clock, helpers=list(launch.helpers),
        probe=probe_setup.state, **batch_labels(read_environment(os.getpid())),
    )  # fmt: skip
    agent_client.start(job)
    while not launch.reap(block=not agent_client.active):
        agent_client.wait(launch.wakeup)
        if agent_client.failure:
            say(f"trimtab: {agent_client.failure}. The job goes on, with its own settings.")
    code, totals = launch.returncode, launch.totals
    ending = Ending(
        wall_seconds=round((launch.ended_clock or clock.now()) - launch.started_clock, 3),
        cpu_seconds=round(totals["user_seconds"] + totals["system_seconds"], 6),
        exact=True,
        exit_code=code if code >= 0 else 128 - code,
        signal=-code if code < 0 else None,
        totals=totals,
    )
    records, stored = agent_client.finish(ending, launch.wakeup)
    if receipt:
        receipt.write_bytes(
            msgspec.json.encode(Receipt(agent_client.run_id or job.key, job.started_unix, ending))
        )
    else:
        _report(job, agent_client, records, stored)


def _given_to(root: TaskId, slurm: bool) -> frozenset[int]:
    """The CPUs that a running job may use."""
    cgroup = Cgroup(root.id)
    cpuset = cgroup.cpuset()
    cgroup.close()
    online = read_topology().cpus.keys()
    cpus = frozenset(online & (cpuset or online))
    if slurm and cpus == online:
        # With no cpuset, all that marks out the allocation is where Slurm bound the tasks.
        tree = ProcessTree(root, None, ())
        tree.discover(None)
        cpus = frozenset(cpu for thread in tree.threads for cpu in thread.mask)
        tree.close()
    return cpus


def supervise_watch(pid: int, options: Options) -> None:
    """Returns when the process tree has ended, or on a signal."""
    import psutil

    try:
        root = identify(pid)
        process = psutil.Process(pid)
        argv = process.cmdline() or [process.name()]
        is_thread = pid not in psutil.pids()
    except (ProcessLookupError, psutil.Error):
        raise UserError(f"there is no process {pid} that you can see; find its PID with ps") from None
    if is_thread or not root.alive() or pid == os.getpid():
        raise UserError(
            f"{pid} is {'a thread' if is_thread else 'not running'}; give the PID of a live process"
        )
    labels = batch_labels(read_environment(pid))
    in_slurm = labels.get("scheduler") == "slurm" or b"slurm" in (read_once(f"/proc/{pid}/cgroup") or b"")
    given = _given_to(root, in_slurm)
    if not (cpus := given & (options.cpus or given)):
        raise UserError(f"--cpus names none of the job's CPUs; choose among {name_cpus(given)}")

    agent_client = AgentClient(options.rules)
    stop = stop_descriptor()
    job = _new_job(
        "watch", argv, root, cpus, options,
        started_unix=time.time(), started_clock=clock.now(), helpers=agent_client.helpers,
        **labels,
    )  # fmt: skip
    agent_client.start(job)
    while agent_client.active and not agent_client.run_id and not agent_client.wait(stop):
        pass
    if agent_client.failure and not agent_client.run_id:
        agent_client.finish(None, stop)
        raise UserError(f"cannot watch {pid}: {agent_client.failure}")
    say(
        f"trimtab: watching {pid} as job {agent_client.run_id}."
        " Ctrl-C undoes any change and leaves it running."
    )
    while agent_client.active and not agent_client.wait(stop):
        pass
    records, stored = agent_client.finish(None, stop)
    _report(job, agent_client, records, stored)
    if agent_client.failure:
        raise SystemExit(1)
