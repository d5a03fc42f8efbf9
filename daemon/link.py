"""The two ends of the link from agent to aggregator, with no sockets and no clock.

- The agent says Hello, and sends nothing more until it is Welcomed with the sequence number expected.
- Batches are numbered from 1 in each session, and taken strictly in order. A repeat is dropped; a gap, or a
  batch from a stranger, is answered with Rejoin, and the agent starts again from Hello.
- A batch is acknowledged only once it is on disk, and the agent holds it until then.
- The agent's hold is bounded. Past the bound it drops samples before they become frames, so no frame is lost.
"""

from collections import deque
from typing import NamedTuple

from ..core.frames.playback import Frames
from ..core.messages import PROTOCOL_VERSION, Ack, Batch, Hello, Refused, Rejoin, Welcome, encode
from ..core.records import AnyRecord, Ending, Job

HOLD_BYTES = 16 * 2**20
HELLO_SECONDS = 1.0
HEARTBEAT_SECONDS = 10.0
# Three times the longest that an aggregator waits between commits.
SILENCE_SECONDS = 30.0


class _Held(NamedTuple):
    sequence: int
    data: bytes
    boundaries: list[tuple[str, AnyRecord]]
    """The starts and ends of jobs in this batch."""


class Sender:
    def __init__(self, host: str, session: str, hold_bytes: int = HOLD_BYTES) -> None:
        self.durable = 0
        self.joined = False
        self.refusal: str | None = None
        self._host, self._session, self._room = host, session, hold_bytes
        self._held: deque[_Held] = deque()
        self._open_jobs: dict[str, Job] = {}
        """As of `durable`."""
        self._next = 1
        self._hello_at = self._heard_at = float("-inf")

    @property
    def has_room(self) -> bool:
        """For frames. Records are always taken."""
        return self._room > 0

    def put(self, now: float, frames: Frames, records: list[tuple[str, AnyRecord]]) -> int:
        """Queues a batch, and gives the sequence number that `durable` must reach for it to be stored."""
        # An empty batch shows that an agent which samples seldom is still there.
        if frames or records or (not self._held and now - self._heard_at > HEARTBEAT_SECONDS):
            if not self._held:
                self._heard_at = now
            sequence = self.durable + len(self._held) + 1
            data = encode(Batch(sequence, frames, records))
            self._held.append(_Held(sequence, data, [r for r in records if isinstance(r[1], Job | Ending)]))
            self._room -= len(data)
        return self.durable + len(self._held)

    def outgoing(self, now: float) -> bytes | None:
        """The next message, if there is one. Call `sent` once the socket has taken it."""
        if self.joined and self._held and now - self._heard_at > SILENCE_SECONDS:
            self.joined = False
        if not self.joined:
            if now - self._hello_at < HELLO_SECONDS:
                return None
            jobs = list(self._open_jobs.values())
            return encode(Hello(PROTOCOL_VERSION, self._host, self._session, self.durable + 1, jobs))
        index = self._next - self.durable - 1
        return self._held[index].data if index < len(self._held) else None

    def sent(self, now: float) -> None:
        if self.joined:
            self._next += 1
        else:
            self._hello_at = now

    def receive(self, now: float, message: Welcome | Ack | Rejoin | Refused) -> None:
        self._heard_at = now
        match message:
            case Welcome(expected=expected):
                self.joined, self.refusal = True, None
                self._next = max(expected, self.durable + 1)
            case Ack(durable=durable):
                while self._held and self._held[0].sequence <= durable:
                    self._settle(self._held.popleft())
                self._next = max(self._next, self.durable + 1)
            case Rejoin():
                self.joined = False
            case Refused(reason=reason):
                self.joined, self.refusal = False, reason

    def _settle(self, batch: _Held) -> None:
        self.durable = batch.sequence
        self._room += len(batch.data)
        for job, record in batch.boundaries:
            if isinstance(record, Job):
                self._open_jobs[job] = record
            else:
                self._open_jobs.pop(job, None)


class Receiver:
    """The aggregator's end of one agent's session."""

    def __init__(self, hello: Hello) -> None:
        self.expected = hello.first
        self.durable = hello.first - 1

    def welcome(self, wants_counters: bool) -> list[Welcome | Ack]:
        return [Welcome(PROTOCOL_VERSION, self.expected, wants_counters), Ack(self.durable)]

    def admit(self, batch: Batch) -> bool | Rejoin:
        """True for the next batch, and False for a repeat."""
        if batch.sequence > self.expected:
            return Rejoin()
        fresh = batch.sequence == self.expected
        self.expected += fresh
        return fresh

    def stored(self) -> Ack:
        """Call when everything admitted is on disk."""
        self.durable = self.expected - 1
        return Ack(self.durable)


def check_version(version: int) -> Refused | None:
    if version == PROTOCOL_VERSION:
        return None
    return Refused(
        f"protocol version {version} met version {PROTOCOL_VERSION}; run one release on both sides"
    )
