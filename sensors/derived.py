"""The signals that are derived from samples for the rules, and the streams that they are stored in."""

from ..core.metric import Metric, SensorSpec, describe
from ..core.scopes import JOB, PROCESS, THREAD, Scope
from .tasks import Threads

_RULE_INPUT = Scope("look", of_job=True)

# fmt: off
SIGNALS = describe("signals", THREAD, "fast",
    ("demand", "gauge", "ratio", 1, "Share of the time that the thread ran or wanted to"),
    ("own_cpu_busy", "gauge", "ratio", 1, "How busy its CPU is"),
    ("spare_cpu", "gauge", "ratio", 1, "How idle the job's best CPU is, of those it cannot reach"),
    ("remote_spare_cpu", "gauge", "ratio", 1, "The same, on other NUMA nodes"),
    ("spare_core", "gauge", "ratio", 1, "How idle a whole core out of its reach is, while it shares its own"),
    ("blocked_share", "gauge", "ratio", 1, "Share of about the last second in uninterruptible sleep"),
    ("runnable_threads", "gauge", "threads", 64, "The job's demand, summed over threads"),
    ("runnable_per_cpu", "gauge", "threads", 2, "That, for each CPU that the job was given"),
    ("idle_share", "gauge", "ratio", 1, "How idle the job's CPUs are"),
    ("idle_cores", "gauge", "ratio", 1, "How idle the job's cores are, each as its busiest hardware thread"),
    ("mean_use", "gauge", "ratio", 1, "Share of its CPUs that the job has used since the start"),
    ("gpu", "gauge", "", 1, "1 if the job holds a GPU"),
    ("quota_use", "gauge", "ratio", 1, "Share of the CPU quota in use"),
    ("throttled_share", "gauge", "ratio", 1, "Share of periods in which the quota ran out"),
    ("memory_use", "gauge", "ratio", 1, "Share that cannot be freed, of the cgroup's limit or of the node"),
    ("memory_stall", "gauge", "ratio", 1, "Time stalled on memory: the cgroup's, or else the node's"),
    ("asked_threads", "gauge", "threads", 64, "Threads that the job would run if trimtab held none back"),
    ("reachable_cpus", "gauge", "", 64, "The job's CPUs that its busy threads may run on"),
    ("foreign_cpus", "gauge", "CPUs", 64, "How many of those other programs keep busy"),
    ("confined_threads", "gauge", "threads", 64, "Asked threads that lack a CPU only because of their masks"),
    ("crowding", "gauge", "threads", 2, "Asked threads and other programs, per CPU within reach or quota"),
    ("excess_threads", "gauge", "threads", 2, "How many more of those there are than CPUs or quota"),
    ("can_stop_spin", "gauge", "", 1, "1 if the job has OpenMP threads whose spin can be stopped"),
    ("can_shrink", "gauge", "ratio", 1, "Share of the time in parallel regions that may be shrunk to fit"),
    ("can_limit_blas", "gauge", "", 1, "1 if the job has BLAS pools that could be limited to fit"),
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

RANK_SIGNALS = describe("ranks", PROCESS, "slow",
    ("lag", "gauge", "ratio", 1, "Share of the time that most other ranks wait for this one"),
    ("node_lag", "gauge", "ratio", 1, "The same for its node's median rank, among the job's nodes"),
    ("imbalance", "gauge", "ratio", 1, "Share of the time that the average rank waits for the slowest"),
    ("outlier", "gauge", "", 1, "1 if the rank has left its class"),
)
"""Derived by the aggregator, for the rules of scope 'ranks'."""

FILE_SIGNALS = describe("files", _RULE_INPUT, "fast",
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

ACTIVITY = describe("activity", JOB, "fast",
    ("activity_busy", "gauge", "ratio", 1, "Threads that ran or wanted to, up to one"),
    ("activity_contention", "gauge", "ratio", 1, "Share of that time spent waiting for a CPU"),
    ("activity_system", "gauge", "ratio", 1, "Share of the CPU time spent in the kernel"),
    ("activity_io", "gauge", "ratio", 1, "Bytes moved (1 is 640 MiB/s, 0.75 is 64), or blocking"),
    ("activity_mpi", "gauge", "ratio", 1, "Share of the busy time spent in MPI calls"),
    ("activity_width", "gauge", "ratio", 1, "A quarter of the binary logarithm of the busy threads"),
)
"""What phases are told apart by."""
# fmt: on

_OWN = (
    "demand",
    "own_cpu_busy",
    "spare_cpu",
    "remote_spare_cpu",
    "spare_core",
    "blocked_share",
    "task_phase",
)
_SPAN = Metric("span_ms", "gauge", "", 1000, "How long the evaluation covered", "job", "looks")
JOB_INPUTS = SensorSpec("looks", JOB, "fast", (_SPAN, *(m for m in SIGNALS.metrics if m.name not in _OWN)))
THREAD_INPUTS = SensorSpec(
    "thread_looks",
    _RULE_INPUT,
    "fast",
    tuple(m for spec in (Threads.spec, SIGNALS) for m in spec.metrics if m.name in ("cpu", "wait", *_OWN)),
)
OTHER_INPUTS = describe(
    "inputs", _RULE_INPUT, "fast", ("input", "gauge", "", 1, "Any other input of the rules")
)
JOB_SIGNALS_FOR_FILES = ("memory_use", "memory_stall")
FILE_INPUTS = SensorSpec(
    "file_looks",
    _RULE_INPUT,
    "fast",
    (_SPAN, *FILE_SIGNALS.metrics, *(m for m in SIGNALS.metrics if m.name in JOB_SIGNALS_FOR_FILES)),
)
RECORDED_INPUTS = {
    spec.name: spec for spec in (ACTIVITY, JOB_INPUTS, THREAD_INPUTS, OTHER_INPUTS, FILE_INPUTS)
}
"""Stored with the samples, for training and replay. They are not exported."""

PROGRAM_SENSOR = "sensor."
"""What a rule puts before the name of one of the program's own sensors."""
