"""The latest that the aggregator knows of each node and job. Scrapes read it from another thread."""

import time
from collections import Counter

import msgspec

from ...control.detectors.base import RunTotals
from ...control.findings import all_findings
from ...control.kept import KeptRecords
from ...core.messages import Counters, UsageReply
from ...core.records import Action, AnyRecord, Bounds, Finding, Grouping, Job, Phase, Usage, Volume

# An agent sends something at least every 10 s.
SILENT_SECONDS = 30.0


class LiveNode(msgspec.Struct):
    """The latest counters of one node."""

    seen_unix: float = 0.0
    counters: dict[str, Counters] = {}
    """By the session of each agent on it."""
    since_unix: float = 0.0
    """From when it has reported with no long silence."""
    finds_jobs: bool = False
    """Whether its agent has found any of the scheduler's jobs."""


class LiveJob(msgspec.Struct):
    """The latest records of one running job."""

    job: Job
    kept: KeptRecords = msgspec.field(default_factory=lambda: KeptRecords(0))
    """For its findings. A thousand jobs' records of single tasks would be too many to hold."""
    actions: dict[str, Action] = {}
    groupings: dict[str, Grouping] = {}
    volumes: dict[str, Volume] = {}
    bounds: dict[str, float] = {}
    """The widest so far, by metric."""
    usages: dict[str, Usage] = {}
    phase: str | None = None

    def findings(self) -> list[Finding]:
        return all_findings(RunTotals.of_records(self.job, self.kept.all(), running=True))[0]

    def note(self, record: AnyRecord) -> None:
        self.kept.add(record)
        match record:
            case Action():
                self.actions[record.key] = record
            case Grouping():
                self.groupings[record.key] = record
            case Usage():
                self.usages[record.key] = record
            case Phase(end=None) if "/" not in record.key:
                self.phase = record.name
            case Volume():
                self.volumes[record.key] = record
            case Bounds(widest=widest):
                self.bounds |= {name: max(bound, self.bounds.get(name, 0)) for name, bound in widest.items()}


class Live:
    """All that /metrics serves."""

    def __init__(self, *, served: bool = False) -> None:
        self.served = served
        """Whether anything reads the nodes' counters, and so whether agents need send them."""
        self.nodes: dict[str, LiveNode] = {}
        self.jobs: dict[str, LiveJob] = {}
        self.refusals: Counter[str] = Counter()
        self.batches = self.expired = 0
        self.failing = False
        """Whether the store cannot be written."""
        self.week = UsageReply("")
        """Of the jobs that started in the last seven days, and have ended."""

    def seen_unix(self, host: str) -> float:
        return node.seen_unix if (node := self.nodes.get(host)) else 0.0

    def hear(self, host: str, session: str, counters: Counters | None = None) -> None:
        node = self.nodes.get(host) or self.nodes.setdefault(host, LiveNode())
        now = time.time()
        if now - node.seen_unix > SILENT_SECONDS or not node.since_unix:
            node.since_unix = now
        node.seen_unix = now
        if counters:
            node.counters[session] = counters

    def forget(self, host: str, session: str) -> None:
        """Its counters go. When it was last seen stays, for alerts."""
        if host in self.nodes:
            self.nodes[host].counters.pop(session, None)
