"""Serves nodes and jobs to Prometheus. Never a PID or a single CPU: there would be too many series."""

import math
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...core.catalogue import SENSORS
from ...core.errors import UserError
from ...core.samples import Samples
from ...core.text import printable
from .live import Live

_ROW_LABELS = {"disk": "device", "interface": "interface", "numa": "numa_node"}


class Exporter(Collector):
    def __init__(self, live: Live) -> None:
        self._live = live

    def collect(self) -> Iterator[Metric]:
        seen = GaugeMetricFamily(
            "trimtab_node_last_seen_timestamp_seconds", "When the node's agent last reported", labels=["node"]
        )
        info = GaugeMetricFamily(
            "trimtab_job_info", "A live job", labels=["node", "jobid", "program", "slurm_job"]
        )
        given = GaugeMetricFamily("trimtab_job_cpus", "CPUs that the job was given", labels=["node", "jobid"])
        findings = GaugeMetricFamily(
            "trimtab_job_finding_degree",
            "How strongly the rules found a trouble",
            labels=["node", "jobid", "kind"],
        )
        actions = CounterMetricFamily(
            "trimtab_job_actions", "Actions taken", labels=["node", "jobid", "actuator"]
        )
        families: dict[str, Metric] = {}
        # Each list() is one step for the interpreter, so ingest may go on meanwhile.
        for host, node in list(self._live.nodes.items()):
            seen.add_metric([host], node.seen_unix)
            for samples in list(node.samples.values()):
                _add(families, samples, {"node": host})
        for job_id, live in list(self._live.jobs.items()):
            job = live.job
            labels = [job.host, job_id]
            program = printable("".join(job.argv[:1]).rpartition("/")[2][:64])
            info.add_metric([*labels, program, job.slurm_job_id or ""], 1)
            given.add_metric(labels, len(job.cpus))
            for finding in list(live.findings.values()):
                findings.add_metric([*labels, finding.kind], finding.degree)
            taken = Counter(action.actuator for action in list(live.actions.values()) if not action.error)
            for actuator in {"pin", *taken}:
                actions.add_metric([*labels, actuator], taken[actuator])
            for samples in list(live.samples.values()):
                _add(families, samples, {"node": job.host, "jobid": job_id})
        yield from (
            family for family in (seen, info, given, findings, actions, *families.values()) if family.samples
        )


def _add(families: dict[str, Metric], samples: Samples, labels: dict[str, str]) -> None:
    spec = SENSORS[samples.sensor]
    for row, totals in zip(
        samples.rows, [] if samples.totals is None else samples.totals.tolist(), strict=False
    ):
        own = (
            {**labels, _ROW_LABELS[spec.scope]: row.partition(":")[2]}
            if spec.scope in _ROW_LABELS
            else labels
        )
        for metric, value in zip(spec.metrics, totals, strict=True):
            if not math.isnan(value):
                name = "_".join(filter(None, ("trimtab", metric.name, metric.unit)))
                if name not in families:
                    families[name] = Metric(name, metric.help, metric.kind)
                families[name].add_sample(name + ("_total" if metric.kind == "counter" else ""), own, value)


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
