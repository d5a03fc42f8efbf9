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
from ...core.records import Ending, Gap, Job, Rules, Task
from ...core.settings import SensorSettings
from ...core.text import decode, series
from ...probe.page import Page
from ...rules.model import RuleBase
from ...sensors.activity import Activity
from ...sensors.batch import Member
from ...sensors.cgroup import Cgroup
from ...sensors.counters import Counters
from ...sensors.handles import Thread, has_schedstat
from ...sensors.probes import Probes
from ...sensors.sampler import Samplers
from ...sensors.tasks import Tasks
from ...sensors.tree import ProcessTree
from ..findings import Findings
from ..outbox import Outbox
from .contract import Contract
from .controller import Controller
from .crowd import Crowd
from .files.watch import FileWatch
from .host import Host
from .observer import Observer
from .phases import Phases
from .recording import Recording
from .regions import Regions
from .roster import ProcessInfo
from .steering import Steering
from .trail import trail, unusual
from .usage import Meter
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
# A scheduler's job that is found later than this was running while the agent was not.
LATE_SECONDS = 3.0


def _around(job: Job) -> tuple[int | None, list[int]]:
    """The process that inherits the job's orphans, and those that are trimtab's own."""
    if job.mode == "batch":
        return None, []
    return job.owner.id if job.mode == "run" else None, [job.owner.id, *job.helpers]


class MonitoredJob:
    def __init__(self, now: float, job: Job, base: RuleBase, host: Host, *, guarded: bool) -> None:
        """A `guarded` job takes in no process of another user, such as one that it starts with sudo."""
        self.job, self.host = job, host
        self.interval_seconds = job.interval_seconds or host.interval_seconds
        # A scheduler's job may have been in the care of an earlier agent, whose records must stand.
        self.outbox = Outbox(job.started_clock, f"{os.urandom(2).hex()}-" if job.mode == "batch" else "")
        self.outbox.write(job)
        launched, uid = job.mode != "watch", job.uid if guarded else None
        self.tree = ProcessTree(job.root, *_around(job), host.max_threads, uid)
        self._tasks, self._cgroup = Tasks(self.tree), Cgroup(job.root.id)
        self._meter = Meter(job, self.tree, self._cgroup) if job.scheduler else None
        late = job.mode == "batch" and now - job.started_clock > LATE_SECONDS
        if late:
            self.outbox.write(Gap(self.outbox.new_key(), 0.0, self.outbox.at(now), 0))
        self.probes, self._counters, self.regions = Probes(), Counters(self.tree), Regions(job, self.outbox)
        sensors = [
            *self._tasks.sensors(),
            self._cgroup.cgroup,
            *self.probes.sensors(),
            self._counters.counters,
        ]
        settings = {"counters": SensorSettings(enabled=False), **host.sensor_settings}
        if job.counters:
            settings["counters"] = SensorSettings()
        self.samplers = Samplers(sensors, settings, job.started_clock if launched and not late else None)
        self._controller = Controller(base, job.key)
        self._process_info = ProcessInfo(self.tree, self.outbox)
        self.findings = Findings(self._controller, self.outbox)
        self.recording = Recording(job, self.outbox)
        self.observer = Observer(job, host, self.tree, self._cgroup, self.samplers)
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
        self._cpu_before: float | None = 0.0 if launched else None
        self._peak_resident = 0.0
        self._attached_when_judged = self._named_at_ticks = 0
        self._waits: dict[Thread, float] = {}
        self.read_at = self._watched_at = self._judge_due = self._watch_due = 0.0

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
    def cpu_seconds(self) -> float:
        """Since trimtab began to watch."""
        return self.tree.cpu_seconds - (self._cpu_before or 0.0)

    def enrol(self, member: Member) -> None:
        """A process of a scheduler's job."""
        self._cgroup.job = member.folder.name
        self.tree.add(member.process)
        if process := self.tree.processes.get(member.process.id):
            self._process_info.place(process, member.place)

    def give(self, cpus: Collection[int]) -> None:
        if cpus and sorted(cpus) != self.job.cpus:
            self.job.cpus, self.steering.pins.pinner.given = sorted(cpus), frozenset(cpus)
            self.observer.reconsider()
            self.outbox.write(self.job)

    def lodge(self, tenant: Job, *, first: bool) -> None:
        """A `trimtab run` or `trimtab watch` inside the job. The first one's options hold."""
        job = self.job
        self.tree.graft(tenant.root, *_around(tenant))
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
        self.tree.prune(tenant.owner.id, _around(tenant)[1])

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
        job, processes = self.job, self.tree.processes.values()
        if job.mode == "batch" and not job.program:
            # Every batch job is a `slurm_script`, so it goes by the name of what does its work.
            busiest = max(processes, key=lambda process: process.stat.user_ticks, default=None)
            if busiest and busiest.stat.user_ticks > self._named_at_ticks:
                self._named_at_ticks = 2 * busiest.stat.user_ticks
                if job.argv != (argv := [decode(busiest.stat.name)]):
                    job.argv = argv
                    self.outbox.write(job)
        if self._meter:
            self.outbox.write(self._meter.usage(len(self.job.cpus), self.cpu_seconds, self._peak_resident))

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
        probed = self.probes.attach(pid, page)
        if not probed.id.start_ticks:  # it has ended already, so the tree will never name it
            self.outbox.write(Task(probed.key, pid, None, decode(page.program)))

    def tick(self, now: float) -> None:
        if now < self.next_due:
            return
        newest_pid = self.host.node.newest_pid()
        self.tree.read_times()
        self.probes.read(now)
        judging = (self.steering.acting and self._stirring(now)) or now >= self._judge_due
        sampling = judging or now >= self.samplers.next_due
        if sampling or self.steering.measuring:
            self._read_details(now, newest_pid)
            before = self.steering.ledger.phase
            self._phases.update(now, *self._tasks.threads())
            if self.steering.ledger.phase != before:  # so that no look straddles two phases
                judging = sampling = True
        else:
            self.tree.discover(newest_pid)
        self.steering.tick(now, JUDGE_SECONDS * self._slowdown)
        self.files.tick(now)
        self._watch_due = next_tick(now, self._watch_seconds(now) * self._slowdown)
        if not sampling:
            return
        self.samplers.set_tick(self.tick_seconds(now))
        self.recording.add(self.samplers.poll(now))
        if self.job.probe != "on" or self._process_info.static:
            self.files.look_without_probe(self.tree.processes.values())
        self._peak_resident = max(self._peak_resident, self._tasks.resident_bytes())
        self.observer.note_blocked(now, *self._tasks.threads())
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
        self.tree.read_times()
        self.probes.read(now)
        self._read_details(now, newest_pid)

    def _read_details(self, now: float, newest_pid: int | None) -> None:
        tree, self.read_at = self.tree, now
        tree.read_details(newest_pid)
        self._tasks.update()
        self._process_info.update(now)
        if born := tree.take_born():
            births = [(p.id, p.stat.ppid if p.stat.ppid in tree.processes else None) for p in born]
            self.steering.pins.pinner.note_births(births, tree.processes)
        if self.probes.attached:
            ended = self.probes.take_ended({pid for pid, p in tree.processes.items() if not p.stat.exited})
            for pid, probed in self.probes.live.items():
                probed.rank = tree.processes[pid].rank if pid in tree.processes else None
            self.regions.update(now, self.probes.live.values(), ended)
            for probed in ended:
                self.steering.part_with(probed)
                self.files.part_with(probed)
        if self._cgroup.pid not in tree.processes:
            self._cgroup.pid = next(iter(tree.processes), self._cgroup.pid)
        if self._cpu_before is None:
            self._cpu_before = tree.cpu_seconds

    def _judge(self, now: float) -> None:
        self._attached_when_judged = self.probes.attached
        self.steering.ledger.note_wait(now, self._tasks.wait_seconds())
        if view := self.observer.view(now, *self._tasks.threads(), self.cpu_seconds, self._process_info.gpu):
            threads = self.tree.threads
            view.learn(self._phases.signals(view.keys))
            for metric in self._unusual:
                if metric.startswith(PROGRAM_SENSOR):
                    values = self.probes.value_of(metric.removeprefix(PROGRAM_SENSOR))
                    view.learn({metric: np.array([values.get(t.process.key, math.nan) for t in threads])})
            self.files.of_job = {name: view.number(name) for name in JOB_SIGNALS_FOR_FILES}
            crowd = Crowd(view, threads, self.probes.live)
            self.steering.survey(crowd)
            if self._meter:
                self._meter.note(crowd)
            verdict = self._controller.judge(view)
            self.recording.reducer.add(trail(view, self._unusual))
            self.findings.update(verdict, partial(text_fields, verdict, threads, self.job.argv, crowd))
            self.steering.follow(verdict, crowd, threads)
            self.busy = [threads[i] for i in np.flatnonzero(view.column("demand") > BUSY_DEMAND).tolist()]
        self.steering.pins.expire(now)
        self._judge_due = next_tick(now, self._judge_seconds(now) * math.ceil(self._slowdown / 8))
        self._note_limits()
        if self._contract.signature:
            self._contract.check(self._measures(self.outbox.at(now), self.cpu_seconds))

    def _measures(self, wall_seconds: float, cpu_seconds: float) -> dict[str, float]:
        """So far, as rules.contracts names them."""
        progress, phases = self.probes.progress(), self._phases
        return {
            "wall_seconds": wall_seconds,
            "cpu_seconds": cpu_seconds,
            "wait_seconds": float(np.fmax(self._tasks.wait_seconds(), 0)),
            **{f"{name}_seconds": phases.timeline.seconds[name] for name in ("compute", "io", "waiting")},
            "peak_resident_bytes": self._peak_resident,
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

    def _note_limits(self) -> None:
        note, lacks = self.outbox.note, "Pinning works, but not thread control, regions or measured gains."
        if not has_schedstat():
            note("schedstat", "This kernel keeps no run-queue statistics, so contention went unseen.")
        if self.tree.truncated:
            note("truncated", f"Some tasks went unwatched: the limit is {self.host.max_threads} threads.")
        if self.job.probe == "missing":
            note("probe", f"Trimtab was installed with no C compiler, so it has no probe. {lacks}")
        elif self.job.probe == "on" and self._process_info.static:
            note(
                "probe",
                f"{self._process_info.static} is statically linked, so the probe cannot load into it."
                f" {lacks}",
            )
        for reason in set(self._counters.absent.values()):
            names = [name for name, why in self._counters.absent.items() if why == reason]
            note(f"counters: {reason}", f"Counters of {series(names, 6)} are absent: {reason}.")
        if not self.samplers.by_name["counters"].settings.enabled:
            self._counters.close()

    def end(self, now: float, because: str, ending: Ending | None) -> None:
        """Undoes everything, then closes the books. Without an `ending`, the totals are those sampled."""
        try:
            self.refresh(now)
        finally:
            self.steering.undo(now, because)
            self.findings.close()
            self.recording.close()
            self.regions.close(self.probes.live.values())
            self.files.close()
            self._note_limits()
            if ending is None:
                ending = Ending(wall_seconds=self.outbox.at(now), cpu_seconds=round(self.cpu_seconds, 3))
                ending.totals["peak_resident_bytes"] = self._peak_resident
            self._phases.close(ending.wall_seconds)
            self._cpu_before = min(self._cpu_before or 0.0, self.tree.cpu_seconds - ending.cpu_seconds)
            self.account()
            if ending.exit_code == 0:
                self._contract.close(self._measures(ending.wall_seconds, ending.cpu_seconds))
            for sampler in (*self.samplers.by_name.values(), *self.host.samplers.by_name.values()):
                if sampler.failure:
                    self.outbox.note(
                        sampler.spec.name, f"The {sampler.spec.name} sensor failed: {sampler.failure}."
                    )
            self.outbox.write(ending)
            self._counters.close()
            self._process_info.close()
            self._cgroup.close()
            self.tree.close()
