"""The aggregator's socket and clock."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import zmq

from ...core import clock
from ...core.messages import Command, Reply
from .. import sockets
from .hub import Hub, Outgoing
from .live import Live


def run_aggregator(
    endpoints: Sequence[str], runs: Path, live: Live, stop: int, *, private: bool, ready: Callable[[], None]
) -> None:
    """Runs until the descriptor `stop` is readable. A private aggregator also stops if it cannot store."""
    hub = Hub(runs, live)
    router = sockets.listen(*endpoints)

    def deliver(outgoing: Outgoing, sender: bytes | None = None) -> None:
        for peer, message in outgoing:
            if not sockets.send(router, message, peer) and isinstance(message, Command):
                sockets.send(router, Reply(False, "the job's agent is not connected; start it again"), sender)

    poller = zmq.Poller()
    poller.register(router, zmq.POLLIN)
    poller.register(stop, zmq.POLLIN)
    try:
        ready()
        stopping = False
        while not stopping and not (private and hub.failure):
            wait_ms = math.ceil(1000 * min(max(hub.next_due - clock.now(), 0), 60))
            stopping = stop in dict(poller.poll(wait_ms))
            for peer, message in sockets.drain(router):
                deliver(hub.receive(clock.now(), peer, message), peer)
            deliver(hub.tick(clock.now(), everything=stopping))
    finally:
        sockets.stop_listening(router, *endpoints)
