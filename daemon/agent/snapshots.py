"""Shows a job to attached clients: read afresh each time that one asks, and never reduced."""

import time
from collections.abc import Iterator
from functools import lru_cache

import msgspec
import numpy as np

from ...core.cpulist import format_cpulist
from ...core.messages import SnapshotRequest
from ...core.records import Action, Finding, Mark
from ...core.snapshot import LiveTask, OwnKnob, Reading, Snapshot
from ...core.text import decode
from .job import MonitoredJob

MIN_SECONDS = 0.04
# However many clients ask, a job's glimpses take at most this share of the agent's time.
TIME_SHARE = 0.1
MAX_LISTED = 100
MAX_KEPT = 8
_cpulist = lru_cache(256)(format_cpulist)


class SnapshotCache:
    def __init__(self) -> None:
        self._kept: dict[object, bytes] = {}
        self._stale_at = 0.0
        self._taken: set[object] = set()
        """The kinds of look that have been answered since the last refresh."""

    def show(self, now: float, watch: MonitoredJob, look: SnapshotRequest) -> bytes:
        began, kind = time.monotonic(), (tuple(look.sensors), look.tasks, look.regions_of)
        if now >= self._stale_at:
            watch.host.node.new_tick()
            watch.refresh(now, watch.host.node.newest_pid())
            self._stale_at, self._taken = now + MIN_SECONDS, set()
        if kind not in self._taken and len(self._taken) < MAX_KEPT:
            self._taken.add(kind)
            self._kept.pop(kind, None)
            self._kept[kind] = msgspec.msgpack.encode(_glimpse(watch.read_at, watch, look))
            if len(self._kept) > MAX_KEPT:
                del self._kept[next(iter(self._kept))]
            self._stale_at += (time.monotonic() - began) / TIME_SHARE
        return self._kept.get(kind, b"")


def _glimpse(now: float, watch: MonitoredJob, look: SnapshotRequest) -> Snapshot:
    records, progress, steering = watch.outbox.summary(), watch.probes.progress(), watch.steering
    own = {
        knob.name: OwnKnob(
            knob.name, knob.takes, knob.label(knob.within(probed.page.variables["value"][index]))
        )
        for probed in watch.probes.live.values()
        for index, knob in probed.knobs.items()
    }
    probed = watch.probes.live.get(look.regions_of or 0)
    return Snapshot(
        watch.host.name,
        watch.outbox.at(now),
        sorted(watch.observer.given),
        steering.ledger.phase_name,
        steering.automatic,
        progress.reported or progress.steps or None,
        "units" if progress.reported else "steps",
        findings=[record for record in records if isinstance(record, Finding)],
        active=watch.holding,
        acceptable=steering.acceptable(watch.holding),
        actions=[record for record in records if isinstance(record, Action)][-MAX_LISTED:],
        marks=[record for record in records if isinstance(record, Mark)][-MAX_LISTED:],
        knobs=list(own.values()),
        readings=list(_readings(now, watch, look.sensors)),
        tasks=list(_tasks(watch)) if look.tasks else [],
        regions=watch.regions.current(probed) if probed else [],
    )


def _readings(now: float, watch: MonitoredJob, sensors: list[str]) -> Iterator[Reading]:
    samplers = watch.host.samplers.by_name | watch.samplers.by_name
    for name in samplers.keys() & sensors:
        if (taken := samplers[name].peek(now)) and taken.totals is not None:
            totals = np.asarray(taken.totals, "<f8").tobytes()
            yield Reading(name, taken.time - watch.job.started_clock, taken.rows, totals)


def _tasks(watch: MonitoredJob) -> Iterator[LiveTask]:
    plan = watch.recording.reducer.plans.get("process")
    roles = dict.fromkeys(plan.representatives, "representative") if plan else {}
    roles |= dict.fromkeys(plan.outliers, "outlier") if plan else {}
    for pid, process in watch.tree.processes.items():
        key, rank = process.key, process.rank
        group = plan.classes.get(key, plan.usual) if plan else None
        yield LiveTask(key, pid, None, decode(process.stat.name), rank, "", group, roles.get(key, ""))
        for tid, thread in process.threads.items():
            yield LiveTask(thread.key, pid, tid, decode(thread.stat.name), rank, _cpulist(thread.mask))
