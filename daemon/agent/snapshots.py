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
# However many clients ask, a job's snapshots take at most this share of the agent's time.
TIME_SHARE = 0.1
MAX_LISTED = 100
MAX_KEPT = 8
_cpulist = lru_cache(256)(format_cpulist)


class SnapshotCache:
    """One job's latest snapshots, shared among the clients that ask for the same."""

    def __init__(self) -> None:
        self._kept: dict[object, bytes] = {}
        self._stale_at = 0.0
        self._taken: set[object] = set()
        """The kinds of request that have been answered since the last refresh."""

    def show(self, now: float, monitored: MonitoredJob, request: SnapshotRequest) -> bytes:
        began = time.monotonic()
        kind = tuple(request.sensors), request.tasks, request.regions_of, request.stacks
        if now >= self._stale_at:
            monitored.host.node.new_tick()
            monitored.refresh(now, monitored.host.node.newest_pid())
            self._stale_at, self._taken = now + MIN_SECONDS, set()
        if kind not in self._taken and len(self._taken) < MAX_KEPT:
            self._taken.add(kind)
            self._kept.pop(kind, None)
            self._kept[kind] = msgspec.msgpack.encode(_snapshot(monitored.read_at, monitored, request))
            if len(self._kept) > MAX_KEPT:
                del self._kept[next(iter(self._kept))]
            self._stale_at += (time.monotonic() - began) / TIME_SHARE
        return self._kept.get(kind, b"")


def _snapshot(now: float, monitored: MonitoredJob, request: SnapshotRequest) -> Snapshot:
    records, progress = monitored.outbox.summary(), monitored.probes.progress()
    own = {
        knob.name: OwnKnob(
            knob.name, knob.takes, knob.label(knob.within(probed.page.variables["value"][index]))
        )
        for probed in monitored.probes.live.values()
        for index, knob in probed.knobs.items()
    }
    probed = monitored.probes.live.get(request.regions_of or 0)
    detected = monitored.sensors.live_findings.current(monitored.outbox.at(now))
    return Snapshot(
        monitored.host.name,
        monitored.outbox.at(now),
        sorted(monitored.observer.given),
        monitored.control.log.phase_name,
        monitored.control.permissions.automatic,
        progress.reported or progress.steps or None,
        "units" if progress.reported else "steps",
        findings=[*(record for record in records if isinstance(record, Finding)), *detected],
        active=[*monitored.holding, *(finding.key for finding in detected)],
        acceptable=monitored.steering.controller.rules.acceptable(monitored.holding),
        actions=[record for record in records if isinstance(record, Action)][-MAX_LISTED:],
        marks=[record for record in records if isinstance(record, Mark)][-MAX_LISTED:],
        knobs=list(own.values()),
        readings=list(_readings(now, monitored, request.sensors)),
        tasks=list(_tasks(monitored)) if request.tasks else [],
        regions=monitored.regions.current(probed) if probed else [],
        stacks=monitored.sensors.stacks.get(now) if request.stacks else None,
    )


def _readings(now: float, monitored: MonitoredJob, sensors: list[str]) -> Iterator[Reading]:
    samplers = monitored.host.samplers.by_name | monitored.samplers.by_name
    for name in samplers.keys() & sensors:
        if (taken := samplers[name].peek(now)) and taken.totals is not None:
            totals = np.asarray(taken.totals, "<f8").tobytes()
            yield Reading(name, taken.time - monitored.job.started_clock, taken.rows, totals)


def _tasks(monitored: MonitoredJob) -> Iterator[LiveTask]:
    plan = monitored.recording.reducer.plans.get("process")
    roles = dict.fromkeys(plan.representatives, "representative") if plan else {}
    roles |= dict.fromkeys(plan.outliers, "outlier") if plan else {}
    for pid, process in monitored.tree.processes.items():
        key, rank = process.key, process.rank
        group = plan.classes.get(key, plan.usual) if plan else None
        yield LiveTask(key, pid, None, decode(process.stat.name), rank, "", group, roles.get(key, ""))
        for tid, thread in process.threads.items():
            yield LiveTask(thread.key, pid, tid, decode(thread.stat.name), rank, _cpulist(thread.mask))
