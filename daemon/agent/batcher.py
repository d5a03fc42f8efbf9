"""When an agent's samples become frames, and how they leave with its records in batches."""

import math
import resource
import time
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np

from ...core.catalogue import METRICS, SENSORS
from ...core.clock import next_tick
from ...core.frames.playback import Frames
from ...core.messages import Counters, Welcome
from ...core.samples import Samples
from ...core.tolerances import tolerance_of
from ...sensors.sampler import Samplers
from ..reduction.reducer import Reducer
from ..transport.link import FRAMES_SHARE, Uplink
from .events import Events
from .job import MonitoredJob

SEND_SECONDS = 1.0
# Longer frames are smaller. They last a quarter of the youngest job's age or this many of its ticks,
# up to a limit.
FRAME_TICKS = 10
MAX_FRAME_SECONDS = 10.0
# No plan waits for the trails, so they go in long frames from the start.
TRAIL_SECONDS = 9.5
# Prometheus seldom scrapes more often.
COUNTERS_SECONDS = 5.0
# Frames go early past this, which keeps a batch far below the largest message.
MAX_PENDING_VALUES = 2**20
NEVER = 2**62
MAX_SERVED_ROWS = 16
SERVED_SCOPES = ("node", "disk", "interface", "numa", "job")


class Batcher:
    def __init__(self, uplink: Uplink, watches: Collection[MonitoredJob], events: Events) -> None:
        """`watches` is a live view of the agent's jobs."""
        self._uplink, self._watches, self._events = uplink, watches, events
        self._numbers = count(1)
        self._dropped_samples = self._lost_endings = 0
        self._node = Reducer(0, {})
        self._flush_due = self._trails_due = math.inf
        self._wants_counters = self._welcomed = False
        self.send_due = self._counters_due = 0.0

    def make_room(self, now: float) -> int:
        """Call before a job is added, and give it this number. Its run needs none of the frames so far."""
        self.send(now, flush=True)
        self._node.restart()
        self.send_due, self._flush_due = now, next_tick(now, SEND_SECONDS)
        self._trails_due = now + TRAIL_SECONDS
        # None is used twice, since a scheduler's job may come back to the same run.
        return next(self._numbers)

    def welcomed(self, welcome: Welcome) -> None:
        """An aggregator that has been away can decode nothing until the next key frames."""
        if self._welcomed or self._uplink.own.last > 2:
            for watch in self._watches:
                watch.recording.reducer.restart()
        self._welcomed, self._wants_counters = True, welcome.wants_counters

    def add_node(self, samples: Sequence[Samples]) -> None:
        if self._watches:
            self._node.add(samples)

    def tick(self, now: float) -> bool:
        """Says whether a batch was due."""
        pending = self._node.pending_values + sum(w.recording.reducer.pending_values for w in self._watches)
        full = pending > MAX_PENDING_VALUES
        if due := now >= self.send_due or full:
            self.send(now, flush=now >= self._flush_due or full, trails=now >= self._trails_due or full)
        return due

    def send(self, now: float, *, flush: bool, trails: bool = True, ended: bool = False) -> int:
        """Gives the sequence number at which all of it is stored. `ended` says that a job's end is in it."""
        frames = self._flush(now, trails) if flush and self._watches else []
        self.send_due = next_tick(now, SEND_SECONDS)
        if self._uplink.fullness >= 1 and not frames:  # the records wait in their logbooks
            self._lost_endings += ended
            return NEVER
        records = [(w.job.key, record) for w in self._watches for record in w.outbox.take_unsent()]
        return self._uplink.own.put(now, frames, [*records, *(("", event) for event in self._events.take())])

    def _flush(self, now: float, trails: bool) -> Frames:
        """Every stream at once, so that batches are in the order of time."""
        lengths = (
            max((now - w.job.started_clock) / 4, FRAME_TICKS * w.tick_seconds(now)) for w in self._watches
        )
        self._flush_due = math.floor(now) + round(min(max(min(lengths), SEND_SECONDS), MAX_FRAME_SECONDS))
        if trails:
            self._trails_due = now + TRAIL_SECONDS
        recordings = [watch.recording for watch in self._watches]
        for watch in self._watches:
            watch.account()
        if self._uplink.fullness >= FRAMES_SHARE:
            dropped = self._node.discard()
            self._dropped_samples += dropped + sum(recording.drop(now, dropped) for recording in recordings)
            return []
        asked = [recording.reducer.tolerances for recording in recordings]
        self._node.tolerances = (
            {metric: min(tolerance_of(metric, own) for own in asked) for metric in METRICS}
            if any(asked)
            else {}
        )
        node = self._node.flush()
        frames = list(node.frames)
        for recording in recordings:
            recording.account(now, [node, own := recording.reducer.flush(trails=trails)])
            frames += own.frames
        return frames

    def counters(self, now: float, node: Samplers) -> Counters | None:
        if not (self._wants_counters and self._uplink.current.joined and now >= self._counters_due):
            return None
        young = any(now - watch.job.started_clock < COUNTERS_SECONDS for watch in self._watches)
        self._counters_due = now if young or not self._watches else next_tick(now, COUNTERS_SECONDS)
        samplers = [(None, node), *((watch.job.key, watch.samplers) for watch in self._watches)]
        readings = [
            (
                job,
                name,
                latest.rows[:MAX_SERVED_ROWS],
                np.asarray(latest.totals, "<f8")[:MAX_SERVED_ROWS].tobytes(),
            )
            for job, own in samplers
            for name, sampler in own.by_name.items()
            if (latest := sampler.latest) and SENSORS[name].scope in SERVED_SCOPES
        ]
        health = {
            "cpu_seconds": time.process_time(),
            "peak_resident_bytes": 1024.0 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "spool_bytes": self._uplink.held_bytes,
            "dropped_samples": self._dropped_samples,
            "lost_endings": self._lost_endings,
            "failing_sensors": sum(bool(s.failure) for _, own in samplers for s in own.by_name.values()),
            "actions_in_force": sum(len(watch.steering.ledger.in_force) for watch in self._watches),
        }
        return Counters(readings, health)
