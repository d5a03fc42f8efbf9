"""Asks for what a place shows, and for no more, and makes its picture."""

import shlex
import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from ...control.findings import unexplained
from ...core.phases import phase_label
from ...core.text import counted
from ...core.users import user_name
from ...reports.run.names import region_name
from ..feed import Feed, NodeFeed
from ..remote import ReachableJob, live_jobs
from .picture import Location, Picture, Row, figure, sparkline
from .story import SPARK_SNAPSHOTS, recent, story_lines, trend_lines
from .tasks import JOB_SENSORS, PROCESS_HEADERS, SENSORS, THREAD_HEADERS, TaskTable, region_rows

MAX_LOOKED = 40
# A key wakes the view at once, but a rate over less time than this is noise.
LEAST_SECONDS = 0.2


def _usage(nodes: Sequence[NodeFeed]) -> list[str]:
    if not nodes:
        return [""] * 4
    _, cpu, wait = recent(nodes)
    troubles = sorted(
        {
            f.kind
            for node in nodes
            for f in unexplained(node.snapshot.findings)
            if f.key in node.snapshot.active
        }
    )
    state = " ".join(f"!{kind}" for kind in troubles) or phase_label(nodes[0].snapshot.phase or "")
    return [
        figure(cpu[-1]),
        figure(wait[-1]),
        sparkline(cpu, sum(len(n.snapshot.cpus) for n in nodes)),
        state,
    ]


class Painter:
    """Polls what a location shows, and makes its picture."""

    def __init__(self) -> None:
        self._feeds: dict[str, Feed] = {}
        self._past: deque[dict[str, float]] = deque(maxlen=SPARK_SNAPSHOTS)
        self._past_of: object = None

    def follow(self, live: ReachableJob) -> None:
        self._feeds.setdefault(live.job.key, Feed(live, LEAST_SECONDS)).live = live

    def paint(self, place: Location, shown: range, order: str) -> Picture:
        """`shown` has the rows that are on the screen."""
        if place.job is None:
            return self._cluster(shown[:MAX_LOOKED])
        feed = self._feeds[place.job]
        # The first node has the notes, and what the aggregator has found.
        hosts = [
            *feed.hosts[:1],
            *([place.node] if place.node else feed.hosts[shown.start : shown.stop][:MAX_LOOKED]),
        ]
        nodes = feed.poll(
            SENSORS if place.node else JOB_SENSORS, hosts, tasks=bool(place.node), regions_of=place.pid
        )
        if nodes and place.node is None and len(feed.hosts) == 1:
            return self.paint(place._replace(node=feed.hosts[0]), shown, order)
        job = feed.live.job
        path = ["cluster", f"{job.key} {job.program or ''.join(job.argv[:1])}", *filter(None, [place.node])]
        here = [node for node in nodes or () if place.node in (None, node.snapshot.node)]
        if not nodes or not here:
            gone = f"The job has ended, or its services are away. See `trimtab report {job.key}`."
            return Picture(
                place, path, problem=gone if nodes is None else "No answer from its agent. Trying again."
            )
        snapshot, knobs = here[0].snapshot, here[0].snapshot.knobs
        state = [
            f"{snapshot.at:.0f} s",
            phase_label(snapshot.phase or ""),
            f"rules {'act' if snapshot.automatic else 'advise'}",
        ]
        if place.node is None and len(here) < len(feed.hosts):
            state.insert(0, f"{len(here)} of {len(feed.hosts)} nodes")
        picture = Picture(
            place,
            path,
            "  ".join(state),
            trend_lines(here),
            story=story_lines(nodes, named=len(feed.hosts) > 1),
            live=feed.live,
            automatic=snapshot.automatic,
            knobs=", ".join(f"{k.name}={k.value}" for k in knobs),
        )
        if place.node:
            return self._node(picture, here[0], order)
        seen = {node.snapshot.node: [node] for node in here}
        rows = [
            Row(host, partial(self._node_cells, host, seen.get(host, [])), place._replace(node=host))
            for host in feed.hosts
        ]
        return picture._replace(headers=("NODE", ">CPUS", ">WAIT", "RECENT CPU", "STATE"), rows=rows)

    @staticmethod
    def _node_cells(host: str, nodes: list[NodeFeed]) -> list[str]:
        return [host, *_usage(nodes)]

    def _cluster(self, shown: range) -> Picture:
        problems: list[str] = []
        jobs, rows = live_jobs(problems.append), []
        self._feeds = {
            live.job.key: self._feeds.get(live.job.key) or Feed(live, LEAST_SECONDS) for live in jobs
        }
        deadline = time.monotonic() + 1
        for i, live in enumerate(jobs):
            job, feed = live.job, self._feeds[live.job.key]
            nodes = (i in shown and time.monotonic() < deadline and feed.poll(["job"])) or []
            cells = [job.key, user_name(job.uid), shlex.join(job.argv[:50])[:200], *_usage(nodes)]
            rows.append(Row(job.key, cells.copy, Location(job.key)))
        problem = next(
            iter(problems), "" if jobs else "No live jobs. Start one with `trimtab run -- COMMAND`."
        )
        headers = ("JOB", "USER", "*COMMAND", ">CPUS", ">WAIT", "RECENT CPU", "STATE")
        return Picture(
            Location(), state=counted(len(jobs), "job"), headers=headers, rows=rows, problem=problem
        )

    def _node(self, picture: Picture, node: NodeFeed, order: str) -> Picture:
        place, path = picture.place, list(picture.path)
        if self._past_of != place[:2]:
            self._past_of, self._past = place[:2], deque(maxlen=SPARK_SNAPSHOTS)
        tasks = TaskTable(node, self._past)
        chosen = [
            p
            for p in tasks.processes
            if (p.pid == place.pid if place.pid else place.group in (None, p.group))
        ]
        if place.group is not None:
            path.append(f"class {place.group}")
        if place.pid is None:
            headers, rows = PROCESS_HEADERS, tasks.process_rows(place, order)
        else:
            headers, rows = THREAD_HEADERS, tasks.thread_rows(place, order)
            path += [f"{p.name} {p.pid}" if p.rank is None else f"rank {p.rank}" for p in chosen]
        for region in (region for region in node.snapshot.regions if region.key == place.region):
            headers, rows = ("REGION", "*"), region_rows(region)
            path.append(region_name(region, short=True))
        narrowed = place.pid is not None or place.group is not None
        return picture._replace(
            path=path, headers=headers, rows=rows, cpu_map=tasks.cpu_map(),
            ranks=sorted({p.rank for p in chosen if p.rank is not None}) if narrowed else (),
            problem="" if chosen else "No such task is left. Press Escape to go back.",
        )  # fmt: skip
