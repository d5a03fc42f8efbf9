"""One job in an agent's care: when to look at it, and what follows from each look."""

import contextlib
import math
import os
from collections.abc import Collection
from functools import partial

import msgspec
import numpy as np

from ...core.catalogue import JOB_SIGNALS_FOR_FILES, PROGRAM_SENSOR
from ...core.clock import next_tick
from ...core.messages import PriorRuns
from ...core.records import Ending, Job, Rules
from ...core.settings import SensorSettings
from ...probe.page import Page
from ...rules.model import RuleBase
from ...sensors.activity import Activity
from ...sensors.batch import Member
from ...sensors.demand import ThreadDemand
from ...sensors.handles import Thread
from ..findings import Findings
from ..outbox import Outbox
from .contract import Contract
from .controller import Controller
from .files.watch import FileWatch
from .host import Host
from .job_sensors import JobSensors
from .observer import Observer
from .phases import Phases
from .recording import Recording
from .steering import Steering
from .trail import trail, unusual
from .wording import text_fields

WATCH_SECONDS = 0.1
# When a phase is due in which something has helped before. Two of these make the shortest look.
ALERT_WATCH_SECONDS = 0.1 / 3
YOUNG_SECONDS = 60.0
YOUNG_INTERVAL_SECONDS = 0.2
# The watch and the recording slow down in step with a job that has more threads than this.
THREADS_AT_FULL_RATE = 512
# The watch calls for the rules when a thread has waited this share of the time. Healthy ones wait less.
STIRRING_WAIT = 0.08
# However seldom the job is recorded, the rules see it this often; more at first, for short runs' sake.
JUDGE_SECONDS = 1.0
STARTING_JUDGE_SECONDS = 0.4
STARTING_SECONDS = 4.0
PATIENT_SECONDS = 4.0
BUSY_DEMAND = 0.05


class MonitoredJob:
    """The schedule of one job: when it is read, when the rules see it, and what follows from that."""

    def __init__(self, now: float, job: Job, base: RuleBase, host: Host, *, guarded: bool) -> None:
        """A `guarded` job takes in no process of another user, such as one that it starts with sudo."""
        self.job, self.host = job, host
        self.interval_seconds = job.interval_seconds or host.interval_seconds
        # A scheduler's job may have been in the care of an earlier agent, whose records must stand.
        self.outbox = Outbox(job.started_clock, f"{os.urandom(2).hex()}-" if job.mode == "batch" else "")
        self.outbox.write(job)
        uid = job.uid if guarded else None
        self.sensors = JobSensors(now, job, host, self.outbox, uid)
        self.tree, self.probes = self.sensors.tree, self.sensors.probes
        self.samplers, self.regions = self.sensors.samplers, self.sensors.regions
        self._controller = Controller(base, job.key)
        self.findings = Findings(self._controller, self.outbox)
        self.recording = Recording(job, self.outbox)
        self.observer = Observer(job, host, self.tree, self.sensors.cgroup, self.samplers)
        self.steering = Steering(
            job, self._controller, self.outbox, host, self.probes, self.regions.shrinkable, uid
        )
        self.files = FileWatch(job, base, self.probes, self.steering, self.recording)
        self._unusual = unusual(variable.metric for variable in self._controller.base.inputs.values())
        self._phases = Phases(
            Activity(self.tree, self.probes), self.outbox, self.recording, self.steering.ledger
        )
        self._contract = Contract(self.outbox)
        self.busy: list[Thread] = []
        self._attached_when_judged = 0
        self._waits: dict[Thread, float] = {}
        self._watched_at = self._judge_due = self._watch_due = 0.0

    @property
    def _slowdown(self) -> int:
        return max(math.ceil(len(self.tree.threads) / THREADS_AT_FULL_RATE), 1)

    def tick_seconds(self, now: float) -> float:
        if self.interval_seconds:
            return self.interval_seconds
        young = now - self.job.started_clock < YOUNG_SECONDS and self._slowdown == 1
        return YOUNG_INTERVAL_SECONDS if young else float(math.ceil(self._slowdown / 4))

    @property
    def next_due(self) -> float:
        watch_due = self._watch_due if self.steering.acting or self.steering.ledger.in_force else math.inf
        return min(self.samplers.next_due, self._judge_due, watch_due)

    @property
    def holding(self) -> list[str]:
        """The findings that hold now."""
        return [*self.findings.holding, *self.files.findings.holding]

    @property
    def read_at(self) -> float:
        return self.sensors.read_at

    def enrol(self, member: Member) -> None:
        """A process of a scheduler's job."""
        self.sensors.add_member(member)

    def give(self, cpus: Collection[int]) -> None:
        if cpus and sorted(cpus) != self.job.cpus:
            self.job.cpus, self.steering.pins.pinner.given = sorted(cpus), frozenset(cpus)
            self.observer.reconsider()
            self.outbox.write(self.job)

    def lodge(self, tenant: Job, *, first: bool) -> None:
        """A `trimtab run` or `trimtab watch` inside the job. The first one's options hold."""
        job = self.job
        self.sensors.add_client(tenant)
        self.give(tenant.cpus if first else {*job.cpus, *tenant.cpus})
        if first:
            job.steer, job.exact, job.allow = tenant.steer, tenant.exact, tenant.allow
            job.probe, job.shrinkable, job.counters = tenant.probe, tenant.shrinkable, tenant.counters
            job.tags, job.tolerances = job.tags | tenant.tags, tenant.tolerances or job.tolerances
            if not job.program:
                job.argv, job.program = tenant.argv, tenant.program
            self.steering.automatic, self.recording.reducer.tolerances = job.steer, job.tolerances
            self.interval_seconds = tenant.interval_seconds or self.host.interval_seconds
            if tenant.counters:
                self.samplers.configure("counters", SensorSettings())
            self.outbox.write(job)

    def dislodge(self, tenant: Job) -> None:
        self.sensors.remove_client(tenant)

    def vacate(self, now: float, because: str, *, steer: bool) -> None:
        """A scheduler's job goes back to the site's settings."""
        self.refresh(now)
        self.steering.undo(now, because)
        self.findings.close()
        self.files.findings.close()
        self.steering.automatic, self.job.exact, self.job.allow = steer, True, []
        if steer and not self.job.steer:
            self.job.steer = True
            self.outbox.write(self.job)

    def account(self) -> None:
        """Call as its frames are sent."""
        self.sensors.write_usage()

    def brief(self, brief: PriorRuns) -> None:
        if brief.model:
            self._phases.adopt(brief.model)
        self.steering.ledger.memory.inherit(brief.lessons)
        self.files.brief(brief.routes)
        self._contract.signature = brief.signature
        self._watch_due = min(self._watch_due, next_tick(self._watched_at, ALERT_WATCH_SECONDS))

    def obey(self, now: float, base: RuleBase) -> None:
        """New rules."""
        self._controller = Controller(base, self.job.key)
        self._unusual = unusual(variable.metric for variable in self._controller.base.inputs.values())
        self.findings.follow(self._controller)
        self.steering.obey(self._controller)
        self.files.obey(base)
        self.outbox.write(Rules(self.outbox.new_key(), self.outbox.at(now), msgspec.to_builtins(base)))

    def attach(self, pid: int, page: Page) -> None:
        self.sensors.attach_probe(pid, page)

    def tick(self, now: float) -> None:
        if now < self.next_due:
            return
        newest_pid = self.host.node.newest_pid()
        self.sensors.read_times(now)
        judging = (self.steering.acting and self._stirring(now)) or now >= self._judge_due
        sampling = judging or now >= self.samplers.next_due
        if sampling or self.steering.measuring:
            self._read_details(now, newest_pid)
            before = self.steering.ledger.phase
            self._phases.update(now, *self.sensors.tasks.threads())
            if self.steering.ledger.phase != before:  # so that no look straddles two phases
                judging = sampling = True
        else:
            self.tree.discover(newest_pid)
        self.steering.tick(now, JUDGE_SECONDS * self._slowdown)
        self.files.tick(now)
        self._watch_due = next_tick(now, self._watch_seconds(now) * self._slowdown)
        if not sampling:
            return
        self.recording.add(self.sensors.sample(now, self.tick_seconds(now)))
        if self.sensors.unprobed:
            self.files.look_without_probe(self.tree.processes.values())
        self.observer.note_blocked(now, *self.sensors.tasks.threads())
        if judging:
            self._judge(now)

    def _watch_seconds(self, now: float) -> float:
        alert = self.steering.automatic and self.steering.ledger.expects_trouble(now, self._phases.next_phase)
        return ALERT_WATCH_SECONDS if alert else WATCH_SECONDS

    def _stirring(self, now: float) -> bool:
        """The cheap watch: does a thread wait, for which something might be done?

        It decides only that the rules are asked now, and not at their next turn.
        """
        before, most = self._waits, STIRRING_WAIT * (now - self._watched_at)
        self._waits, self._watched_at = {thread: thread.wait_seconds for thread in self.tree.threads}, now
        for thread, wait in self._waits.items():
            if wait - before.get(thread, 0.0) > most:
                if self.steering.could_act or self.probes.attached != self._attached_when_judged:
                    return True
                with contextlib.suppress(OSError):
                    if self.host.topology.isolated or not thread.read_mask() >= self.observer.given:
                        return True
        return False

    def refresh(self, now: float, newest_pid: int | None = None) -> None:
        """Brings the tree up to date outside a tick."""
        self.sensors.read_times(now)
        self._read_details(now, newest_pid)

    def _read_details(self, now: float, newest_pid: int | None) -> None:
        changes = self.sensors.read_details(now, newest_pid)
        if changes.births:
            self.steering.pins.pinner.note_births(changes.births, self.tree.processes)
        for probed in changes.ended:
            self.steering.part_with(probed)
            self.files.part_with(probed)

    def _judge(self, now: float) -> None:
        self._attached_when_judged = self.probes.attached
        self.steering.ledger.note_wait(now, self.sensors.tasks.wait_seconds())
        if view := self.observer.view(
            now, *self.sensors.tasks.threads(), self.sensors.cpu_seconds, self.sensors.process_info.gpu
        ):
            threads = self.tree.threads
            view.learn(self._phases.signals(view.keys))
            for metric in self._unusual:
                if metric.startswith(PROGRAM_SENSOR):
                    values = self.probes.value_of(metric.removeprefix(PROGRAM_SENSOR))
                    view.learn({metric: np.array([values.get(t.process.key, math.nan) for t in threads])})
            self.files.of_job = {name: view.number(name) for name in JOB_SIGNALS_FOR_FILES}
            crowd = ThreadDemand(view, threads, self.probes.live)
            self.steering.survey(crowd)
            if self.sensors.meter:
                self.sensors.meter.note(crowd)
            verdict = self._controller.judge(view)
            self.recording.reducer.add(trail(view, self._unusual))
            self.findings.update(verdict, partial(text_fields, verdict, threads, self.job.argv, crowd))
            self.steering.follow(verdict, crowd, threads)
            self.busy = [threads[i] for i in np.flatnonzero(view.column("demand") > BUSY_DEMAND).tolist()]
        self.steering.pins.expire(now)
        self._judge_due = next_tick(now, self._judge_seconds(now) * math.ceil(self._slowdown / 8))
        self.sensors.note_limits()
        if self._contract.signature:
            self._contract.check(self._measures(self.outbox.at(now), self.sensors.cpu_seconds))

    def _measures(self, wall_seconds: float, cpu_seconds: float) -> dict[str, float]:
        """So far, as rules.contracts names them."""
        progress, phases = self.probes.progress(), self._phases
        return {
            "wall_seconds": wall_seconds,
            "cpu_seconds": cpu_seconds,
            "wait_seconds": float(np.fmax(self.sensors.tasks.wait_seconds(), 0)),
            **{f"{name}_seconds": phases.timeline.seconds[name] for name in ("compute", "io", "waiting")},
            "peak_resident_bytes": self.sensors.peak_resident_bytes,
            "io_bytes": phases.activity.io_bytes,
            "progress": progress.reported or progress.steps,
        }

    def _judge_seconds(self, now: float) -> float:
        starting = now - self.job.started_clock < STARTING_SECONDS and not self.interval_seconds
        seconds = STARTING_JUDGE_SECONDS if starting else JUDGE_SECONDS
        if (began := self.steering.youngest_remedy()) is not None:
            # The end of contention shows in no wait, so it is looked for: less often as it lasts.
            seconds = min(seconds, WATCH_SECONDS * math.ceil((now - began + WATCH_SECONDS) / PATIENT_SECONDS))
        return seconds

    def end(self, now: float, because: str, ending: Ending | None) -> None:
        """Undoes everything, then closes the books. Without an `ending`, the totals are those sampled."""
        try:
            self.refresh(now)
        finally:
            self.steering.undo(now, because)
            self.findings.close()
            self.recording.close()
            self.files.close()
            if ending is None:
                ending = Ending(
                    wall_seconds=self.outbox.at(now), cpu_seconds=round(self.sensors.cpu_seconds, 3)
                )
                ending.totals["peak_resident_bytes"] = self.sensors.peak_resident_bytes
            self._phases.close(ending.wall_seconds)
            if ending.exit_code == 0:
                self._contract.close(self._measures(ending.wall_seconds, ending.cpu_seconds))
            self.sensors.close(ending.cpu_seconds)
            self.outbox.write(ending)
