"""The two ends of the link from agent to aggregator, with no sockets and no clock.

- The agent says Hello, and sends nothing more until it is Welcomed with the sequence number expected.
- Batches are numbered from 1 in each session, and taken strictly in order. A repeat is dropped; a gap, or a
  batch from a stranger, is answered with Rejoin, and the agent starts again from Hello.
- A batch is acknowledged only once it is on disk, and the agent holds it until then: in its spool, or else in
  memory. A restarted agent first delivers what earlier sessions left there.
- The agent's hold is bounded. Past the bound it drops samples before they become frames, so no frame is lost.
  A job's last records are taken even then.
"""

from collections import deque
from typing import NamedTuple

from ...core.frames.playback import Frames
from ...core.messages import PROTOCOL_VERSION, Ack, Batch, Hello, Refused, Rejoin, Welcome, decode, encode
from ...core.records import AnyRecord, Ending, Job
from .spool import Spool, SpoolSession

HOLD_BYTES = 16 * 2**20
# The rest of the hold is kept for records, such as the ends of jobs.
FRAMES_SHARE = 0.8
# What may be on its way at once, which also bounds what an aggregator with a full disk holds.
WINDOW_BATCHES = 256
WINDOW_BYTES = 4 * 2**20
HELLO_SECONDS = 1.0
HEARTBEAT_SECONDS = 10.0
# Three times the longest that an aggregator waits between commits.
SILENCE_SECONDS = 30.0
LATE_SECONDS = 15.0


class _Held(NamedTuple):
    """A batch that has not been acknowledged."""

    sequence: int
    at: float
    size: int
    data: bytes | None
    """None if it is in the spool."""
    boundaries: list[tuple[str, AnyRecord]]
    """The starts and ends of jobs in this batch."""


def _boundaries(records: list[tuple[str, AnyRecord]]) -> list[tuple[str, AnyRecord]]:
    return [pair for pair in records if isinstance(pair[1], Job | Ending)]


class Sender:
    """One session."""

    def __init__(self, host: str, session: str, spooled: SpoolSession | None = None, agent: str = "") -> None:
        """It takes up whatever is spooled. `agent` is the same for all the sessions of one spool."""
        self.joined = False
        self.refusal: str | None = None
        self.memory_bytes = 0
        self._host, self._session, self._spooled, self._agent = host, session, spooled, agent
        left = spooled.sequences if spooled else range(0)
        self.durable = left.start - 1 if left else 0
        self._held: deque[_Held] = deque()
        for sequence in left:
            data, batch = self._read_spooled(sequence)
            self._held.append(_Held(sequence, float("-inf"), len(data), None, _boundaries(batch.records)))
        self._open_jobs = {job.key: job for job in spooled.jobs()} if spooled else {}
        """As of `durable`."""
        self._next, self._flying_bytes = self.durable + 1, 0
        self._hello_at = self._heard_at = float("-inf")

    def _read_spooled(self, sequence: int) -> tuple[bytes, Batch]:
        """One that is lost or damaged goes as an empty batch, so that those after it still count."""
        data = (self._spooled and self._spooled.get(sequence)) or b""
        if isinstance(batch := decode(data), Batch) and batch.sequence == sequence:
            return data, batch
        return encode(batch := Batch(sequence, [])), batch

    @property
    def last(self) -> int:
        return self.durable + len(self._held)

    def put(self, now: float, frames: Frames, records: list[tuple[str, AnyRecord]]) -> int:
        """Queues a batch, and gives the sequence number that `durable` must reach for it to be stored."""
        # An empty batch shows that an agent which samples seldom is still there.
        if frames or records or (not self._held and now - self._heard_at > HEARTBEAT_SECONDS):
            if not self._held:
                self._heard_at = now
            data = encode(Batch(sequence := self.last + 1, frames, records))
            written = self._spooled is not None and self._spooled.put(sequence, data)
            self._held.append(
                _Held(sequence, now, len(data), None if written else data, _boundaries(records))
            )
            self.memory_bytes += 0 if written else len(data)
        return self.last

    def outgoing(self, now: float) -> bytes | None:
        """The next message, if there is one. Call `sent` once the socket has taken it."""
        if self.joined and self._held and now - self._heard_at > SILENCE_SECONDS:
            self.joined = False
        if not self.joined:
            if now - self._hello_at < HELLO_SECONDS:
                return None
            late = self.durable + sum(now - batch.at > LATE_SECONDS for batch in self._held)
            jobs = list(self._open_jobs.values())
            return encode(
                Hello(PROTOCOL_VERSION, self._host, self._session, self.durable + 1, jobs, self._agent, late)
            )
        index = self._next - self.durable - 1
        if index >= min(len(self._held), WINDOW_BATCHES) or self._flying_bytes > WINDOW_BYTES:
            return None
        return self._held[index].data or self._read_spooled(self._next)[0]

    def sent(self, now: float) -> None:
        if self.joined:
            self._flying_bytes += self._held[self._next - self.durable - 1].size
            self._next += 1
        else:
            self._hello_at = now

    def receive(self, now: float, message: Welcome | Ack | Rejoin | Refused) -> None:
        if isinstance(message, Welcome | Ack) and message.session != self._session:
            return
        self._heard_at = now
        match message:
            case Welcome(expected=expected):
                self.joined, self.refusal, self._next = True, None, expected
            case Ack(durable=durable):
                while self._held and self._held[0].sequence <= durable:
                    self._settle(self._held.popleft())
            case Rejoin():
                self.joined = False
            case Refused(reason=reason):
                self.joined, self.refusal = False, reason
        self._next = max(self._next, self.durable + 1)
        self._flying_bytes = sum(
            self._held[i].size for i in range(min(self._next, self.last + 1) - self.durable - 1)
        )

    def _settle(self, batch: _Held) -> None:
        self.durable = batch.sequence
        self.memory_bytes -= len(batch.data or b"")
        for job, record in batch.boundaries:
            if isinstance(record, Job):
                self._open_jobs[job] = record
            else:
                self._open_jobs.pop(job, None)
        if self._spooled:
            if batch.boundaries:
                self._spooled.keep_jobs(list(self._open_jobs.values()))
            self._spooled.remove(batch.sequence)

    def retire(self) -> bool:
        """Removes its spool folder, if it holds nothing more. Says whether so."""
        if self._spooled and not self._held:
            self._spooled.discard()
        return not self._held


class Uplink:
    """An agent's own session, behind those that earlier agents left in its spool."""

    def __init__(self, host: str, session: str, spool: Spool | None = None) -> None:
        agent = str(spool.folder) if spool else ""
        earlier = [Sender(host, old.session, old, agent) for old in spool.earlier] if spool else []
        self.own = Sender(host, session, spool and spool.new_session(session), agent)
        self._senders = deque([*(sender for sender in earlier if not sender.retire()), self.own])
        self._spool = spool

    @property
    def current(self) -> Sender:
        """The one that is being delivered."""
        return self._senders[0]

    @property
    def held_bytes(self) -> int:
        return self.own.memory_bytes + (self._spool.used_bytes if self._spool else 0)

    @property
    def fullness(self) -> float:
        """Frames are taken up to FRAMES_SHARE, and records up to 1."""
        on_disk = self._spool.used_bytes / self._spool.bound_bytes if self._spool else 0.0
        return max(on_disk, self.own.memory_bytes / HOLD_BYTES)

    def receive(self, now: float, message: Welcome | Ack | Rejoin | Refused) -> None:
        self.current.receive(now, message)
        if self.current is not self.own and self.current.retire():
            self._senders.popleft()


class Receiver:
    """The aggregator's end of one agent's session."""

    def __init__(self, hello: Hello) -> None:
        self.expected = hello.first
        self.durable = hello.first - 1
        self._session = hello.session

    def welcome(self, wants_counters: bool) -> list[Welcome | Ack]:
        return [
            Welcome(PROTOCOL_VERSION, self.expected, wants_counters, self._session),
            Ack(self.durable, self._session),
        ]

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
        return Ack(self.durable, self._session)


def check_version(version: int, oldest: int = PROTOCOL_VERSION) -> Refused | None:
    if oldest <= version <= PROTOCOL_VERSION:
        return None
    return Refused(
        f"protocol version {version} met version {PROTOCOL_VERSION}; upgrade the older side", "version"
    )
