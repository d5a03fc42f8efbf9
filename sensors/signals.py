"""What the rules see of a job over one short stretch of time, and the signals derived from it."""

from collections import Counter
from collections.abc import Mapping, Sequence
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
        runnable: Sequence[bool] = (),
    ) -> None:
        """`threads` and `idle` (a share for each CPU) cover the time since `start`. `latest` has the last
        samples of the other sensors, and `extra` the signals that need a memory of the job. `runnable` says
        which threads want a CPU at the end."""
        self.start, self.end, self.keys = start, threads.time, threads.rows
        self.masks, self.topology, self.given = masks, topology, given
        self.idle = {cpu: idle[cpu] for cpu in given if cpu in idle}
        self._all_idle, self._process_keys, self._latest = idle, process_keys, latest
        names = (metric.name for metric in SENSORS["threads"].metrics)
        self._known: dict[str, Floats | float] = {**dict(zip(names, threads.values.T, strict=True)), **extra}
        self.cpus: list[int] = self.column("current_cpu").astype(int).tolist()
        self._known["wait"] = self._whole_waits(runnable)

    def _whole_waits(self, runnable: Sequence[bool]) -> Floats:
        """The kernel books a wait only when the thread next runs, so in a long queue most show none yet."""
        wait = np.minimum(self.column("wait"), 1)
        if len(runnable):
            queued, cpus, use = np.array(runnable), np.array(self.cpus), self.column("cpu")
            lengths = Counter(cpus[queued].tolist())
            # Where a thread got no turn at all, the queue is longer than the stretch.
            if long := [cpu for cpu in set(cpus[queued & (use == 0)].tolist()) if lengths[cpu] > 1]:
                queued &= np.isin(cpus, long)
                wait[queued] = 1 - use[queued]
        return wait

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

    @cached_property
    def _core_idleness(self) -> dict[int, float]:
        """For each core that has one of the job's CPUs, that of its busiest hardware thread."""
        places, idleness = self.topology.cpus, {}
        for cpu, share in self._all_idle.items():
            if cpu in places:
                idleness[places[cpu].core] = min(share, idleness.get(places[cpu].core, 1.0))
        return {places[cpu].core: idleness[places[cpu].core] for cpu in self.idle if cpu in places}

    def _idle_cores(self) -> float:
        return _share(sum(self._core_idleness.values()), len(self._core_idleness))

    def _spare_core(self) -> Floats | float:
        places, idleness = self.topology.cpus, self._core_idleness
        spare = [cpu for cpu in self.idle if cpu in places and idleness[places[cpu].core] > 0.5]
        if not spare or len(idleness) == len(self.idle):
            return 0.0
        busy = {cpu for cpu, use in zip(self.cpus, self.column("cpu").tolist(), strict=True) if use > 0.5}
        sharing = Counter(places[cpu].core for cpu in busy if cpu in places)
        spare.sort(key=lambda cpu: -idleness[places[cpu].core])

        def best(own: int, mask: frozenset[int]) -> float:
            if own not in busy or own not in places or sharing[places[own].core] < 2:
                return 0.0
            near = (cpu for cpu in spare if places[cpu].node == places[own].node)
            found = (cpu for cpu in near if self.topology.out_of_reach(cpu, own, mask))
            return next((idleness[places[cpu].core] for cpu in found), 0.0)

        return np.array(list(map(best, self.cpus, self.masks)))

    def _excess_threads(self) -> float:
        asked = self.number("asked_threads")
        over_cpus = asked + self.number("foreign_cpus") - self.number("reachable_cpus")
        return float(np.fmax(np.fmax(over_cpus, asked - np.maximum(self.number("cgroup_quota"), 1)), 0))

    def _runnable_threads(self) -> float:
        return float(np.fmax(self.column("demand"), 0).sum())

    def _runnable_per_cpu(self) -> float:
        return _share(self.number("runnable_threads"), len(self.given))

    def _crowding(self) -> float:
        asked = self.number("asked_threads")
        of_cpus = _share(asked + self.number("foreign_cpus"), self.number("reachable_cpus"))
        return float(np.fmax(of_cpus, _share(asked, max(self.number("cgroup_quota"), 1))))

    def _gpu(self) -> float:
        return float(self.number("gpu_job_devices") > 0)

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
