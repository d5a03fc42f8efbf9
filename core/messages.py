"""Every message on the wire: one ZeroMQ frame of MessagePack, tagged with its type."""

import msgspec

from .identity import TaskId
from .records import AnyRecord, Ending, Job

PROTOCOL_VERSION = 1
MAX_MESSAGE_BYTES = 32 * 2**20


class Message(msgspec.Struct, tag=True):
    pass


class Frame(msgspec.Struct, array_like=True):
    """Samples in the form that daemon.reduction gives them."""

    job: str | None
    """None for the node's own sensors."""
    sensor: str
    time: float
    rows: list[str]
    payload: bytes
    totals: bytes = b""


# Agent and aggregator


class Hello(Message):
    """`version` and the tag are the two fields that every version of the protocol keeps."""

    version: int
    host: str = ""
    session: str = ""
    """New each time that an agent starts; sequence numbers count within it."""
    first: int = 1
    """The oldest batch that the agent still holds."""
    jobs: list[Job] = []
    """The jobs that had begun, and not ended, before that batch."""


class Welcome(Message):
    version: int
    expected: int


class Rejoin(Message):
    """The aggregator does not know this peer, or has missed a batch: say hello again."""


class Batch(Message):
    sequence: int
    frames: list[Frame]
    records: list[tuple[str, AnyRecord]]
    """Each with its job's id."""


class Ack(Message):
    durable: int
    """Every batch up to this one is on disk."""


# Clients, through the aggregator


class ListJobs(Message):
    pass


class JobList(Message):
    jobs: list[Job]


class Command(Message):
    job: str
    knobs: dict[str, str] = {}
    undo: bool = False
    ticket: int = 0
    """Set by the aggregator, to route the reply."""


class Reply(Message):
    ok: bool
    text: str
    ticket: int = 0


# `run` and `watch`, with the agent on their host


class Adopt(Message):
    version: int
    job: Job


class Adopted(Message):
    agent: TaskId


class Ping(Message):
    pass


class Finish(Message):
    job: str
    ending: Ending | None = None
    wait_for_store: bool = True


class Finished(Message):
    records: list[AnyRecord]
    """The findings, actions, notes and ending."""
    stored: bool


class Refused(Message):
    reason: str


AnyMessage = (
    Hello | Welcome | Rejoin | Batch | Ack | ListJobs | JobList | Command | Reply
    | Adopt | Adopted | Ping | Finish | Finished | Refused
)  # fmt: skip

encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(AnyMessage)


def decode(data: bytes) -> AnyMessage | None:
    """None for anything that is not a message of this protocol."""
    try:
        return _decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
