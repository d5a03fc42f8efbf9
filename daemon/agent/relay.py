"""Passes local users' questions on to the aggregators, vouching for who asks."""

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

import zmq

from ...core import clock, messages
from ...core.errors import RefusalKind
from ...core.keys import Secret
from ...core.messages import PROTOCOL_VERSION, Refused, Relay, Relayed
from ..transport import unix, zeromq

MAX_OPEN_QUESTIONS = 1000
# A connection that has left a question unanswered for this long is made anew for the next.
STALE_SECONDS = 10.0


class _Route:
    """One aggregator. Most nodes never ask it anything, so it is connected on first need."""

    def __init__(self, server: unix.UnixServer, endpoint: str) -> None:
        self.server, self.endpoint = server, endpoint
        self.socket: zeromq.Socket | None = None
        self.callers: dict[int, unix.Caller] = {}
        self.silent_since: float | None = None


class Relays:
    """A local socket for each aggregator that this node's users may ask."""

    def __init__(
        self, runtime: Path, endpoints: Sequence[str], secret: Secret | None, poller: zmq.Poller,
        refuse: Callable[[int, RefusalKind, str], object], *, public: bool,
    ) -> None:  # fmt: skip
        self._secret, self._poller, self._tickets = secret, poller, count(1)
        self._routes = [
            _Route(unix.UnixServer(unix.listen(runtime / f"relay{i}.sock", public=public), refuse), endpoint)
            for i, endpoint in enumerate(endpoints)
        ]
        for route in self._routes:
            poller.register(route.server.fileno(), zmq.POLLIN)

    def use_key(self, secret: Secret | None) -> None:
        if secret != self._secret:
            self._secret = secret
            for route in self._routes:
                for caller in route.callers.values():
                    route.server.send(caller, Refused("the agent is changing its key; try again", "busy"))
                self._disconnect(route)

    def serve(self, ready: dict[object, int], absent: Callable[[str], bool]) -> None:
        """`absent` says whether an aggregator is known to be down, so that nobody need wait for it."""
        for route in self._routes:
            if route.socket and route.socket in ready:
                for _, answer in zeromq.drain(route.socket):
                    route.silent_since = None
                    if isinstance(answer, Relayed) and (caller := route.callers.pop(answer.ticket, None)):
                        route.server.send(caller, answer.answer)
            if route.server.fileno() in ready:
                for caller, question in route.server.drain():
                    if absent(route.endpoint):
                        route.server.send(
                            caller, Refused(f"the aggregator at {route.endpoint} does not answer")
                        )
                    else:
                        self._ask(route, caller, messages.encode(question))

    def _ask(self, route: _Route, caller: unix.Caller, question: bytes) -> None:
        now, ticket = clock.now(), next(self._tickets)
        if (
            route.socket is None
            or now - (route.silent_since or now) > STALE_SECONDS + len(route.callers) / 10
        ):
            self._disconnect(route)
            route.socket = zeromq.connect(route.endpoint, self._secret, queue=True)
            self._poller.register(route.socket, zmq.POLLIN)
        if zeromq.send(route.socket, Relay(PROTOCOL_VERSION, ticket, caller.uid, question)):
            route.callers[ticket], route.silent_since = caller, route.silent_since or now
            route.callers.pop(ticket - MAX_OPEN_QUESTIONS, None)
        else:
            route.server.send(caller, Refused(f"the aggregator at {route.endpoint} does not answer"))

    def _disconnect(self, route: _Route) -> None:
        """A command that is still queued must not be carried out long after its asker gave up."""
        if route.socket:
            self._poller.unregister(route.socket)
            route.socket.close(linger=0)
        route.socket, route.callers, route.silent_since = None, {}, None

    def close(self) -> None:
        for route in self._routes:
            self._disconnect(route)
            route.server.close()
