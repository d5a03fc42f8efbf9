"""The jobs that an agent monitors, from when they are handed over or found until their ends are stored.

Each `trimtab run` or `trimtab watch` is a client of one job. That is its own, unless it is inside a
scheduler's job that the service has found, or is one rank of a step whose ranks share a private agent.
"""

import gc
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...control.detectors.memory import LAUNCHER_BYTES
from ...core import clock
from ...core.errors import UserError
from ...core.messages import Alert, Command, Finish, Finished, Found
from ...core.records import AnyRecord, Ending, Finding, Job, Memory, Note
from ...probe.page import Arrival, PageListener
from ...rules.model import RuleBase
from ...sensors.schedulers.scan import Member
from ..service import Notifier
from ..transport.link import Uplink
from ..transport.unix import Caller
from .admission import admit
from .allocations import Allocations
from .batcher import Batcher
from .events import Events
from .host import Host
from .job import MonitoredJob
from .page_store import PageStore
from .saved_settings import SavedSettings
from .spec import AgentSpec

log = logging.getLogger(__name__)

# How long a job's owner is kept waiting to hear that its run is stored.
STORE_SECONDS = 3.0
ADOPTION_SECONDS = 10.0
MAX_EARLY_PAGES = 4096
# By then a job's ranks and knobs are known.
RESTORE_SECONDS = 1.0
# An ended job's parts refer to each other. Python's collector counts objects and not their arrays' bytes, so
# left to itself it lets a hundred such jobs pile up.
COLLECTION_SECONDS = 30.0
JOB_ENDED = "the job ended"
SPOOLED = "The agent holds the run, and will store it once the aggregator can."
_OF_THE_CGROUP = ("oom_kills", "memory_limit_bytes")


class _Client(NamedTuple):
    """A `trimtab run` or `trimtab watch`, with the job that it handed over and the run that this joined."""

    caller: Caller
    job: Job
    run_id: str


class _Closing(NamedTuple):
    """Clients that wait to hear that the batch numbered `sequence` is stored."""

    callers: list[Caller]
    records: list[AnyRecord]
    sequence: int
    deadline: float
    ended_job: str = ""


class JobTable:
    """The monitored jobs by id, with their clients."""

    def __init__(
        self, spec: AgentSpec, host: Host, uplink: Uplink, events: Events, pages: PageListener | None
    ) -> None:
        self.spec, self._host, self._uplink = spec, host, uplink
        self._events, self._page_listener = events, pages
        self.jobs: dict[str, MonitoredJob] = {}
        self.closing: list[_Closing] = []
        self.batcher = Batcher(uplink, self.jobs.values(), events)
        self._arrivals: list[tuple[str, Member]] = []
        self._clients: dict[str, _Client] = {}
        self._endings: dict[str, list[Ending]] = {}
        """Of the ranks that have left each shared job."""
        self._followers: set[str] = set()
        """The jobs that brought no rules of their own."""
        self._pages: list[tuple[float, Arrival]] = []
        """Those that have come before their job."""
        everyones = spec.public or os.geteuid() == 0
        self._allocations = Allocations(host.name, everyones=everyones) if spec.service else None
        self._saved = SavedSettings(host.runtime) if spec.service else None
        self._restoring: dict[str, float] = {}
        """When each job that an earlier agent had is to get its settings back."""
        self._page_store = PageStore(Notifier(service=spec.service))
        self._pages += [(0.0, arrival) for arrival in self._page_store.restored()]
        self._collection_due = clock.now() + COLLECTION_SECONDS

    @property
    def next_due(self) -> float:
        dues = [monitored.next_due for monitored in self.jobs.values()] + [
            entry.deadline for entry in self.closing
        ]
        return min([self.batcher.send_due, *dues])

    def _clients_of(self, key: str) -> list[_Client]:
        return [client for client in self._clients.values() if client.run_id == key]

    def adopt(self, now: float, caller: Caller, job: Job, *, admin: bool) -> str:
        """Gives the id of the job that it has become part of. Raises UserError or PermissionError."""
        rules = admit(
            job, caller, admin=admin, others=sum(t.caller.uid == caller.uid for t in self._clients.values())
        )
        for other in (client.job for client in self._clients.values()):
            if other.key == job.key or (job.steer and other.steer and other.root == job.root):
                raise UserError(f"job {other.key} already steers this process; use `trimtab set` on it")
        key, forged = self.spec.step or job.key, None
        if self._allocations:
            found = self._allocations.around(now, caller.pid if job.mode == "run" else job.root.id)
            if found and self._add_member(now, *found):
                key = found[0]
            if job.batch_job_id and job.batch_job_id != (found and found[1].job):
                forged = (
                    f"the environment names job {job.batch_job_id[:32]}, but the process is not in its cgroup"
                )
                self._events.refuse(caller.uid, "forgery", forged, key)
            job.scheduler = job.batch_job_id = job.slurm_job_id = None
        if monitored := self.jobs.get(key):
            first = not self._clients_of(key)
            monitored.attach_client(job, first=first)
            if rules and first:
                self._followers.discard(key)
                monitored.set_rules(now, rules)
        elif not (
            monitored := self._begin(
                now, msgspec.structs.replace(job, key=key, of_step=key != job.key), rules
            )
        ):
            raise UserError("the agent cannot watch it; its log says why")
        if forged:
            monitored.outbox.note("forged", f"The run has no such label: {forged}.")
        self._clients[job.key] = _Client(caller, job, key)
        return key

    def _begin(self, now: float, job: Job, rules: RuleBase | None) -> MonitoredJob | None:
        try:
            job.rules, job.host = msgspec.to_builtins(rules or self.spec.rules), self._host.name
            self._host.follow_topology()
            job.tolerances, job.number = job.tolerances or self.spec.tolerances, self.batcher.make_room(now)
            self.jobs[job.key] = MonitoredJob(
                now, job, rules or self.spec.rules, self._host, guarded=self.spec.public
            )
        except Exception:
            log.exception("cannot adopt job %r", job.key)
            return None
        if rules is None:
            self._followers.add(job.key)
        if self._saved and self._saved.commands(job.key):
            self._restoring[job.key] = now + RESTORE_SECONDS
        return self.jobs[job.key]

    def _add_member(self, now: float, key: str, member: Member) -> bool:
        """A process of a scheduler's job."""
        assert self._allocations
        monitored = self.jobs.get(key) or self._begin(
            now, self._allocations.describe(now, key, steer=self.spec.act), None
        )
        if monitored:
            monitored.add_member(member)
            if not self._clients_of(key):
                monitored.set_cpus(self._allocations.live[key].cpus)
        else:
            del self._allocations.live[key]
        return monitored is not None

    def finish(self, now: float, caller: Caller, message: Finish) -> None:
        if (client := self._clients.get(message.job)) and client.caller == caller:
            self._take_pages(now)
            self._leave(now, client, JOB_ENDED if message.ending else "the watch ended", message.ending)
            if not message.wait_for_store:
                self.closing[-1] = self.closing[-1]._replace(deadline=now)

    def _leave(self, now: float, client: _Client, because: str, ending: Ending | None) -> None:
        monitored, shared = self.jobs[client.run_id], client.run_id != client.job.key
        if shared:
            monitored.detach_client(client.job)
        if len(self._clients_of(client.run_id)) > 1:
            del self._clients[client.job.key]
            self._endings.setdefault(client.run_id, []).extend(filter(None, [ending]))
            self.closing.append(_Closing([client.caller], [], 0, now))
            return
        if shared and ending:
            ending = _together([*self._endings.pop(client.run_id, []), ending])
        if monitored.job.mode != "batch":
            self._end(now, client.run_id, because, ending)
            return
        # The scheduler's job goes on, under the site's settings.
        assert self._allocations
        del self._clients[client.job.key]
        monitored.reset(now, because, steer=self.spec.act)
        self._forget_settings(client.run_id)
        monitored.set_cpus(self._allocations.live[client.run_id].cpus)
        if client.run_id not in self._followers:
            self._followers.add(client.run_id)
            monitored.set_rules(now, self.spec.rules)
        monitored.sensors.finish()
        if ending and (largest := int(ending.totals.get("largest_process_bytes", 0))) > LAUNCHER_BYTES:
            monitored.outbox.write(Memory(client.job.key, monitored.job.host, largest))
        records = [*monitored.outbox.summary(), *filter(None, [ending])]
        self.closing.append(
            _Closing([client.caller], records, self.batcher.send(now, flush=True), now + STORE_SECONDS)
        )

    def take_arrivals(self, now: float) -> None:
        self._scan()
        arrivals, self._arrivals = self._arrivals, []
        for key, member in arrivals:
            if self._allocations and key in self._allocations.live:  # or else it has ended since
                self._add_member(clock.now(), key, member)
            self._scan()
        self._take_pages(now)

    def _scan(self) -> None:
        """Call between jobs, since a starved agent's round of them can outlast a short job."""
        if self._allocations:
            self._arrivals += self._allocations.arrivals(clock.now(), self._host.node.newest_pid)

    def _take_pages(self, now: float) -> None:
        for arrival in self._page_listener.collect() if self._page_listener else ():
            self._pages.append((now, arrival))
            self._page_store.offer(now, arrival)
        self._page_store.tick(now)
        pages, self._pages = self._pages[-MAX_EARLY_PAGES:], []
        for then, arrival in pages:
            client = next((t for t in self._clients.values() if t.job.owner.id == arrival.owner), None)
            if client and (arrival.uid == client.job.uid or not self.spec.public):
                self.jobs[client.run_id].attach(arrival.pid, arrival.page)
            elif not arrival.owner:
                self._attach_to_allocation(now, arrival)
            elif not client and now - then < ADOPTION_SECONDS:
                self._pages.append((then, arrival))

    def _attach_to_allocation(self, now: float, arrival: Arrival) -> None:
        """A page that no `trimtab run` owns: Slurm's prolog loaded its probe, or an earlier agent had it."""
        found = self._allocations and self._allocations.around(now, arrival.pid)
        if found and found[1].uid == arrival.uid and self._add_member(now, *found):
            monitored = self.jobs[found[0]]
            if monitored.job.probe != "on":
                monitored.job.probe = "on"
                monitored.outbox.write(monitored.job)
            monitored.attach(arrival.pid, arrival.page)

    def save(self, command: Command) -> None:
        """Only the schedulers' jobs are found again after a restart."""
        if self._saved and self._allocations and (allocation := self._allocations.live.get(command.job)):
            self._saved.add(command, allocation.first.folder)

    def _forget_settings(self, key: str) -> None:
        self._restoring.pop(key, None)
        if self._saved:
            self._saved.forget(key)

    def take_restored(self, now: float) -> Iterator[Command]:
        """The commands that people gave an earlier agent, as they fall due."""
        for key in [key for key, due in self._restoring.items() if due <= now]:
            del self._restoring[key]
            yield from self._saved.commands(key) if self._saved else ()

    def tick(self, now: float) -> None:
        for key, monitored in list(self.jobs.items()):
            self._scan()
            now = clock.now()  # on a loaded node, the jobs before it may have taken seconds
            try:
                monitored.tick(now)
            except Exception as error:
                # A fault over one job must not leave it changed, nor cost the others anything.
                log.exception("giving up on job %s", key)
                self._end(now, key, f"the agent failed ({error!r})", None)
                continue
            empty = not monitored.tree.processes
            if (monitored.job.mode == "watch" and empty) or (
                self._allocations
                and monitored.job.mode == "batch"
                and self._allocations.has_ended(now, key, empty=empty)
            ):
                self._end(now, key, JOB_ENDED, None)
        for client, because in list(self._departed()) if now >= self.batcher.send_due else ():
            self._leave(now, client, because, None)

    def _departed(self) -> Iterator[tuple[_Client, str]]:
        for client in self._clients.values():
            # For `trimtab run`, the caller is its monitor.
            if not client.job.owner.alive() or not Path("/proc", str(client.caller.pid)).exists():
                yield client, f"`trimtab {client.job.mode}` was killed"
            elif (
                client.job.mode == "watch" and client.run_id != client.job.key and not client.job.root.alive()
            ):
                yield client, JOB_ENDED

    def follow(self, now: float, new: AgentSpec) -> None:
        """Takes the settings that can change while it runs."""
        old = self.spec
        self.spec = msgspec.structs.replace(
            old, rules=new.rules, act=new.act, admins=new.admins, tolerances=new.tolerances
        )
        for key, monitored in self.jobs.items():
            if key in self._followers and new.rules != old.rules:
                monitored.set_rules(now, new.rules)
            if new.act != old.act and not self._clients_of(key):
                monitored.reset(now, "the site's settings changed", steer=new.act)
                self._forget_settings(key)

    def stop(self, now: float) -> None:
        for key in list(self.jobs):
            self._end(now, key, "trimtab stopped", None)

    def _end(self, now: float, key: str, because: str, ending: Ending | None) -> None:
        monitored, clients = self.jobs[key], self._clients_of(key)
        if because != JOB_ENDED:
            monitored.outbox.note("stopped", f"The recording ends before the job did, because {because}.")
        else:
            self._forget_settings(key)
        try:
            monitored.end(now, because, ending)
        except Exception:
            log.exception("trouble in ending job %s", key)
        sequence = self.batcher.send(now, flush=True, ended=monitored)
        del self.jobs[key]
        self._followers.discard(key)
        self._endings.pop(key, None)
        if self._allocations:
            self._allocations.live.pop(key, None)
        for client in clients:
            del self._clients[client.job.key]
        callers = [client.caller for client in clients]
        self.closing.append(_Closing(callers, monitored.outbox.summary(), sequence, now + STORE_SECONDS, key))
        if self.spec.service and now >= self._collection_due:
            self._collection_due = now + COLLECTION_SECONDS
            gc.collect()

    def keep_findings(self, found: Found) -> None:
        """The aggregator's, for the job's summary. Its last ones come after the job has ended."""
        if monitored := self.jobs.get(found.job):
            for finding in found.findings:
                monitored.outbox.keep(finding)
        keys = {finding.key for finding in found.findings}
        for entry in (entry for entry in self.closing if entry.ended_job == found.job):
            others = [r for r in entry.records if not (isinstance(r, Finding) and r.key in keys)]
            entry.records[:] = [*others, *found.findings]

    def _alerts(self, now: float) -> Iterator[tuple[Caller, Alert]]:
        """Of the ranks that share a job, only the first is told."""
        for key, monitored in self.jobs.items():
            for text in monitored.sensors.live_findings.take_alerts(monitored.outbox.at(now)):
                yield from ((client.caller, Alert(text)) for client in self._clients_of(key)[:1])

    def closed(self, now: float) -> list[tuple[Caller, Finished | Alert]]:
        """What the jobs' owners are to be told."""
        durable = self._uplink.own.durable
        answers: list[tuple[Caller, Finished | Alert]] = list(self._alerts(now))
        for entry in [entry for entry in self.closing if entry.sequence <= durable or entry.deadline <= now]:
            self.closing.remove(entry)
            stored = entry.sequence <= durable
            held = (
                [Note("spooled", SPOOLED)]
                if self.spec.spool and entry.sequence <= self._uplink.own.last and not stored
                else []
            )
            answers += [
                (caller, Finished([*entry.records, *held], stored or bool(held))) for caller in entry.callers
            ]
        return answers


def _together(endings: list[Ending]) -> Ending:
    """Of several ranks. The worst exit counts, as it does for srun."""
    worst = max(endings, key=lambda ending: ending.exit_code or 0)
    return msgspec.structs.replace(
        worst,
        wall_seconds=max(ending.wall_seconds for ending in endings),
        cpu_seconds=round(sum(ending.cpu_seconds for ending in endings), 6),
        totals={
            name: (max if name in _OF_THE_CGROUP else sum)(ending.totals.get(name, 0) for ending in endings)
            for name in worst.totals
        },
    )
