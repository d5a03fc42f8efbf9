"""Hands the job of `trimtab run` or `trimtab watch` to an agent, and gives what became of it."""

import gc
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from ...actuators.shrinkable import ListedRegion
from ...core import clock, paths
from ...core.cpulist import name_cpus
from ...core.errors import UserError
from ...core.identity import TaskId, boot_id, identify
from ...core.paths import host_name
from ...core.programs import program_of
from ...core.provenance import checked_out, system_facts
from ...core.records import AnyRecord, Ending, Job, Note, Receipt, Usage
from ...core.text import decode, variables
from ...core.topology import read_topology
from ...rules.model import RuleBase
from ...sensors.cgroup import Cgroup
from ...sensors.files import read_once
from ...sensors.labels import batch_labels, read_environment
from ...sensors.tree import ProcessTree
from ..service import stop_descriptor
from .agent_client import AgentClient
from .launch import Launch
from .monitor import Channel, Message
from .probe_setup import ProbeSetup
from .run import RunRequest, new_key
from .salvage import complete_run

MAX_ARGUMENT_CHARACTERS = 2**18


class Options(NamedTuple):
    """The options of `run` and `watch` that reach the agent."""

    observe: bool
    exact: bool
    allow: list[str]
    counters: bool
    profile: bool
    shrinkable: list[ListedRegion]
    cpus: frozenset[int] | None
    rules: RuleBase | None
    tags: dict[str, str]
    interval_seconds: float | None
    tolerances: dict[str, float]
    quota_threads: int | None = None


class FinishedRun(NamedTuple):
    """What a run's summary is made from."""

    job: Job
    records: list[AnyRecord]
    stored: bool | None
    """None if that is not known here."""
    failure: str | None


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
    key: str,
    owner: int,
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
    return Job(
        key=key,
        argv=kept,
        program=program_of(kept),
        mode=mode,
        uid=os.geteuid(),
        host=host_name(),
        boot_id=boot_id(),
        root=root,
        owner=identify(owner),
        cpus=sorted(cpus),
        steer=not options.observe,
        exact=options.exact,
        allow=options.allow,
        counters=options.counters,
        profile=options.profile,
        shrinkable=[entry[:2] for entry in options.shrinkable],
        identical=[entry[:2] for entry in options.shrinkable if entry.identical],
        interval_seconds=options.interval_seconds,
        tolerances=options.tolerances,
        quota_threads=options.quota_threads,
        tags={decode(key): decode(value) for key, value in options.tags.items()},
        provenance=_provenance(root.id),
        rules=options.rules and msgspec.to_builtins(options.rules),
        **rest,
    )


def _outcome(
    job: Job, agent_client: AgentClient, records: list[AnyRecord], stored: bool | None
) -> FinishedRun | None:
    """Of the ranks that share a job on one node, only the last to end is given its records."""
    if agent_client.shared and not records:
        return None
    cpus = max((record.cpus for record in records if isinstance(record, Usage)), default=len(job.cpus))
    whole = msgspec.structs.replace(job, key=agent_client.run_id or job.key, cpus=list(range(cpus)))
    return FinishedRun(whole, records, stored, agent_client.failure)


def _launched_job(launch: Launch, owner: int, request: RunRequest, probe_setup: ProbeSetup) -> Job:
    return _new_job(
        request.key, owner, "run", request.argv, TaskId(launch.pid, launch.start_ticks), request.cpus,
        Options(**request.options), started_unix=launch.started_unix, started_clock=launch.started_clock,
        helpers=[*launch.helpers, os.getpid()], probe=probe_setup.state,
        **batch_labels(read_environment(os.getpid())),
    )  # fmt: skip


def _ending(message: Message) -> Ending:
    code, totals = message["returncode"], message["totals"]
    return Ending(
        wall_seconds=round(message["seconds"], 3),
        cpu_seconds=round(totals["user_seconds"] + totals["system_seconds"], 6),
        exact=True,
        exit_code=code if code >= 0 else 128 - code,
        signal=-code if code < 0 else None,
        totals=totals,
    )


def _write_receipt(path: Path, run_id: str, job: Job, ending: Ending) -> None:
    path.write_bytes(msgspec.json.encode(Receipt(run_id, job.started_unix, ending)))


def supervise_run(
    launch: Launch, owner: int, request: RunRequest, probe_setup: ProbeSetup, channel: Channel
) -> FinishedRun | None:
    """The monitor's work. It returns when `trimtab run`, which is `owner`, says that the command has ended.
    `launch` is a copy from the time of the fork."""
    gc.freeze()
    gc.enable()
    agent_client = AgentClient(request.options["rules"], probe_setup)
    launch.helpers.update(agent_client.helpers)
    channel.send(helpers=agent_client.helpers, pair=[] if probe_setup.step else agent_client.helpers)
    heard: Message = {}

    def await_key(key: str) -> bool:
        while key not in heard and not channel.ended:
            for message in channel.receive():
                heard.update(message)
        return key in heard

    if launch.held:
        agent_client.settle()
        channel.send(release=True)
        if not await_key("started_clock"):
            agent_client.close()
            return None
        launch.started_unix, launch.started_clock = heard["started_unix"], heard["started_clock"]
    job = _launched_job(launch, owner, request, probe_setup)
    agent_client.start(job)
    while "returncode" not in heard and agent_client.active and not agent_client.wait(channel.fileno()):
        while agent_client.alerts:
            channel.send(lines=[agent_client.alerts.pop(0)])
    if agent_client.failure:
        channel.send(lines=[f"trimtab: {agent_client.failure}. The job goes on, with its own settings."])
    if not await_key("returncode"):
        agent_client.close()
        probe_setup.close()
        return None
    ending = _ending(heard)
    records, stored = agent_client.finish(ending)
    if request.receipt:
        _write_receipt(request.receipt, agent_client.run_id or job.key, job, ending)
        return None
    return _outcome(job, agent_client, records, stored)


def salvage_run(
    launch: Launch, owner: int, request: RunRequest, probe_setup: ProbeSetup, ended: Message,
    failure: tuple[str, float],
) -> FinishedRun | None:  # fmt: skip
    """For a command that has ended after its monitor did. `failure` says why that was, and when."""
    job, ending = _launched_job(launch, owner, request, probe_setup), _ending(ended)
    reason, failed_at = failure
    if probe_setup.service or probe_setup.step:  # the run's file is not this process's to complete
        records, stored = [Note("stopped", f"Trimtab stopped: {reason}."), ending], None
    else:
        records, stored = complete_run(paths.runs_folder(), job, None, ending, reason, failed_at)
    if request.receipt:
        _write_receipt(request.receipt, job.key, job, ending)
        return None
    return FinishedRun(job, records, stored, reason)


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


def supervise_watch(
    pid: int, options: Options, adopted: Callable[[str], None], alert: Callable[[str], None]
) -> FinishedRun | None:
    """Returns when the process tree has ended, or on a signal. `adopted` is given the job's id."""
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
        new_key(), os.getpid(), "watch", argv, root, cpus, options,
        started_unix=time.time(), started_clock=clock.now(), helpers=agent_client.helpers,
        **labels,
    )  # fmt: skip
    agent_client.start(job)
    while agent_client.active and not agent_client.run_id and not agent_client.wait(stop):
        pass
    if agent_client.failure and not agent_client.run_id:
        agent_client.finish(None)
        raise UserError(f"cannot watch {pid}: {agent_client.failure}")
    adopted(agent_client.run_id or job.key)
    while agent_client.active and not agent_client.wait(stop):
        while agent_client.alerts:
            alert(agent_client.alerts.pop(0))
    return _outcome(job, agent_client, *agent_client.finish(None))
