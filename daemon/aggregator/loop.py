"""The aggregator's sockets and clock."""

import contextlib
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import zmq

from ...core import clock, messages
from ...core.errors import RefusalKind, UserError
from ...core.keys import Key
from ...core.messages import AnyMessage, Command, Message, Relay, Relayed, Reply, SnapshotRequest
from ...core.users import user_name
from ..service import Notifier, only_hung_up
from ..transport import unix, zeromq
from .archive import Archive
from .audit import Audit
from .index import Index
from .ingest import Ingest
from .live import Live
from .requests import RequestHandler, Route, Via
from .spec import AggregatorSpec
from .training import Submit
from .upkeep import Upkeep

if TYPE_CHECKING:
    from .auth import CurveAuth

log = logging.getLogger(__name__)

# Loading scikit-learn takes a second of CPU time, which a private aggregator would take from its job.
PRIVATE_THOROUGH_SECONDS = 120.0
NEVER_SECONDS = 1e12  # a run stores it, and JSON has no infinity
COMMIT_THREADS = 8


class Aggregator:
    """The service's loop. A peer's name here is its socket's index, in one byte, and then its routing id."""

    def __init__(self, spec: AggregatorSpec, live: Live, stack: contextlib.ExitStack) -> None:
        self.spec = spec
        self._audit = Audit(spec.audit, live)
        self._done = os.eventfd(0, os.EFD_CLOEXEC)
        stack.callback(os.close, self._done)

        def new_thread() -> Submit:
            return partial(self._submit, self._executor(stack))

        committers = stack.enter_context(ThreadPoolExecutor(COMMIT_THREADS))
        thorough_after = PRIVATE_THOROUGH_SECONDS if spec.private else 0.0
        if not find_spec("sklearn"):  # a compute node's package leaves it out
            thorough_after = NEVER_SECONDS
        index, reader = spec.index_file and Index(spec.runs, spec.index_file), new_thread()
        self._ingest = Ingest(
            index or spec.runs, live, new_thread(), new_thread(), thorough_after, self._audit, committers.map
        )
        self._requests = RequestHandler(
            self._ingest, index and Archive(index), self._audit, reader, spec.admins
        )
        self._upkeep = index and Upkeep(spec, live, self._ingest, index, reader, new_thread)
        self._routers: list[zeromq.Socket] = []
        for endpoint in spec.local:
            self._routers.append(router := zeromq.listen(endpoint))
            stack.callback(zeromq.stop_listening, router, endpoint)
        self._auth: CurveAuth | None = None
        if spec.tcp and spec.keys:
            from . import auth  # it loads asyncio, which would slow every private run's start

            self._auth = stack.enter_context(
                contextlib.closing(auth.CurveAuth(spec.tcp, spec.keys, self._audit))
            )
            self._routers.append(self._auth.router)
        server = unix.UnixServer(unix.listen(spec.socket, public=spec.public), self._refuse_user)
        self._server = stack.enter_context(contextlib.closing(server))

    def _executor(self, stack: contextlib.ExitStack) -> ThreadPoolExecutor:
        stack.callback((executor := ThreadPoolExecutor(1)).shutdown, cancel_futures=True)
        return executor

    def _submit(self, executor: ThreadPoolExecutor, work: Callable[[], Any]) -> Future[Any]:
        future = executor.submit(work)
        future.add_done_callback(lambda _: os.eventfd_write(self._done, 1))
        return future

    def _refuse_user(self, uid: int, kind: RefusalKind, reason: str) -> None:
        self._audit.refuse(clock.now(), f"user {user_name(uid)}", kind, reason)

    def run(self, stop: int, reread: Callable[[], AggregatorSpec] | None) -> None:
        """Until the descriptor `stop` is readable. A private aggregator also stops if it cannot store."""
        ingest, auth, poller = self._ingest, self._auth, zmq.Poller()
        for source in (
            *self._routers,
            *(auth.sockets if auth else ()),
            self._server.fileno(),
            stop,
            self._done,
        ):
            poller.register(source, zmq.POLLIN)
        notifier, stopping = Notifier(service=not self.spec.private), False
        notifier.say("READY=1")
        while not stopping and not (self.spec.private and ingest.failure):
            due = min(
                ingest.next_due,
                self._requests.next_due,
                notifier.next_due,
                self._upkeep.next_due if self._upkeep else math.inf,
                auth.next_due if auth else math.inf,
            )
            readable = dict(poller.poll(math.ceil(1000 * max(min(due - clock.now(), 60), 0))))
            if stop in readable and reread and only_hung_up(stop):
                self._reload(reread)
            else:
                stopping = stop in readable
            if self._done in readable:
                os.eventfd_read(self._done)
            for peer, key, message in self._from_agents(readable):
                self._take(peer, key, message)
            for caller, question in self._server.drain() if self._server.fileno() in readable else ():
                self._deliver(self._requests.ask(clock.now(), caller, caller.uid, question))
            self._deliver(
                [*ingest.tick(now := clock.now(), everything=stopping), *self._requests.collect(now)]
            )
            if self._upkeep:
                self._upkeep.tick(now)
            notifier.tick(now)
        notifier.say("STOPPING=1")
        ingest.finish(clock.now())

    def _from_agents(self, readable: dict[Any, int]) -> Iterator[tuple[bytes, Key | None, AnyMessage]]:
        for place, router in enumerate(self._routers):
            if self._auth and router is self._auth.router:
                yield from (
                    (bytes([place]) + peer, key, message) for peer, key, message in self._auth.drain()
                )
            elif router in readable:
                yield from ((bytes([place]) + peer, None, message) for peer, message in zeromq.drain(router))

    def _take(self, peer: bytes, key: Key | None, message: AnyMessage) -> None:
        try:
            if isinstance(message, Relay):
                self._deliver(self._requests.relayed(clock.now(), peer, key, message))
            elif isinstance(message, Reply):
                self._deliver(self._requests.reply(peer, message, key))
            else:
                self._deliver(self._ingest.receive(clock.now(), peer, message, key))
        except Exception as error:
            if key is None:
                raise
            self._audit.refuse(clock.now(), f"node {key.name}", "malformed", f"its message failed: {error!r}")

    def _deliver(self, outgoing: Sequence[tuple[Route, Message]]) -> None:
        for route, message in outgoing:
            if isinstance(route, unix.Caller):
                self._server.send(route, message)
                continue
            if isinstance(route, Via):
                route, message = route.peer, Relayed(route.ticket, messages.encode(message))
            if not zeromq.send(self._routers[route[0]], message, route[1:]) and isinstance(
                message, Command | SnapshotRequest
            ):
                absent = Reply(
                    False, "the job's agent is not connected; try again once it is", message.ticket
                )
                self._deliver(self._requests.reply(route, absent, self._ingest.key_of(route)))

    def _reload(self, reread: Callable[[], AggregatorSpec]) -> None:
        try:
            new = reread()
        except (UserError, OSError) as error:
            log.error("the old settings stay in force: %s", error)
        else:
            self._requests.admins = new.admins
            if self._upkeep:
                self._upkeep.reload(new)
        if self._auth:
            self._auth.read_keys(clock.now(), surely=True)
