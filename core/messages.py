"""Every message on the wire: one ZeroMQ frame of MessagePack, tagged with its type."""

from typing import Annotated

import msgspec

from .identity import TaskId
from .records import AnyRecord, Ending, Finding, Hmm, Job, Lesson, Signature

PROTOCOL_VERSION = 1
MAX_MESSAGE_BYTES = 32 * 2**20
STREAMS_PER_JOB = 64
"""A stream's number is its job's times this, plus its sensor's place. The node's own come first."""


class Message(msgspec.Struct, array_like=True, omit_defaults=True):
    """A list that starts with its tag, since a frame can be shorter than its fields' names."""


# Agent and aggregator


class Hello(Message, tag=0):
    """`version` and the tag are the two fields that every version of the protocol keeps."""

    version: int
    host: str = ""
    session: str = ""
    """New each time that an agent starts; sequence numbers count within it."""
    first: int = 1
    """The oldest batch that the agent still holds."""
    jobs: list[Job] = []
    """The jobs that had begun, and not ended, before that batch."""


class Welcome(Message, tag=1):
    version: int
    expected: int
    wants_counters: bool = False


class Rejoin(Message, tag=2):
    """The aggregator does not know this peer, or has missed a batch: say hello again."""


class Batch(Message, tag=3):
    sequence: int
    frames: list[tuple[int, bytes]]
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


class Found(Message, tag=5):
    """What the aggregator's rules found, for the job's summary."""

    job: str
    findings: list[Finding]


class Brief(Message, tag=18):
    """What earlier runs have taught about a job's program."""

    job: str
    model: Hmm | None = None
    lessons: list[Lesson] = []
    signature: Signature | None = None


class Counters(Message, tag=6):
    """The latest readings of the node and its jobs, unreduced, for Prometheus. They are not stored."""

    readings: list[tuple[str | None, str, list[str], bytes]]
    """The job or None, the sensor, the rows, and their little-endian doubles."""


class Ack(Message, tag=7):
    durable: int
    """Every batch up to this one is on disk."""


# Clients, through the aggregator


class ListJobs(Message, tag=8):
    pass


class JobList(Message, tag=9):
    jobs: list[Job]


class Command(Message, tag=10):
    """With nothing to do, it has the agent send all that it holds."""

    job: str
    knobs: dict[str, str] = {}
    undo: bool = False
    ticket: int = 0
    """Set by the aggregator, to route the reply."""


class Reply(Message, tag=11):
    ok: bool
    text: str
    ticket: int = 0


# `run` and `watch`, with the agent on their host


class Adopt(Message, tag=12):
    version: int
    job: Job


class Adopted(Message, tag=13):
    agent: TaskId


class Ping(Message, tag=14):
    pass


class Finish(Message, tag=15):
    job: str
    ending: Ending | None = None
    wait_for_store: bool = True


class Finished(Message, tag=16):
    records: list[AnyRecord]
    """The findings, actions, notes and ending."""
    stored: bool


class Refused(Message, tag=17):
    reason: str


AnyMessage = (
    Hello | Welcome | Rejoin | Batch | Plan | Found | Counters | Ack | ListJobs | JobList | Command | Reply
    | Adopt | Adopted | Ping | Finish | Finished | Refused | Brief
)  # fmt: skip

encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(AnyMessage)


def decode(data: bytes) -> AnyMessage | None:
    """None for anything that is not a message of this protocol."""
    try:
        return _decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
