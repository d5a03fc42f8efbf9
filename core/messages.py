"""Every message on the wire: one ZeroMQ frame of MessagePack, tagged with its type."""

from typing import Annotated, Any

import msgspec

from .errors import RefusalKind
from .records import ActionOutcome, AnyRecord, Baseline, Ending, Finding, Hmm, Job, RouteModel, Summary
from .usage import Charge, GroupBy, NodePace, RunFilter, WastefulJob

PROTOCOL_VERSION = 2
OLDEST_AGENT_VERSION = 1
"""An aggregator serves the release before its own. So add fields only at the end, and with defaults."""
MAX_MESSAGE_BYTES = 32 * 2**20
MAX_LOOKED_NODES = 64
STREAMS_PER_JOB = 64
"""A stream's number is its job's times this, plus its sensor's place. The node's own come first."""


Sequence = Annotated[int, msgspec.Meta(ge=1, le=2**53)]


class Message(msgspec.Struct, array_like=True, omit_defaults=True):
    """A list that starts with its tag, since a frame can be shorter than its fields' names."""


# Agent and aggregator


class Hello(Message, tag=0):
    """`version` and the tag are the two fields that every version of the protocol keeps."""

    version: int
    host: str = ""
    session: str = ""
    """New each time that an agent starts; sequence numbers count within it."""
    first: Sequence = 1
    """The oldest batch that the agent still holds."""
    jobs: list[Job] = []
    """The jobs that had begun, and not ended, before that batch."""
    agent: str = ""
    """The same each time that it starts, if it has a spool."""
    late: int = 0
    """The batches up to this one have waited too long for any rule to fire on them."""


class Welcome(Message, tag=1):
    """The aggregator's answer to an agent's greeting."""

    version: int
    expected: int
    wants_counters: bool = False
    session: str = ""


class Rejoin(Message, tag=2):
    """The aggregator does not know this peer, or has missed a batch: say hello again."""


class Batch(Message, tag=3):
    """An agent's next frames and records."""

    sequence: Sequence
    frames: Annotated[list[tuple[int, bytes]], msgspec.Meta(max_length=2**17)]
    """Each with its stream's number."""
    records: list[tuple[str, AnyRecord]] = []
    """Each with its job's id."""


class Plan(Message, tag=4):
    """How one node is to send one scope of a job. Losing it costs bytes, and never accuracy."""

    job: str
    scope: str
    version: int
    metrics: list[str] = []
    usual: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0
    """The class of every task that `classes` does not name."""
    representatives: list[str] = []
    classes: dict[str, Annotated[int, msgspec.Meta(ge=0, le=2**31)]] = {}
    outliers: list[str] = []


class Restart(Message, tag=27):
    """The aggregator has not been decoding this node's frames of a job, and now needs key frames."""

    job: str


class Found(Message, tag=5):
    """What the aggregator's rules found, for the job's summary."""

    job: str
    findings: list[Finding]


class PriorRuns(Message, tag=18):
    """What earlier runs have taught about a job's program."""

    job: str
    model: Hmm | None = None
    outcomes: list[ActionOutcome] = msgspec.field(default_factory=list, name="lessons")
    baseline: Baseline | None = msgspec.field(default=None, name="signature")
    routes: dict[str, RouteModel] = {}
    """By path."""


class Counters(Message, tag=6):
    """The latest readings of the node and its jobs, unreduced, for Prometheus. They are not stored."""

    readings: list[tuple[str | None, str, list[str], bytes]]
    """The job or None, the sensor, the rows, and their little-endian doubles."""
    health: dict[str, float] = {}
    """The agent's own."""


class Ack(Message, tag=7):
    """How many of an agent's batches are safely stored."""

    durable: int
    """Every batch up to this one is on disk."""
    session: str = ""


# Clients, through the aggregator


class ListJobs(Message, tag=8):
    """Asks for the running jobs."""


class JobList(Message, tag=9):
    """The running jobs, and those of them that the asker may steer."""

    jobs: list[Job]
    steerable: bool = False
    """Whether a command sent the same way would reach all of a job's nodes."""


class Command(Message, tag=10):
    """With nothing to do, it has the agent send all that it holds."""

    job: str
    knobs: dict[str, str] = {}
    undo: bool = False
    ticket: int = 0
    uid: int = -1
    admin: bool = False
    who: str = ""
    alone: bool = True
    """Whether the job has no other node. These five are filled in by the service that it comes to first."""
    ranks: Annotated[list[int], msgspec.Meta(max_length=2**20)] = []
    """Empty for the whole job."""


class SnapshotRequest(Message, tag=25):
    """Each is answered once. So a client that is slow or gone costs nothing, and one that returns just
    asks."""

    job: str
    nodes: Annotated[list[str], msgspec.Meta(max_length=MAX_LOOKED_NODES)] = []
    """Empty for the job's first few."""
    sensors: Annotated[list[str], msgspec.Meta(max_length=64)] = []
    tasks: bool = False
    regions_of: int | None = None
    """A PID."""
    ticket: int = 0
    stacks: bool = False


class SnapshotReply(Message, tag=26):
    """The snapshots that a job's nodes gave."""

    nodes: list[str]
    """All of the job's. Empty once it has ended."""
    snapshots: list[bytes]
    """Each a core.snapshot.Snapshot."""


class Reply(Message, tag=11):
    """The answer to a command."""

    ok: bool
    text: str
    ticket: int = 0
    ranks: list[int] = []
    """Those of a command's that the node has."""
    snapshot: bytes = b""


class ListRuns(Message, tag=19):
    """Asks for a page of the stored runs."""

    name: str | None = None
    """Only the run that this names."""
    after: str = ""
    runs: RunFilter = RunFilter()
    newest_first: bool = False
    limit: Annotated[int, msgspec.Meta(ge=1)] = 200
    mark: str = ""
    """Only those with this in their files' names."""
    expired: bool = False
    """Also those whose files have been removed."""


class UsageRequest(Message, tag=40):
    """Asks what the chosen runs used and wasted."""

    runs: RunFilter
    by: Annotated[list[GroupBy], msgspec.Meta(max_length=6)] = []
    days: bool = False
    worst: bool = False
    paces: bool = False


class UsageReply(Message, tag=41):
    """One store's answer to UsageRequest."""

    store: str
    """The same for any two replies about one folder of runs."""
    tables: dict[GroupBy, list[Charge]] = {}
    days: list[Charge] = []
    worst: list[WastefulJob] = []
    paces: list[NodePace] = []


class RunList(Message, tag=20):
    """A page of the stored runs."""

    runs: list[Summary]
    more: str = ""
    """What to give as `after` for the next page, if there is one."""


class Fetch(Message, tag=21):
    """Asks for the next rows of one of a run's tables."""

    file: str
    table: str
    after: Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Rows(Message, tag=22):
    """The answer to Fetch."""

    rows: list[tuple[Any, ...]]
    last: int


class Relay(Message, tag=23):
    """A local user's question, from an agent that vouches for who asks."""

    version: int
    ticket: int
    uid: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    question: bytes


class Relayed(Message, tag=24):
    """An agent's answer to a request that the aggregator passed on."""

    ticket: int
    answer: bytes


# `run` and `watch`, with the agent on their host


class Adopt(Message, tag=12):
    """A client asks an agent to watch a job."""

    version: int
    job: Job


class Adopted(Message, tag=13):
    """The job, as the agent has taken it."""

    job: str
    """Its own id, or that of the scheduler's job which it is part of."""


class Ping(Message, tag=14):
    """Asks whether a service still answers."""


class Finish(Message, tag=15):
    """A client tells the agent that its job has ended."""

    job: str
    ending: Ending | None = None
    wait_for_store: bool = True


class Finished(Message, tag=16):
    """The job's records, and whether they are stored."""

    records: list[AnyRecord]
    """The findings, actions, notes and ending."""
    stored: bool


class Alert(Message, tag=57):
    """What a job's owner should hear at once."""

    text: str


class Refused(Message, tag=17):
    """Why a request was refused."""

    reason: str
    kind: RefusalKind = "failure"


AnyMessage = (
    Hello | Welcome | Rejoin | Batch | Plan | Found | Counters | Ack | ListJobs | JobList | Command | Reply
    | Adopt | Adopted | Ping | Finish | Finished | Refused | PriorRuns | ListRuns | RunList | Fetch | Rows
    | Relay | Relayed | SnapshotRequest | SnapshotReply | Restart | UsageRequest | UsageReply
    | Alert
)  # fmt: skip

encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(AnyMessage)


def decode(data: bytes) -> AnyMessage | None:
    """None for anything that is not a message of this protocol."""
    try:
        return _decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
