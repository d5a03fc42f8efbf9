"""The latest that the aggregator knows of each node and job. Scrapes read it from another thread."""

import time

import msgspec

from ...core.records import Action, AnyRecord, Finding, Job
from ...core.samples import Samples


class LiveNode(msgspec.Struct):
    seen_unix: float = 0.0
    samples: dict[str, Samples] = {}


class LiveJob(msgspec.Struct):
    job: Job
    samples: dict[str, Samples] = {}
    findings: dict[str, Finding] = {}
    actions: dict[str, Action] = {}


class Live:
    def __init__(self) -> None:
        self.nodes: dict[str, LiveNode] = {}
        self.jobs: dict[str, LiveJob] = {}

    def begin(self, job: Job) -> None:
        self.jobs[job.key] = LiveJob(job)

    def end(self, job_id: str) -> None:
        self.jobs.pop(job_id, None)

    def forget(self, host: str) -> None:
        """Its samples go. When it was last seen stays, for alerts."""
        if host in self.nodes:
            self.nodes[host].samples = {}

    def sample(self, host: str, job_id: str | None, samples: Samples) -> None:
        node = self.nodes.setdefault(host, LiveNode())
        node.seen_unix = time.time()
        owner = node if job_id is None else self.jobs.get(job_id)
        if owner and samples.totals is not None:
            owner.samples[samples.sensor] = samples

    def note(self, job_id: str, record: AnyRecord) -> None:
        if job := self.jobs.get(job_id):
            if isinstance(record, Finding):
                job.findings[record.key] = record
            elif isinstance(record, Action):
                job.actions[record.key] = record
