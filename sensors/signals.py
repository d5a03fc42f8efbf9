"""What the rules see of a job over one short stretch of time, and the signals derived from it."""

from collections.abc import Mapping
from functools import cached_property
from math import isnan, nan

import numpy as np

from ..core.samples import Floats, Samples
from ..core.topology import Topology
from .catalogue import METRICS, SENSORS
from .windows import align


def sampled(
    latest: Mapping[str, Samples], name: str, keys: list[str], process_keys: list[str], cpus: list[int]
) -> Floats | float:
    """A metric's latest value for each of some threads, or one for all."""
    metric = METRICS[name]
    if (samples := latest.get(metric.sensor)) is None or not samples.rows:
        return nan
    spec = SENSORS[metric.sensor]
    values = samples.values[:, spec.metrics.index(metric)]
    match spec.row_scope.for_rules:
        case "by_cpu":
            return align(values, samples.rows, [f"cpu:{cpu}" for cpu in cpus])
        case "by_task":
            return align(values, samples.rows, keys if metric.scope == "thread" else process_keys)
        case _:
            return float(np.fmax.reduce(values))


class Signals:
    """A job's metrics and signals over one stretch. Plain data in, arrays out: tests need no kernel."""

    def __init__(
        self,
        *,
        start: float,
        threads: Samples,
        masks: list[frozenset[int]],
        process_keys: list[str],
        idle: Mapping[int, float],
        given: frozenset[int],
        topology: Topology,
        latest: Mapping[str, Samples],
        extra: Mapping[str, Floats | float],
    ) -> None:
        """`threads` and `idle` (a share for each CPU) cover the time since `start`. `latest` has the last
        samples of the other sensors, and `extra` the signals that need a memory of the job."""
        self.start, self.end, self.keys = start, threads.time, threads.rows
        self.masks, self.topology, self.given = masks, topology, given
        self.idle = {cpu: idle[cpu] for cpu in given if cpu in idle}
        self._all_idle, self._process_keys, self._latest = idle, process_keys, latest
        names = (metric.name for metric in SENSORS["threads"].metrics)
        self._known: dict[str, Floats | float] = {**dict(zip(names, threads.values.T, strict=True)), **extra}
        self.cpus: list[int] = self.column("current_cpu").astype(int).tolist()

    def value(self, name: str) -> Floats | float:
        """A metric or signal: one value for each thread, or one for all. NaN where it is unknown."""
        if name not in self._known:
            derive = getattr(self, f"_{name}", lambda: nan)
            self._known[name] = self._sampled(name) if name in METRICS else derive()
        return self._known[name]

    def learn(self, signals: Mapping[str, Floats | float]) -> None:
        self._known |= signals

    def column(self, name: str) -> Floats:
        value = self.value(name)
        return value if isinstance(value, np.ndarray) else np.full(len(self.keys), value)

    def number(self, name: str) -> float:
        """A value of the job or the node."""
        return float(self.value(name))

    def _sampled(self, name: str) -> Floats | float:
        return sampled(self._latest, name, self.keys, self._process_keys, self.cpus)

    # One method for each of the catalogue's signals that is not in `extra`, or learned.

    def _span_ms(self) -> float:
        return round(1000 * (self.end - self.start))

    def _demand(self) -> Floats:
        # Waiting is booked when it ends, so a short stretch can show more than all of itself.
        return np.minimum(self.column("cpu") + np.fmax(self.column("wait"), 0), 1)

    def _own_cpu_busy(self) -> Floats:
        return 1 - np.array([self._all_idle.get(cpu, nan) for cpu in self.cpus])

    @cached_property
    def _spares(self) -> Floats:
        places = self.topology.cpus
        idlest_first = sorted(self.idle.keys() & places.keys(), key=self.idle.__getitem__, reverse=True)

        def best(own: int, mask: frozenset[int]) -> tuple[float, float]:
            found: dict[bool, float] = {}
            if own in places and (self.topology.isolated or not mask >= self.given):
                for cpu in idlest_first:
                    if self.topology.out_of_reach(cpu, own, mask):
                        found.setdefault(places[cpu].node == places[own].node, self.idle[cpu])
                        if len(found) == 2 or not self.idle[cpu]:
                            break
            return found.get(True, 0.0), found.get(False, 0.0)

        pairs = list(zip(self.cpus, self.masks, strict=True))
        spare = {pair: best(*pair) for pair in set(pairs)}
        return np.array([spare[pair] for pair in pairs]).reshape(-1, 2)

    def _spare_cpu(self) -> Floats:
        return self._spares[:, 0]

    def _remote_spare_cpu(self) -> Floats:
        return self._spares[:, 1]

    def _runnable_threads(self) -> float:
        return float(np.fmax(self.column("demand"), 0).sum())

    def _runnable_per_cpu(self) -> float:
        return _share(self.number("runnable_threads"), len(self.given))

    def _crowding(self) -> float:
        asked = self.number("asked_threads")
        of_cpus = _share(asked + self.number("foreign_cpus"), self.number("reachable_cpus"))
        return float(np.fmax(of_cpus, _share(asked, max(self.number("cgroup_quota"), 1))))

    def _gpu(self) -> float:
        return float(self.number("gpu_job_count") > 0)

    def _idle_share(self) -> float:
        return _share(sum(self.idle.values()), len(self.idle))

    def _quota_use(self) -> float:
        return _share(self.number("cgroup_cpu"), self.number("cgroup_quota"))

    def _throttled_share(self) -> float:
        return _share(self.number("cgroup_throttled_periods"), self.number("cgroup_periods"))

    def _memory_use(self) -> float:
        held = self.number("cgroup_anonymous") + self.number("cgroup_shared")
        of_node = 1 - _share(self.number("node_memory_available"), self.number("node_memory_size"))
        return float(np.fmax(_share(held, self.number("cgroup_memory_limit")), of_node))

    def _memory_stall(self) -> float:
        own = self.number("cgroup_memory_stall")
        return self.number("node_memory_stall") if isnan(own) else own


def _share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else nan
