"""The agent without its sockets: messages and the time go in, and batches and replies come out."""

import logging
import math
import os
import resource
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...core.errors import UserError
from ...core.identity import identify
from ...core.messages import (
    Ack,
    Adopt,
    Adopted,
    AnyMessage,
    Brief,
    Command,
    Counters,
    Finish,
    Finished,
    Found,
    Message,
    Ping,
    Plan,
    Refused,
    Rejoin,
    Reply,
    Welcome,
)
from ...core.records import AnyRecord, Ending, Job
from ...core.settings import SensorSettings
from ...core.topology import read_topology
from ...probe.page import Arrival, Porter
from ...rules.model import RuleBase
from ...sensors.node import Node
from ...sensors.sampler import Samplers
from ...sensors.tree import MAX_THREADS
from ..link import Sender, check_version
from . import knobs
from .dispatch import Dispatch
from .host import Host
from .job import JobWatch
from .reload import Reloader

log = logging.getLogger(__name__)

# How long a job's owner is kept waiting to hear that its run is stored.
STORE_SECONDS = 3.0
ADOPTION_SECONDS = 10.0
JOB_ENDED = "the job ended"


class AgentSpec(msgspec.Struct):
    """All that an agent needs, already checked."""

    control: str
    aggregator: str
    runtime: str
    shared_runtime: str
    rules: RuleBase
    interval_seconds: float | None = None
    sensors: dict[str, SensorSettings] = {}
    tolerances: dict[str, float] = {}
    rules_file: str | None = None
    rules_stamp: tuple[int, ...] = ()


class _Closing(NamedTuple):
    owner: bytes
    records: list[AnyRecord]
    sequence: int
    deadline: float


def _max_threads() -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Two descriptors for each thread and three for each process, with some left for everything else.
    return min(MAX_THREADS, max(most - 256 - (os.cpu_count() or 1), most // 2) // 5)


class Agent:
    def __init__(self, spec: AgentSpec, porter: Porter | None) -> None:
        self._porter = porter
        self._arrivals: list[tuple[float, Arrival]] = []
        """Pages that have come before their job."""
        node = Node()
        self._host = Host(
            node, Samplers(node.sensors(), spec.sensors), read_topology(), Path(spec.runtime),
            Path(spec.shared_runtime), spec.interval_seconds, spec.sensors, _max_threads(),
        )  # fmt: skip
        self._rules, self._tolerances = spec.rules, spec.tolerances
        self.sender = Sender(os.uname().nodename, os.urandom(8).hex())
        self._jobs: dict[str, JobWatch] = {}
        self._owners: dict[str, bytes] = {}
        self._followers: set[str] = set()
        """The jobs that brought no rules of their own."""
        self.reloader = Reloader(Path(spec.rules_file), spec.rules_stamp) if spec.rules_file else None
        self.closing: list[_Closing] = []
        self._dispatch = Dispatch(self.sender, self._jobs.values())
        self.counters: Counters | None = None
        """To be sent once, if the link takes them."""

    @property
    def next_due(self) -> float:
        dues = [watch.next_due for watch in self._jobs.values()] + [entry.deadline for entry in self.closing]
        dues.append(self.reloader.next_due if self.reloader else math.inf)
        return min(self._host.samplers.next_due, self._dispatch.send_due, *dues)

    def from_owner(self, now: float, owner: bytes, message: AnyMessage) -> Message | None:
        """Takes a message from a `trimtab run` or `trimtab watch`, and gives the answer."""
        match message:
            case Adopt(version=version, job=job):
                return check_version(version) or self._adopt(now, owner, job)
            case Finish(job=job_id, ending=ending) if self._owners.get(job_id) == owner:
                self._take_pages(now)
                self._end(now, job_id, JOB_ENDED if ending else "the watch ended", ending)
                if not message.wait_for_store:
                    self.closing[-1] = self.closing[-1]._replace(deadline=now)
            case Ping():
                return message
        return None

    def _adopt(self, now: float, owner: bytes, job: Job) -> Adopted | Refused:
        for other in self._jobs.values():
            if other.job.key == job.key or (job.steer and other.job.steer and other.job.root == job.root):
                return Refused(f"job {other.job.key} already steers this process; use `trimtab set` on it")
        try:
            rules = self._rules if job.rules is None else msgspec.convert(job.rules, RuleBase)
            job.rules = msgspec.to_builtins(rules)
            self._host.follow_topology()
            job.tolerances, job.number = job.tolerances or self._tolerances, self._dispatch.make_room(now)
            self._jobs[job.key] = JobWatch(job, rules, self._host)
        except Exception as error:
            log.exception("cannot adopt job %r", job.key)
            return Refused(f"the agent cannot watch it ({error})")
        self._owners[job.key] = owner
        if rules is self._rules:
            self._followers.add(job.key)
        return Adopted(identify(os.getpid()))

    def from_aggregator(self, now: float, message: AnyMessage) -> Reply | None:
        match message:
            case Command():
                return self._command(now, message)
            case Plan(job=job_id) if job_id in self._jobs:
                self._jobs[job_id].recording.reducer.plans[message.scope] = message
            case Brief(job=job_id) if job_id in self._jobs:
                self._jobs[job_id].brief(message)
            case Found(job=job_id, findings=findings) if job_id in self._jobs:
                for finding in findings:
                    self._jobs[job_id].logbook.keep(finding)
            case Welcome() | Ack() | Rejoin() | Refused():
                if isinstance(message, Welcome):
                    self._dispatch.welcomed(message)
                elif isinstance(message, Refused) and message.reason != self.sender.refusal:
                    log.error("the aggregator refuses this agent: %s", message.reason)
                self.sender.receive(now, message)
        return None

    def _command(self, now: float, command: Command) -> Reply:
        if (watch := self._jobs.get(command.job)) is None:
            return Reply(
                False, f"job {command.job} has ended; `trimtab jobs` lists the live ones", command.ticket
            )
        try:
            text = knobs.undo(watch, now) if command.undo else knobs.set_knobs(watch, now, command.knobs)
        except UserError as error:
            return Reply(False, str(error), command.ticket)
        self._dispatch.send(now, flush=not command.knobs and not command.undo)
        return Reply(True, text, command.ticket)

    def tick(self, now: float) -> list[tuple[bytes, Finished]]:
        """Does what is due, and gives the owners whose jobs are now closed."""
        host = self._host
        host.node.new_tick()
        self._take_pages(now)
        ticks = [watch.tick_seconds(now) for watch in self._jobs.values()]
        host.samplers.set_tick(min([host.interval_seconds or 1.0, *ticks]))
        self._dispatch.add_node(host.samplers.poll(now))
        ended = {}
        for job_id, watch in self._jobs.items():
            try:
                watch.tick(now)
            except Exception as error:
                # A fault over one job must not leave it changed, nor cost the others anything.
                log.exception("giving up on job %s", job_id)
                ended[job_id] = f"the agent failed ({error!r})"
            if watch.job.mode == "watch" and not watch.tree.processes:
                ended[job_id] = JOB_ENDED
            elif now >= self._dispatch.send_due and not watch.job.owner.alive():
                ended[job_id] = f"`trimtab {watch.job.mode}` was killed"
        for job_id, because in ended.items():
            self._end(now, job_id, because, None)
        if self.reloader and (rules := self.reloader.poll(now)) and rules != self._rules:
            self._rules = rules
            for job_id in self._followers:
                self._jobs[job_id].obey(now, rules)
        if self._dispatch.tick(now):
            self.counters = self._dispatch.counters(now, host.samplers)
        return self._closed(now)

    def _take_pages(self, now: float) -> None:
        if self._porter:
            self._arrivals += [(now, arrival) for arrival in self._porter.collect()]
        arrivals, self._arrivals = self._arrivals, []
        for then, arrival in arrivals:
            if watch := next((w for w in self._jobs.values() if w.job.owner.id == arrival.owner), None):
                watch.attach(arrival.pid, arrival.page)
            elif now - then < ADOPTION_SECONDS:
                self._arrivals.append((then, arrival))

    def stop(self, now: float) -> None:
        for job_id in list(self._jobs):
            self._end(now, job_id, "trimtab stopped", None)

    def _end(self, now: float, job_id: str, because: str, ending: Ending | None) -> None:
        watch = self._jobs[job_id]
        if because != JOB_ENDED:
            watch.logbook.note("stopped", f"The recording ends before the job did, because {because}.")
        try:
            watch.end(now, because, ending)
        except Exception:
            log.exception("trouble in ending job %s", job_id)
        sequence = self._dispatch.send(now, flush=True)
        del self._jobs[job_id]
        self._followers.discard(job_id)
        self.closing.append(
            _Closing(self._owners.pop(job_id), watch.logbook.summary(), sequence, now + STORE_SECONDS)
        )

    def _closed(self, now: float) -> list[tuple[bytes, Finished]]:
        durable = self.sender.durable
        closed = [entry for entry in self.closing if entry.sequence <= durable or entry.deadline <= now]
        self.closing = [entry for entry in self.closing if entry not in closed]
        return [(entry.owner, Finished(entry.records, entry.sequence <= durable)) for entry in closed]
