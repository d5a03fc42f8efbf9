"""The aggregator's side of its agents, without sockets: messages and the time go in; messages come out."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ...core.errors import RefusalKind, UserError
from ...core.keys import Key
from ...core.messages import (
    OLDEST_AGENT_VERSION,
    AnyMessage,
    Batch,
    Counters,
    Hello,
    Message,
    Refused,
    Rejoin,
    Restart,
)
from ...core.records import Action, AnyRecord, Event, Job
from ...core.users import user_name
from ...store.folder import RunFolder
from ...store.writer import STORE_ERRORS, RunWriter
from ..transport.link import Receiver, check_version
from ..transport.throttle import Throttle
from .audit import Audit
from .live import SILENT_SECONDS, Live
from .open_run import SKEW_SECONDS, NodePart, OpenRun, ReviewResult, ends, open_run, run_of_attempt
from .review_quota import ReviewQuota
from .slurm import HOLDING, Attempt
from .training import Submit, Trainer

log = logging.getLogger(__name__)

Outgoing = list[tuple[bytes, Message]]

# Commits fall on whole seconds, so that a run's nodes share them. Records with no frames may wait longer.
MAX_COMMIT_SECONDS = 10.0
# A live agent sends something every few seconds.
FORGET_SECONDS = 60.0
MAX_SESSION_JOBS = 4096
# Reviews share the interpreter with ingest, and a late one costs only bytes. So they get this share of the
# time.
REVIEW_SHARE = 0.2
REVIEW_BURST_SECONDS = 4.0


def at_once(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(work())
    return future


class Session:
    """One agent, from its start to its stop."""

    def __init__(
        self, name: str, host: str, agent: str, key: Key | None, receiver: Receiver, now: float
    ) -> None:
        self.id, self.host, self.agent, self.key, self.receiver = name, host, agent, key, receiver
        self.peer, self.late = b"", 0
        self.parts: dict[str, NodePart] = {}
        self.ended: list[OpenRun] = []
        self.heard_at = self.job_began_at = now
        self.commit_at = math.inf
        self.failure: str | None = None

    @property
    def runs(self) -> list[OpenRun]:
        return [*self.ended, *(part.run for part in self.parts.values())]


def _try_commit(writer: RunWriter) -> None:
    with contextlib.suppress(*STORE_ERRORS):
        writer.commit()


class Ingest:
    """Takes agents' batches into their runs, and acknowledges them once they are on disk."""

    def __init__(
        self,
        runs: RunFolder | Path,
        live: Live,
        quick: Submit = at_once,
        slow: Submit = at_once,
        thorough_after: float = 0.0,
        audit: Audit | None = None,
        together: Callable[..., Iterable[Any]] = map,
    ) -> None:
        """Heavy libraries may be loaded for a job once it has run for `thorough_after` seconds.

        `together` is a `map` that may use several threads.
        """
        self._together = together
        runs = RunFolder(runs) if isinstance(runs, Path) else runs
        self._folder, self._live, self._submit, self._thorough_after = runs, live, quick, thorough_after
        self._trainer, self._audit = Trainer(runs, quick, slow, thorough_after), audit or Audit(None, live)
        self._priors_owed: list[tuple[OpenRun, str]] = []
        """The nodes, by prefix, that have yet to be sent what earlier runs taught."""
        self.sessions: dict[str, Session] = {}
        self._by_peer: dict[bytes, Session] = {}
        self._by_agent: dict[tuple[str, str], Session] = {}
        self._quota = ReviewQuota()
        self.runs: dict[str, OpenRun] = {}
        self._unstored: dict[str, OpenRun] = {}
        """Those that every node has left, until they are on disk."""
        self._early: dict[str, Attempt] = {}
        """Slurm's records of running jobs that no agent has reported yet."""
        self._unreviewed: dict[OpenRun, bool] = {}
        """Those with new frames, in turn, each with whether its review may be thorough."""
        self._review: tuple[OpenRun, Future[ReviewResult], float] | None = None
        self._last_findings: Outgoing = []
        """Those of jobs that have just ended. They go before the acknowledgement that ends the wait."""
        self._pace = Throttle(REVIEW_SHARE, REVIEW_BURST_SECONDS)
        self.next_due = math.inf
        self.failure: str | None = None
        """Why the last commit that failed did."""

    def session_of(self, peer: bytes, key: Key | None) -> Session | None:
        return session if (session := self._by_peer.get(peer)) and session.key == key else None

    def key_of(self, peer: bytes) -> Key | None:
        return session.key if (session := self._by_peer.get(peer)) else None

    def receive(self, now: float, peer: bytes, message: AnyMessage, key: Key | None = None) -> Outgoing:
        """A peer with no key has come through the local socket."""
        session = self.session_of(peer, key)
        match message:
            case Hello():
                return self._hello(now, peer, message, key)
            case Batch() if session:
                if isinstance(admitted := session.receiver.admit(message), Rejoin):
                    return [(peer, admitted)]
                if admitted:
                    self._ingest(now, session, message)
                return []
            case Counters() if session:
                self._live.hear(session.host, session.id, message)
                return []
            case Batch() | Counters():
                return [(peer, Rejoin())]
        return self._refuse(now, peer, key, "permission", "an agent may only report on its own node")

    def _refuse(self, now: float, peer: bytes, key: Key | None, kind: RefusalKind, reason: str) -> Outgoing:
        self._audit.refuse(now, f"node {key.name}" if key else "a local agent", kind, reason)
        return [(peer, Refused(reason, kind))]

    def _hello(self, now: float, peer: bytes, hello: Hello, key: Key | None) -> Outgoing:
        if refusal := check_version(hello.version, OLDEST_AGENT_VERSION):
            return self._refuse(now, peer, key, "version", refusal.reason)
        if key and key.name.lower() not in (hello.host.lower(), hello.host.lower().partition(".")[0]):
            reason = (
                f"the key of {key.name} cannot speak for {hello.host}; use that node's own, or set `node:`"
            )
            return self._refuse(now, peer, key, "permission", reason)
        host, agent = (key.name, key.public) if key else (hello.host, hello.agent)
        session = self.sessions.get(name := f"{host} {hello.session}")
        if session is None or session.key != key or hello.first > session.receiver.expected:
            # An agent has one session at a time, so any other of its own is over.
            for old in filter(None, dict.fromkeys([session, self._by_agent.get((host, agent))])):
                if not self._commit(now, old):
                    return []
                self._forget(old)
            session = self.sessions[name] = Session(name, host, agent, key, Receiver(hello), now)
            if agent:
                self._by_agent[host, agent] = session
            for job in hello.jobs:
                self._join(now, session, job)
        for part in session.parts.values():
            part.run.rejoin(part)
            self._priors_owed.append((part.run, part.source.prefix))
        if self._by_peer.get(session.peer) is session:
            del self._by_peer[session.peer]
        session.peer, session.heard_at, session.late, self._by_peer[peer] = peer, now, hello.late, session
        self.next_due = min(self.next_due, now + FORGET_SECONDS)
        return [(peer, message) for message in session.receiver.welcome(self._live.served)]

    def _join(self, now: float, session: Session, job: Job) -> None:
        job.host, job.thorough_after = session.host, self._thorough_after
        if job.mode == "batch" and (node := self._live.nodes.get(session.host)):
            node.finds_jobs = True
        if part := session.parts.get(job.key):
            if part.run.amend(part, job):
                self._trainer.recall(part.run)
            return
        try:
            if len(session.parts) >= MAX_SESSION_JOBS:
                raise UserError(f"a node may have {MAX_SESSION_JOBS} jobs")
            known = self.runs.get(job.key) or self._unstored.get(job.key)
            run = known or open_run(self._folder, job)
            if run.job.uid != job.uid:
                raise UserError(f"job {job.key} is another user's")
        except UserError as error:
            self._audit.refuse(now, f"node {session.host}", "job", str(error))
            return
        self.runs[job.key], self._live.jobs[job.key] = run, run.live
        if not known:
            self._trainer.recall(run)
        part = session.parts[job.key] = run.join(session.id, job)
        self._priors_owed.append((run, part.source.prefix))
        session.job_began_at = now
        if not self._quota.add(now, part):
            run.set_aside(part)
        if attempt := self._early.get(job.key):
            self.add_attempt(attempt)

    def add_attempt(self, attempt: Attempt) -> None:
        """Adds Slurm's record to the job's run. A job that ended unseen on a node of ours gets a run now."""
        record, key = attempt.record, f"s{attempt.job}"
        nodes = ((host, self._live.nodes.get(host)) for host in record.nodes)
        watching = [
            host
            for host, node in nodes
            if node
            and 0 < node.since_unix <= (record.ended_unix or math.inf)
            and node.seen_unix > time.time() - SILENT_SECONDS
        ]
        known = self.runs.get(key) or self._unstored.get(key)
        run = run_of_attempt(self._folder, key, attempt, known, watching)
        self._early.pop(key, None)
        if not run and record.state in HOLDING:
            self._early[key] = attempt
        if run and attempt.scripted and record.nodes[0] in watching and not run.live.usages:
            # Its script went unseen. Unless the agent has shown that it sees jobs, that says nothing.
            brief = (record.ended_unix or math.inf) - record.started_unix <= SKEW_SECONDS
            watching = watching if brief or self._live.nodes[record.nodes[0]].finds_jobs else []
        if run and run.add_attempt(attempt, watching) and not run.sessions:
            self._unstored.setdefault(key, run)
            self._store(run)

    def _leave(self, session: Session, job_id: str) -> OpenRun:
        part = session.parts.pop(job_id)
        self._last_findings += [(session.peer, found) for found in part.run.leave(part)]
        self._quota.remove(part)
        if not part.run.sessions:
            self._unstored[job_id] = self.runs.pop(job_id)
            del self._live.jobs[job_id]
            self._unreviewed.pop(part.run, None)
        return part.run

    def _ingest(self, now: float, session: Session, batch: Batch) -> None:
        session.heard_at = now
        # First, so that whatever goes wrong below, the batch is answered.
        age = now - session.job_began_at
        due = math.ceil(now + (0 if batch.frames else min(age / 10, MAX_COMMIT_SECONDS - 1)))
        self._commit_by(session, due)
        self._live.hear(session.host, session.id)
        self._live.batches += 1
        records: dict[str, list[AnyRecord]] = {}
        for job_id, record in batch.records:
            if isinstance(record, Job):
                self._join(now, session, record)
                self._commit_by(session, math.ceil(now))
            self._log(session, job_id, record)
            records.setdefault(job_id, []).append(record)
        # What comes from a spool is only stored: no rule may fire on it.
        fresh = batch.sequence > session.late
        for job_id, part in list(session.parts.items()):
            run, own = part.run, records.get(job_id, [])
            decode = fresh and part in self._quota.followed
            if damage := run.add(part, batch.sequence, batch.frames, own, decode=decode):
                self._audit.refuse(now, f"node {session.host}", "malformed", f"job {job_id}: {damage}")
            if ends(own):
                session.ended.append(self._leave(session, job_id))
                self._commit_by(session, now)
            elif batch.frames and decode:
                self._unreviewed[run] = age >= self._thorough_after

    def _commit_by(self, session: Session, due: float) -> None:
        session.commit_at = min(session.commit_at, due)
        self.next_due = min(self.next_due, due)

    def _log(self, session: Session, job_id: str, record: AnyRecord) -> None:
        if isinstance(record, Event):
            if record.event == "refusal":
                self._live.refusals[record.kind] += 1 + record.unlogged
            fields = {
                "node": session.host,
                "job": record.job,
                "kind": record.kind,
                "unlogged": record.unlogged,
            }
            self._audit.write(record.event, record.who, record.text, unix=record.unix, **fields)
        elif isinstance(record, Action) and (part := session.parts.get(job_id)):
            job, known = part.run.job, part.run.live.actions.get(part.source.prefix + record.key)
            fields = {
                "node": session.host,
                "job": job_id,
                "owner": user_name(job.uid),
                "kind": record.actuator,
            }
            began = job.started_unix + part.offset
            if not known:
                self._audit.write("action", record.by, record.text, unix=began + record.at, **fields)
            if record.undone_at is not None and (not known or known.undone_at is None):
                text = f"{record.text}: {record.undone_because}"
                self._audit.write("undo", record.by, text, unix=began + record.undone_at, **fields)

    def tick(self, now: float, *, everything: bool = False) -> Outgoing:
        """Sends the plans that are ready, commits and acknowledges what is due, and forgets silent agents."""
        outgoing = self._reviewed(now) + self._trained(now) + self._swapped(now)
        if now < self.next_due and not everything:
            return outgoing
        due = [session for session in self.sessions.values() if everything or session.commit_at <= now]
        # A commit mostly waits for the disk, and many files can share one wait. A failure shows again below.
        if len(writers := {run.writer for session in due for run in session.runs}) > 1:
            list(self._together(_try_commit, writers))
        for session in due:
            outgoing += self._commit(now, session)
        for session in list(self.sessions.values()):
            if now - session.heard_at >= FORGET_SECONDS and not session.failure:
                self._forget(session)
        sessions = self.sessions.values()
        dues = (s.commit_at if s.failure else min(s.commit_at, s.heard_at + FORGET_SECONDS) for s in sessions)
        self.next_due = min(dues, default=math.inf)
        self._live.failing = any(session.failure for session in sessions)
        return outgoing

    def _reviewed(self, now: float) -> Outgoing:
        outgoing, self._last_findings = self._last_findings, []
        while self._review or (self._unreviewed and self._pace.allows(now, None)):
            if self._review is None:
                run = next(iter(self._unreviewed))
                thorough = self._unreviewed.pop(run)
                if work := run.due_review(thorough=thorough):
                    self._review = run, self._submit(work), now
                continue
            run, future, began = self._review
            if not future.done():
                break
            self._review = None
            self._pace.charge(now, None, now - began)
            run.conclude(result := future.result())
            for prefix, message in result.messages:
                if prefix in run.sessions:
                    outgoing.append((self.sessions[run.sessions[prefix]].peer, message))
            if not run.sessions:
                self._store(run)
        return outgoing

    def _swapped(self, now: float) -> Outgoing:
        dropped, taken_up = self._quota.swap(now)
        for part in dropped:
            part.run.set_aside(part)
        return [(self.sessions[m.source.session].peer, Restart(m.run.job.key)) for m in taken_up]

    def _trained(self, now: float) -> Outgoing:
        for run in self._trainer.collect(now, self.runs.values()):
            self._priors_owed += [(run, prefix) for prefix in run.sessions]
            if not run.sessions and not self._store(run) and run.learned and not run.learned.problem:
                self._trainer.consider(now, run)
        owed, self._priors_owed = dict.fromkeys(self._priors_owed), []
        return [
            (self.sessions[run.sessions[prefix]].peer, priors)
            for run, prefix in owed
            if prefix in run.sessions and (priors := run.priors_for(prefix))
        ]

    def finish(self, now: float) -> None:
        """Waits for what is being learned, and stores it."""
        while self._trainer.wait():
            self._trained(now)

    def _store(self, run: OpenRun) -> str | None:
        """Gives why it failed, if it did."""
        try:
            run.writer.commit()
        except STORE_ERRORS as error:
            self.failure = f"cannot write to {self._folder.path} ({getattr(error, 'strerror', error)})"
            return self.failure
        if not run.sessions or run.indexed != (run.writer.path, len(run.hosts)):
            for path in {run.indexed[0], run.writer.path}:
                self._folder.stored(path)
            run.indexed = run.writer.path, len(run.hosts)
        if self._unstored.get(run.job.key) is run:
            del self._unstored[run.job.key]
        return None

    def _commit(self, now: float, session: Session) -> Outgoing:
        """Gives nothing if it failed."""
        runs = session.runs
        failure = next(filter(None, [self._store(run) for run in runs]), None)
        if failure and not session.failure:
            log.error("%s", failure)
        session.failure, session.commit_at = failure, math.inf
        if failure:
            # Nothing is acknowledged, so the agent's window limits what piles up here.
            self._commit_by(session, math.floor(now) + 1)
            return []
        for run in runs:
            self._trainer.consider(now, run)
        session.ended = []
        return [(session.peer, session.receiver.stored())]

    def _forget(self, session: Session) -> None:
        for job_id in list(session.parts):
            self._store(self._leave(session, job_id))
        del self.sessions[session.id]
        self._by_agent.pop((session.host, session.agent), None)
        if self._by_peer.get(session.peer) is session:
            del self._by_peer[session.peer]
        self._live.forget(session.host, session.id)
