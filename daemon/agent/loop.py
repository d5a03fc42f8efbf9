"""The agent's sockets and clock."""

import gc
import logging
import math
import socket
from collections.abc import Sequence
from pathlib import Path

import zmq

from ...actuators.pinning import recover
from ...core import clock
from ...probe.page import Porter
from .. import sockets
from .agent import Agent, AgentSpec

log = logging.getLogger(__name__)


def run_agent(spec: AgentSpec, stops: Sequence[int], probes: socket.socket | None, *, service: bool) -> None:
    """Runs until one of the descriptors in `stops` is readable. Whatever ends it, every lease is undone.

    A service does not stop for SIGHUP, but reads its rules again.
    """
    control = sockets.listen(spec.control)
    link = sockets.connect(spec.aggregator, queue=False)
    if undone := recover(Path(spec.runtime)):
        log.warning("undid %d leases that a dead agent had left", len(undone))
    agent = Agent(spec, probes and Porter(probes))
    gc.freeze()  # the libraries' objects live for ever, and need not be searched for garbage
    poller = zmq.Poller()
    for source in (control, link, *stops):
        poller.register(source, zmq.POLLIN)
    stopping = False
    try:
        while not stopping or agent.closing:
            ready = dict(poller.poll(math.ceil(1000 * max(agent.next_due - clock.now(), 0))))
            if control in ready:
                for owner, message in sockets.drain(control):
                    if answer := agent.from_owner(clock.now(), owner, message):
                        sockets.send(control, answer, owner)
            if link in ready:
                for _, message in sockets.drain(link):
                    if reply := agent.from_aggregator(clock.now(), message):
                        sockets.send(link, reply)
            signalled = [stop for stop in stops if stop in ready]
            if signalled and service and all(map(sockets.only_hung_up, signalled)):
                if agent.reloader:
                    agent.reloader.ask()
            elif signalled:
                stopping = True
                for stop in stops:
                    poller.unregister(stop)
                agent.stop(clock.now())
            for owner, finished in agent.tick(now := clock.now()):
                sockets.send(control, finished, owner)
            while (data := agent.sender.outgoing(now)) and sockets.send(link, data):
                agent.sender.sent(now)
            if agent.counters:
                sockets.send(link, agent.counters)
                agent.counters = None
            poller.modify(link, zmq.POLLIN | zmq.POLLOUT if data else zmq.POLLIN)
    finally:
        agent.stop(clock.now())
        sockets.stop_listening(control, spec.control)
        link.close()
