"""The agent without its sockets: messages and the time go in, and batches and replies come out."""

import logging
import math
import os
import resource
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from ...core.cpulist import name_ranks
from ...core.errors import RefusalKind, UserError
from ...core.messages import (
    Ack,
    Adopt,
    Adopted,
    Alert,
    AnyMessage,
    Command,
    Counters,
    Finish,
    Finished,
    Found,
    JobList,
    ListJobs,
    Message,
    Ping,
    Plan,
    PriorRuns,
    Refused,
    Rejoin,
    Reply,
    Restart,
    SnapshotReply,
    SnapshotRequest,
    Welcome,
)  # fmt: skip
from ...core.topology import read_topology
from ...core.users import is_admin, user_name
from ...probe.page import PageListener
from ...sensors.node import Node
from ...sensors.sampler import Samplers
from ...sensors.tree import MAX_THREADS
from ..transport.link import Uplink, check_version
from ..transport.spool import Spool
from ..transport.unix import Caller
from . import commands
from .events import Events
from .host import Host
from .job import MonitoredJob
from .jobs import JobTable
from .reload import Reloader
from .snapshots import SnapshotCache
from .spec import AgentSpec

log = logging.getLogger(__name__)

# How long the agent of a Slurm step waits for a first rank, and for another after the last has ended.
STEP_PATIENCE_SECONDS = 3.0
RESTORED = ", before the agent restarted"


def _max_threads() -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Two descriptors for each thread and three for each process, with some left for everything else.
    return min(MAX_THREADS, max(most - 256 - (os.cpu_count() or 1), most // 2) // 5)


class Agent:
    """One node's sensors and jobs, and its answers to clients and to the aggregator."""

    def __init__(self, spec: AgentSpec, pages: PageListener | None) -> None:
        node, name = Node(), spec.node or os.uname().nodename
        self._host = Host(
            name, node, Samplers(node, spec.sensors), read_topology(), Path(spec.runtime),
            Path(spec.shared_runtime), spec.interval_seconds, spec.sensors, _max_threads(),
        )  # fmt: skip
        spool = Spool(Path(spec.spool), spec.spool_bytes) if spec.spool else None
        self.uplink, self._events = Uplink(name, os.urandom(8).hex(), spool), Events()
        self._job_table = JobTable(spec, self._host, self.uplink, self._events, pages)
        self.reloader = Reloader(spec) if spec.service else None
        self.counters: Counters | None = None
        """To be sent once, if the link takes them."""
        self._snapshots: WeakKeyDictionary[MonitoredJob, SnapshotCache] = WeakKeyDictionary()
        self._replies: list[tuple[Caller | None, Reply]] = []
        self._stopping, self._busy_at = False, math.inf

    @property
    def next_due(self) -> float:
        reload_due = self.reloader.next_due if self.reloader else math.inf
        return min(self._host.samplers.next_due, self._job_table.next_due, reload_due)

    def done(self, now: float) -> bool:
        job_table = self._job_table
        self._busy_at = now if job_table.jobs or job_table.closing else min(self._busy_at, now)
        deserted = job_table.spec.step is not None and now - self._busy_at > STEP_PATIENCE_SECONDS
        return deserted or (self._stopping and not job_table.closing)

    def refuse(self, uid: int, kind: RefusalKind, reason: str) -> Refused:
        self._events.refuse(uid, kind, reason)
        return Refused(reason, kind)

    def from_client(self, now: float, caller: Caller, message: AnyMessage) -> Message | None:
        """Gives the answer."""
        job_table, admin = self._job_table, is_admin(caller.uid, self._job_table.spec.admins)
        match message:
            case Adopt(version=version) if refusal := check_version(version):
                return self.refuse(caller.uid, "version", refusal.reason)
            case Adopt(job=job):
                try:
                    if self._stopping:
                        raise UserError("its agent is stopping")
                    return Adopted(job_table.adopt(now, caller, job, admin=admin))
                except UserError as error:
                    return self.refuse(caller.uid, "job", str(error))
                except PermissionError as error:
                    return self.refuse(caller.uid, "permission", str(error))
            case Finish():
                job_table.finish(now, caller, message)
                return None
            case Ping():
                return message
            case ListJobs():
                jobs = (monitored.job for monitored in job_table.jobs.values())
                return JobList([replace(job, rules=None) for job in jobs if admin or job.uid == caller.uid])
            case Command():
                who = f"user {user_name(caller.uid)}"
                self._command(now, caller, replace(message, uid=caller.uid, admin=admin, who=who, alone=True))
                return None
            case SnapshotRequest(job=job_id):
                if (
                    (monitored := job_table.jobs.get(job_id))
                    and not admin
                    and monitored.job.uid != caller.uid
                ):
                    return self.refuse(caller.uid, "permission", f"job {job_id} is another user's")
                return SnapshotReply(
                    [self._host.name] if monitored else [], [*filter(None, [self._snapshot(now, message)])]
                )
        return self.refuse(caller.uid, "malformed", "the agent does not know that request")

    def from_aggregator(self, now: float, message: AnyMessage) -> Reply | None:
        jobs = self._job_table.jobs
        match message:
            case Command():
                self._command(now, None, message)
            case SnapshotRequest():
                return Reply(True, "", message.ticket, snapshot=self._snapshot(now, message))
            case Plan(job=job_id) if job_id in jobs:
                jobs[job_id].recording.reducer.plans[message.scope] = message
            case Restart(job=job_id) if job_id in jobs:
                jobs[job_id].recording.reducer.restart()
            case PriorRuns(job=job_id) if job_id in jobs:
                jobs[job_id].use_prior_runs(message)
            case Found():
                self._job_table.keep_findings(message)
            case Welcome() | Ack() | Rejoin() | Refused():
                if isinstance(message, Welcome) and self.uplink.current is self.uplink.own:
                    self._job_table.batcher.welcomed(message)
                elif isinstance(message, Refused) and message.reason != self.uplink.current.refusal:
                    log.error("the aggregator refuses this agent: %s", message.reason)
                self.uplink.receive(now, message)
        return None

    def _command(self, now: float, caller: Caller | None, command: Command) -> None:
        """Its reply may wait up to a second for the job. With no caller, it goes to the aggregator."""
        if (monitored := self._job_table.jobs.get(command.job)) is None:
            text = f"job {command.job} has ended; `trimtab jobs` lists the live ones"
            self._replies.append((caller, Reply(False, text, command.ticket)))
            return
        asked = (
            "undo" if command.undo else " ".join(f"{knob}={value}" for knob, value in command.knobs.items())
        )
        try:
            if not command.admin and command.uid != monitored.job.uid:
                raise PermissionError(f"job {command.job} is another user's")
            monitored.refresh(now)
            ranks = commands.ranks_here(monitored, command)
            if command.ranks and not ranks:
                self._replies.append((caller, Reply(True, "", command.ticket)))
                return
            commands.carry_out(monitored, now, command, ranks, partial(self._reply, caller, command, ranks))
        except (UserError, PermissionError) as error:
            kind = "setting" if isinstance(error, UserError) else "permission"
            self._events.refuse(command.uid, kind, f"{asked}: {error}", command.job)
            self._replies.append((caller, Reply(False, str(error), command.ticket)))
            return
        if asked:
            whose = f" for {name_ranks(ranks)}" if ranks else ""
            self._events.command(command.who, asked + whose, command.job)
        self._job_table.batcher.send(now, flush=not asked)

    def _reply(self, caller: Caller | None, command: Command, ranks: list[int], ok: bool, text: str) -> None:
        self._replies.append((caller, Reply(ok, text, command.ticket, ranks)))
        if ok and (command.knobs or command.undo):
            self._job_table.save(command)

    def take_replies(self) -> list[tuple[Caller | None, Reply]]:
        """Those to commands, each with its caller, or with None for the aggregator."""
        replies, self._replies = self._replies, []
        return replies

    def _snapshot(self, now: float, request: SnapshotRequest) -> bytes:
        if (monitored := self._job_table.jobs.get(request.job)) is None:
            return b""
        return self._snapshots.setdefault(monitored, SnapshotCache()).show(now, monitored, request)

    def tick(self, now: float) -> list[tuple[Caller, Finished | Alert]]:
        """Does what is due, and gives the callers whose jobs are now closed."""
        host, job_table = self._host, self._job_table
        host.node.new_tick()
        if not self._stopping:
            job_table.take_arrivals(now)
        ticks = [monitored.tick_seconds(now) for monitored in job_table.jobs.values()]
        host.samplers.set_tick(min([host.interval_seconds or 1.0, *ticks]))
        job_table.batcher.add_node(host.samplers.poll(now))
        job_table.tick(now)
        for command in job_table.take_restored(now):
            self._command(now, None, replace(command, who=command.who.removesuffix(RESTORED) + RESTORED))
        if self.reloader and (spec := self.reloader.poll(now)):
            job_table.follow(now, spec)
        if job_table.batcher.tick(now):
            self.counters = job_table.batcher.counters(now, host.samplers)
        return job_table.closed(now)

    def stop(self, now: float) -> None:
        self._stopping = True
        self._job_table.stop(now)
