"""Every metric: its name, unit, kind, scope and scale, and the sensor that reads it.

A counter is sampled as its rate per second, so a counter of seconds reads as a number of CPUs or a
share of the time. `scale` is a large but ordinary value of the sample.
"""

from typing import Literal

import msgspec

Kind = Literal["counter", "gauge"]
Scope = Literal["node", "cpu", "disk", "interface", "numa", "job", "process", "thread", "variable", "look"]
Pace = Literal["fast", "steady", "slow"]
"""Fast sensors run every tick; steady ones at most once a second; slow ones every tenth tick."""

GIB = float(2**30)


class Metric(msgspec.Struct, frozen=True):
    name: str
    kind: Kind
    unit: str
    scale: float
    help: str
    scope: Scope
    sensor: str


class SensorSpec(msgspec.Struct, frozen=True):
    name: str
    scope: Scope
    pace: Pace
    metrics: tuple[Metric, ...]

    @property
    def of_job(self) -> bool:
        return self.scope in ("job", "process", "thread", "variable")


def _sensor(name: str, scope: Scope, pace: Pace, *rows: tuple[str, Kind, str, float, str]) -> SensorSpec:
    return SensorSpec(name, scope, pace, tuple(Metric(*row, scope, name) for row in rows))


# fmt: off
_SENSORS = (
    _sensor("cpus", "cpu", "fast",
        ("cpu_user", "counter", "seconds", 1, "Time in user code, with niced tasks and guests"),
        ("cpu_system", "counter", "seconds", 1, "Time in the kernel"),
        ("cpu_interrupt", "counter", "seconds", 1, "Time in hard and soft interrupts"),
        ("cpu_steal", "counter", "seconds", 1, "Time taken by the hypervisor"),
        ("cpu_iowait", "counter", "seconds", 1, "Idle time with I/O outstanding"),
        ("cpu_idle", "counter", "seconds", 1, "Other idle time")),
    _sensor("kernel", "node", "fast",
        ("node_cpu_busy", "counter", "seconds", 64, "Time that the node's CPUs worked"),
        ("node_cpu_idle", "counter", "seconds", 64, "Time that the node's CPUs were idle"),
        ("node_context_switches", "counter", "", 1e5, "Context switches"),
        ("node_interrupts", "counter", "", 1e5, "Hardware interrupts"),
        ("node_soft_interrupts", "counter", "", 1e5, "Soft interrupts"),
        ("node_forks", "counter", "", 1e3, "Processes and threads started"),
        ("node_running", "gauge", "", 64, "Runnable threads"),
        ("node_blocked", "gauge", "", 64, "Threads waiting for I/O")),
    _sensor("load", "node", "steady",
        ("node_load1", "gauge", "", 64, "Load average over 1 minute"),
        ("node_load5", "gauge", "", 64, "Load average over 5 minutes"),
        ("node_load15", "gauge", "", 64, "Load average over 15 minutes")),
    _sensor("memory", "node", "steady",
        ("node_memory_size", "gauge", "bytes", 256 * GIB, "Usable memory"),
        ("node_memory_available", "gauge", "bytes", 256 * GIB, "Memory that can be had without swapping"),
        ("node_memory_free", "gauge", "bytes", 256 * GIB, "Unused memory"),
        ("node_memory_anonymous", "gauge", "bytes", 256 * GIB, "Anonymous memory"),
        ("node_memory_shared", "gauge", "bytes", 16 * GIB, "Shared memory and tmpfs"),
        ("node_memory_cache", "gauge", "bytes", 256 * GIB, "File cache, without shared memory"),
        ("node_memory_dirty", "gauge", "bytes", GIB, "Cache waiting to be written"),
        ("node_swap_used", "gauge", "bytes", 16 * GIB, "Swap in use")),
    _sensor("paging", "node", "steady",
        ("node_faults", "counter", "", 1e6, "Page faults"),
        ("node_major_faults", "counter", "", 1e3, "Page faults that read from disk"),
        ("node_paged_in", "counter", "bytes", GIB, "Data paged in from disk"),
        ("node_paged_out", "counter", "bytes", GIB, "Data paged out to disk"),
        ("node_swapped_in", "counter", "bytes", GIB, "Data read from swap"),
        ("node_swapped_out", "counter", "bytes", GIB, "Data written to swap"),
        ("node_oom_kills", "counter", "", 1, "Processes killed for lack of memory")),
    _sensor("pressure", "node", "steady",
        ("node_cpu_stall", "counter", "seconds", 1, "Time that some task waited for a CPU"),
        ("node_memory_stall", "counter", "seconds", 1, "Time that some task waited for memory"),
        ("node_memory_full_stall", "counter", "seconds", 1, "Time that all busy tasks waited for memory"),
        ("node_io_stall", "counter", "seconds", 1, "Time that some task waited for I/O"),
        ("node_io_full_stall", "counter", "seconds", 1, "Time that all busy tasks waited for I/O")),
    _sensor("disks", "disk", "steady",
        ("disk_reads", "counter", "", 1e4, "Reads completed"),
        ("disk_writes", "counter", "", 1e4, "Writes completed"),
        ("disk_read", "counter", "bytes", GIB, "Data read"),
        ("disk_written", "counter", "bytes", GIB, "Data written"),
        ("disk_busy", "counter", "seconds", 1, "Time with I/O in flight")),
    _sensor("network", "interface", "steady",
        ("network_received", "counter", "bytes", GIB, "Data received"),
        ("network_sent", "counter", "bytes", GIB, "Data sent"),
        ("network_received_packets", "counter", "", 1e5, "Packets received"),
        ("network_sent_packets", "counter", "", 1e5, "Packets sent"),
        ("network_faults", "counter", "", 100, "Packets dropped or in error, both ways")),
    _sensor("numa", "numa", "slow",
        ("numa_free", "gauge", "bytes", 64 * GIB, "Unused memory on the NUMA node"),
        ("numa_local_pages", "counter", "", 1e6, "Pages allocated here by tasks running here"),
        ("numa_remote_pages", "counter", "", 1e6, "Pages allocated here by tasks running elsewhere"),
        ("numa_missed_pages", "counter", "", 1e6, "Pages allocated here though wanted elsewhere")),
    _sensor("frequency", "cpu", "slow",
        ("cpu_frequency", "gauge", "hertz", 4e9, "Clock frequency")),
    _sensor("threads", "thread", "fast",
        ("cpu", "counter", "seconds", 1, "Time on a CPU"),
        ("wait", "counter", "seconds", 1, "Time runnable but waiting for a CPU"),
        ("system", "counter", "seconds", 1, "Time in the kernel"),
        ("minor_faults", "counter", "", 1e5, "Page faults served from memory"),
        ("major_faults", "counter", "", 1e3, "Page faults that read from disk"),
        ("current_cpu", "gauge", "", 1, "The CPU that it last ran on"),
        ("allowed_cpus", "gauge", "", 1, "How many CPUs it may run on"),
        ("blocked", "gauge", "", 1, "1 in uninterruptible sleep, which is mostly I/O")),
    _sensor("switches", "thread", "slow",
        ("voluntary_switches", "counter", "", 1e4, "Times that it gave up its CPU"),
        ("involuntary_switches", "counter", "", 1e3, "Times that it was preempted")),
    _sensor("processes", "process", "fast",
        ("process_user", "counter", "seconds", 8, "Time in user code, over all threads"),
        ("process_system", "counter", "seconds", 8, "Time in the kernel, over all threads"),
        ("process_minor_faults", "counter", "", 1e5, "Page faults served from memory"),
        ("process_major_faults", "counter", "", 1e3, "Page faults that read from disk"),
        ("process_threads", "gauge", "", 8, "Threads"),
        ("process_resident", "gauge", "bytes", 4 * GIB, "Resident memory"),
        ("process_virtual", "gauge", "bytes", 16 * GIB, "Address space")),
    _sensor("footprint", "process", "slow",
        ("process_anonymous", "gauge", "bytes", 4 * GIB, "Resident anonymous memory"),
        ("process_mapped", "gauge", "bytes", GIB, "Resident pages of mapped files"),
        ("process_shared", "gauge", "bytes", GIB, "Resident shared memory"),
        ("process_swapped", "gauge", "bytes", GIB, "Memory in swap")),
    _sensor("io", "process", "steady",
        ("process_read", "counter", "bytes", GIB, "Data read by system calls, with reaped children's"),
        ("process_written", "counter", "bytes", GIB, "Data written by system calls, with reaped children's"),
        ("process_read_calls", "counter", "", 1e5, "Calls that read"),
        ("process_write_calls", "counter", "", 1e5, "Calls that write"),
        ("process_disk_read", "counter", "bytes", GIB, "Data fetched from storage"),
        ("process_disk_written", "counter", "bytes", GIB, "Data sent to storage")),
    _sensor("job", "job", "fast",
        ("job_cpu", "counter", "seconds", 64, "CPU time of the process tree, with exited children"),
        ("job_wait", "counter", "seconds", 64, "Time that its threads waited for a CPU"),
        ("job_resident", "gauge", "bytes", 256 * GIB, "Resident memory, summed over processes"),
        ("job_processes", "gauge", "", 64, "Processes"),
        ("job_threads", "gauge", "", 64, "Threads")),
    _sensor("cgroup", "job", "steady",
        ("cgroup_cpu", "counter", "seconds", 64, "CPU time of the job's cgroup"),
        ("cgroup_quota", "gauge", "", 64, "The tightest CPU quota on it or above it, in CPUs"),
        ("cgroup_periods", "counter", "", 10, "Periods of that quota"),
        ("cgroup_throttled_periods", "counter", "", 10, "Periods in which the quota ran out"),
        ("cgroup_throttled", "counter", "seconds", 1, "Time held back by the quota"),
        ("cgroup_memory", "gauge", "bytes", 256 * GIB, "Memory charged to the cgroup"),
        ("cgroup_memory_limit", "gauge", "bytes", 256 * GIB, "The tightest memory limit on it or above it"),
        ("cgroup_anonymous", "gauge", "bytes", 256 * GIB, "Anonymous memory"),
        ("cgroup_shared", "gauge", "bytes", 16 * GIB, "Shared memory and tmpfs"),
        ("cgroup_cache", "gauge", "bytes", 256 * GIB, "File cache, without shared memory"),
        ("cgroup_memory_stall", "counter", "seconds", 1, "Time that some task waited for memory (v2)")),
    _sensor("probe", "process", "fast",
        ("omp_regions", "counter", "", 1e4, "Outermost parallel regions"),
        ("omp_time", "counter", "seconds", 1, "Time in them"),
        ("omp_barriers", "counter", "", 1e4, "Barriers inside them"),
        ("omp_team", "gauge", "", 8, "Threads that the latest one asked for"),
        ("mpi_calls", "counter", "", 1e4, "MPI calls"),
        ("mpi_collectives", "counter", "", 1e4, "Those that were collective"),
        ("mpi_time", "counter", "seconds", 1, "Time in MPI calls, which is mostly waiting"),
        ("mpi_sent", "counter", "bytes", GIB, "Data that the rank put into them"),
        ("progress", "counter", "", 1e3, "Progress that the program reported")),
    _sensor("program", "variable", "fast",
        ("value", "gauge", "", 1, "One of the program's own sensors or knobs")),
    _sensor("counters", "job", "steady",
        ("perf_cycles", "gauge", "", 1e11, "Cycles a second, in user code"),
        ("perf_instructions", "gauge", "", 1e11, "Instructions a second, in user code"),
        ("perf_cache_references", "gauge", "", 1e9, "Last-level cache references a second"),
        ("perf_cache_misses", "gauge", "", 1e9, "Last-level cache misses a second"),
        ("perf_cpus", "gauge", "", 64, "CPUs in use, by the task clock"),
        ("perf_faults", "gauge", "", 1e5, "Page faults a second, in user code")),
)

SIGNALS = _sensor("signals", "thread", "fast",
    ("demand", "gauge", "ratio", 1, "Share of the time that the thread ran or wanted to"),
    ("own_cpu_busy", "gauge", "ratio", 1, "How busy its CPU is"),
    ("spare_cpu", "gauge", "ratio", 1, "How idle the job's best CPU is, of those it cannot reach"),
    ("remote_spare_cpu", "gauge", "ratio", 1, "The same, on other NUMA nodes"),
    ("blocked_share", "gauge", "ratio", 1, "Share of about the last second in uninterruptible sleep"),
    ("runnable_threads", "gauge", "threads", 64, "The job's demand, summed over threads"),
    ("runnable_per_cpu", "gauge", "threads", 2, "That, for each CPU that the job was given"),
    ("idle_share", "gauge", "ratio", 1, "How idle the job's CPUs are"),
    ("mean_use", "gauge", "ratio", 1, "Share of its CPUs that the job has used since the start"),
    ("gpu", "gauge", "", 1, "1 if the job holds a GPU"),
    ("quota_use", "gauge", "ratio", 1, "Share of the CPU quota in use"),
    ("throttled_share", "gauge", "ratio", 1, "Share of periods in which the quota ran out"),
    ("memory_use", "gauge", "ratio", 1, "Share that cannot be freed, of the cgroup's limit or of the node"),
    ("memory_stall", "gauge", "ratio", 1, "Time stalled on memory: the cgroup's, or else the node's"),
    ("asked_threads", "gauge", "threads", 64, "Threads that the job would run if trimtab held none back"),
    ("reachable_cpus", "gauge", "", 64, "The job's CPUs that its busy processes may run on"),
    ("foreign_cpus", "gauge", "CPUs", 64, "How many of those other programs keep busy"),
    ("crowding", "gauge", "threads", 2, "Asked threads and other programs, per CPU within reach or quota"),
    ("can_stop_spin", "gauge", "", 1, "1 if the job has OpenMP threads whose spin can be stopped"),
    ("can_shrink", "gauge", "ratio", 1, "Share of the time in parallel regions that may be shrunk to fit"),
    ("can_limit_blas", "gauge", "", 1, "1 if the job has BLAS pools that may be limited to fit"),
    ("can_slice", "gauge", "", 1, "1 if the job may take turns with others"),
    ("shrunk", "gauge", "", 1, "1 while its teams are shrunk"),
    ("phase", "gauge", "", 1, "The job's phase: compute, serial, contended, communication, io or waiting"),
    ("phase_probability", "gauge", "ratio", 1, "How likely it is that the job is in that phase"),
    ("next_phase", "gauge", "", 1, "The likeliest phase to follow"),
    ("task_phase", "gauge", "", 1, "The phase of the thread's own process"),
    ("helped_pin", "gauge", "", 1, "Trust, from 0 to 1, that pinning helps in this phase, from memory"),
    ("helped_spin", "gauge", "", 1, "The same for stopping the spin"),
    ("helped_threads", "gauge", "", 1, "The same for shrinking teams"),
    ("helped_blas", "gauge", "", 1, "The same for limiting BLAS"),
    ("helped_slice", "gauge", "", 1, "The same for taking turns"),
)
"""Derived by the agent for the rules."""

RANK_SIGNALS = _sensor("ranks", "process", "slow",
    ("lag", "gauge", "ratio", 1, "Share of the time that most other ranks wait for this one"),
    ("node_lag", "gauge", "ratio", 1, "The same for its node's median rank, among the job's nodes"),
    ("imbalance", "gauge", "ratio", 1, "Share of the time that the average rank waits for the slowest"),
    ("outlier", "gauge", "", 1, "1 if the rank has left its class"),
)
"""Derived by the aggregator, for the rules of scope 'ranks'."""

FILE_SIGNALS = _sensor("files", "look", "fast",
    ("file_sequential", "gauge", "ratio", 1, "How likely it is that a file's latest accesses are sequential"),
    ("file_strided", "gauge", "ratio", 1, "The same for strided"),
    ("file_random", "gauge", "ratio", 1, "The same for random"),
    ("file_reading", "gauge", "ratio", 1, "How likely it is that they include reading"),
    ("file_uniform", "gauge", "ratio", 1, "How likely it is that they are all of one size"),
    ("file_request", "gauge", "", 1e6, "Their mean size in bytes"),
    ("file_predictable", "gauge", "ratio", 1, "Share of its latest jumps that earlier runs foretold"),
    ("file_stall", "gauge", "ratio", 1, "Share of the time that a process waited for its reads of it"),
    ("file_passes", "gauge", "ratio", 1, "Bytes moved through it, over the furthest offset"),
    ("file_prefetching", "gauge", "", 1, "1 while data that was not cached is being prefetched"),
)
"""Derived by the agent, for the rules of scope 'file'."""

ACTIVITY = _sensor("activity", "job", "fast",
    ("activity_busy", "gauge", "ratio", 1, "Threads that ran or wanted to, up to one"),
    ("activity_contention", "gauge", "ratio", 1, "Share of that time spent waiting for a CPU"),
    ("activity_system", "gauge", "ratio", 1, "Share of the CPU time spent in the kernel"),
    ("activity_io", "gauge", "ratio", 1, "Bytes moved (1 is 640 MiB/s, 0.75 is 64), or blocking"),
    ("activity_mpi", "gauge", "ratio", 1, "Share of the busy time spent in MPI calls"),
    ("activity_width", "gauge", "ratio", 1, "A quarter of the binary logarithm of the busy threads"),
)
"""What phases are told apart by."""
# fmt: on

_OWN = ("demand", "own_cpu_busy", "spare_cpu", "remote_spare_cpu", "blocked_share", "task_phase")
_SPAN = Metric("span_ms", "gauge", "", 1000, "How long the look covered", "job", "looks")
JOB_LOOKS = SensorSpec("looks", "job", "fast", (_SPAN, *(m for m in SIGNALS.metrics if m.name not in _OWN)))
THREAD_LOOKS = SensorSpec(
    "thread_looks",
    "look",
    "fast",
    tuple(m for spec in (*_SENSORS, SIGNALS) for m in spec.metrics if m.name in ("cpu", "wait", *_OWN)),
)
OTHER_INPUTS = _sensor("inputs", "look", "fast", ("input", "gauge", "", 1, "Any other input of the rules"))
JOB_SIGNALS_FOR_FILES = ("memory_use", "memory_stall")
FILE_LOOKS = SensorSpec(
    "file_looks",
    "look",
    "fast",
    (_SPAN, *FILE_SIGNALS.metrics, *(m for m in SIGNALS.metrics if m.name in JOB_SIGNALS_FOR_FILES)),
)
TRAILS = {spec.name: spec for spec in (ACTIVITY, JOB_LOOKS, THREAD_LOOKS, OTHER_INPUTS, FILE_LOOKS)}
"""Stored with the samples, for training and replay. They are not exported."""

SENSORS = {sensor.name: sensor for sensor in _SENSORS}
METRICS = {metric.name: metric for sensor in _SENSORS for metric in sensor.metrics}
RULE_INPUTS = {
    metric.name: metric
    for metric in (*METRICS.values(), *SIGNALS.metrics, *RANK_SIGNALS.metrics, *FILE_SIGNALS.metrics)
    if metric.scope not in ("disk", "interface", "numa", "variable")
}
"""The metrics that have one value for each thread: its own, or its process's, CPU's, job's or node's."""
PROGRAM_SENSOR = "sensor."
"""What a rule puts before the name of one of the program's own sensors."""
