"""Plays a trace through the agents' streams and the aggregator's planner, in time order."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...core.errors import UserError
from ...core.frames.layout import MAX_FRAME_VALUES
from ...core.messages import PROTOCOL_VERSION, STREAMS_PER_JOB, Batch, Hello, Plan, encode
from ...core.records import Grouping
from ...core.samples import Samples
from ...core.tolerances import Tolerances
from ...core.traces import Trace, TraceTick
from .framesfile import FramesWriter
from .planner import Planner
from .stream import Stream

SCOPE = "task"
# Keeps one batch within the limit on a message, even if nothing in it can be predicted.
MAX_BATCH_VALUES = MAX_FRAME_VALUES // 2


class Simulation(NamedTuple):
    """What a trace was reduced to."""

    grouping: Grouping
    """With the tasks' own names."""
    nodes: int
    plan_bytes: int


class _Node:
    """One simulated agent."""

    def __init__(self, number: int, stream: Stream) -> None:
        self.number, self.name, self.stream = number, f"{number}/", stream
        self.plan: Plan | None = None
        self.sequence = self.values = 0


def simulate(
    trace: Trace,
    ticks: Iterable[TraceTick],
    out: FramesWriter,
    tolerances: Tolerances,
    batch: int,
    per_node: int,
) -> Simulation:
    """`ticks` are the trace's. Plans reach the agents after the frames that led to them, as they do live."""
    if min(per_node, len(trace.tasks)) * len(trace.metrics) > MAX_BATCH_VALUES:
        raise UserError(f"a node may have {MAX_BATCH_VALUES:,} values at one time; lower --tasks-per-node")
    ranges = trace.ranges()
    nodes: dict[str, _Node] = {}
    planner, grouping, plan_bytes = Planner(""), Grouping(SCOPE, [], [], [], 0), 0

    def send(node: _Node) -> None:
        frames = [(STREAMS_PER_JOB, frame) for frame in node.stream.flush(tolerances, node.plan).frames]
        node.sequence, node.values = node.sequence + 1, 0
        out.write(node.number, encode(Batch(node.sequence, frames)))
        for stream, frame in frames:
            planner.add(node.name, 0.0, stream, frame)

    for time, tasks, values in ticks:
        homes, sent = tasks // per_node, False
        edges = [0, *(np.flatnonzero(np.diff(homes)) + 1).tolist(), len(tasks)]
        for start, end in pairwise(edges):
            number = int(homes[start])
            if (node := nodes.get(f"{number}/")) is None:
                stream = Stream("", SCOPE, trace.metrics, lambda metric, _: ranges[metric])
                node = nodes[f"{number}/"] = _Node(number, stream)
                out.write(number, encode(Hello(PROTOCOL_VERSION)))
            rows = [trace.tasks[task] for task in tasks[start:end].tolist()]
            node.stream.pending.append(Samples("", time, rows, values[start:end]))
            node.values += len(rows) * len(trace.metrics)
            if len(node.stream.pending) >= batch or node.values >= MAX_BATCH_VALUES:
                send(node)
                sent = True
        if sent and time < trace.times[-1]:
            for review in planner.review(planner.take(), thorough=True).values():
                grouping = review.grouping or grouping
                for name, plan in review.plans.items():
                    nodes[name].plan = plan
                    out.write(nodes[name].number, message := encode(plan))
                    plan_bytes += len(message)
    for node in nodes.values():
        if node.stream.pending:
            send(node)
    for review in planner.review(planner.take(final=True), thorough=True, final=True).values():
        grouping = review.grouping or grouping
    out.finish()
    return Simulation(grouping.renamed(lambda task: task.partition("/")[2]), len(nodes), plan_bytes)
