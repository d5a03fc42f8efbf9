"""What is known about a job. These travel on the wire, and are stored in its run as JSON.

Times count seconds from the job's start. A record replaces any earlier one of its type and key.
New fields need defaults, so that stored runs keep opening.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec

from .identity import TaskId

RAW_VALUE_BYTES = 4
"""Savings are counted against float32."""
MAX_ROUTE_STEPS = 32768
URGENT_GROWTH = 3.0


class Record(msgspec.Struct, tag=str.lower, tag_field="record"):
    """One fact about a run. A later record with the same key replaces it."""

    key: str


class Job(Record, kw_only=True):
    """Its key is the id of the job and of its run."""

    argv: list[str]
    program: str = ""
    """Runs of one program share their phases and their memory. Without one, a run shares nothing."""
    mode: Literal["run", "watch", "batch"]
    """'batch' is a scheduler's job that the service found."""
    uid: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    host: str
    boot_id: str
    started_unix: float
    started_clock: float
    root: TaskId
    owner: TaskId
    """The `trimtab run` or `trimtab watch` that asked. The agent lets go of the job if it dies."""
    cpus: list[int]
    """What the job was given. No action goes outside these."""
    steer: bool = True
    exact: bool = False
    """Whether thread counts and the program's knobs must be left alone."""
    allow: list[str] = []
    probe: Literal["on", "off", "missing"] = "off"
    counters: bool = False
    shrinkable: list[tuple[str, str]] = []
    """Patterns for the library and the function of each region that may be shrunk with `--allow threads`."""
    identical: list[tuple[str, str]] = []
    """Those of them that give the same bits with any number of threads, and so need no allowance."""
    helpers: list[int] = []
    """Children of the owner that are trimtab's, not the job's."""
    interval_seconds: float | None = None
    tags: dict[str, str] = {}
    scheduler: str | None = None
    batch_job_id: str | None = None
    slurm_job_id: str | None = None
    rules: dict[str, Any] | None = None
    """The rule base in force, as rules.model.RuleBase."""
    tolerances: dict[str, float] = {}
    """As core.tolerances has them."""
    provenance: dict[str, str] = {}
    """Facts about its system and its source."""
    number: int = 1
    """Among its agent's live jobs. It names the job's streams."""
    thorough_after: float = 0.0
    """The age from which its aggregator's reviews use scikit-learn."""
    array_task: str | None = None
    """Its other id if it is a task of an array, such as '1234_5'."""
    profile: bool = False
    """Whether its functions are sampled from the start."""
    quota_threads: int | None = None
    """The size to which its pools were cut from the start, to fit a CPU quota."""
    of_step: bool = False
    """Whether it stands for all the ranks of a scheduler's step on its node."""

    @property
    def shared(self) -> bool:
        """Whether it is named after a scheduler's job or step, and so may have many nodes and owners."""
        return self.mode == "batch" or self.of_step


class Task(Record):
    """A process or a thread of the job."""

    pid: int
    tid: int | None
    """None for a whole process."""
    name: str
    rank: int | None = None
    allowed_cpus: str = ""
    """As first seen."""
    environment: dict[str, str] = {}
    step: str | None = None


class Libraries(Record):
    """Those that one of the job's programs, which is its key, has loaded."""

    names: list[str]
    modules: list[str] = []
    """Other shared objects, such as Python's extensions, without their versions."""


class Rules(Record):
    """A rule base that replaced the job's."""

    at: float
    rules: dict[str, Any]


class Difference(msgspec.Struct):
    """One of a run's totals that has left its usual band."""

    metric: str
    value: float
    usual: float
    degree: float


class Finding(Record):
    """One kind of trouble, over the whole run. Its key is the rule output that found it."""

    kind: str
    at: float
    end: float
    seconds: float
    """How long it held, over all its episodes."""
    degree: float
    text: str
    advice: str
    tasks: list[str]
    unless: tuple[str, ...] = ()
    """If the run has a finding of one of these kinds, that explains this one, and its advice is withheld."""
    differences: list[Difference] = []
    """From the baseline, if it is a broken contract."""
    cost_seconds: float | None = None
    """The wall time that it lost, where that can be told."""
    evidence: dict[str, float | str] = {}
    settings: dict[str, str] = {}
    """Variables of the environment that would cure it."""
    explains: tuple[str, ...] = ()
    """The kinds of finding that follow from this one."""
    fatal: bool = False
    """Whether it ends or stops the job, or is about to. It then comes first, whatever it cost."""


class Decision(Record):
    """Why an output fired, for the task on which it was strongest."""

    at: float
    output: str
    task: str
    value: float
    inputs: dict[str, float | None]
    memberships: dict[str, dict[str, float]]
    strengths: dict[str, float]
    """By the text of each rule that bears on the output."""
    onset: bool = False
    """Whether the output came on just then. If not, this is the reason for an action."""
    phase: str | None = None
    phase_probability: float | None = None


class Action(Record):
    """One change to the job: what it was, why, what it gained, and when it was undone."""

    actuator: str
    at: float
    text: str
    by: Literal["rules", "user"]
    tasks: list[str]
    decision: str | None = None
    error: str | None = None
    gain: float | None = None
    """Progress with the action over progress without it; None where no progress signal verified it."""
    gain_low: float | None = None
    gain_high: float | None = None
    """The gain's 95% interval."""
    finding: str | None = None
    wait_before: float | None = None
    wait_after: float | None = None
    """Seconds waited for a CPU per second, over the job's threads."""
    undone_at: float | None = None
    undone_because: str | None = None
    phase: str | None = None
    remembered: bool = False
    """Whether it had helped before in that phase."""
    value: float | None = None
    """What a knob was set to."""
    who: str | None = None
    """The person who asked for it."""

    @property
    def is_loss(self) -> bool:
        """Whether its gain's interval lies wholly below 1."""
        return self.gain_high is not None and self.gain_high < 1


class Mark(Record):
    """A person's note on the timeline."""

    at: float
    who: str
    text: str


class Phase(Record):
    """A stretch of the run with one kind of work."""

    name: str
    start: float
    end: float | None
    own_model: bool


class Hmm(msgspec.Struct):
    """A hidden Markov model, with independent Gaussians over the catalogue's ACTIVITY."""

    names: list[str]
    """Each state's phase."""
    start: list[float]
    transitions: list[list[float]]
    means: list[list[float]]
    variances: list[list[float]]


class PhaseModel(Record, tag="learned"):
    """The program's own model as this run leaves it, for the next."""

    model: Hmm | None = None
    states: int = 0
    runs: int = 0
    seconds: float = 0.0
    """How long the program had run, in all, at the last fit."""
    fresh_seconds: float = 0.0
    """With this run's length, how long it has run since."""
    problem: str = ""
    """Why the last fit gave no model."""


class ActionOutcome(Record, tag="lesson"):
    """Whether an actuator helped in a phase, kept for the program's later runs."""

    phase: str
    actuator: str
    helps: bool
    gain: float | None = None
    value: float | None = None
    loss: bool = False
    """Whether it clearly slowed the job, so that it is not tried again."""


class RunMeasures(Record, tag="profile"):
    """The measures of a run that succeeded, for the contracts of later ones."""

    values: dict[str, float]
    departed: bool = False


class Band(msgspec.Struct):
    """The usual value of one of a command's totals, and how far it may stray."""

    usual: float
    below: float
    above: float


class Baseline(msgspec.Struct):
    """What is normal for a command, from its earlier runs."""

    runs: int
    bands: dict[str, Band]


class Region(Record):
    """One process's calls of one parallel region, MPI function or named region."""

    task: str
    kind: str
    name: str
    count: int
    total_seconds: float
    mean_seconds: float
    sd_seconds: float
    min_seconds: float
    max_seconds: float
    bytes: int = 0
    team: int | None = None
    shrunk: int = 0
    """How many of the calls ran with fewer threads than were asked for."""
    library: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None


class Traffic(msgspec.Struct):
    """The reads and writes of a file."""

    reads: int = 0
    read_bytes: int = 0
    read_seconds: float = 0.0
    writes: int = 0
    written_bytes: int = 0
    write_seconds: float = 0.0


class File(Record):
    """What the job's processes on one node did with one file."""

    path: str
    layers: dict[str, Traffic]
    """Of 'system', 'stdio' and 'mpi', or with no probe, 'proc'."""
    processes: int = 0
    kernel_reads: int = 0
    kernel_writes: int = 0
    """System calls, with those that stdio made."""
    syncs: int = 0
    stalled_seconds: float = 0.0
    prefetches: int = 0
    reading: dict[str, float] = {}
    writing: dict[str, float] = {}
    """About how many accesses had each pattern: in windows with reads, and in those of writes alone."""
    sizes: dict[str, float] = {}


class Route(Record):
    """Where one process's reads of a file jumped to, in order."""

    path: str
    steps: bytes
    """Zstandard over little-endian words: a block of 4 KiB in the low 40 bits, and a length in the next
    16."""


class RouteModel(msgspec.Struct):
    """A sparse hidden Markov model of a file's routes, as little-endian arrays."""

    steps: bytes
    """What each state emits, in the order of the blocks."""
    starts: bytes
    """Where each state's transitions start, likeliest first, and where the last state's end."""
    targets: bytes
    chances: bytes


class Totals(Record):
    """One sensor's counters for one task, exactly as last read."""

    task: str
    counters: dict[str, float]


class Volume(Record):
    """What one node has sent for the run."""

    values: int
    bytes: int
    through: float
    """Its samples are complete up to this time."""
    ticks: int | None = None
    """How many times the job's threads have been sampled."""


class Bounds(Record):
    """For one sensor, which is its key, the widest bound so far of each metric that has not been exact."""

    widest: dict[str, float]


class TaskClass(msgspec.Struct):
    """Tasks that behave alike, and the one that stands for them."""

    id: int
    representative: str | None
    tasks: list[str]
    ended: list[str]
    """The tasks that were in it when they ended."""


class Outlier(msgspec.Struct):
    """A task that behaved unlike its class for a time."""

    task: str
    at: float
    end: float


class Grouping(Record):
    """The classes and the chosen metrics of one scope, which is its key."""

    classes: list[TaskClass]
    metrics: list[str]
    outliers: list[Outlier]
    """Every task that has been one."""
    clusterings: int

    def renamed(self, name: Callable[[str], str]) -> "Grouping":
        classes = [
            TaskClass(
                c.id,
                c.representative and name(c.representative),
                [*map(name, c.tasks)],
                [*map(name, c.ended)],
            )
            for c in self.classes
        ]
        outliers = [Outlier(name(outlier.task), outlier.at, outlier.end) for outlier in self.outliers]
        return Grouping(self.key, classes, self.metrics, outliers, self.clusterings)


REFLEX_NOTE = "reflex"
"""The key of the note that the probe has stopped a spin by itself, perhaps too briefly to be an action."""


class Note(Record):
    """Something that trimtab could not see or do."""

    text: str


class Usage(Record):
    """What a scheduler's job was given on one node, and has used."""

    host: str
    cpus: int = 0
    memory_bytes: float | None = None
    cpu_seconds: float = 0.0
    peak_resident_bytes: float = 0.0
    peak_held_bytes: float = 0.0
    """Anonymous and shared memory, where the job has a memory cgroup of its own."""
    threads: int = 0
    processes: int = 0
    ranks: int = 0
    """How many of each are busy when the job is at its widest."""


class Accounting(Record, kw_only=True):
    """The scheduler's own record of the job, over all its nodes."""

    name: str
    account: str
    partition: str
    state: str
    started_unix: float
    ended_unix: float | None
    limit_seconds: float | None
    nodes: list[str]
    served: list[str] = []
    """Those of them whose agents reported to this run's aggregator."""
    cpus: int
    memory_bytes: float | None
    restarts: int = 0
    exit_code: int | None = None


class GpuUse(msgspec.Struct):
    """A job's use of one GPU or MIG instance."""

    id: str
    name: str
    seconds: float = 0.0
    """How long the job had a process on it."""
    measured_seconds: float = 0.0
    """How much of that its use was known for. Under MIG it never is."""
    busy_seconds: float = 0.0
    working_seconds: float = 0.0
    """From the job's first kernel to its last."""
    waited: dict[str, float] = {}
    """Its idle seconds meanwhile, by what the job's threads did: `cpu_wait`, `storage`, or running flat out
    in the process that drives it (`main`) or in others (`workers`)."""
    workers: int = 0
    """The most that ran flat out at once."""
    far_seconds: float = 0.0
    """How long all the job's working threads ran outside `local_cpus`, those of its NUMA node."""
    local_cpus: str = ""
    peak_memory_bytes: float | None = None
    memory_bytes: float | None = None
    energy_joules: float | None = None
    throttled_seconds: float = 0.0
    whole_device: bool = False
    """Whether the figures include any other program's use, since the job's could not be told apart."""


class JobGpus(Record):
    """A job's GPUs on one node."""

    given: int = 0
    """How many its environment says that it has."""
    count: int = 0
    """That, or as many as it has opened."""
    seconds: float = 0.0
    unopened_seconds: float = 0.0
    """Summed over the GPUs that it was given and had no process on."""
    gpus: list[GpuUse] = []


class Energy(Record):
    """A job's share of what one node's processors and memory drew, and the whole of that."""

    joules: float
    node_joules: float


class NodeTraffic(Record):
    """What one whole node moved over its fabric and its shared file systems while the job ran."""

    bytes: dict[str, float]
    """By metric."""


class Growth(msgspec.Struct):
    """Memory that has grown steadily until `end`."""

    since: float
    end: float
    bytes_per_second: float
    held_bytes: float
    seconds_left: float | None = None
    """Until the job's limit, or the node's memory, is reached."""
    process: str = ""
    """The name of the largest."""

    @property
    def urgent(self) -> bool:
        """A program that is only loading its data stops long before it has grown so many times as much."""
        return self.seconds_left is not None and self.seconds_left < URGENT_GROWTH * (self.end - self.since)


class Memory(Record):
    """What one agent has seen of the job's memory on its node."""

    host: str
    peak_bytes: int = 0
    limit_bytes: int | None = None
    oom_kills: int = 0
    possible_bytes: int = 0
    """What it may have held unseen, just before one of its processes ended."""
    growth: Growth | None = None


class Kill(Record):
    """A process, which is its key, that was killed or crashed."""

    at: float
    name: str
    pid: int
    rank: int | None
    signal: int
    out_of_memory: bool
    child: bool
    """False for the command itself."""

    @property
    def who(self) -> str:
        return f"{self.name} (PID {self.pid})" if self.rank is None else f"rank {self.rank} (PID {self.pid})"


class Stall(Record):
    """A time in which none of the job's threads on one node could go on."""

    since: float
    end: float
    """When that was last seen."""
    waits: list[str]
    """Who waits for what, in clauses."""
    ranks: int = 0
    world_size: int = 0
    """How many ranks the node has, and how many the job has."""
    in_mpi: bool = False
    forked: bool = False
    """Whether a forked child waits for a lock that no other process can release."""
    resumed: bool = False


class Stretch(msgspec.Struct):
    """All the intervals in which a job lost time in one way."""

    seconds: float = 0.0
    lost_seconds: float = 0.0
    threads: float = 0.0
    """The mean number of threads, or of requests, that had a part in it."""
    count: float = 0.0
    """Of files, bytes, regions or replies."""
    subject: str = ""
    """A process, a peer or a folder."""
    size_bytes: float = 0.0

    def joined(self, other: "Stretch") -> "Stretch":
        longer = max(self, other, key=lambda stretch: stretch.seconds)
        return msgspec.structs.replace(
            longer,
            seconds=self.seconds + other.seconds,
            lost_seconds=self.lost_seconds + other.lost_seconds,
            count=self.count + other.count,
        )


class TimeSplit(Record):
    """Where the job's threads' time went on one node, while one agent watched it."""

    seconds: dict[str, float]
    """By the names in core.time_uses."""
    stretches: dict[str, Stretch] = {}


class Frame(msgspec.Struct, frozen=True, array_like=True):
    """One function in a stack."""

    name: str
    file: str
    """Its source, or else its binary."""
    line: int | None = None
    own: bool = False
    """Whether it is the program's, and not an installed library's."""

    @property
    def place(self) -> str:
        """'solve (heat.c:40)'."""
        if not self.file or self.name.startswith("["):
            return self.name
        return f"{self.name} ({self.file.rpartition('/')[2]}{f':{self.line}' if self.line else ''})"


class StackSamples(Record):
    """The CPU time of each stack that was sampled on one node."""

    frames: list[Frame]
    stacks: list[tuple[list[int], float]]
    """Places in `frames`, from the outermost in, and seconds."""
    spinning_seconds: float = 0.0


class Gap(Record):
    """A stretch with no samples from one node."""

    start: float
    end: float
    samples: int
    """How many were dropped. None were taken while the agent was down."""


class Event(Record):
    """For the audit log, and not for any run."""

    unix: float
    event: Literal["command", "refusal"]
    who: str
    text: str
    job: str = ""
    kind: str = ""
    unlogged: Annotated[int, msgspec.Meta(ge=0, le=2**40)] = 0


class Ending(Record, kw_only=True):
    """How the job ended, with its totals."""

    key: str = ""
    wall_seconds: float
    cpu_seconds: float
    exact: bool = False
    """Whether the totals come from wait4, not from the last sample."""
    exit_code: int | None = None
    """As a shell gives it: 128 + N after signal N."""
    signal: int | None = None
    totals: dict[str, float] = {}


AnyRecord = (
    Job | Task | Rules | Finding | Decision | Action | Phase | PhaseModel | ActionOutcome | RunMeasures
    | Region | Totals | Volume | Bounds | Grouping | Note | Usage | Gap | Event | Ending | Mark | Libraries
    | File | Route | Accounting
    | JobGpus | Energy | NodeTraffic
    | Memory | Kill | Stall | TimeSplit | StackSamples
)  # fmt: skip


class Summary(msgspec.Struct):
    """A run, as it is listed."""

    job: Job
    state: str
    wall_seconds: float
    ending: Ending | None
    path: str
    accounting: Accounting | None = None
    expired: bool = False
    """Whether retention has removed its file."""


class Receipt(msgspec.Struct):
    """What `run` leaves for the experiment that started it."""

    run: str
    started_unix: float
    ending: Ending
