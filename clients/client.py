"""The Python client for live jobs. docs/python.md describes it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import isnan
from typing import Any, TypeVar

from ..actuators.catalogue import SETTINGS
from ..core.errors import UserError, suggest
from ..core.messages import MAX_LOOKED_NODES
from ..core.naming import choose_job
from ..reports.run.names import task_name
from ..reports.run.report import describe_job
from ..sensors.catalogue import SENSORS
from .feed import Feed, NodeFeed
from .remote import ReachableJob, command, live_jobs

T = TypeVar("T")
MIN_INTERVAL_SECONDS = 0.05
# How long a subscription waits for a job that has gone from sight, in case a service is restarting.
PATIENCE_SECONDS = 3.0


@dataclass(frozen=True)
class LiveSensor:
    """One metric of one task, CPU, disk, job or node."""

    name: str
    job: str
    node: str
    scope: str
    task: str
    rank: int | None
    unit: str
    _source: tuple[str, str, int] = field(repr=False)
    """Its sensor, row and column."""


@dataclass(frozen=True)
class LiveActuator:
    """One knob of a whole job, or of one rank."""

    name: str
    job: str
    rank: int | None
    takes: str

    def set(self, value: object) -> str:
        return Client().set(self.job, {self.name: value}, ranks=() if self.rank is None else [self.rank])


def _fits(value: object, wanted: object) -> bool:
    if isinstance(wanted, str):
        return fnmatchcase(str(value), wanted)
    return any(_fits(value, one) for one in wanted) if isinstance(wanted, Iterable) else value == wanted


def _matching(
    items: Iterable[T], fields: Callable[[T], Mapping[str, Any]], wanted: Mapping[str, object]
) -> list[T]:
    found = []
    for item in items:
        own = fields(item)
        if name := next(iter(wanted.keys() - own.keys()), None):
            raise UserError(
                f"'{name}' is no property; {suggest(name, (key for key in own if key[0] != '_'))}"
            )
        if all(_fits(own[name], value) for name, value in wanted.items()):
            found.append(item)
    return found


def _poll_nodes(
    feed: Feed, sensors: Iterable[str], hosts: list[str], *, tasks: bool
) -> list[NodeFeed] | None:
    pages = [hosts[i : i + MAX_LOOKED_NODES] for i in range(0, len(hosts), MAX_LOOKED_NODES)]
    found: list[NodeFeed] = []
    for i, page in enumerate(pages):
        time.sleep(0.2 if i else 0)  # which keeps within what an aggregator allows one user
        if (answered := feed.poll(sensors, page, tasks=tasks)) is None:
            return None
        found += answered
    return found


def _sensors(job: str, node: NodeFeed) -> Iterator[LiveSensor]:
    tasks = {task.key: task for task in node.snapshot.tasks}
    processes = {str(task.pid): task for task in node.snapshot.tasks if task.tid is None}
    for sensor, samples in node.samples.items():
        spec = SENSORS[sensor]
        for row, totals in zip(
            samples.rows, [] if samples.totals is None else samples.totals.tolist(), strict=True
        ):
            own, task = None, tasks.get(row)
            if spec.scope == "variable":
                own, _, pid = row.partition(":")[2].rpartition(":")
                task = processes.get(pid)
            for i, metric in enumerate(spec.metrics):
                if not isnan(totals[i]):
                    yield LiveSensor(
                        own or metric.name,
                        job,
                        node.snapshot.node,
                        spec.scope,
                        task_name(task) if task else row,
                        task and task.rank,
                        metric.unit + ("/s" if metric.kind == "counter" else ""),
                        (sensor, row, i),
                    )


class Client:
    """A property may be given a value, a pattern such as 'mpi_*', or a list of either."""

    def jobs(self, **properties: object) -> list[dict[str, Any]]:
        """As `trimtab jobs --json` gives them."""
        return _matching((describe_job(live.job) for live in live_jobs()), lambda job: job, properties)

    def _chosen(self, job: str | int | None) -> list[ReachableJob]:
        found = live_jobs()
        return found if job is None else [found[choose_job(str(job), [live.job for live in found])]]

    def _survey(self, job: str | int | None, sensors: Iterable[str]) -> Iterator[tuple[str, list[NodeFeed]]]:
        for feed in map(Feed, self._chosen(job)):
            feed.poll([])
            yield feed.live.job.key, _poll_nodes(feed, sensors, feed.hosts, tasks=True) or []

    def sensors(self, job: str | int | None = None, **properties: object) -> list[LiveSensor]:
        """By `name`, `node`, `scope`, `task`, `rank` or `unit`."""
        surveyed = self._survey(job, SENSORS)
        return _matching(
            (s for key, nodes in surveyed for node in nodes for s in _sensors(key, node)), vars, properties
        )

    def actuators(self, job: str | int | None = None, **properties: object) -> list[LiveActuator]:
        """By `name` or `rank`. That of the whole job has the rank None, and comes first."""
        found = []
        for key, nodes in self._survey(job, []):
            knobs = {name: spec.takes for name, spec in SETTINGS.items()}
            knobs |= {knob.name: knob.takes for node in nodes for knob in node.snapshot.knobs}
            ranks = sorted(
                {task.rank for node in nodes for task in node.snapshot.tasks if task.rank is not None}
            )
            found += [
                LiveActuator(name, key, rank, takes)
                for name, takes in knobs.items()
                for rank in (None, *ranks)
            ]
            found.append(LiveActuator("rules", key, None, "on or off"))
        return _matching(found, vars, properties)

    def subscribe(
        self, sensors: Iterable[LiveSensor], interval: float = 0.5
    ) -> Iterator[dict[LiveSensor, float]]:
        """Their unreduced values, until their jobs end. A counter is its rate since the last time."""
        by_job: dict[str, list[LiveSensor]] = defaultdict(list)
        for sensor in sensors:
            by_job[sensor.job].append(sensor)
        if not by_job:
            raise UserError(
                "there are no sensors to subscribe to; check the properties, and that the job has begun"
            )
        if not interval >= MIN_INTERVAL_SECONDS:
            raise UserError(f"the interval must be at least {MIN_INTERVAL_SECONDS:g} s")
        return _subscription([Feed(live) for live in live_jobs() if live.job.key in by_job], by_job, interval)

    def set(
        self,
        job: str | int,
        knobs: Mapping[str, object] = {},
        /,
        *,
        ranks: Iterable[int] = (),
        **more: object,
    ) -> str:
        """As `trimtab set`. It gives what was done, once that has been read back, or raises UserError."""
        words = {
            name: ("off", "on")[value] if isinstance(value, bool) else str(value)
            for name, value in {**knobs, **more}.items()
        }
        return command(self._chosen(job)[0], words, ranks=[*map(int, ranks)])

    def undo(self, job: str | int, *, ranks: Iterable[int] = ()) -> str:
        return command(self._chosen(job)[0], {}, undo=True, ranks=[*map(int, ranks)])


def _subscription(
    feeds: list[Feed], by_job: Mapping[str, list[LiveSensor]], interval: float
) -> Iterator[dict[LiveSensor, float]]:
    seen_at, first = dict.fromkeys(feeds, time.monotonic()), True
    while seen_at:
        began, values = time.monotonic(), {}
        for feed in list(seen_at):
            wanted = by_job[feed.live.job.key]
            nodes = _poll_nodes(
                feed, {s._source[0] for s in wanted}, sorted({s.node for s in wanted}), tasks=False
            )
            if nodes is not None:
                seen_at[feed] = began
                rows = {
                    (node.snapshot.node, name, row): own
                    for node in nodes
                    for name, samples in node.samples.items()
                    for row, own in zip(samples.rows, samples.values.tolist(), strict=True)
                }
                values |= {
                    s: own[s._source[2]] for s in wanted if (own := rows.get((s.node, *s._source[:2])))
                }
            elif began - seen_at[feed] > PATIENCE_SECONDS:
                del seen_at[feed]
        if values and not first:
            yield values
        first = False
        time.sleep(max(began + interval - time.monotonic(), 0))


def connect() -> Client:
    """To all that the command line reaches from this host: private runs, services, and their aggregators."""
    return Client()
