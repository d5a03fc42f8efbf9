"""Everything that is read about one job: its process tree, cgroup, probes and sensors."""

from ...core.cpulist import parse_cpulist
from ...core.records import REFLEX_NOTE, Gap, Job, JobGpus, Note, Task
from ...core.samples import Samples
from ...core.settings import SensorSettings
from ...core.text import decode
from ...probe.page import Page
from ...sensors.base import JobSources
from ...sensors.cgroup import Cgroup
from ...sensors.devices.traffic import TrafficMeter
from ...sensors.exits import Exits
from ...sensors.handles import has_schedstat
from ...sensors.probed import Probed
from ...sensors.probes import Probes
from ...sensors.process_info import ProcessInfo
from ...sensors.sampler import Samplers
from ...sensors.schedulers.scan import Member
from ...sensors.tasks import Tasks
from ...sensors.tree import ProcessTree
from ...sensors.usage import UsageMeter
from ..outbox import Outbox
from .host import Host
from .live_findings import LiveFindings
from .regions import Regions
from .stacks import StackCache

# A scheduler's job that is found later than this was running while the agent was not.
LATE_SECONDS = 3.0
RECORDS_SECONDS = 0.5
_WITHOUT_PROBE = "Pinning works, but not thread control, regions or measured gains."


def _reaper_and_helpers(job: Job) -> tuple[int | None, list[int]]:
    """The process that inherits the job's orphans, and those that are trimtab's own."""
    if job.mode == "batch":
        return None, []
    return job.owner.id if job.mode == "run" else None, [job.owner.id, *job.helpers]


class JobSensors:
    """Reads one job, and writes the records that describe it. It changes nothing in the job."""

    def __init__(self, now: float, job: Job, host: Host, outbox: Outbox, uid: int | None) -> None:
        """With `uid`, only that user's processes belong to the job."""
        self._job, self._host, self._outbox = job, host, outbox
        self.tree = ProcessTree(job.root, *_reaper_and_helpers(job), host.max_threads, uid)
        self.tasks = Tasks(self.tree)
        self.cgroup = Cgroup(job.root.id)
        self.probes = Probes()
        self.regions = Regions(job, outbox)
        self.process_info = ProcessInfo(self.tree, job.started_clock, outbox.write)
        self.meter = UsageMeter(job, self.tree, self.cgroup) if job.scheduler else None
        self.read_at = 0.0
        self.peak_resident_bytes = 0.0
        self._named_at_ticks = 0
        launched = job.mode != "watch"
        self._cpu_before: float | None = 0.0 if launched else None

        late = job.mode == "batch" and now - job.started_clock > LATE_SECONDS
        if late:
            outbox.write(Gap(outbox.new_key(), 0.0, outbox.at(now), 0))
        self.exits = Exits()
        self.live_findings = LiveFindings(job)
        self.stacks = StackCache(self.tree, self.probes)
        self.cpus_near_gpus: frozenset[int] = frozenset()
        self._traffic = TrafficMeter(host.samplers.by_name)
        self._records_due = 0.0
        sources = JobSources(
            self.tree, self.tasks, self.cgroup, self.probes, host.node, self.exits, job,
            launched and not late, lambda: self.samplers.by_name["job_gpus"].latest is not None,
        )  # fmt: skip
        settings = {"counters": SensorSettings(enabled=False), **host.sensor_settings}
        if job.counters:
            settings["counters"] = SensorSettings()
        self.samplers = Samplers(sources, settings, job.started_clock if launched and not late else None)

    @property
    def cpu_seconds(self) -> float:
        """Since trimtab began to watch."""
        return self.tree.cpu_seconds - (self._cpu_before or 0.0)

    @property
    def unprobed(self) -> bool:
        """Whether some of the job's processes cannot have the probe."""
        return self._job.probe != "on" or self.process_info.static is not None

    def add_member(self, member: Member) -> None:
        """A process of a scheduler's job."""
        self.cgroup.job = member.folder.name
        self.tree.add(member.process)
        if process := self.tree.processes.get(member.process.id):
            self.process_info.place(process, member.place)

    def add_client(self, client: Job) -> None:
        """Follows the processes of a `trimtab run` or `trimtab watch` inside the job."""
        self.tree.graft(client.root, *_reaper_and_helpers(client))

    def remove_client(self, client: Job) -> None:
        self.tree.prune(client.owner.id, _reaper_and_helpers(client)[1])

    def attach_probe(self, pid: int, page: Page) -> None:
        probed = self.probes.attach(pid, page)
        if not probed.id.start_ticks:  # it has ended already, so the tree will never name it
            self._outbox.write(Task(probed.key, pid, None, decode(page.program)))

    def read_times(self, now: float) -> None:
        """The cheap read: how long each thread has run and waited, and the probes' counts."""
        self.tree.read_times()
        self.probes.read(now)

    def read_details(self, now: float, newest_pid: int | None) -> list[Probed]:
        """Call after `read_times`. Gives the probes whose processes have ended."""
        self.read_at = now
        self.tree.read_details(newest_pid)
        self.tasks.update()
        self.process_info.update(now)
        processes = self.tree.processes
        self.exits.update(now, processes.values())
        if self.cgroup.pid not in processes:
            self.cgroup.pid = next(iter(processes), self.cgroup.pid)
        if self._cpu_before is None:
            self._cpu_before = self.tree.cpu_seconds
        return self._follow_probes(now) if self.probes.attached else []

    def _follow_probes(self, now: float) -> list[Probed]:
        processes = self.tree.processes
        ended = self.probes.take_ended({pid for pid, process in processes.items() if not process.stat.exited})
        for pid, probed in self.probes.live.items():
            probed.rank = processes[pid].rank if pid in processes else None
        if any(probed.header.reflex_began for probed in (*self.probes.live.values(), *ended)):
            self._outbox.note(REFLEX_NOTE, "The probe paused spin-waiting while threads waited for CPUs.")
        self.regions.update(now, self.probes.live.values(), ended)
        return ended

    def sample(self, now: float, tick_seconds: float) -> list[Samples]:
        """From the sensors that are due. Call after `read_details`."""
        self.peak_resident_bytes = max(self.peak_resident_bytes, self.tasks.resident_bytes())
        self.samplers.set_tick(tick_seconds)
        samples = self.samplers.poll(now)
        if now >= self._records_due:
            self._records_due = now + RECORDS_SECONDS
            self._write_records()
        return samples

    def _write_records(self) -> None:
        self._traffic.update()
        if self._traffic.record.bytes:
            self._outbox.write(self._traffic.record)
        for record in self.samplers.take_records():
            if isinstance(record, JobGpus):
                self.cpus_near_gpus = frozenset().union(*(parse_cpulist(u.local_cpus) for u in record.gpus))
            if isinstance(record, Note):
                self._outbox.note(record.key, record.text)
            else:
                self._outbox.write(record)
                self.live_findings.note(record)

    def finish(self) -> None:
        """Brings the sensors' records up to date, when the job or a command inside it has ended."""
        self.samplers.finish()
        self._write_records()

    def write_usage(self) -> None:
        if self._job.mode == "batch" and not self._job.program:
            self._name_after_busiest()
        if self.meter:
            usage = self.meter.usage(len(self._job.cpus), self.cpu_seconds, self.peak_resident_bytes)
            self._outbox.write(usage)

    def _name_after_busiest(self) -> None:
        """Every batch job is a `slurm_script`, so it goes by the name of what does its work."""
        busiest = max(self.tree.processes.values(), key=lambda process: process.stat.user_ticks, default=None)
        if busiest and busiest.stat.user_ticks > self._named_at_ticks:
            self._named_at_ticks = 2 * busiest.stat.user_ticks
            if self._job.argv != (argv := [decode(busiest.stat.name)]):
                self._job.argv = argv
                self._outbox.write(self._job)

    def note_limits(self) -> None:
        """Says in the run what could not be seen."""
        note = self._outbox.note
        if not has_schedstat():
            note("schedstat", "This kernel keeps no run-queue statistics, so contention went unseen.")
        if self.tree.truncated:
            note("truncated", f"Some tasks went unwatched: the limit is {self._host.max_threads} threads.")
        if self._job.probe == "missing":
            note("probe", f"Trimtab was installed with no C compiler, so it has no probe. {_WITHOUT_PROBE}")
        elif self._job.probe == "on" and (static := self.process_info.static):
            note(
                "probe", f"{static} is statically linked, so the probe cannot load into it. {_WITHOUT_PROBE}"
            )

    def close(self, cpu_seconds: float) -> None:
        """`cpu_seconds` is the job's total, which its reaper knows better than any sample."""
        self.regions.close(self.probes.live.values())
        self.finish()
        self.note_limits()
        self._cpu_before = min(self._cpu_before or 0.0, self.tree.cpu_seconds - cpu_seconds)
        self.write_usage()
        for name, sampler in (self.samplers.by_name | self._host.samplers.by_name).items():
            if sampler.failure:
                self._outbox.note(name, f"The {name} sensor failed: {sampler.failure}.")
        self.samplers.close()
        self.process_info.close()
        self.exits.close()
        self.cgroup.close()
        self.tree.close()
