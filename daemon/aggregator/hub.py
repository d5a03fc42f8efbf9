"""The aggregator without its sockets: messages and the time go in, and messages to send come out."""

import logging
import math
import re
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from ...core.messages import (
    AnyMessage,
    Batch,
    Command,
    Counters,
    Hello,
    JobList,
    ListJobs,
    Message,
    Rejoin,
    Reply,
)
from ...core.records import AnyRecord, Job
from ...store.writer import STORE_ERRORS
from ..link import Receiver, check_version
from .live import Live
from .open_run import Member, OpenRun, Outcome, ends
from .tutor import Submit, Tutor

log = logging.getLogger(__name__)

Outgoing = list[tuple[bytes, Message]]

# Commits fall on whole seconds, so that a run's nodes share them. Records with no frames may wait longer.
MAX_COMMIT_SECONDS = 10.0
# A live agent sends something every few seconds.
FORGET_SECONDS = 60.0
MAX_OPEN_COMMANDS = 1000
_JOB_ID = re.compile(r"[0-9a-z]{1,32}")
_YEAR_3000 = 32503680000


def at_once(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(work())
    return future


@lru_cache(16)
def _shared(rules: bytes) -> dict[str, Any] | None:
    """Most jobs have the same rules, and a thousand copies would take over 100 MiB."""
    return msgspec.msgpack.decode(rules)


class Session:
    """One agent, from its start to its stop."""

    def __init__(self, hello: Hello, peer: bytes, now: float) -> None:
        self.id, self.host, self.peer = hello.session, hello.host, peer
        self.receiver = Receiver(hello)
        self.members: dict[str, Member] = {}
        self.ended: list[OpenRun] = []
        self.heard_at = self.job_began_at = now
        self.commit_at = math.inf
        self.failure: str | None = None


class Hub:
    def __init__(
        self,
        runs: Path,
        live: Live,
        quick: Submit = at_once,
        slow: Submit = at_once,
        thorough_after: float = 0.0,
    ) -> None:
        """Heavy libraries may be loaded for a job once it has run for `thorough_after` seconds."""
        self._folder, self._live, self._submit, self._thorough_after = runs, live, quick, thorough_after
        self._tutor = Tutor(runs, quick, slow, thorough_after)
        self._briefs: list[tuple[OpenRun, str]] = []
        """The nodes that are owed their run's, by prefix."""
        self._sessions: dict[str, Session] = {}
        self._by_peer: dict[bytes, Session] = {}
        self._runs: dict[str, OpenRun] = {}
        self._reviews: deque[tuple[OpenRun, Future[Outcome]]] = deque()
        self._tickets = count(1)
        self._clients: dict[int, bytes] = {}
        self.next_due = math.inf
        self.failure: str | None = None
        """Why the last commit that failed did."""

    def receive(self, now: float, peer: bytes, message: AnyMessage) -> Outgoing:
        session = self._by_peer.get(peer)
        match message:
            case Hello():
                return self._greet(now, peer, message)
            case Batch():
                verdict = session.receiver.admit(message) if session else Rejoin()
                if isinstance(verdict, Rejoin):
                    return [(peer, verdict)]
                if session and verdict:
                    self._ingest(now, session, message)
            case Counters():
                if not session:
                    return [(peer, Rejoin())]
                self._live.hear(session.host, session.id, message)
            case ListJobs():
                return [(peer, JobList([run.job for run in self._runs.values()]))]
            case Command():
                return self._route(peer, message)
            case Reply() if session and message.ticket in self._clients:
                return [(self._clients.pop(message.ticket), message)]
        return []

    def _greet(self, now: float, peer: bytes, hello: Hello) -> Outgoing:
        if refusal := check_version(hello.version):
            return [(peer, refusal)]
        if session := self._sessions.get(hello.session):
            self._by_peer.pop(session.peer, None)
            session.peer, session.heard_at = peer, now
            for member in session.members.values():
                member.run.rejoin(member)
                self._briefs.append((member.run, member.source.prefix))
        else:
            session = self._sessions[hello.session] = Session(hello, peer, now)
            for job in hello.jobs:
                self._join(now, session, job)
        self._by_peer[peer] = session
        self.next_due = min(self.next_due, now + FORGET_SECONDS)
        return [(peer, message) for message in session.receiver.welcome(self._live.served)]

    def _join(self, now: float, session: Session, job: Job) -> None:
        # The id and the start time become a file's name.
        if (
            job.key not in session.members
            and _JOB_ID.fullmatch(job.key)
            and 0 <= job.started_unix < _YEAR_3000
        ):
            if (run := self._runs.get(job.key)) is None:
                job.rules = _shared(msgspec.msgpack.encode(job.rules))
                job.thorough_after = self._thorough_after
                run = self._runs[job.key] = OpenRun(self._folder, job)
                self._live.jobs[job.key] = run.live
                self._tutor.welcome(run)
            member = session.members[job.key] = run.join(session.id, session.host, job)
            self._briefs.append((run, member.source.prefix))
            session.job_began_at = now

    def _leave(self, session: Session, job_id: str) -> OpenRun:
        member = session.members.pop(job_id)
        member.run.leave(member)
        if not member.run.sessions:
            del self._runs[job_id], self._live.jobs[job_id]
        return member.run

    def _ingest(self, now: float, session: Session, batch: Batch) -> None:
        session.heard_at = now
        self._live.hear(session.host, session.id)
        records: dict[str, list[AnyRecord]] = {}
        for job_id, record in batch.records:
            if isinstance(record, Job):
                self._join(now, session, record)
            records.setdefault(job_id, []).append(record)
        age = now - session.job_began_at
        due = math.ceil(now + (0 if batch.frames else min(age / 10, MAX_COMMIT_SECONDS - 1)))
        for job_id, member in list(session.members.items()):
            run = member.run
            run.add(member, batch.sequence, batch.frames, records.get(job_id, []))
            if ends(records.get(job_id, [])):
                session.ended.append(self._leave(session, job_id))
                due = now
            elif batch.frames and (work := run.due_review(thorough=age >= self._thorough_after)):
                self._reviews.append((run, self._submit(work)))
        session.commit_at = min(session.commit_at, due)
        self.next_due = min(self.next_due, session.commit_at)

    def _route(self, client: bytes, command: Command) -> Outgoing:
        if (run := self._runs.get(command.job)) is None:
            return [
                (client, Reply(False, f"job {command.job} has ended; `trimtab jobs` lists the live ones"))
            ]
        command.ticket = next(self._tickets)
        self._clients[command.ticket] = client
        self._clients.pop(command.ticket - MAX_OPEN_COMMANDS, None)
        return [(self._sessions[session].peer, command) for session in run.sessions.values()]

    def tick(self, now: float, *, everything: bool = False) -> Outgoing:
        """Sends the plans that are ready, commits and acknowledges what is due, and forgets silent agents."""
        outgoing = self._reviewed() + self._taught(now)
        if now < self.next_due and not everything:
            return outgoing
        for session in list(self._sessions.values()):
            if everything or session.commit_at <= now:
                outgoing += self._commit(now, session)
            if now - session.heard_at >= FORGET_SECONDS and not session.failure:
                self._forget(session)
        dues = (
            s.commit_at if s.failure else min(s.commit_at, s.heard_at + FORGET_SECONDS)
            for s in self._sessions.values()
        )
        self.next_due = min(dues, default=math.inf)
        return outgoing

    def _reviewed(self) -> Outgoing:
        outgoing: Outgoing = []
        while self._reviews and self._reviews[0][1].done():
            run, future = self._reviews.popleft()
            run.conclude(outcome := future.result())
            for prefix, message in outcome.messages:
                if prefix in run.sessions:
                    outgoing.append((self._sessions[run.sessions[prefix]].peer, message))
            if not run.sessions:
                self._store(run)
        return outgoing

    def _taught(self, now: float) -> Outgoing:
        for run in self._tutor.collect(now, self._runs.values()):
            self._briefs += [(run, prefix) for prefix in run.sessions]
            if not run.sessions and not self._store(run) and run.learned and not run.learned.problem:
                self._tutor.consider(now, run)
        owed, self._briefs = dict.fromkeys(self._briefs), []
        return [
            (self._sessions[run.sessions[prefix]].peer, brief)
            for run, prefix in owed
            if prefix in run.sessions and (brief := run.brief_for(prefix))
        ]

    def finish(self, now: float) -> None:
        """Waits for what is being learned, and stores it."""
        while self._tutor.wait():
            self._taught(now)

    def _store(self, run: OpenRun) -> str | None:
        """Gives why it failed, if it did."""
        try:
            run.writer.commit()
        except STORE_ERRORS as error:
            self.failure = f"cannot write to {self._folder} ({getattr(error, 'strerror', error)})"
            return self.failure
        return None

    def _commit(self, now: float, session: Session) -> Outgoing:
        runs = (*session.ended, *(member.run for member in session.members.values()))
        failure = next(filter(None, [self._store(run) for run in runs]), None)
        if failure and not session.failure:
            log.error("%s", failure)
        session.failure = failure
        if failure:
            # Nothing is acknowledged, so the agent's own bound limits what piles up here.
            session.commit_at = now + 1
            return []
        for run in runs:
            self._tutor.consider(now, run)
        session.ended, session.commit_at = [], math.inf
        return [(session.peer, session.receiver.stored())]

    def _forget(self, session: Session) -> None:
        for job_id in list(session.members):
            self._store(self._leave(session, job_id))
        del self._sessions[session.id]
        self._by_peer.pop(session.peer, None)
        self._live.forget(session.host, session.id)
