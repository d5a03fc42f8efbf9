"""When an agent's samples become frames, and how they leave with its records in batches."""

import math
import resource
import time
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np

from ...core.clock import next_tick
from ...core.frames.playback import Frames
from ...core.messages import Counters, Welcome
from ...core.records import AnyRecord, Note, Region, Route, Task, Totals
from ...core.samples import Samples
from ...core.tolerances import tolerance_of
from ...sensors.catalogue import METRICS
from ...sensors.sampler import Samplers
from ..reduction.reducer import Reducer
from ..transport.link import FRAMES_SHARE, Uplink
from .events import Events
from .job import MonitoredJob

SEND_SECONDS = 1.0
# Longer frames are smaller, and cost less to encode.
FRAME_TICKS = 10
MAX_FRAME_SECONDS = 10.0
FEW_THREADS = 16
# No plan waits for the rules' inputs, so they go in long frames from the start.
INPUTS_SECONDS = 9.5
# Prometheus seldom scrapes more often.
COUNTERS_SECONDS = 5.0
# Frames go early past this, which keeps a batch far below the largest message.
MAX_PENDING_VALUES = 2**20
NEVER = 2**62
DETAILS_FULLNESS = 2.0
NO_DETAILS = "The agent's spool was overfull, so the names and totals of tasks and regions were dropped."
# Only an agent with neither a disk nor an aggregator comes to hold this much.
MAX_MEMORY_BYTES = 64 * 2**20
MAX_SERVED_ROWS = 16


def _frame_seconds(now: float, monitored: MonitoredJob) -> float:
    """A quarter of the job's age, so that the aggregator's plans and its rules on ranks come early. A job
    with few threads and no ranks waits for neither."""
    tree = monitored.tree
    small = len(tree.threads) < FEW_THREADS and all(p.rank is None for p in tree.processes.values())
    age = now - monitored.job.started_clock
    return max(2 * age if small else age / 4, FRAME_TICKS * monitored.tick_seconds(now))


class Batcher:
    """Gathers the frames and records of the node and its jobs into batches for the uplink."""

    def __init__(self, uplink: Uplink, jobs: Collection[MonitoredJob], events: Events) -> None:
        """`jobs` is a live view of the agent's jobs."""
        self._uplink, self._jobs, self._events = uplink, jobs, events
        self._numbers = count(1)
        self._dropped_samples = self._lost_endings = 0
        self._node = Reducer(0, {})
        self._flush_due = self._inputs_due = math.inf
        self._wants_counters = self._welcomed = False
        self.send_due = self._counters_due = 0.0

    def make_room(self, now: float) -> int:
        """Call before a job is added, and give it this number. Its run needs none of the frames so far."""
        self.send(now, flush=True)
        self._node.restart()
        self.send_due, self._flush_due = now, next_tick(now, SEND_SECONDS)
        self._inputs_due = now + INPUTS_SECONDS
        # None is used twice, since a scheduler's job may come back to the same run.
        return next(self._numbers)

    def welcomed(self, welcome: Welcome) -> None:
        """An aggregator that has been away can decode nothing until the next key frames."""
        if self._welcomed or self._uplink.own.last > 2:
            for monitored in self._jobs:
                monitored.recording.reducer.restart()
        self._welcomed, self._wants_counters = True, welcome.wants_counters

    def add_node(self, samples: Sequence[Samples]) -> None:
        if self._jobs:
            self._node.add(samples)

    def tick(self, now: float) -> bool:
        """Says whether a batch was due."""
        pending = self._node.pending_values + sum(
            monitored.recording.reducer.pending_values for monitored in self._jobs
        )
        full = pending > MAX_PENDING_VALUES
        if due := now >= self.send_due or full:
            self.send(now, flush=now >= self._flush_due or full, inputs=now >= self._inputs_due or full)
        return due

    def send(self, now: float, *, flush: bool, inputs: bool = True, ended: MonitoredJob | None = None) -> int:
        """Gives the sequence number at which all of it is stored. `ended` is a job whose last batch it is."""
        frames = self._flush(now, inputs) if flush and self._jobs else []
        self.send_due = next_tick(now, SEND_SECONDS)
        if self._uplink.fullness < 1 or frames:
            records = [(own.job.key, record) for own in self._jobs for record in own.outbox.take_unsent()]
        elif not ended:  # the records wait in their outboxes
            return NEVER
        elif self._uplink.own.memory_bytes < MAX_MEMORY_BYTES:
            records = [(ended.job.key, record) for record in self._last_records(ended)]
        else:
            self._lost_endings += 1
            return NEVER
        return self._uplink.own.put(now, frames, [*records, *(("", event) for event in self._events.take())])

    def _last_records(self, ended: MonitoredJob) -> list[AnyRecord]:
        """They cannot wait, so they go past the spool's bound. Far past it, the bulky ones are left out."""
        records = ended.outbox.take_unsent()
        if self._uplink.fullness < DETAILS_FULLNESS:
            return records
        kept = [record for record in records if not isinstance(record, Task | Totals | Region | Route)]
        return [*kept, Note("details", NO_DETAILS)]

    def _flush(self, now: float, inputs: bool) -> Frames:
        """Every stream at once, so that batches are in the order of time."""
        lengths = (_frame_seconds(now, monitored) for monitored in self._jobs)
        self._flush_due = math.floor(now) + round(min(max(min(lengths), SEND_SECONDS), MAX_FRAME_SECONDS))
        if inputs:
            self._inputs_due = now + INPUTS_SECONDS
        recordings = [monitored.recording for monitored in self._jobs]
        for monitored in self._jobs:
            monitored.write_usage()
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
            recording.count_bytes(now, [node, own := recording.reducer.flush(inputs=inputs)])
            frames += own.frames
        return frames

    def counters(self, now: float, node: Samplers) -> Counters | None:
        if not (self._wants_counters and self._uplink.current.joined and now >= self._counters_due):
            return None
        young = any(now - monitored.job.started_clock < COUNTERS_SECONDS for monitored in self._jobs)
        self._counters_due = now if young or not self._jobs else next_tick(now, COUNTERS_SECONDS)
        samplers = [(None, node), *((monitored.job.key, monitored.samplers) for monitored in self._jobs)]
        readings = [
            (
                job,
                name,
                latest.rows[:MAX_SERVED_ROWS],
                np.asarray(latest.totals, "<f8")[:MAX_SERVED_ROWS].tobytes(),
            )
            for job, own in samplers
            for name, sampler in own.by_name.items()
            if (latest := sampler.latest) and sampler.spec.row_scope.served
        ]
        health = {
            "cpu_seconds": time.process_time(),
            "peak_resident_bytes": 1024.0 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "spool_bytes": self._uplink.held_bytes,
            "dropped_samples": self._dropped_samples,
            "lost_endings": self._lost_endings,
            "failing_sensors": sum(bool(s.failure) for _, own in samplers for s in own.by_name.values()),
            "actions_in_force": sum(len(monitored.control.in_force) for monitored in self._jobs),
        }
        return Counters(readings, health)
