"""One job that an agent watches: when it is read, and what follows."""

import contextlib
import math
import os
from collections.abc import Collection
from functools import partial

import msgspec
import numpy as np
from msgspec.structs import replace

from ...actuators.base import Subject
from ...actuators.journal import Journal
from ...control.events import Evaluated, ProcessEnded, Stop, Waited
from ...control.rule_findings import RuleFindings
from ...control.text_fields import text_fields
from ...core.clock import next_tick
from ...core.messages import PriorRuns
from ...core.records import Ending, Job, Rules
from ...core.settings import SensorSettings
from ...probe.page import Page
from ...rules.evaluator import Evaluator
from ...rules.model import RuleBase
from ...sensors.activity import Activity
from ...sensors.demand import ThreadDemand
from ...sensors.derived import JOB_SIGNALS_FOR_FILES, PROGRAM_SENSOR
from ...sensors.handles import Thread
from ...sensors.schedulers.scan import Member
from ..outbox import Outbox
from .calm import Calm
from .contract import Contract
from .files.watch import FileWatch
from .host import Host
from .job_sensors import JobSensors
from .observer import Observer
from .phases import Phases
from .recording import Recording
from .rule_inputs import input_samples, uncommon_inputs
from .steering import Steering

SCOPES = ("thread", "job")
POLL_SECONDS = 0.1
CALM_POLL_SECONDS = 0.25
# When a phase is due in which something has helped before. Two of these make the shortest evaluation.
ALERT_POLL_SECONDS = 0.1 / 3
YOUNG_SECONDS = 60.0
YOUNG_INTERVAL_SECONDS = 0.2
# The fast poll and the recording slow down in step with a job that has more threads than this.
THREADS_AT_FULL_RATE = 512
# The fast poll calls for the rules when a thread has waited this share of the time. Healthy ones wait less.
CONTENDED_WAIT = 0.08
# However seldom the job is recorded, the rules see it this often; more at first, for short runs' sake.
EVALUATION_SECONDS = 1.0
STARTING_EVALUATION_SECONDS = 0.4
STARTING_SECONDS = 4.0
PATIENT_SECONDS = 4.0
BUSY_DEMAND = 0.05


class MonitoredJob:
    """The schedule of one job: when it is read, when the rules see it, and what follows from that."""

    def __init__(self, now: float, job: Job, base: RuleBase, host: Host, *, guarded: bool) -> None:
        """A `guarded` job takes in no process of another user, such as one that it starts with sudo."""
        self.job, self.host = job, host
        self.interval_seconds = job.interval_seconds or host.interval_seconds
        # A scheduler's job may have been watched by an earlier agent, whose records must stand.
        self.outbox = Outbox(job.started_clock, f"{os.urandom(2).hex()}-" if job.mode == "batch" else "")
        self.outbox.write(job)
        uid = job.uid if guarded else None
        self.sensors = JobSensors(now, job, host, self.outbox, uid)
        self.tree, self.probes = self.sensors.tree, self.sensors.probes
        self.samplers, self.regions = self.sensors.samplers, self.sensors.regions
        self._evaluator = Evaluator(base, SCOPES)
        self.findings = RuleFindings(self._evaluator, self.outbox)
        self.recording = Recording(job, self.outbox)
        self.observer = Observer(job, host, self.tree, self.sensors.cgroup, self.samplers)
        subject = Subject(
            job, self.tree, self.probes, host.shared_runtime, uid,
            topology=lambda: host.topology, given=lambda: self.observer.given, busy=lambda: self._busy,
            allowance_for=self.regions.allowance_for, note=self.outbox.note,
            near_gpus=lambda: self.sensors.cpus_near_gpus,
        )  # fmt: skip
        self.steering = Steering(subject, self.outbox, Journal(host.runtime, job.key))
        self.control = self.steering.controller.state
        self.control.outputs = base.outputs
        self.files = FileWatch(job, base, self.probes, self.steering, self.recording, self.outbox)
        self._uncommon_inputs = uncommon_inputs(
            variable.metric for variable in self._evaluator.base.inputs.values()
        )
        self._phases = Phases(Activity(self.tree, self.probes), self.outbox, self.recording, self.steering)
        self._contract = Contract(self.outbox)
        self._calm = Calm(now)
        self._busy: list[Thread] = []
        self._attached_when_evaluated = 0
        self._waits: dict[Thread, float] = {}
        self._waited = False
        self._own_seconds = self.observer.own_time.seconds()
        self._polled_at = self._evaluation_due = self._poll_due = 0.0

    @property
    def _slowdown(self) -> int:
        return max(math.ceil(len(self.tree.threads) / THREADS_AT_FULL_RATE), 1)

    def tick_seconds(self, now: float) -> float:
        if self.interval_seconds:
            return self.interval_seconds
        close = self._young(now) and not self._calm.lasts(now)
        return YOUNG_INTERVAL_SECONDS if close else float(math.ceil(self._slowdown / 4))

    def _young(self, now: float) -> bool:
        return now - self.job.started_clock < YOUNG_SECONDS and self._slowdown == 1

    @property
    def next_due(self) -> float:
        control = self.control
        polling = control.permissions.acting or control.leases.live or control.answers.waiting
        poll_due = self._poll_due if polling else math.inf
        return min(self.samplers.next_due, self._evaluation_due, poll_due)

    @property
    def holding(self) -> list[str]:
        """The findings that hold now."""
        return [*self.findings.holding, *self.files.findings.holding]

    @property
    def read_at(self) -> float:
        return self.sensors.read_at

    def add_member(self, member: Member) -> None:
        """A process of a scheduler's job."""
        self.sensors.add_member(member)

    def set_cpus(self, cpus: Collection[int]) -> None:
        if cpus and sorted(cpus) != self.job.cpus:
            self.job.cpus = sorted(cpus)
            self.observer.reread_cpus()
            self.outbox.write(self.job)

    def attach_client(self, client: Job, *, first: bool) -> None:
        """A `trimtab run` or `trimtab watch` inside the job. The first one's options hold."""
        job = self.job
        self.sensors.add_client(client)
        self.set_cpus(client.cpus if first else {*job.cpus, *client.cpus})
        if first:
            job.steer, job.exact, job.allow = client.steer, client.exact, client.allow
            job.probe, job.counters, job.profile = client.probe, client.counters, client.profile
            job.shrinkable, job.identical = client.shrinkable, client.identical
            job.tags, job.tolerances = job.tags | client.tags, client.tolerances or job.tolerances
            if not job.program:
                job.argv, job.program = client.argv, client.program
            self.control.permissions.automatic = job.steer
            self.recording.reducer.tolerances = job.tolerances
            self.interval_seconds = client.interval_seconds or self.host.interval_seconds
            if client.counters:
                self.samplers.configure("counters", SensorSettings())
            self.outbox.write(job)

    def detach_client(self, client: Job) -> None:
        self.sensors.remove_client(client)

    def reset(self, now: float, because: str, *, steer: bool) -> None:
        """A scheduler's job goes back to the site's settings."""
        self.refresh(now)
        self.steering.send(now, Stop(because, final=False))
        self.findings.close()
        self.files.findings.close()
        self.control.permissions.automatic = steer
        self.job.exact, self.job.allow = True, []
        if steer and not self.job.steer:
            self.job.steer = True
            self.outbox.write(self.job)

    def write_usage(self) -> None:
        """Call as its frames are sent."""
        self.sensors.write_usage()

    def use_prior_runs(self, prior: PriorRuns) -> None:
        if prior.model:
            self._phases.adopt(prior.model)
        self.control.outcomes.memory.inherit(prior.outcomes)
        self.files.use_routes(prior.routes)
        self._contract.baseline = prior.baseline
        self._poll_due = min(self._poll_due, next_tick(self._polled_at, ALERT_POLL_SECONDS))

    def set_rules(self, now: float, base: RuleBase) -> None:
        self._evaluator = Evaluator(base, SCOPES)
        self._uncommon_inputs = uncommon_inputs(
            variable.metric for variable in self._evaluator.base.inputs.values()
        )
        self.findings.follow(self._evaluator)
        self.control.outputs = base.outputs
        self.files.set_rules(base)
        self.outbox.write(Rules(self.outbox.new_key(), self.outbox.at(now), msgspec.to_builtins(base)))

    def attach(self, pid: int, page: Page) -> None:
        self.sensors.attach_probe(pid, page)

    def tick(self, now: float) -> None:
        if now < self.next_due:
            return
        was_calm = self._calm.lasts(now)
        if was_calm and self._stays_calm(now):
            return
        newest_pid = self.host.node.newest_pid()
        self.sensors.read_times(now)
        evaluating = (self.control.permissions.acting and self._contended(now)) or now >= self._evaluation_due
        self._note_calm(now)
        disturbed = was_calm and not self._calm.lasts(now)
        sampling = evaluating or disturbed or now >= self.samplers.next_due
        if sampling or self.steering.controller.measuring:
            self._read_details(now, newest_pid)
            before = self.control.log.phase
            self._phases.update(now, *self.sensors.tasks.threads())
            if self.control.log.phase != before:  # so that no evaluation straddles two phases
                evaluating = sampling = True
                self._calm.disturb(now)
        else:
            self.tree.discover(newest_pid)
        self.steering.tick(now, EVALUATION_SECONDS * self._slowdown)
        self.files.tick(now)
        self._poll_due = next_tick(now, self._poll_seconds(now) * self._slowdown)
        if not sampling:
            return
        self.recording.add(self.sensors.sample(now, self.tick_seconds(now)))
        if self.sensors.unprobed:
            self.files.read_without_probe(self.tree.processes.values())
        self.observer.note_blocked(now, *self.sensors.tasks.threads())
        if evaluating:
            self._evaluate(now)

    def _stays_calm(self, now: float) -> bool:
        """Between a calm job's samples, only the waits of its busy threads are read."""
        due = min(self.samplers.next_due, self._evaluation_due)
        if now >= due or self._poll_seconds(now) != CALM_POLL_SECONDS:
            return False
        busy = [thread for thread in self._busy if thread.tid in thread.process.threads]
        self.tree.read_times(busy)
        most = self._most_wait_seconds(now)
        if any(thread.wait_seconds - self._waits.get(thread, 0.0) > most for thread in busy):
            return False
        self._poll_due = next_tick(now, CALM_POLL_SECONDS * self._slowdown)
        return True

    def _most_wait_seconds(self, now: float) -> float:
        """For a healthy thread, since all were last read."""
        # On a full node trimtab itself makes a thread wait. To answer that with more work would feed it.
        own_seconds = self.observer.own_time.seconds() - self._own_seconds
        return CONTENDED_WAIT * (now - self._polled_at) + own_seconds

    def _note_calm(self, now: float) -> None:
        cpu_seconds = sum(thread.cpu_seconds for thread in self.tree.threads)
        self._calm.note(now, cpu_seconds, self.probes.progress().file_bytes)
        if self.control.leases.live:
            self._calm.disturb(now)

    def _poll_seconds(self, now: float) -> float:
        expected = self.steering.controller.rules.expects_trouble(now, self._phases.next_phase)
        if expected or self.control.answers.waiting:
            return ALERT_POLL_SECONDS
        return CALM_POLL_SECONDS if self._calm.lasts(now) and not self._waited else POLL_SECONDS

    def _contended(self, now: float) -> bool:
        """The fast poll: does a thread wait, for which something might be done?

        It decides only that the rules are asked now, and not at their next turn.
        """
        most, before = self._most_wait_seconds(now), self._waits
        self._own_seconds = self.observer.own_time.seconds()
        waited_before, self._waited = self._waited, False
        self._waits, self._polled_at = {thread: thread.wait_seconds for thread in self.tree.threads}, now
        for thread, wait in self._waits.items():
            if wait - before.get(thread, 0.0) > most:
                self._waited = True
                if waited_before:  # once may be a passing command
                    self._calm.disturb(now)
                if (
                    self.steering.controller.rules.could_act
                    or self.probes.attached != self._attached_when_evaluated
                ):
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
        for probed in self.sensors.read_details(now, newest_pid):
            self.steering.send(now, ProcessEnded(probed))
            self.files.on_exit(probed)

    def _evaluate(self, now: float) -> None:
        self._attached_when_evaluated = self.probes.attached
        self.steering.send(now, Waited(self.sensors.tasks.wait_seconds()))
        if signals := self.observer.signals(now, *self.sensors.tasks.threads(), self.sensors.cpu_seconds):
            threads = self.tree.threads
            signals.learn(self._phases.signals(signals.keys))
            for metric in self._uncommon_inputs:
                if metric.startswith(PROGRAM_SENSOR):
                    values = self.probes.value_of(metric.removeprefix(PROGRAM_SENSOR))
                    signals.learn({metric: np.array([values.get(t.process.key, math.nan) for t in threads])})
            self.files.of_job = {name: signals.number(name) for name in JOB_SIGNALS_FOR_FILES}
            demand = ThreadDemand(signals, threads, self.probes.live)
            signals.learn(self.steering.controller.rules.signals(now, demand))
            if self.sensors.meter:
                self.sensors.meter.note(demand)
            evaluation = self._evaluator.evaluate(signals)
            self.recording.reducer.add(input_samples(signals, self._uncommon_inputs))
            self.findings.update(evaluation, partial(text_fields, evaluation, demand))
            self._busy = [threads[i] for i in np.flatnonzero(signals.column("demand") > BUSY_DEMAND).tolist()]
            wait = round(float(np.nansum(signals.column("wait"))), 3)
            self.steering.send(now, Evaluated(self._evaluator, evaluation, "job", demand, wait))
        self._evaluation_due = next_tick(now, self._evaluation_seconds(now) * math.ceil(self._slowdown / 8))
        self.sensors.note_limits()
        if self._contract.baseline:
            self._contract.check(self._measures(self.outbox.at(now), self.sensors.cpu_seconds))

    def _measures(self, wall_seconds: float, cpu_seconds: float) -> dict[str, float]:
        """So far, as the baseline detector names them."""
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

    def _evaluation_seconds(self, now: float) -> float:
        starting = now - self.job.started_clock < STARTING_SECONDS and not self.interval_seconds
        seconds = STARTING_EVALUATION_SECONDS if starting else EVALUATION_SECONDS
        if (began := self.steering.controller.rules.youngest_repair()) is not None:
            # The end of contention shows in no wait, so it is looked for: less often as it lasts.
            seconds = min(seconds, POLL_SECONDS * math.ceil((now - began + POLL_SECONDS) / PATIENT_SECONDS))
        return seconds

    def end(self, now: float, because: str, ending: Ending | None) -> None:
        """Undoes everything, and writes the last records. With no `ending`, the totals are as sampled."""
        try:
            self.refresh(now)
        finally:
            self.steering.send(now, Stop(because))
            self.findings.close()
            self.recording.close()
            self.files.close()
            if ending is None:
                ending = Ending(
                    wall_seconds=self.outbox.at(now), cpu_seconds=round(self.sensors.cpu_seconds, 3)
                )
                ending.totals["peak_resident_bytes"] = self.sensors.peak_resident_bytes
            elif (sampled := self.sensors.cpu_seconds) > 1.1 * ending.cpu_seconds + 0.1:
                # wait4 misses descendants that have not ended yet, as when mpirun is interrupted.
                ending = replace(ending, cpu_seconds=round(sampled, 3), exact=False)
            self._phases.close(ending.wall_seconds)
            if ending.exit_code == 0:
                self._contract.close(self._measures(ending.wall_seconds, ending.cpu_seconds))
            self.sensors.close(ending.cpu_seconds)
            self.outbox.write(ending)
