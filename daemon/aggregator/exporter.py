"""Serves nodes and jobs to Prometheus. Never a PID or a single CPU: there would be too many series."""

import math
import struct
from collections import Counter
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ...core.catalogue import METRICS, SENSORS
from ...core.catalogue import Metric as Spec
from ...core.errors import UserError
from ...core.records import RAW_VALUE_BYTES
from ...core.text import printable
from ..reduction.stream import PLANNED_SCOPES
from .live import Live, LiveJob, LiveNode

_ROW_LABELS = {"disk": "device", "interface": "interface", "numa": "numa_node"}


_JOB_FAMILIES = {
    "info": ("gauge", "A live job"),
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
Series = tuple[str, dict[str, str], float]


def _job_series(live: LiveJob) -> Iterator[Series]:
    """Each list() is one step for the interpreter, so ingest may go on meanwhile."""
    job = live.job
    program = printable("".join(job.argv[:1]).rpartition("/")[2][:64])
    yield "info", {"program": program, "slurm_job": job.slurm_job_id or ""}, 1
    yield "cpus", {}, len(job.cpus)
    findings = sorted(list(live.findings.values()), key=lambda finding: finding.degree)  # noqa: C414
    for kind, degree in {finding.kind: finding.degree for finding in findings}.items():
        yield "finding_degree", {"kind": kind}, degree
    taken = Counter(action.actuator for action in list(live.actions.values()) if not action.error)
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
        if spec and len(data) == 8 * len(rows) * len(spec.metrics) and (job is None or job in jobs):
            labels = {"node": host} if job is None else {"node": host, "jobid": job}
            for row, totals in zip(rows, struct.iter_unpack(f"<{len(spec.metrics)}d", data), strict=True):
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
        for job_id, live in jobs.items():
            for name, labels, value in _job_series(live):
                add(
                    f"job_{name}",
                    *_JOB_FAMILIES[name],
                    {"node": live.job.host, "jobid": job_id, **labels},
                    value,
                )
        yield from families.values()


def serve_metrics(address: str, live: Live) -> str:
    """Starts the server's thread, and gives its URL. With no host, it listens on loopback."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UserError(f"'{address}' is not an address for metrics; write it like 127.0.0.1:9775")
    registry = CollectorRegistry()
    registry.register(Exporter(live))
    host = host or "127.0.0.1"
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
    except OSError as error:
        raise UserError(
            f"cannot serve metrics on {address} ({error.strerror}); choose another with --metrics"
        ) from None
    return f"http://{host}:{server.server_port}/metrics"
