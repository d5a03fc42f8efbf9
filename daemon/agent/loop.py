"""The agent's sockets and clock."""

import contextlib
import gc
import logging
import math
import socket
from collections.abc import Sequence
from pathlib import Path

import zmq

from ...actuators.journal import recover
from ...core import clock
from ...core.keys import Secret
from ...core.messages import Rejoin
from ...probe.page import PageListener
from ..service import Notifier, only_hung_up
from ..transport import unix, zeromq
from .agent import Agent
from .spec import AgentSpec

log = logging.getLogger(__name__)

# libzmq gives up for good on a peer that has turned its key away, so an unanswered link is made anew.
RECONNECT_SECONDS = 10.0
CONNECT_SECONDS = 1.0


class _Link:
    """The socket to the aggregator, which is made anew while that does not answer."""

    def __init__(self, spec: AgentSpec, agent: Agent, poller: zmq.Poller) -> None:
        self._spec, self._agent, self._poller, self._warned = spec, agent, poller, False
        self._connect(clock.now())

    @property
    def latest_secret(self) -> Secret | None:
        return (self._agent.reloader or self._spec).secret

    def _connect(self, now: float) -> None:
        self._secret = self.latest_secret
        self.socket = zeromq.connect(self._spec.aggregator, self._secret, queue=False)
        self._joined_at = self._connected_at = now
        self._poller.register(self.socket, zmq.POLLIN)

    def _reconnect(self, now: float) -> None:
        self._poller.unregister(self.socket)
        self.socket.close(linger=0)
        self._connect(now)

    def is_down(self, endpoint: str) -> bool:
        """Its socket takes messages only while it is connected. A new one has a moment to connect."""
        settled = clock.now() - self._connected_at > CONNECT_SECONDS
        return endpoint == self._spec.aggregator and settled and not self.socket.poll(0, zmq.POLLOUT)

    def receive(self) -> None:
        for _, message in zeromq.drain(self.socket):
            if reply := self._agent.from_aggregator(clock.now(), message):
                zeromq.send(self.socket, reply)

    def send(self, now: float) -> None:
        agent, sender = self._agent, self._agent.uplink.current
        if self.latest_secret != self._secret:
            log.info("connecting with its new key")
            sender.receive(now, Rejoin())
            self._reconnect(now)
        elif sender.joined:
            if self._warned:
                log.info("the aggregator answers again")
            self._joined_at, self._warned = now, False
        elif now - self._joined_at > RECONNECT_SECONDS:
            if not self._warned and not sender.refusal:
                log.warning(
                    "%s does not answer, or does not allow this key; holding the data", self._spec.aggregator
                )
            self._warned = True
            self._reconnect(now)
        while (data := sender.outgoing(now)) and zeromq.send(self.socket, data):
            sender.sent(now)
        if agent.counters:
            zeromq.send(self.socket, agent.counters)
            agent.counters = None
        self._poller.modify(self.socket, zmq.POLLIN | zmq.POLLOUT if data else zmq.POLLIN)


def run_agent(
    spec: AgentSpec, stops: Sequence[int], control: socket.socket, probes: socket.socket | None
) -> None:
    """Runs until one of the descriptors in `stops` is readable. Whatever ends it, every lease is undone."""
    if (recovery := recover(Path(spec.runtime))).changes:
        log.warning("%s, which a dead agent had left", recovery)
    agent = Agent(spec, probes and PageListener(probes))
    poller, notifier = zmq.Poller(), Notifier(service=spec.service)
    with contextlib.ExitStack() as stack:
        server, link = unix.UnixServer(control, agent.refuse), _Link(spec, agent, poller)
        stack.callback(lambda: link.socket.close())
        stack.callback(server.close)
        relays = None
        if spec.relayed:
            from .relay import Relays

            relays = Relays(
                Path(spec.runtime), spec.relayed, spec.secret, poller, agent.refuse, public=spec.public
            )
            stack.callback(relays.close)
        stack.callback(lambda: agent.stop(clock.now()))
        for source in (server.fileno(), *stops):
            poller.register(source, zmq.POLLIN)
        gc.freeze()  # the libraries' objects live for ever, and need not be searched for garbage
        notifier.say("READY=1")
        while not agent.done(clock.now()):
            due = min(agent.next_due, notifier.next_due)
            ready = dict(poller.poll(math.ceil(1000 * max(due - clock.now(), 0))))
            for caller, message in server.drain() if server.fileno() in ready else ():
                if answer := agent.from_client(clock.now(), caller, message):
                    server.send(caller, answer)
            if link.socket in ready:
                link.receive()
            if relays:
                relays.use_key(link.latest_secret)
                relays.serve(ready, link.is_down)
            signalled = [stop for stop in stops if stop in ready]
            if signalled and agent.reloader and all(map(only_hung_up, signalled)):
                agent.reloader.ask()
            elif signalled:
                notifier.say("STOPPING=1")
                for stop in stops:
                    poller.unregister(stop)
                agent.stop(clock.now())
            for caller, finished in agent.tick(now := clock.now()):
                server.send(caller, finished)
            for caller, reply in agent.take_replies():
                if caller:
                    server.send(caller, reply)
                else:
                    zeromq.send(link.socket, reply)
            link.send(now)
            notifier.tick(now)
