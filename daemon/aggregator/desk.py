"""Answers clients: at the aggregator's own door, or through an agent that vouches for them."""

import logging
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from ...core.errors import UserError
from ...core.keys import Key
from ...core.messages import (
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
    decode,
)  # fmt: skip
from ...core.users import is_admin, user_name
from ..doors import Caller
from ..link import check_version
from .archive import Archive, Reader
from .audit import Audit
from .hub import Hub
from .tutor import Submit

log = logging.getLogger(__name__)

MAX_OPEN_COMMANDS = 1000
MAX_USER_READS = 8


class Via(NamedTuple):
    """An agent's connection, and its number for the question."""

    peer: bytes
    ticket: int


Route = bytes | Caller | Via
Answers = list[tuple[Route, Message]]


@dataclass
class _Open:
    client: Route
    waiting: dict[str, str]
    """The host of each session that has yet to reply."""
    replies: dict[str, Reply] = field(default_factory=dict)


class Desk:
    def __init__(
        self, hub: Hub, archive: Archive, audit: Audit, submit: Submit, admins: Collection[str]
    ) -> None:
        self.admins = admins
        self._hub, self._archive, self._audit, self._submit = hub, archive, audit, submit
        self._tickets = count(1)
        self._commands: dict[int, _Open] = {}
        self._reads: list[tuple[Route, int, Future[Message]]] = []

    def relayed(self, now: float, peer: bytes, key: Key | None, relay: Relay) -> Answers:
        route = Via(peer, relay.ticket)
        if refusal := check_version(relay.version):
            return [(route, refusal)]
        return self.ask(now, route, relay.uid, decode(relay.question), key)

    def ask(
        self, now: float, route: Route, uid: int, question: AnyMessage | None, key: Key | None = None
    ) -> Answers:
        """`key` is that of the agent that vouches for the user."""
        admin, who = is_admin(uid, self.admins), f"user {user_name(uid)}" + (f" on {key.name}" if key else "")
        reader = Reader(None if admin else uid, key.name if key and key.role == "agent" else None)
        match question:
            case ListJobs():
                runs = (run for run in self._hub.runs.values() if reader.may_see(run.job, run.hosts))
                return [
                    (
                        route,
                        JobList([replace(run.job, rules=None) for run in runs], steerable=not reader.node),
                    )
                ]
            case Command():
                return self._command(now, route, who, reader, replace(question, uid=uid, admin=admin))
            case ListRuns() | Fetch() if sum(uid == other for _, other, _ in self._reads) < MAX_USER_READS:
                self._reads.append((route, uid, self._submit(partial(self._read, reader, question))))
                return []
            case ListRuns() | Fetch():
                return self._refuse(now, route, who, "flood", "too many requests; wait a few seconds")
        return self._refuse(now, route, who, "malformed", "the aggregator does not know that request")

    def _refuse(self, now: float, route: Route, who: str, kind: str, reason: str) -> Answers:
        self._audit.refuse(now, who, kind, reason)
        return [(route, Refused(reason))]

    def _read(self, reader: Reader, question: ListRuns | Fetch) -> Message:
        try:
            if isinstance(question, ListRuns):
                return self._archive.list_runs(reader, question)
            return self._archive.fetch(reader, question)
        except UserError as error:
            return Refused(str(error))

    def collect(self, now: float) -> Answers:
        """The reads that are done."""
        answers: Answers = []
        while self._reads and self._reads[0][2].done():
            route, uid, future = self._reads.pop(0)
            if isinstance(error := future.exception(), PermissionError):
                answers += self._refuse(now, route, f"user {user_name(uid)}", "permission", str(error))
            else:
                answers.append(
                    (route, Refused(f"the aggregator failed ({error!r})") if error else future.result())
                )
        return answers

    def _command(self, now: float, route: Route, who: str, reader: Reader, command: Command) -> Answers:
        run = self._hub.runs.get(command.job)
        if reader.node:
            return self._refuse(
                now, route, who, "permission", "an agent's key cannot steer; use a login node"
            )
        if run is None:
            return [(route, Reply(False, f"job {command.job} has ended; `trimtab jobs` lists the live ones"))]
        if not reader.may_see(run.job, run.hosts):
            return self._refuse(now, route, who, "permission", f"job {command.job} is another user's")
        command.ticket, command.who = next(self._tickets), who
        sessions = [self._hub.sessions[session] for session in run.sessions.values()]
        self._commands[command.ticket] = _Open(route, {session.id: session.host for session in sessions})
        self._commands.pop(command.ticket - MAX_OPEN_COMMANDS, None)
        return [(session.peer, command) for session in sessions]

    def reply(self, peer: bytes, reply: Reply, key: Key | None = None) -> Answers:
        """The client hears once every node has replied."""
        session, asked = self._hub.session_of(peer, key), self._commands.get(reply.ticket)
        if not session or not asked or session.id not in asked.waiting:
            return []
        asked.replies[asked.waiting.pop(session.id)] = reply
        if asked.waiting:
            return []
        del self._commands[reply.ticket]
        texts, ok = (
            {reply.text for reply in asked.replies.values()},
            all(r.ok for r in asked.replies.values()),
        )
        each = ("\n" if ok else "; ").join(
            f"{host}: {reply.text}" for host, reply in sorted(asked.replies.items())
        )
        return [(asked.client, Reply(ok, texts.pop() if len(texts) == 1 else each))]
