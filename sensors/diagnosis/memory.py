"""A job's peak memory, its limit, its growth, and which of its processes were killed."""

import os
import signal
from collections.abc import Iterator
from math import inf, nan

from ...core import clock
from ...core.memory_cgroup import MemoryCgroup
from ...core.metric import GIB, describe
from ...core.records import AnyRecord, Kill, Memory
from ...core.scopes import JOB
from ...core.text import decode
from ..base import JobSensor, JobSources, Reading
from ..exits import Exit
from ..files import read_once
from ..memory_peak import LastMoments, MemoryPeak
from ..procfs import parse_meminfo
from .growth import GrowthTracker
from .pacing import RecordPace

# How often the limit is read again, and the count of kills if no process is seen to end.
LIMIT_SECONDS = 30.0
MAX_KILLS = 32
WIND_UP_SECONDS = 2.5


class MemorySensor(JobSensor):
    """Keeps the job's Memory record, and a Kill for each process that was killed."""

    # fmt: off
    spec = describe("peak", JOB, "fast",
        ("job_peak_memory", "gauge", "bytes", 256 * GIB, "The most memory that the job has held"),
        ("job_oom_kills", "gauge", "", 1, "Its processes that were killed for lack of memory"))
    # fmt: on

    def __init__(self, job: JobSources) -> None:
        super().__init__(job)
        self._record = Memory(os.urandom(4).hex(), job.record.host)
        self._peak, self._tracker, self._pace = MemoryPeak(), GrowthTracker(), RecordPace()
        self._last_moments = LastMoments()
        self._cgroup: MemoryCgroup | None = None
        self._cgroup_peak = self._cgroup_kills = 0
        self._limit_due = self._exits_seen_at = 0.0
        self._kills: list[Kill] = []
        self._kills_sent = 0

    def read(self) -> Reading:
        now, record = clock.now(), self._record
        self._peak.update(self.job.tree.processes)
        limit_due = now >= self._limit_due
        if limit_due:
            self._read_limit(now)
        if self._cgroup and self._cgroup.is_the_jobs:
            self._read_cgroup_peak(self._cgroup)
        if self.job.record.mode != "run" and not self._cgroup_peak:
            possible = self._last_moments.update(self.job.tree.processes.values(), self._peak.peak_bytes)
            record.possible_bytes = max(record.possible_bytes, round(possible))
        record.peak_bytes = max(record.peak_bytes, round(self._peak.peak_bytes))
        if limit_due or self.job.exits.latest_at > self._exits_seen_at:
            self._count_kills()
        # What is left after a kill, or while the job winds up, says nothing about how it grew.
        winding_up = record.growth and self._peak.held_bytes < record.growth.held_bytes / 2
        winding_up = winding_up and record.growth and self._age(now) - record.growth.end < WIND_UP_SECONDS
        if (
            not winding_up
            and not record.oom_kills
            and self._tracker.add(self._age(now), self._peak.held_bytes)
        ):
            self._follow_growth()
        return {"job": [record.peak_bytes or nan, record.oom_kills]}

    def _age(self, now: float) -> float:
        return round(now - self.job.record.started_clock, 3)

    def _read_limit(self, now: float) -> None:
        # A job may move itself into a cgroup as it starts.
        self._limit_due = now + min(max(self._age(now), 0.5), LIMIT_SECONDS)
        tree = self.job.tree
        process = self._peak.largest if self._peak.largest in tree.processes.values() else None
        found = MemoryCgroup(process.pid if process else self.job.cgroup.pid, self.job.cgroup.job)
        if found.folder and (not self._cgroup or found.folder != self._cgroup.folder):
            self._cgroup, self._cgroup_peak = found, 0
            # A scheduler's job owns every kill in its cgroup, also those from before this agent started.
            self._cgroup_kills = self._record.oom_kills if found.is_the_jobs else found.oom_kills()
        if self._cgroup:
            self._record.limit_bytes = self._cgroup.limit_bytes() or self._record.limit_bytes

    def _read_cgroup_peak(self, cgroup: MemoryCgroup) -> None:
        """The kernel's peak includes the file cache, which the job does not need."""
        if (peak := cgroup.peak_bytes() or 0) > self._cgroup_peak:
            held, cache = cgroup.held_and_cache_bytes()
            self._cgroup_peak = peak
            self._record.peak_bytes = max(self._record.peak_bytes, peak - cache, held)

    def _count_kills(self) -> None:
        exits = [ended for ended in self.job.exits.suspects if ended.seen_at > self._exits_seen_at]
        self._exits_seen_at = self.job.exits.latest_at
        total = self._cgroup.oom_kills() if self._cgroup else 0
        new, self._cgroup_kills = max(total - self._cgroup_kills, 0), max(total, self._cgroup_kills)
        # The kernel takes the largest. In a cgroup that others share, that need not have been the job's.
        victims = [ended for ended in exits if ended.signal in (signal.SIGKILL, None)]
        victims = sorted(victims, key=lambda ended: -ended.process.stat.minor_faults)[:new]
        self._record.oom_kills += new if self._cgroup and self._cgroup.is_the_jobs else len(victims)
        for ended in exits:
            if (ended in victims or ended.signal) and len(self._kills) < MAX_KILLS:
                self._kills.append(self._kill(ended, out_of_memory=ended in victims))

    def _kill(self, ended: Exit, *, out_of_memory: bool) -> Kill:
        process = ended.process
        return Kill(
            process.key, self._age(ended.seen_at), decode(process.stat.name), process.pid, process.rank,
            ended.signal or signal.SIGKILL.value, out_of_memory, process.id != self.job.record.root,
        )  # fmt: skip

    def _follow_growth(self) -> None:
        growth = self._record.growth = self._tracker.growth()
        if growth:
            available = parse_meminfo(read_once("/proc/meminfo") or b"").get(b"MemAvailable", inf)
            in_cgroup = self._cgroup.room_bytes() if self._cgroup else None
            room = available if in_cgroup is None else min(available, in_cgroup)
            growth.seconds_left = round(max(room, 0) / growth.bytes_per_second, 1) if room < inf else None
            growth.process = decode(self._peak.largest.stat.name) if self._peak.largest else ""

    def finish(self) -> None:
        self.read()
        self._count_kills()
        self._pace = RecordPace()

    def take_records(self) -> Iterator[AnyRecord]:
        record = self._record
        yield from self._kills[self._kills_sent :]
        self._kills_sent = len(self._kills)
        # A peak that has risen by a few per cent is news, since the agent may not outlive the job.
        news = (
            record.oom_kills,
            record.growth and record.growth.urgent,
            int(16 * (record.peak_bytes / 2**24) ** 0.5),
        )
        if self._pace.due(self._age(clock.now()), news):
            yield record
