"""Serves nodes and jobs to Prometheus. Never a PID or a single CPU: there would be too many series."""

import math
import struct
from collections import Counter
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ...core.catalogue import METRICS, SENSORS
from ...core.catalogue import Metric as Spec
from ...core.errors import UserError
from ...core.phases import PHASES
from ...core.records import RAW_VALUE_BYTES
from ...core.text import printable
from ...core.users import user_name
from ..agent.dispatch import SERVED_SCOPES
from ..reduction.stream import PLANNED_SCOPES
from .live import Live, LiveJob, LiveNode

_ROW_LABELS = {"disk": "device", "interface": "interface", "numa": "numa_node"}


_JOB_FAMILIES = {
    "info": ("gauge", "A live job"),
    "phase": ("gauge", "1 for the phase that the job is in"),
    "allocated_cpus": ("gauge", "CPUs that the scheduler gave it, over all nodes"),
    "allocated_memory_bytes": ("gauge", "Memory that the scheduler gave it, over all nodes"),
    "cpus": ("gauge", "CPUs that the job was given"),
    "finding_degree": ("gauge", "How strongly the rules found a trouble"),
    "actions": ("counter", "Actions taken"),
    "class_tasks": ("gauge", "Tasks in each class"),
    "outlier_tasks": ("gauge", "Tasks that have been outliers"),
    "chosen_metric": ("gauge", "1 for each metric that matters now"),
    "value_bound": ("gauge", "The widest bound on a task's recorded values, in the metric's unit"),
    "raw_bytes": ("counter", "What the recorded values would take as float32"),
    "sent_bytes": ("counter", "What their frames took"),
    "saved_bytes": ("gauge", "The raw bytes less those sent"),
}
_AGENT_FAMILIES = {
    "cpu_seconds": ("counter", "The agent's own CPU time"),
    "peak_resident_bytes": ("gauge", "The most memory that the agent has held"),
    "spool_bytes": ("gauge", "What the agent holds that is not yet stored"),
    "dropped_samples": ("counter", "Samples dropped because the spool was full"),
    "lost_endings": ("counter", "Jobs whose last records were dropped because the spool was full"),
    "failing_sensors": ("gauge", "Sensors whose last reading failed"),
    "actions_in_force": ("gauge", "Actions that have not been undone"),
}
REFUSALS = ("key", "permission", "forgery", "job", "setting", "version", "malformed", "oversized", "flood")
# Users name their findings and knobs, so each job's series of one family are bounded.
MAX_JOB_SERIES = 32
MAX_LABEL = 64
MAX_ROWS = 16
Series = tuple[str, dict[str, str], float]


def _job_series(live: LiveJob) -> Iterator[Series]:
    """Each list() is one step for the interpreter, so ingest may go on meanwhile."""
    job = live.job
    about = {
        "program": job.program or "".join(job.argv[:1]).rpartition("/")[2], "user": user_name(job.uid),
        "scheduler": job.scheduler or "", "batch_job": job.batch_job_id or "",
    }  # fmt: skip
    yield "info", about, 1
    yield "cpus", {}, len(job.cpus)
    if live.phase in PHASES:
        yield "phase", {"phase": live.phase}, 1
    if usages := {usage.host: usage for usage in list(live.usages.values())}.values():
        yield "allocated_cpus", {}, sum(usage.cpus for usage in usages)
        if all(usage.memory_bytes for usage in usages):
            yield "allocated_memory_bytes", {}, sum(usage.memory_bytes or 0 for usage in usages)
    findings = sorted(list(live.findings.values()), key=lambda finding: finding.degree)  # noqa: C414
    for kind, degree in {finding.kind: finding.degree for finding in findings}.items():
        yield "finding_degree", {"kind": kind}, degree
    taken = Counter(a.actuator.partition(".")[0] for a in list(live.actions.values()) if not a.error)
    for actuator in {"pin", *taken}:
        yield "actions", {"actuator": actuator}, taken[actuator]
    for scope, grouping in list(live.groupings.items()):
        for group in grouping.classes:
            if group.tasks:
                yield "class_tasks", {"scope": scope, "class": str(group.id)}, len(group.tasks)
        yield "outlier_tasks", {"scope": scope}, len(grouping.outliers)
        for metric in grouping.metrics:
            yield "chosen_metric", {"scope": scope, "metric": metric}, 1
    for metric, bound in list(live.bounds.items()):
        if metric in METRICS and METRICS[metric].scope in PLANNED_SCOPES:
            yield "value_bound", {"metric": metric}, bound
    volumes = list(live.volumes.values())
    raw, sent = RAW_VALUE_BYTES * sum(v.values for v in volumes), sum(v.bytes for v in volumes)
    yield from (("raw_bytes", {}, raw), ("sent_bytes", {}, sent), ("saved_bytes", {}, raw - sent))


def _readings(
    host: str, node: LiveNode, jobs: Collection[str]
) -> Iterator[tuple[Spec, dict[str, str], float]]:
    messages = list(node.counters.values())
    latest = {
        (job, sensor): (rows, data) for message in messages for job, sensor, rows, data in message.readings
    }
    for (job, sensor), (rows, data) in latest.items():
        spec = SENSORS.get(sensor)
        if (
            spec
            and spec.scope in SERVED_SCOPES
            and len(data) == 8 * len(rows) * len(spec.metrics)
            and (job is None or job in jobs)
        ):
            labels = {"node": host} if job is None else {"node": host, "jobid": job}
            for row, totals in zip(
                rows[:MAX_ROWS], struct.iter_unpack(f"<{len(spec.metrics)}d", data), strict=False
            ):
                part = {_ROW_LABELS[spec.scope]: row.partition(":")[2]} if spec.scope in _ROW_LABELS else {}
                for metric, value in zip(spec.metrics, totals, strict=True):
                    if not math.isnan(value):
                        yield metric, labels | part, value


class Exporter(Collector):
    def __init__(self, live: Live) -> None:
        self._live = live

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}

        def add(name: str, kind: str, meaning: str, labels: dict[str, str], value: float) -> None:
            if name not in families:
                families[name] = Metric(f"trimtab_{name}", meaning, kind)
            families[name].add_sample(f"trimtab_{name}{'_total' if kind == 'counter' else ''}", labels, value)

        jobs = dict(self._live.jobs)
        for host, node in list(self._live.nodes.items()):
            meaning = "When the node's agent last reported"
            add("node_last_seen_timestamp_seconds", "gauge", meaning, {"node": host}, node.seen_unix)
            for metric, labels, value in _readings(host, node, jobs):
                add(
                    "_".join(filter(None, (metric.name, metric.unit))),
                    metric.kind,
                    metric.help,
                    labels,
                    value,
                )
            health = {
                name: v for counters in list(node.counters.values()) for name, v in counters.health.items()
            }
            for name in _AGENT_FAMILIES.keys() & health.keys():
                add(f"agent_{name}", *_AGENT_FAMILIES[name], {"node": host}, health[name])
        own = self._live
        add("aggregator_batches", "counter", "Batches taken from agents", {}, own.batches)
        add("aggregator_expired_runs", "counter", "Runs removed by retention", {}, own.expired)
        add("aggregator_store_failing", "gauge", "1 while the store cannot be written", {}, own.failing)
        for kind in REFUSALS:
            add("refusals", "counter", "What the services refused", {"kind": kind}, own.refusals[kind])
        for job_id, live in jobs.items():
            counts: Counter[str] = Counter()
            for name, labels, value in _job_series(live):
                counts[name] += 1
                if counts[name] > MAX_JOB_SERIES:
                    continue
                labels = {key: printable(text[:MAX_LABEL]) for key, text in labels.items()}
                add(
                    f"job_{name}",
                    *_JOB_FAMILIES[name],
                    {"node": live.job.host, "jobid": job_id, **labels},
                    value,
                )
        yield from families.values()


def parse_address(address: str) -> tuple[str, int]:
    """With no host, it is on loopback."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UserError(f"'{address}' is not an address for metrics; write it like 127.0.0.1:9775")
    return host or "127.0.0.1", int(port)


def serve_metrics(address: str, live: Live) -> str:
    """Starts the server's thread, and gives its URL."""
    (host, port), registry = parse_address(address), CollectorRegistry()
    registry.register(Exporter(live))
    ProcessCollector("trimtab_aggregator", registry=registry)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise UserError(
            f"cannot serve metrics on {address} ({error.strerror}); choose another with --metrics"
        ) from None
    return f"http://{host}:{server.server_port}/metrics"
