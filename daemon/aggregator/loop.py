"""The aggregator's socket and clock."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import zmq

from ...core import clock
from ...core.messages import Command, Reply
from .. import sockets
from .hub import Hub, Outgoing
from .live import Live

# Loading scikit-learn takes a second of CPU time, which a private aggregator would take from its job.
PRIVATE_THOROUGH_SECONDS = 120.0


def run_aggregator(
    endpoints: Sequence[str], runs: Path, live: Live, stop: int, *, private: bool, ready: Callable[[], None]
) -> None:
    """Runs until the descriptor `stop` is readable. A private aggregator also stops if it cannot store."""
    reviewer, learner, reviewed = ThreadPoolExecutor(1), ThreadPoolExecutor(1), os.eventfd(0, os.EFD_CLOEXEC)

    def submit(executor: ThreadPoolExecutor, work: Callable[[], Any]) -> Future[Any]:
        future = executor.submit(work)
        future.add_done_callback(lambda _: os.eventfd_write(reviewed, 1))
        return future

    thorough_after = PRIVATE_THOROUGH_SECONDS if private else 0.0
    hub = Hub(runs, live, partial(submit, reviewer), partial(submit, learner), thorough_after)
    router = sockets.listen(*endpoints)

    def deliver(outgoing: Outgoing, sender: bytes | None = None) -> None:
        for peer, message in outgoing:
            if not sockets.send(router, message, peer) and isinstance(message, Command):
                sockets.send(router, Reply(False, "the job's agent is not connected; start it again"), sender)

    poller = zmq.Poller()
    for source in (router, stop, reviewed):
        poller.register(source, zmq.POLLIN)
    try:
        ready()
        stopping = False
        while not stopping and not (private and hub.failure):
            wait_ms = math.ceil(1000 * min(max(hub.next_due - clock.now(), 0), 60))
            readable = dict(poller.poll(wait_ms))
            # The rules come with each job, so a service has nothing to reload.
            stopping = stop in readable and (private or not sockets.only_hung_up(stop))
            if reviewed in readable:
                os.eventfd_read(reviewed)
            for peer, message in sockets.drain(router):
                deliver(hub.receive(clock.now(), peer, message), peer)
            deliver(hub.tick(clock.now(), everything=stopping))
        hub.finish(clock.now())
    finally:
        reviewer.shutdown(cancel_futures=True)
        learner.shutdown(cancel_futures=True)
        os.close(reviewed)
        sockets.stop_listening(router, *endpoints)
