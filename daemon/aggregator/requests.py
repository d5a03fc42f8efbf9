"""Answers clients: at the aggregator's own socket, or through an agent that vouches for them."""

import math
from collections.abc import Collection
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from ...core.errors import RefusalKind, RefusedError, UserError
from ...core.keys import Key
from ...core.messages import (
    OLDEST_AGENT_VERSION,
    AnyMessage,
    Command,
    Fetch,
    JobList,
    ListJobs,
    ListRuns,
    Message,
    Refused,
    Relay,
    Reply,
    SnapshotReply,
    SnapshotRequest,
    UsageRequest,
    decode,
)  # fmt: skip
from ...core.users import is_admin, user_name
from ..transport.link import check_version
from ..transport.throttle import Throttle
from ..transport.unix import Caller
from .archive import Access, Archive
from .audit import Audit
from .fan_out import FanOut
from .ingest import Ingest, Session
from .training import Submit

# How long a client waits for a node that is silent.
COMMAND_SECONDS = 8.0
SNAPSHOT_SECONDS = 1.5
FIRST_NODES = 16
# Each node that is asked counts as one.
USER_SNAPSHOTS_PER_SECOND = 400
MAX_USER_READS = 8


class Via(NamedTuple):
    """An agent's connection, and its number for the question."""

    peer: bytes
    ticket: int


Route = bytes | Caller | Via
Answers = list[tuple[Route, Message]]


class RequestHandler:
    """Checks each client's request, and answers it from ingest, the archive or the job's agents."""

    def __init__(
        self, ingest: Ingest, archive: Archive | None, audit: Audit, submit: Submit, admins: Collection[str]
    ) -> None:
        self.admins = admins
        self._ingest, self._archive, self._audit, self._submit = ingest, archive, audit, submit
        self._tickets = count(1)
        self._fan_outs: dict[int, tuple[Route, FanOut]] = {}
        self._snapshots = Throttle(USER_SNAPSHOTS_PER_SECOND, USER_SNAPSHOTS_PER_SECOND)
        self._reads: list[tuple[Route, int, Future[Message]]] = []

    def relayed(self, now: float, peer: bytes, key: Key | None, relay: Relay) -> Answers:
        route = Via(peer, relay.ticket)
        if refusal := check_version(relay.version, OLDEST_AGENT_VERSION):
            return [(route, refusal)]
        return self.ask(now, route, relay.uid, decode(relay.question), key)

    def ask(
        self, now: float, route: Route, uid: int, question: AnyMessage | None, key: Key | None = None
    ) -> Answers:
        """`key` is that of the agent that vouches for the user."""
        admin, who = is_admin(uid, self.admins), f"user {user_name(uid)}" + (f" on {key.name}" if key else "")
        access = Access(None if admin else uid, key.name if key and key.role == "agent" else None)
        match question:
            case ListJobs():
                runs = (run for run in self._ingest.runs.values() if access.may_see(run.job, run.hosts))
                return [
                    (
                        route,
                        JobList([replace(run.job, rules=None) for run in runs], steerable=not access.node),
                    )
                ]
            case Command():
                return self._command(now, route, who, access, replace(question, uid=uid, admin=admin))
            case SnapshotRequest():
                return self._snapshot(now, route, who, access, uid, question)
            case ListRuns() | Fetch() | UsageRequest() if (
                sum(uid == other for _, other, _ in self._reads) < MAX_USER_READS
            ):
                self._reads.append((route, uid, self._submit(partial(self._read, access, question))))
                return []
            case ListRuns() | Fetch() | UsageRequest():
                return self._refuse(now, route, who, "flood", "too many requests; wait a few seconds")
        return self._refuse(now, route, who, "malformed", "the aggregator does not know that request")

    def _refuse(self, now: float, route: Route, who: str, kind: RefusalKind, reason: str) -> Answers:
        self._audit.refuse(now, who, kind, reason)
        return [(route, Refused(reason, kind))]

    def _read(self, access: Access, question: ListRuns | Fetch | UsageRequest) -> Message:
        if not self._archive:
            raise UserError("a private aggregator serves no stored runs")
        return self._archive.answer(access, question)

    @property
    def next_due(self) -> float:
        return min((waiting.deadline for _, waiting in self._fan_outs.values()), default=math.inf)

    def collect(self, now: float) -> Answers:
        """The reads that are done, and the fan-outs that have waited long enough."""
        late = [ticket for ticket, (_, waiting) in self._fan_outs.items() if waiting.deadline <= now]
        answers: Answers = [(client, waiting.answer()) for client, waiting in map(self._fan_outs.pop, late)]
        while self._reads and self._reads[0][2].done():
            route, uid, future = self._reads.pop(0)
            match future.exception():
                case None:
                    answers.append((route, future.result()))
                case RefusedError(kind="permission") as error:
                    answers += self._refuse(now, route, f"user {user_name(uid)}", error.kind, str(error))
                case RefusedError() as error:
                    answers.append((route, Refused(str(error), error.kind)))
                case UserError() as error:
                    answers.append((route, Refused(str(error))))
                case error:
                    answers.append((route, Refused(f"the aggregator failed ({error!r})")))
        return answers

    def _command(self, now: float, route: Route, who: str, access: Access, command: Command) -> Answers:
        run = self._ingest.runs.get(command.job)
        if access.node:
            return self._refuse(
                now, route, who, "permission", "an agent's key cannot steer; use a login node"
            )
        if run is None:
            return [(route, Reply(False, f"job {command.job} has ended; `trimtab jobs` lists the live ones"))]
        if not access.may_see(run.job, run.hosts):
            return self._refuse(now, route, who, "permission", f"job {command.job} is another user's")
        sessions = [self._ingest.sessions[session] for session in run.sessions.values()]
        command.who, command.alone = who, len(sessions) == 1
        if not (note := {name: text for name, text in command.knobs.items() if name.lower() == "note"}):
            return self._fan_out(route, command, sessions, sessions, now + COMMAND_SECONDS)
        # One node keeps a note for all.
        rest = {name: text for name, text in command.knobs.items() if name not in note}
        sent = self._fan_out(
            route, command, sessions, sessions if rest else sessions[:1], now + COMMAND_SECONDS
        )
        return [sent[0], *((peer, replace(command, knobs=rest)) for peer, _ in sent[1:])]

    def _snapshot(
        self, now: float, route: Route, who: str, access: Access, uid: int, request: SnapshotRequest
    ) -> Answers:
        if (run := self._ingest.runs.get(request.job)) is None:
            return [(route, SnapshotReply([], []))]
        if not access.may_see(run.job, run.hosts):
            return self._refuse(now, route, who, "permission", f"job {request.job} is another user's")
        if not self._snapshots.allows(now, uid):
            return self._refuse(now, route, who, "flood", "too many requests; wait a few seconds")
        sessions = [self._ingest.sessions[session] for session in run.sessions.values()]
        asked = [s for s in sessions if s.host in request.nodes] if request.nodes else sessions[:FIRST_NODES]
        self._snapshots.charge(now, uid, max(len(asked), 8))
        return self._fan_out(route, request, sessions, asked, now + SNAPSHOT_SECONDS if asked else now)

    def _fan_out(
        self,
        client: Route,
        question: Command | SnapshotRequest,
        sessions: list[Session],
        asked: list[Session],
        deadline: float,
    ) -> Answers:
        question.ticket, waiting = next(self._tickets), {session.id: session.host for session in asked}
        self._fan_outs[question.ticket] = (
            client,
            FanOut(question, [s.host for s in sessions], waiting, deadline),
        )
        return [(session.peer, question) for session in asked]

    def reply(self, peer: bytes, reply: Reply, key: Key | None = None) -> Answers:
        """The client hears once every node has replied."""
        session = self._ingest.session_of(peer, key)
        client, asked = self._fan_outs.get(reply.ticket, (b"", None))
        if not session or not asked or session.id not in asked.waiting:
            return []
        asked.replies[asked.waiting.pop(session.id)] = reply
        if asked.waiting:
            return []
        del self._fan_outs[reply.ticket]
        return [(client, asked.answer())]
