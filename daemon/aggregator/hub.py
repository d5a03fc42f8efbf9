"""The aggregator without its sockets: messages and the time go in, and messages to send come out."""

import logging
import re
from itertools import count
from pathlib import Path

import msgspec

from ...core.messages import (
    AnyMessage,
    Batch,
    Command,
    Hello,
    JobList,
    ListJobs,
    Message,
    Rejoin,
    Reply,
)
from ...core.records import AnyRecord, Ending, Job
from ...core.samples import Samples
from ...store.writer import STORE_ERRORS, RunWriter
from ..link import Receiver, check_version
from ..reduction import codec
from .live import Live

log = logging.getLogger(__name__)

Outgoing = list[tuple[bytes, Message]]

# A young run is committed every second; an older one less often, which compresses better.
MIN_COMMIT_SECONDS = 1.0
MAX_COMMIT_SECONDS = 10.0
# A live agent sends something every few seconds.
FORGET_SECONDS = 60.0
MAX_OPEN_COMMANDS = 1000
_JOB_ID = re.compile(r"[0-9a-z]{1,32}")
_YEAR_3000 = 32503680000


class Session:
    """One agent, from its start to its stop."""

    def __init__(self, hello: Hello, peer: bytes, now: float) -> None:
        self.id, self.host, self.peer = hello.session, hello.host, peer
        self.receiver = Receiver(hello)
        self.runs: dict[str, RunWriter] = {}
        self.ended: list[RunWriter] = []
        self.heard_at = self.job_began_at = now
        self.commit_at = float("inf")
        self.failure: str | None = None


class Hub:
    def __init__(self, runs: Path, live: Live) -> None:
        self._runs, self._live = runs, live
        self._sessions: dict[str, Session] = {}
        self._by_peer: dict[bytes, Session] = {}
        self._tickets = count(1)
        self._clients: dict[int, bytes] = {}
        self.next_due = float("inf")
        self.failure: str | None = None
        """Why the last commit that failed did."""

    def receive(self, now: float, peer: bytes, message: AnyMessage) -> Outgoing:
        match message:
            case Hello():
                return self._greet(now, peer, message)
            case Batch():
                session = self._by_peer.get(peer)
                verdict = session.receiver.admit(message) if session else Rejoin()
                if isinstance(verdict, Rejoin):
                    return [(peer, verdict)]
                if session and verdict:
                    self._ingest(now, session, message)
            case ListJobs():
                return [
                    (peer, JobList([run.job for s in self._sessions.values() for run in s.runs.values()]))
                ]
            case Command():
                return self._route(peer, message)
            case Reply() if peer in self._by_peer and message.ticket in self._clients:
                return [(self._clients.pop(message.ticket), message)]
        return []

    def _greet(self, now: float, peer: bytes, hello: Hello) -> Outgoing:
        if refusal := check_version(hello.version):
            return [(peer, refusal)]
        if session := self._sessions.get(hello.session):
            self._by_peer.pop(session.peer, None)
            session.peer, session.heard_at = peer, now
        else:
            session = self._sessions[hello.session] = Session(hello, peer, now)
            for job in hello.jobs:
                self._open(now, session, job)
        self._by_peer[peer] = session
        self.next_due = min(self.next_due, now + FORGET_SECONDS)
        return [(peer, message) for message in session.receiver.welcome()]

    def _open(self, now: float, session: Session, job: Job) -> None:
        # The id and the start time become a file's name.
        if job.key not in session.runs and _JOB_ID.fullmatch(job.key) and 0 <= job.started_unix < _YEAR_3000:
            session.runs[job.key] = RunWriter(self._runs, job)
            session.job_began_at = now
            self._live.begin(job)

    def _ingest(self, now: float, session: Session, batch: Batch) -> None:
        session.heard_at = now
        records: dict[str, list[AnyRecord]] = {}
        for job_id, record in batch.records:
            if isinstance(record, Job):
                self._open(now, session, record)
            records.setdefault(job_id, []).append(record)
            self._live.note(job_id, record)
        samples: dict[str | None, list[Samples]] = {}
        for frame in batch.frames:
            try:
                taken = codec.decode(frame)
            except ValueError as error:
                log.warning("dropped a frame from %r: %s", session.host, error)
                continue
            samples.setdefault(frame.job, []).append(taken)
            self._live.sample(session.host, frame.job, taken)

        wait = min(max((now - session.job_began_at) / 10, MIN_COMMIT_SECONDS), MAX_COMMIT_SECONDS)
        for job_id, run in list(session.runs.items()):
            start = run.job.started_clock
            own = [
                msgspec.structs.replace(taken, time=round(taken.time - start, 3), totals=None)
                for taken in samples.get(None, []) + samples.get(job_id, [])
                if taken.time >= start
            ]
            run.add(session.id, batch.sequence, own, records.get(job_id, []))
            if any(isinstance(record, Ending) for record in records.get(job_id, [])):
                session.ended.append(session.runs.pop(job_id))
                self._live.end(job_id)
                wait = 0
        session.commit_at = min(session.commit_at, now + wait)
        self.next_due = min(self.next_due, session.commit_at)

    def _route(self, client: bytes, command: Command) -> Outgoing:
        for session in self._sessions.values():
            if command.job in session.runs:
                command.ticket = next(self._tickets)
                self._clients[command.ticket] = client
                self._clients.pop(command.ticket - MAX_OPEN_COMMANDS, None)
                return [(session.peer, command)]
        return [(client, Reply(False, f"job {command.job} has ended; `trimtab jobs` lists the live ones"))]

    def tick(self, now: float, *, everything: bool = False) -> Outgoing:
        """Commits what is due, acknowledges it, and forgets agents that have gone."""
        if now < self.next_due and not everything:
            return []
        outgoing: Outgoing = []
        for session in list(self._sessions.values()):
            if everything or session.commit_at <= now:
                outgoing += self._commit(now, session)
            if now - session.heard_at >= FORGET_SECONDS and not session.failure:
                self._forget(session)
        dues = (
            s.commit_at if s.failure else min(s.commit_at, s.heard_at + FORGET_SECONDS)
            for s in self._sessions.values()
        )
        self.next_due = min(dues, default=float("inf"))
        return outgoing

    def _commit(self, now: float, session: Session) -> Outgoing:
        failure = None
        for run in (*session.ended, *session.runs.values()):
            try:
                run.commit()
            except STORE_ERRORS as error:
                failure = self.failure = f"cannot write to {self._runs} ({getattr(error, 'strerror', error)})"
        if failure and not session.failure:
            log.error("%s", failure)
        session.failure = failure
        if failure:
            # Nothing is acknowledged, so the agent's own bound limits what piles up here.
            session.commit_at = now + MIN_COMMIT_SECONDS
            return []
        session.ended, session.commit_at = [], float("inf")
        return [(session.peer, session.receiver.stored())]

    def _forget(self, session: Session) -> None:
        del self._sessions[session.id]
        self._by_peer.pop(session.peer, None)
        for job_id in session.runs:
            self._live.end(job_id)
        if all(other.host != session.host for other in self._sessions.values()):
            self._live.forget(session.host)
