"""What an attached client sees of a job on one node. The aggregator passes it on unread."""

import msgspec

from .records import Action, Finding, Frame, Mark, Region


class Reading(msgspec.Struct, array_like=True):
    """A sensor's latest totals."""

    sensor: str
    time: float
    rows: list[str]
    totals: bytes
    """Rows by the sensor's metrics, as little-endian doubles, with counters as the kernel gave them."""


class LiveTask(msgspec.Struct, array_like=True, gc=False):
    """A task of a running job, as the terminal view lists it."""

    key: str
    pid: int
    tid: int | None
    name: str
    rank: int | None = None
    cpus: str = ""
    """For a thread, those that it may run on now."""
    group: int | None = None
    """For a process, its class."""
    role: str = ""


class OwnKnob(msgspec.Struct):
    """A knob that the program declares, with its present value."""

    name: str
    takes: str
    value: str


class ThreadStack(msgspec.Struct):
    """Where one thread is."""

    pid: int
    tid: int
    name: str
    """Of its process."""
    rank: int | None
    state: str
    """'runs', 'sleeps', or 'waits' and for what."""
    frames: list[Frame] = []
    """From the outermost in."""


class Stacks(msgspec.Struct):
    """Where a job's threads on one node are."""

    threads: list[ThreadStack]
    notes: list[str]


class Snapshot(msgspec.Struct):
    """A running job on one node, at one instant."""

    node: str
    at: float
    """Seconds from the job's start."""
    cpus: list[int]
    phase: str | None
    automatic: bool
    progress: float | None
    """A total. None if the job gives no sign of its progress."""
    progress_unit: str
    findings: list[Finding]
    active: list[str]
    """The findings that hold now."""
    acceptable: list[str]
    """Those that the rules would repair if they were allowed to."""
    actions: list[Action]
    marks: list[Mark]
    knobs: list[OwnKnob]
    readings: list[Reading]
    tasks: list[LiveTask] = []
    regions: list[Region] = []
    stacks: Stacks | None = None
    """None until they have been read."""
