"""Serves nodes and jobs to Prometheus. Never a PID or a single CPU: there would be too many series."""

import contextlib
import gzip
import socket
import struct
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from ...core.errors import RefusalKind, UserError
from ...core.messages import UsageReply
from ...core.phases import PHASES
from ...core.records import RAW_VALUE_BYTES
from ...core.text import printable
from ...core.users import user_name
from ...sensors.catalogue import METRICS, SENSORS
from ..agent.batcher import MAX_SERVED_ROWS
from ..reduction.stream import PLANNED_SCOPES
from .live import Live, LiveJob, LiveNode

_JOB_FAMILIES = {
    "info": ("gauge", "A live job"),
    "phase": ("gauge", "1 for the phase that the job is in"),
    "allocated_cpus": ("gauge", "CPUs that the scheduler gave it, over all nodes"),
    "allocated_memory_bytes": ("gauge", "Memory that the scheduler gave it, over all nodes"),
    "cpus": ("gauge", "CPUs that the job was given"),
    "finding_degree": ("gauge", "How strongly a trouble was found"),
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
_WEEK_FAMILIES = {
    "jobs": "Ended jobs that started in the last seven days",
    "cpu_seconds": "The CPU time that they used",
    "allocated_cpu_seconds": "The CPU time that they were given",
    "wasted_cpu_seconds": "What of it was idle or spun",
    "saved_cpu_seconds": "What repairs with a measured gain saved",
    "memory_byte_seconds": "Their peak memory, times their length",
    "allocated_memory_byte_seconds": "The memory that they were given, times their length",
}
MAX_USAGE_ROWS = 100
# Users name their findings and knobs, so each job's series of one family are bounded.
MAX_JOB_SERIES = 32
MAX_LABEL = 64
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
    findings = sorted(live.findings(), key=lambda finding: finding.degree)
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


def _labels(labels: Mapping[str, str]) -> str:
    escaped = (
        (name, printable(text[:MAX_LABEL]).replace("\\", "\\\\").replace('"', '\\"'))
        for name, text in sorted(labels.items())
    )
    return ",".join(f'{name}="{text}"' for name, text in escaped)


class _Page:
    """Prometheus's text format. prometheus-client takes several seconds over a thousand nodes."""

    def __init__(self) -> None:
        self._families: dict[str, list[str]] = {}

    def family(self, name: str, kind: str, meaning: str) -> tuple[str, list[str]]:
        """Its full name, and the list that takes its lines."""
        name = f"trimtab_{name}{'_total' if kind == 'counter' else ''}"
        if name not in self._families:
            self._families[name] = [f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"]
        return name, self._families[name]

    def add(self, name: str, kind: str, meaning: str, labels: str, value: float) -> None:
        name, lines = self.family(name, kind, meaning)
        lines.append(f"{name}{{{labels}}} {float(value)}\n")

    def text(self) -> bytes:
        return "".join("".join(lines) for lines in self._families.values() if len(lines) > 1).encode()


def _add_nodes(page: _Page, nodes: Mapping[str, LiveNode], jobs: Collection[str]) -> None:
    families = {
        name: [page.family("_".join(filter(None, (m.name, m.unit))), m.kind, m.help) for m in spec.metrics]
        for name, spec in SENSORS.items()
        if spec.row_scope.served
    }
    for host, node in nodes.items():
        own, messages = _labels({"node": host}), list(node.counters.values())
        page.add(
            "node_last_seen_timestamp_seconds", "gauge", "When its agent last reported", own, node.seen_unix
        )
        health = {name: value for message in messages for name, value in message.health.items()}
        for name in _AGENT_FAMILIES.keys() & health.keys():
            page.add(f"agent_{name}", *_AGENT_FAMILIES[name], own, health[name])
        latest = {reading[:2]: reading for message in messages for reading in message.readings}
        for job, sensor, rows, data in latest.values():
            metrics = families.get(sensor)
            if (
                not metrics
                or len(data) != 8 * len(rows) * len(metrics)
                or (job is not None and job not in jobs)
            ):
                continue
            part = SENSORS[sensor].row_scope.prometheus_label
            labels = own if job is None else f'jobid="{job}",{own}'
            for row, totals in zip(
                rows[:MAX_SERVED_ROWS], struct.iter_unpack(f"<{len(metrics)}d", data), strict=False
            ):
                whole = f"{_labels({part: row.partition(':')[2]})},{labels}" if part else labels
                for (name, lines), value in zip(metrics, totals, strict=True):
                    if value == value:
                        lines.append(f"{name}{{{whole}}} {value}\n")


def _add_week(page: _Page, week: UsageReply) -> None:
    for by, rows in week.tables.items():
        for row in sorted(rows, key=lambda row: -row.wasted_cpu_seconds)[:MAX_USAGE_ROWS]:
            labels = _labels({"by": by, "key": row.key})
            for name, meaning in _WEEK_FAMILIES.items():
                page.add(f"week_{name}", "gauge", meaning, labels, getattr(row, name))
    for pace in week.paces:
        labels = _labels({"node": pace.node})
        page.add("node_slowdown_ratio", "gauge", "Its jobs' times over their peers'", labels, pace.slowdown)
        page.add("node_slow", "gauge", "1 if it is steadily slower than its peers", labels, pace.slow)


def render(live: Live) -> bytes:
    page, jobs = _Page(), dict(live.jobs)
    _add_nodes(page, dict(live.nodes), jobs)
    _add_week(page, live.week)
    page.add("aggregator_batches", "counter", "Batches taken from agents", "", live.batches)
    page.add("aggregator_expired_runs", "counter", "Runs removed by retention", "", live.expired)
    page.add("aggregator_store_failing", "gauge", "1 while the store cannot be written", "", live.failing)
    for kind in get_args(RefusalKind):
        page.add("refusals", "counter", "What the services refused", f'kind="{kind}"', live.refusals[kind])
    for job_id, job in jobs.items():
        counts: Counter[str] = Counter()
        own = {"node": job.job.host, "jobid": job_id}
        for name, labels, value in _job_series(job):
            counts[name] += 1
            if counts[name] <= MAX_JOB_SERIES:
                page.add(f"job_{name}", *_JOB_FAMILIES[name], _labels(labels | own), value)
    return page.text()


def parse_address(address: str) -> tuple[str, int]:
    """With no host, it is on loopback."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UserError(f"'{address}' is not an address for metrics; write it like 127.0.0.1:9775")
    return host or "127.0.0.1", int(port)


def serve_metrics(address: str, live: Live) -> str:
    """Starts the server's thread, and gives its URL."""
    (host, port), registry = parse_address(address), CollectorRegistry()
    ProcessCollector("trimtab_aggregator", registry=registry)
    one_at_a_time = threading.Lock()

    class Scrape(BaseHTTPRequestHandler):
        """One request for /metrics."""

        timeout = 30

        def do_GET(self) -> None:
            with one_at_a_time:
                body = render(live) + generate_latest(registry)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body = gzip.compress(body, 1)
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(body)))
            with contextlib.suppress(OSError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes are not logged."""

    class Server(ThreadingHTTPServer):
        """The HTTP server, of either address family."""

        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            TCPServer.server_bind(self)  # HTTPServer's own looks the host's name up, which can hang

    try:
        server = Server((host.strip("[]"), port), Scrape)
    except OSError as error:
        raise UserError(
            f"cannot serve metrics on {address} ({error.strerror}); choose another with --metrics"
        ) from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return f"http://{host}:{server.server_address[1]}/metrics"
