"""Follows a live job: asks its nodes for snapshots, and turns their totals into rates."""

import contextlib
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ..core.errors import RefusedError
from ..core.messages import SnapshotReply, SnapshotRequest
from ..core.samples import Floats, Samples
from ..core.snapshot import Snapshot
from ..sensors.catalogue import METRICS, SENSORS
from ..sensors.windows import Rates
from .remote import ReachableJob, ask, live_jobs

SNAPSHOT_SECONDS = 3.0
TREND_SNAPSHOTS = 240
TIME_SNAPSHOTS = 12


class Moment(NamedTuple):
    """Totals. Progress is NaN for a job that gives no sign of it."""

    at: float
    progress: float
    cpu_seconds: float
    wait_seconds: float


def column(samples: Samples, metric: str) -> Floats:
    return samples.values[:, SENSORS[samples.sensor].metrics.index(METRICS[metric])]


class NodeFeed:
    """One node's latest snapshot, and the rates since the one before."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.samples: dict[str, Samples] = {}
        """The latest of each sensor."""
        self.trend: deque[Moment] = deque(maxlen=TREND_SNAPSHOTS)
        self.times: deque[Floats] = deque(maxlen=TIME_SNAPSHOTS)
        """The latest totals of the time sensor."""
        self._rates: dict[str, Rates] = {}

    def take(self, snapshot: Snapshot, least_seconds: float) -> None:
        self.snapshot = snapshot
        for sensor, time, rows, data in map(msgspec.structs.astuple, snapshot.readings):
            if not (spec := SENSORS.get(sensor)) or len(data) != 8 * len(rows) * len(spec.metrics):
                continue
            if time > (self.samples[sensor].time + least_seconds if sensor in self.samples else -np.inf):
                totals = np.frombuffer(data, "<f8").reshape(len(rows), len(spec.metrics))
                values = self._rates.setdefault(sensor, Rates(spec)).update(time, rows, totals)
                self.samples[sensor] = Samples(sensor, time, rows, values, totals)
                if sensor == "time" and rows:
                    self.times.append(totals[0])
                if sensor == "job" and rows:
                    self.trend.append(Moment(time, snapshot.progress or np.nan, *totals[0, :2].tolist()))


class Feed:
    """Polls the nodes of one job."""

    def __init__(self, live: ReachableJob, least_seconds: float = 0.0) -> None:
        self.live, self._least_seconds = live, least_seconds
        self.hosts: list[str] = []
        self.nodes: dict[str, NodeFeed] = {}

    def poll(
        self,
        sensors: Iterable[str],
        hosts: Sequence[str] = (),
        *,
        tasks: bool = False,
        regions_of: int | None = None,
        stacks: bool = False,
    ) -> list[NodeFeed] | None:
        """The nodes that answered. None if the job has ended, or its services are away."""
        request = SnapshotRequest(
            self.live.job.key, list(hosts), sorted(sensors), tasks, regions_of, stacks=stacks
        )
        if not (reply := self._ask(request)):
            # A restarted aggregator has a new address, and the job's own agent can stand in for it.
            found = [live for live in live_jobs(lambda _: None) if live.job.key == request.job]
            self.live = found[0] if found else self.live
            if not found or not (reply := self._ask(request)):
                return None
        self.hosts, answered = list(dict.fromkeys(reply.nodes)), []
        for data in reply.snapshots:
            with contextlib.suppress(msgspec.DecodeError):
                snapshot = msgspec.msgpack.decode(data, type=Snapshot)
                answered.append(self.nodes.setdefault(snapshot.node, NodeFeed(snapshot)))
                answered[-1].take(snapshot, self._least_seconds)
        return answered

    def _ask(self, request: SnapshotRequest) -> SnapshotReply | None:
        with contextlib.suppress(TimeoutError):
            try:
                reply = ask(self.live.address, request, SNAPSHOT_SECONDS)
            except RefusedError as error:
                return SnapshotReply(self.hosts, []) if error.kind == "flood" else None
            if isinstance(reply, SnapshotReply) and reply.nodes:
                return reply
        return None
